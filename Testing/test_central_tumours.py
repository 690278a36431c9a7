from dataclasses import replace

import numpy as np
import pytest
import torch

from repair.gaps.link import LABELS
from repair.gaps.pieces import Pieces
from repair.gaps.proposal import find_root, propose_links
from repair.imaging.chest import find_chest
from repair.phantom import Tube, paint


@pytest.fixture(scope="module")
def with_tumour(phantom, stretch):
    """The CT and the lumen, with tissue in the phantom's tube of that index between two shares."""

    def painted(index, start, stop, open_radius=0, aside=0):
        ct, lumen = (volume.with_array(volume.array.copy()) for volume in (phantom.ct, phantom.lumen))
        filled = stretch(index, start, stop, margin=1, hollow=open_radius, aside=aside)
        ct.array[filled], lumen.array[filled] = 30, False
        return ct, lumen

    return painted


@pytest.mark.parametrize("open_radius", [0, 2])
def test_the_trachea_is_followed_through_a_tumour(with_tumour, chest, open_radius):
    found = find_chest(with_tumour(0, 0.5, 0.7, open_radius)[0])
    assert np.array_equal(found.fork, chest.fork)
    assert found.trachea.array[chest.trachea.array].mean() > 0.9


@pytest.mark.parametrize("upright_mm", [0, 40], ids=["throughout", "below a bend"])
def test_a_trachea_that_is_pushed_aside_is_not_taken_for_a_bronchus(phantom, chest, upright_mm):
    shifts = np.rint(0.6 * np.arange(-130, 100).clip(0, 100 - upright_mm)).astype(int)
    leaning = np.stack([np.roll(plane, shift, 1) for plane, shift in zip(phantom.ct.array, shifts, strict=True)])
    assert find_chest(phantom.ct.with_array(leaning)).fork[0, 2] == chest.fork[0, 2]


@pytest.mark.parametrize("bronchus", [1, 2], ids=["right", "left"])
def test_a_main_bronchus_that_is_closed_at_its_origin_is_an_obstruction(phantom, with_tumour, repair, bronchus):
    (ct, lumen), tube = with_tumour(bronchus, 0.1, 0.6), phantom.tubes[bronchus]
    chest, middle = find_chest(ct), tube.start + 0.35 * (tube.end - tube.start)
    assert np.linalg.norm(chest.fork.mean(axis=0)) < 10
    tree, links = repair(lumen, ct, chest)
    across = [link for link in links if link.first_choice and np.linalg.norm(np.mean(link.points, 0) - middle) < 8]
    assert [link.label for link in across] == ["obstruction"]
    assert not tree.at(tube.end)


@pytest.mark.parametrize(("index", "behind_mm"), [(0, 0), (0, 5), (1, 0), (2, 3)])
def test_a_narrowing_is_bridged_as_narrow_as_it_is(phantom, stretch, with_tumour, repair, index, behind_mm):
    ct, lumen = with_tumour(index, 0.4, 0.55, 1.5, np.array([0, -behind_mm, 0]))
    broken = with_tumour(index, 0.4, 0.55)[1]
    tree, links = repair(broken, ct)
    assert all(tree.at(tube.start + 0.8 * (tube.end - tube.start)) for tube in phantom.tubes[:3])
    assert all(tree.at(end) for end in (phantom.tubes[0].end + np.array([0, 0, 70]), phantom.tubes[2].end))
    assert sum(link.label == "obstruction" for link in links if link.first_choice) == 1, "the phantom's own plug"
    middle = stretch(index, 0.45, 0.5, margin=1)
    assert tree.array[middle].sum() == pytest.approx(lumen.array[middle].sum(), rel=0.4)
    assert lumen.array[middle][tree.array[middle]].mean() > 0.7


def test_no_channel_is_sought_through_the_tracheas_side(phantom, chest):
    ct, mask = (volume.with_array(volume.array.copy()) for volume in (phantom.ct, phantom.lumen))
    gullet = Tube(np.array([0.0, -11, 55]), np.array([0.0, -25, 55]), 4)
    paint(ct, Tube(np.array([0.0, 6, 55]), gullet.start, 1.5), -1000)
    paint(ct, gullet, -1000)
    paint(mask, gullet, True)

    def sees_only_plugs(samples):
        return 9 * torch.eye(len(LABELS))[[LABELS.index("obstruction")] * len(samples)]

    pieces, chest = Pieces(mask), replace(chest, region=find_chest(ct).region)
    links = propose_links(ct, pieces, chest, find_root(pieces, chest), sees_only_plugs)
    level = [link for link in links if np.allclose(np.array(link.points)[:, 2], 55, atol=5)]
    assert {link.label for link in level} == {"parenchyma"}
