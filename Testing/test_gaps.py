from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from repair.gaps.anatomy import adrift, through_trachea_wall, tying
from repair.gaps.assembly import apply_links
from repair.gaps.candidates import Candidates, find_candidates
from repair.gaps.corners import welded
from repair.gaps.link import Link
from repair.gaps.pieces import Pieces
from repair.gaps.proposal import by_merit
from repair.gaps.sampler import CtSampler
from repair.imaging.chest import find_chest
from repair.imaging.volume import Volume
from repair.imaging.voxels import ALL_NEIGHBOURS, Voxels
from repair.phantom import Tube, paint
from repair.tree.centerlines import Centerlines, trace_centerlines


@pytest.fixture(scope="module")
def open_tree(phantom):
    """The lumen above the plug."""
    labels, _ = ndimage.label(phantom.lumen.array)
    return labels == np.bincount(labels[labels > 0]).argmax()


@pytest.mark.parametrize(
    "stretches",
    [
        [(2, 0.2, 0.9)],
        [(0, 0.6, 0.7)],
        [(0, 0.1, 0.2), (1, 0.4, 0.7), (2, 0.3, 0.5)],
        [(3, 0.3, 0.4), (3, 0.6, 0.8)],
        [(8, 0.05, 0.5)],
    ],
    ids=["main bronchus, 30 mm", "trachea", "root is not the largest piece", "chain", "side of a branch"],
)
def test_open_cuts_are_bridged_inside_the_lumen_from_proximal_to_distal(phantom, cut, repair, open_tree, stretches):
    broken = cut(*stretches)
    tree, links = repair(broken)
    assert ndimage.label(tree.array)[1] == 1
    assert tree.array[broken.array & open_tree].mean() > 0.999
    assert not tree.array[~ndimage.binary_dilation(open_tree)].any()
    erased = open_tree & ~broken.array
    assert tree.array[erased].mean() > 0.55, "the bridge is much thinner than the airway"
    applied = [link for link in links if link.applied]
    cuts = [(phantom.tubes[index], start, stop) for index, start, stop in stretches]
    assert len(applied) == len(stretches)
    for link in applied:
        first, last = np.array(link.points)[[0, -1]]
        middles = [tube.start + (start + stop) / 2 * (tube.end - tube.start) for tube, start, stop in cuts]
        tube = cuts[np.linalg.norm(middles - (first + last) / 2, axis=1).argmin()][0]
        assert (last - first) @ (tube.end - tube.start) > 0


def test_a_stray_piece_far_away_changes_no_candidate(phantom, cut):
    lines = trace_centerlines(Voxels.of(cut((2, 0.2, 0.9), (8, 0.05, 0.5), (3, 0.3, 0.4))))
    sampler, stray = CtSampler(phantom.ct, lines.points), [[1e3, 0, 0]]
    points, anchors = np.vstack([stray, lines.points]), np.vstack([stray, lines.anchors])
    parents = np.append(-1, np.where(lines.parents < 0, -1, lines.parents + 1))
    plain, shifted = (
        find_candidates(each, sampler)
        for each in (lines, Centerlines(points, anchors, parents, np.append(1, lines.radii)))
    )
    assert len(plain) > 20 and np.array_equal(shifted.nodes, plain.nodes + 1)
    assert np.allclose(shifted.routes, plain.routes)


def test_a_plug_is_an_obstruction_and_stays_open(phantom, repair, open_tree):
    tree, links = repair(phantom.lumen)
    assert (links[0].label, links[0].applied) == ("obstruction", False)
    assert np.linalg.norm(np.mean(links[0].points, axis=0) - (phantom.plug.start + phantom.plug.end) / 2) < 3
    assert np.array_equal(tree.array, open_tree)


@pytest.mark.parametrize(
    ("rival", "calibre", "winner"),
    [([0.97, 0.03, 0], 3, 1), ([0.6, 0.4, 0], 3, 0), ([0.97, 0.03, 0], 0.7, 0), ([0.01, 0.99, 0], 3, 0)],
    ids=["a sure open route", "a doubtful one", "twigs that meet", "parenchyma"],
)
def test_a_plugged_bronchus_is_bypassed_only_by_a_sure_link_of_its_own_calibre(rival, calibre, winner):
    routes = np.broadcast_to(np.linspace([0, 0, 0], [0, 0, 8], 12), (2, 12, 3))
    candidates = Candidates(np.zeros((2, 2), int), np.array([[3, 3], [calibre, calibre]]), routes, np.zeros(2))
    assert by_merit(candidates, np.array([[0, 0.01, 0.99], rival]), np.full((2, 2), 3))[0] == winner


