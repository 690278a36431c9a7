import re
from dataclasses import replace

import numpy as np
import pytest

from repair import pipeline
from repair.gaps import proposal
from repair.gaps.leaks import without_leaks
from repair.gaps.pieces import Pieces
from repair.imaging.chest import find_chest
from repair.imaging.files import write_volume
from repair.imaging.voxels import Voxels
from repair.phantom import Tube, paint


def tube(start, end, radius):
    return Tube(np.array(start, float), np.array(end, float), radius)


def painted(mask, *tubes):
    mask = mask.with_array(mask.array.copy())
    for each in tubes:
        paint(mask, each, True)
    return mask


def with_air(phantom, *tubes):
    """The phantom's CT and its tree, with walled air that the mask follows."""
    ct = phantom.ct.with_array(phantom.ct.array.copy())
    for wall, density in ((1.5, 30), (0, -1000)):
        for each in tubes:
            paint(ct, replace(each, radius=each.radius + wall), density)
    return ct, painted(Voxels.of(phantom.lumen).largest_piece().to_mask(), *tubes)


def place_in(warning):
    return np.array(re.findall(r"[RAS] (-?\d+)", warning), float)


def gullet(radius=7, wall=3, right=0, bottom=-110):
    """Beside the phantom's trachea, whose radius is 8 mm and which runs forwards as it rises."""
    behind = np.sqrt((8 + wall + radius) ** 2 - right**2)
    return tube([right, 12 - behind, 105], [right, 12 * bottom / 105 - behind, bottom], radius)


FISTULA = tube([0, 4.6, 40], [0, -13, 40], 3)
LEAKS = {
    "a fistula": [gullet(), FISTULA],
    "a fistula nearly as wide as the trachea": [gullet(11), Tube(FISTULA.start, FISTULA.end, 7)],
    "no wall": [gullet(9, wall=-1)],
    "wider than the trachea, and to its side": [gullet(15, wall=-0.5, right=-12)],
    "a short pocket": [gullet(5, wall=-0.5, bottom=70)],
    "into the left main bronchus": [tube([-12, -14, 0], [-8, -14, -100], 7), tube([-14, 1, -12], [-12, -14, -12], 2)],
}


@pytest.mark.parametrize("leak", LEAKS)
def test_a_gullet_leaves_the_mask_and_the_tree_stays_whole(phantom, chest, leak):
    tree = Voxels.of(phantom.lumen).largest_piece()
    leaking = Voxels.of(painted(tree.to_mask(), *LEAKS[leak]))
    assert leaking.pieces().max() == 0
    kept, (warning,) = without_leaks(phantom.ct, leaking, chest)
    held = kept.largest_piece().find(tree.indices) >= 0
    assert held.mean() > 0.99 and len(kept) - held.sum() < 0.06 * (len(leaking) - len(tree))
    assert "fistula" in warning and np.linalg.norm(tree.points - place_in(warning), axis=1).min() < 4


def test_a_gullet_behind_a_collapsed_trachea_leaves_the_mask(phantom, chest):
    lumen = Voxels.of(phantom.lumen).largest_piece()
    slit = (np.abs(lumen.points[:, 1] - lumen.points[:, 2] * 12 / 105) < 3.2) | (lumen.points[:, 2] < 0)
    tree = lumen.subset(slit).largest_piece()
    kept, (warning,) = without_leaks(phantom.ct, Voxels.of(painted(tree.to_mask(), gullet(bottom=15), FISTULA)), chest)
    assert (kept.find(tree.indices) >= 0).mean() > 0.99 and len(kept) < 1.03 * len(tree) and "fistula" in warning


def test_a_gullet_that_touches_nothing_leaves_without_a_warning(phantom, chest):
    kept, warnings = without_leaks(phantom.ct, Voxels.of(painted(phantom.lumen, gullet())), chest)
    assert not warnings and np.array_equal(kept.to_mask().array, phantom.lumen.array)


AIRWAYS = {
    "a diverticulum": [tube([6, -8, 70], [6, -8, 78], 5), tube([0, 8, 74], [6, -8, 74], 1.5)],
    "a trachea that is deeper than wide": [tube([0, y + 12, 105], [0, y, 10], 7) for y in range(-12, 0, 2)],
    "a trachea behind other air": [tube([0, 32, 100], [0, 25, 20], 6), tube([0, 8, 60], [0, 28, 60], 2)],
    "wide bronchi, one behind another": [tube([20, -2, -20], [20, y, -110], 5) for y in (-22, 2)],
}


