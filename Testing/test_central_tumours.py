import numpy as np
import pytest

from repair.gaps.assembly import apply_links
from repair.gaps.classifier import load_classifier
from repair.gaps.pieces import Pieces
from repair.gaps.proposal import find_root, propose_links
from repair.imaging.chest import find_chest
from repair.phantom import Tube, paint


def with_tumour(phantom, index, start, stop, open_radius=0):
    """The CT, the lumen and the tumour's middle. It fills the phantom's tube of that index between two shares."""
    tube, lumen = phantom.tubes[index], phantom.lumen.with_array(phantom.lumen.array.copy())
    axis, around = tube.end - tube.start, lumen.with_array(np.zeros(lumen.shape, bool))
    paint(around, Tube(tube.start, tube.end, tube.radius + 1), True)
    paint(around, Tube(tube.start, tube.end, open_radius), False)
    indices = np.argwhere(around.array)
    along = (lumen.to_ras(indices) - tube.start) @ axis / (axis @ axis)
    filled = tuple(indices[(along > start) & (along < stop)].T)
    ct = phantom.ct.with_array(phantom.ct.array.copy())
    ct.array[filled], lumen.array[filled] = 30, False
    return ct, lumen, tube.start + (start + stop) / 2 * axis


@pytest.mark.parametrize("open_radius", [0, 2])
def test_the_trachea_is_followed_through_a_tumour(phantom, chest, open_radius):
    found = find_chest(with_tumour(phantom, 0, 0.5, 0.7, open_radius)[0])
    assert np.array_equal(found.fork, chest.fork)
    assert found.trachea.array[chest.trachea.array].mean() > 0.9


@pytest.mark.parametrize("upright_mm", [0, 40], ids=["throughout", "below a bend"])
def test_a_trachea_that_is_pushed_aside_is_not_taken_for_a_bronchus(phantom, chest, upright_mm):
    shifts = np.rint(0.6 * np.arange(-130, 100).clip(0, 100 - upright_mm)).astype(int)
    leaning = np.stack([np.roll(plane, shift, 1) for plane, shift in zip(phantom.ct.array, shifts, strict=True)])
    assert find_chest(phantom.ct.with_array(leaning)).fork[0, 2] == chest.fork[0, 2]


@pytest.mark.parametrize("bronchus", [1, 2], ids=["right", "left"])
def test_a_main_bronchus_that_is_closed_at_its_origin_is_an_obstruction(phantom, bronchus):
    ct, lumen, middle = with_tumour(phantom, bronchus, 0.1, 0.6)
    chest, pieces = find_chest(ct), Pieces(lumen)
    assert np.linalg.norm(chest.fork.mean(axis=0)) < 10
    root = find_root(pieces, chest)
    tree, links = apply_links(pieces, root, propose_links(ct, pieces, chest, root, load_classifier()))
    across = [link for link in links if link.first_choice and np.linalg.norm(np.mean(link.points, 0) - middle) < 8]
    assert [link.label for link in across] == ["obstruction"]
    assert not tree.at(phantom.tubes[bronchus].end)