def test_among_false_links_one_that_is_nearly_a_plug_is_offered_first():
    routes = np.broadcast_to(np.linspace([0, 0, 0], [0, 0, 8], 12), (2, 12, 3))
    candidates = Candidates(np.zeros((2, 2), int), np.ones((2, 2)), routes, np.zeros(2))
    assert by_merit(candidates, np.array([[0.02, 0.98, 0], [0, 0.55, 0.45]]), np.ones((2, 2)))[0] == 1


@pytest.mark.parametrize(
    ("start", "end", "pieces", "barred"),
    [
        ([0, 6, 50], [0, -18, 46], (0, 1), True),
        ([0, 6, 50], [0, 12, 150], (0, 1), False),
        ([0, 1, 8], [-28, 2, -14], (0, 1), False),
        ([-50, 0, 40], [-62, 0, 42], (0, 1), False),
        ([-60, 0, -110], [-60, 0, -120], (0, 1), False),
        ([-60, 0, -110], [-60, 0, -120], (1, 2), True),
        ([-50, 0, -50], [-55, 0, -60], (1, 2), False),
    ],
    ids=["gullet", "trachea", "main bronchus", "upper lobe", "far twig", "bowel gas", "a lobe that is cut off"],
)
def test_a_plug_needs_a_place_where_an_airway_could_run(chest, start, end, pieces, barred):
    for way in (1, -1):
        ends, joined = np.array([[start, end][::way]]), np.array([pieces[::way]])
        assert (through_trachea_wall(ends, chest) | adrift(ends, joined, np.ones(1, bool), 0, chest))[0] == barred


@pytest.mark.parametrize(("parenchyma", "radius", "barred"), [(0.6, 8, False), (0.99, 1, False), (0.99, 8, True)])
def test_a_surely_false_link_does_not_tie_far_wide_gas_to_the_tree(chest, parenchyma, radius, barred):
    ends = np.array([[[-60, 0, -120], [-70, 0, -150]], [[-80, 0, -160], [-90, 0, -170]]])
    joined, widest = np.array([[0, 1], [1, 2]]), np.array([9, radius, radius])
    assert adrift(ends, joined, tying(joined, np.array([parenchyma, 0]), widest, 0), 0, chest)[1] == barred


@pytest.mark.parametrize("tube", [1, 2], ids=["right", "left"])
def test_a_plug_in_a_main_bronchus_is_an_obstruction(phantom, cut, repair, tube):
    broken, ct = cut((tube, 0.4, 0.7)), phantom.ct.with_array(phantom.ct.array.copy())
    ct.array[ndimage.binary_dilation(phantom.lumen.array & ~broken.array) & ~broken.array] = 20
    widest = max((link for link in repair(broken, ct)[1] if link.first_choice), key=lambda link: link.radius_mm)
    assert widest.label == "obstruction" and widest.radius_mm > 3


def test_decoys_in_the_parenchyma_are_not_joined(phantom, chest, repair, open_tree):
    mask, rng = phantom.lumen.with_array(open_tree.copy()), np.random.default_rng(0)
    distance = ndimage.distance_transform_cdt(~phantom.lumen.array)
    sites = mask.to_ras(np.argwhere((distance == 7) & (phantom.ct.array < -800)))
    for site in rng.choice(sites[chest.lungs.at(sites)], 30):
        paint(mask, Tube(site, site + rng.normal(0, 1.5, 3), 1.1), True)
    tree, links = repair(mask)
    assert len(links) >= 25
    assert np.array_equal(tree.array, open_tree)


def test_a_link_follows_a_lumen_round_a_bend(phantom, repair):
    ct, lumen = (volume.with_array(volume.array.copy()) for volume in (phantom.ct, phantom.lumen))
    angles = np.linspace(0, 2.6, 27)
    arc = np.column_stack([0 * angles, 13 + 16 * np.sin(angles), 40 - 16 * (1 - np.cos(angles))])
    arc = np.vstack([[0, 5, 40], arc + np.array([0, 12, 0])])
    mask = lumen.with_array(lumen.array.copy())
    for index in range(len(arc) - 1):
        tube = Tube(arc[index], arc[index + 1], 2.2)
        paint(ct, tube, -980)
        paint(lumen, tube, True)
        if not 1 < index < 20:
            paint(mask, tube, True)
    tree, links = repair(mask, ct, find_chest(ct))
    assert tree.at(arc[-1])
    assert all(lumen.at(np.array(link.points)).all() for link in links if link.applied)