@pytest.mark.parametrize("airway", AIRWAYS)
def test_no_airway_is_taken_for_the_gullet(phantom, chest, airway):
    ct, mask = with_air(phantom, *AIRWAYS[airway])
    kept, warnings = without_leaks(ct, Voxels.of(mask), chest)
    assert len(kept) == mask.array.sum() and not warnings


def test_a_bronchus_that_opens_most_widely_into_the_gullet_is_not_lost_with_it(phantom, chest):
    bronchus = tube([0, -26, -20], [-70, -40, -30], 2)
    mask = Voxels.of(painted(phantom.lumen, gullet(11), FISTULA, bronchus))
    kept = without_leaks(phantom.ct, mask, chest)[0].to_mask()
    assert kept.at(bronchus.end) and not kept.at(bronchus.start)


def test_the_trachea_stays_between_air_in_front_of_its_top_and_a_gullet_behind_its_end(phantom, chest):
    in_front = [tube([0, 32, 100], [0, 28, 60], 6), tube([0, 9, 80], [0, 30, 80], 2)]
    mask = Voxels.of(painted(phantom.lumen, *in_front, low := tube([0, -16, 20], [0, -28, -90], 7)))
    kept = without_leaks(phantom.ct, mask, chest)[0].to_mask()
    assert kept.array[phantom.lumen.array].all() and not kept.at(low.end)


@pytest.mark.parametrize(("radius", "unmarked", "stays"), [(7, 0, True), (12, 0, False), (22, 15, False)])
def test_a_cavity_leaves_the_mask_even_if_only_its_rim_is_marked_but_a_cyst_stays(
    phantom, chest, radius, unmarked, stays
):
    hilum, centre = phantom.tubes[1].end, np.array([70.0, 25, 10])
    ct, mask = with_air(phantom, Tube(centre, centre + 0.1, radius), Tube(hilum, centre, 2))
    if unmarked:
        paint(mask, Tube(centre, centre + 0.1, unmarked), False)
    kept, warnings = without_leaks(ct, marked := Voxels.of(mask), chest)
    apart = np.linalg.norm(marked.points - centre, axis=1)
    held = kept.find(marked.indices) >= 0
    assert held[apart > radius + 6].all() and (held[apart < radius] == stays).all()
    assert ["cavity" in warning for warning in warnings] == [True] * (not stays)


def test_main_bronchi_that_are_as_wide_as_a_cavity_stay(phantom):
    trachea = replace(phantom.tubes[0], radius=14)
    ct, mask = with_air(phantom, trachea, *(tube([0, 0, 0], [side, 0, -45], 11) for side in (60, -60)))
    kept, warnings = without_leaks(ct, Voxels.of(mask), find_chest(ct))
    assert len(kept) == mask.array.sum() and not warnings


def test_a_run_leaves_out_the_gullet_and_says_where_it_opens(phantom, tmp_path, network_marks):
    mask = painted(phantom.lumen, gullet(), FISTULA)
    network_marks(mask)
    write_volume(phantom.ct.with_array(np.where(mask.array, -1000, phantom.ct.array)), tmp_path / "ct.nii")
    case = pipeline.run(tmp_path / "ct.nii", tmp_path / "case")
    assert not case.airways.at(FISTULA.end) and case.airways.at(FISTULA.start)
    (warning,) = case.warnings
    assert "fistula" in warning and np.allclose(place_in(warning), [0, -5, 40], atol=3)


@pytest.mark.parametrize(
    ("start", "label"),
    [([0, 45, 30], "parenchyma"), ([0, 45, 55], "parenchyma"), ([45, 45, -25], "obstruction")],
    ids=["in the mediastinum", "in a sheet of air that passes for lung", "in the lung"],
)
def test_loose_pockets_of_air_have_a_plug_between_them_only_in_the_lung(phantom, chest, monkeypatch, start, label):
    trachea = painted(phantom.lumen.with_array(np.zeros(phantom.lumen.shape, bool)), phantom.tubes[0])
    pockets = [tube(np.add(start, [0, 0, up]), np.add(start, [0, 0, up + 8]), 1.5) for up in (0, 15)]
    pieces = Pieces(painted(trachea, *pockets))
    monkeypatch.setattr(proposal, "classify", lambda candidates, *_: np.tile([0, 0.1, 0.9], (len(candidates), 1)))
    lungs = painted(chest.lungs, *(tube([right, 45, 53], [right, 45, 85], 2.5) for right in range(-20, 21, 2)))
    everywhere = replace(chest, lungs=lungs, region=chest.region.with_array(np.ones(chest.region.shape, bool)))
    links = proposal.propose_links(phantom.ct, pieces, everywhere, proposal.find_root(pieces, chest), None)
    assert [link.label for link in links if link.first_choice] == [label]