def test_a_mask_in_one_piece_gets_no_links(phantom, repair, open_tree):
    tree, links = repair(phantom.lumen.with_array(open_tree))
    assert links == []
    assert np.array_equal(tree.array, open_tree)


def blobs(seed, count):
    """Single-voxel pieces far apart on a coarse, anisotropic grid, and their centres."""
    mask = Volume(np.zeros((30, 60, 60), bool), np.diag([-0.9, 0.8, 2.5, 1]))
    rng = np.random.default_rng(seed)
    indices = np.column_stack([rng.choice(size // 3, count, replace=False) * 3 for size in mask.shape])
    mask.array[tuple(indices.T)] = True
    return Pieces(mask), mask.to_ras(indices)


def straight(number, centres, first, second, **fields):
    return replace(Link(number, centres[[first, second]].tolist(), 0.1, "airway", {}), **fields)


@pytest.mark.parametrize("seed", range(10))
def test_the_thinnest_bridge_is_face_connected_in_any_direction(seed):
    pieces, centres = blobs(seed, 2)
    tree, _ = apply_links(pieces, centres[0], [straight(0, centres, 0, 1)])
    assert tree.at(centres).all()
    assert ndimage.label(tree.array)[1] == 1


@pytest.mark.parametrize(
    ("first", "runner_up", "applied"),
    [
        ({}, {}, [True, True, False]),
        ({"label": "obstruction"}, {}, [False, False, False]),
        ({"label": "parenchyma", "decision": "accepted"}, {}, [True, True, False]),
        ({"decision": "rejected"}, {}, [False, False, False]),
        ({"decision": "rejected"}, {"decision": "accepted"}, [False, True, True]),
        ({}, {"decision": "accepted"}, [True, False, True]),
    ],
)
def test_decisions_outrank_labels_and_never_close_a_cycle(first, runner_up, applied):
    pieces, centres = blobs(0, 3)
    links = [
        straight(0, centres, 0, 1, **first),
        straight(1, centres, 1, 2),
        straight(2, centres, 0, 2, alternative_to=1, **runner_up),
    ]
    tree, after = apply_links(pieces, centres[0], links)
    assert [link.applied for link in after] == applied
    assert [link.decision for link in after] == [link.decision for link in links]
    assert tree.at(centres).tolist() == [True, any(applied), any(applied)]


def test_a_swarm_of_fragments_gets_no_links_but_a_string_of_them_is_bridged(phantom, cut, repair, open_tree):
    string = cut((2, 0.2, 0.3), (2, 0.4, 0.5), (2, 0.6, 0.7))
    centre = np.array([75.0, 20, -30])
    for start in centre + 4.0 * (np.array(list(np.ndindex(3, 3, 3))) - 1):
        paint(string, Tube(start, start + np.array([0, 0, 0.5]), 1.3), True)
    tree, links = repair(string)
    assert tree.array[string.array & open_tree].mean() > 0.999
    assert not any(
        np.abs(np.subtract(end, centre)).max() < 6 for link in links for end in link.points[:: len(link.points) - 1]
    )


@pytest.mark.parametrize("seed", range(5))
def test_welding_joins_just_what_touches_at_a_corner_and_spares_large_pieces_and_swarms(seed):
    mask = Volume(np.random.default_rng(seed).random((14, 14, 14)) < 0.03, np.diag([10.0, 10, 10, 1]))
    pieces = Pieces(mask)
    joined, touching = welded(pieces), pieces.voxels.pieces(ALL_NEIGHBOURS)
    after = joined.pieces()[joined.find(pieces.voxels.indices)]
    assert touching.max() < pieces.labels.max()
    assert all(len(set(after[touching == group])) == 1 for group in set(touching))
    assert len(joined) <= len(pieces.voxels) + 2 * len(pieces.voxels.edges(ALL_NEIGHBOURS)[0])
    assert len(welded(pieces, 500)) == len(pieces.voxels)
    crowded = Pieces(Volume(mask.array, np.diag([1.2, 1.2, 1.2, 1])))
    assert len(welded(crowded)) < len(pieces.voxels) + 0.3 * (len(joined) - len(pieces.voxels))
