import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from benchmarks import analysis as measured
from benchmarks import labels as checked
from benchmarks.postures import pushed_aside
from repair.imaging.curves import unit
from repair.imaging.files import read_mask
from repair.imaging.volume import Volume, bounding_box
from repair.imaging.voxels import Voxels
from repair.phantom import Tube, paint
from repair.tree.airway_tree import AirwayTree
from repair.tree.anatomy import LOBES, SEGMENTS
from repair.tree.corrections import Correction
from repair.tree.labels import label_tree
from repair.tree.measures import Branch, measure_branches, pi10
from repair.tree.priors import LEFT, RIGHT
from repair.tree.skeleton import trace_tree
from repair.treespace import distance
from repair.treespace.encoding import LEAVES, curves_of, encode, restricted
from training.data import DATA

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public masks are not in ../shared/data")
NO_SECTIONS = np.zeros((0, 5))
USUAL = {"R": (((1, 2), 3), ((4, 5), (6, (7, (8, (9, 10)))))), "L": ((((1, 2), 3), (4, 5)), (6, (8, (9, 10))))}


def textbook_tree(groups=USUAL, seed=0):
    """A tree with these groupings, each segment forking twice more. Gives each point's true segment too."""
    rng, points, parents, radii, names = (
        np.random.default_rng(seed),
        [[0, 10, 100.0], [0, 0, 0]],
        [-1, 0],
        [8, 8],
        ["", ""],
    )

    def grow(parent, point, radius, name=""):
        points.append(point), parents.append(parent), radii.append(radius), names.append(name)
        return len(points) - 1

    def twigs(parent, heading, radius, name, depth):
        tip = grow(parent, points[parent] + 15 * unit(heading), radius, name)
        aside = 0.5 * unit(np.cross(heading, rng.normal(size=3)))
        for sign in (1, -1) * (depth > 0):
            twigs(tip, unit(heading) + sign * aside, 0.75 * radius, name, depth - 1)

    def trunk(parent, group, lung):
        rows = lung.segments[np.array(re.findall(r"\d+", str(group)), int) - 1]
        radius = 5 * rows[:, 6].sum() ** (1 / 3) * 1.1
        if isinstance(group, int):
            twigs(parent, rows[0, 3:6] * lung.mirror + rng.normal(0, 0.12, 3), radius, f"{lung.side}{group}", 2)
            return
        place = rows[np.linalg.norm(rows[:, :3], axis=1).argmin(), :3] * (1 - 0.03 * (len(rows) - 2))
        fork = grow(parent, (place + rng.normal(0, 1.5, 3)) * lung.mirror, radius)
        for part in group:
            trunk(fork, part, lung)

    for lung in (RIGHT, LEFT):
        if lung.side in groups:
            trunk(1, groups[lung.side], lung)
    points, radii = np.array(points), np.array(radii, float)
    tree = AirwayTree.ordered(points, np.array(parents), radii).resampled(1)
    tips = {name: points[index] for index, name in enumerate(names) if name}
    return tree, {name: int(np.linalg.norm(tree.points - tip, axis=1).argmin()) for name, tip in tips.items()}


def found(tree, tips, corrections=()):
    labelling = label_tree(tree, corrections)
    return labelling, {name: labelling.labels[tree.branch_of[tip]] for name, tip in tips.items()}


@pytest.mark.parametrize("sides", ["R", "L", "RL"])
@pytest.mark.parametrize("towards", [[14, 0, -4], [-14, 0, -4], [0, 14, 0]])
def test_a_pouch_on_the_trachea_changes_no_label(sides, towards):
    tree, tips = textbook_tree({side: USUAL[side] for side in sides})
    points, radii = np.vstack([tree.points, tree.points[12] + towards]), np.append(tree.radii, 4)
    pouched = AirwayTree.ordered(points, np.append(tree.parents, 12), radii)
    moved = {name: np.linalg.norm(pouched.points - tree.points[tip], axis=1).argmin() for name, tip in tips.items()}
    (plain, expected), (labelling, names) = found(tree, tips), found(pouched, moved)
    assert names == expected and labelling.warnings == plain.warnings
    assert np.array_equal(pouched.points[labelling.carina], tree.points[plain.carina])


@pytest.mark.parametrize("towards", [[1], [-1], [1, -1]], ids=["right", "left", "both"])
def test_a_tumour_at_the_carina_gives_no_lung_the_others_name(towards):
    tree, tips = textbook_tree(USUAL)
    plain, expected = found(tree, tips)
    offsets = tree.points - tree.points[plain.carina]
    narrowed = (np.linalg.norm(offsets, axis=1) < 15) & np.isin(np.sign(offsets[:, 0]), towards)
    labelling, names = found(AirwayTree(tree.points, tree.parents, np.where(narrowed, 1, tree.radii)), tips)
    assert names == expected and (labelling.carina, labelling.warnings) == (plain.carina, plain.warnings)


@pytest.mark.parametrize("above_mm", [-2, 2, 6, 10])
def test_a_scan_that_ends_at_the_carina_keeps_both_lungs(phantom, above_mm):
    whole = Voxels.of(phantom.lumen).largest_piece()
    cut = whole.subset(whole.points[:, 2] < above_mm).largest_piece()
    tree, owners = trace_tree(cut)
    labelling = label_tree(tree)
    assert np.linalg.norm(tree.points[owners] - cut.points, axis=1).max() < 15
    sides = checked.sides_of(labelling.labels)[tree.branch_of]
    assert set(sides[tree.points[:, 0] > 15]) == {"R"} and set(sides[tree.points[:, 0] < -15]) == {"L"}
    assert not labelling.warnings


def test_a_trachea_that_narrows_to_a_thread_above_the_root_stays_in_the_centreline(phantom):
    whole = Voxels.of(phantom.lumen)
    mask = whole.subset(whole.points[:, 2] < 30).to_mask()
    paint(mask, Tube(np.array([0, 3, 25.0]), np.array([0, 10, 95.0]), 1.2), True)
    assert trace_tree(Voxels.of(mask).largest_piece())[0].points[:, 2].max() > 90


def test_a_bulla_that_is_wider_than_the_trachea_is_not_the_root(phantom):
    mask, centre = phantom.lumen.with_array(phantom.lumen.array.copy()), np.array([60.0, 0, 50])
    paint(mask, Tube(phantom.tubes[1].end, centre, 2), True)
    paint(mask, Tube(centre, centre + 0.1, 19), True)
    tree, _ = trace_tree(Voxels.of(mask).largest_piece())
    assert np.linalg.norm(tree.points[0] - [0, 10, 91]) < 3  # a radius below the end of the trachea


@pytest.mark.parametrize("sides", ["R", "RL"])
def test_a_pharynx_that_forks_to_both_sides_is_not_the_carina(sides):
    tree, tips = textbook_tree({side: USUAL[side] for side in sides})
    above = [[0, 15, 220], [0, 15, 190], [0, 12, 140], [35, 10, 160], [-35, 10, 160]]
    parents = np.concatenate([[-1, 0, 1, 1, 1, 2], tree.parents[1:] + len(above)])
    whole = AirwayTree.ordered(np.vstack([above, tree.points]), parents, np.append([16, 16, 4, 9, 9], tree.radii))
    whole = whole.resampled(1)
    moved = {name: np.linalg.norm(whole.points - tree.points[tip], axis=1).argmin() for name, tip in tips.items()}
    assert found(whole, moved)[1] == {name: name for name in tips}


@pytest.mark.parametrize("seed", range(4))
def test_the_sparse_distance_transform_is_scipys(seed):
    mask = Volume(
        np.pad(ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(14, 20, 24)), 2) > 0, 1),
        np.diag([0.6, 0.9, 2, 1]),
    )
    assert np.allclose(Voxels.of(mask).depths(), ndimage.distance_transform_edt(mask.array, mask.spacing)[mask.array])


@pytest.mark.parametrize("seed", range(5))
def test_a_rough_fork_on_any_grid_gives_three_branches_with_its_lengths_calibres_and_angles(seed):
    rng = np.random.default_rng(seed)
    affine = np.diag([0.6, 0.6, rng.choice([0.5, 1.0]), 1])
    affine[:3, :3] = Rotation.random(rng=rng).as_matrix() @ affine[:3, :3]
    shape = (110 / np.linalg.norm(affine[:3, 2::-1], axis=0)).astype(int)
    affine[:3, 3] = -affine[:3, :3] @ (shape[::-1] / 2)
    mask, fork = Volume(np.zeros(shape, bool), affine), np.zeros(3)
    paint(mask, Tube(np.array([0, 0, 45.0]), fork, 5), True)
    for sign, radius in ((1, 3.5), (-1, 2.0)):
        paint(mask, Tube(fork, 40 * np.array([sign * np.sin(0.7), 0, -np.cos(0.7)]), radius), True)
    for height in (15, 25, 35):  # bumps on the wall, and a hole in the lumen
        paint(mask, Tube(*[np.array([5, 0, height]), np.array([5.8, 0, height])], 1), True)
    paint(mask, Tube(np.array([0, 0, 20.0]), np.array([0, 0, 21.0]), 0.8), False)

    tree, owners = trace_tree(Voxels.of(mask))
    trachea, *bronchi = measure_branches(tree, label_tree(tree), NO_SECTIONS)
    right, left = sorted(bronchi, key=lambda branch: -branch.r_mm)
    assert [(b.label, b.generation) for b in (trachea, right, left)] == [("Trachea", 0), ("RMB", 1), ("LMB", 1)]
    assert [b.diameter_mm for b in (trachea, right, left)] == pytest.approx([10, 7, 4], abs=0.3)
    assert [b.length_mm for b in (trachea, right, left)] == pytest.approx([45, 40, 40], abs=4.5)
    assert [b.angle_deg for b in bronchi] == pytest.approx([40, 40], abs=15)
    assert max(b.tortuosity for b in bronchi) < 1.02 and max(abs(b.taper_mm_per_mm) for b in bronchi) < 0.02
    assert np.median(np.abs(tree.points[:, 1])) < 0.06
    assert np.abs(tree.steps_mm[1:] - 1).max() < 0.1
    assert (tree.parents < np.arange(len(tree.points))).all() and owners.max() < len(tree.points)


@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"R": ((1, (2, 3)), ((4, 5), (6, (7, ((8, 9), 10)))))},
        {"R": ((1, 2, 3), ((4, 5), 6, (8, 9, 10)))},
        {"L": (((1, 2), (3, (4, 5))), (6, (8, (9, 10))))},
        {"R": ((4, 5), (6, (7, (8, (9, 10)))))},
        {"R": (((1, 2), 3), (6, (7, (8, (9, 10)))))},
        {"L": (((1, 2), 3), (4, 5))},
        {"L": None},
        {"R": None},
    ],
    ids=[
        "usual",
        "other pairs",
        "trifurcations, no R7",
        "L3 with the lingula",
        "no RUL",
        "no RML",
        "no LLL",
        "no left lung",
        "no right lung",
    ],
)
def test_variants_are_labelled_and_what_is_absent_is_not_invented(variant):
    tree, tips = textbook_tree({side: groups for side, groups in (USUAL | variant).items() if groups})
    labelling, labels = found(tree, tips)
    assert labels == {name: name for name in tips}
    assert {name for name in labelling.missing if name in SEGMENTS} == set(SEGMENTS) - set(tips)
    assert all((lobe in labelling.missing) == set(tips).isdisjoint(own) for lobe, own in LOBES.items())
    assert all(0.3 < confidence <= 1 for confidence in labelling.confidences.values())
    assert "header" not in "".join(labelling.warnings)


@pytest.mark.parametrize(
    ("degrees", "size"),
    [([0, 28, 0], 1), ([0, -28, 0], 1), ([0, 0, 35], 1), ([-30, 0, 0], 1), ([20, 0, -20], 1.2), ([0, 15, 15], 0.7)],
)
def test_a_tree_that_leans_or_is_turned_keeps_its_labels(degrees, size):
    tree, tips = textbook_tree()
    points = Rotation.from_rotvec(degrees, degrees=True).apply(size * tree.points)
    labelling, labels = found(AirwayTree(points, tree.parents, size * tree.radii), tips)
    assert labels == {name: name for name in tips} and not labelling.warnings


@pytest.mark.parametrize(("side", "degrees"), [("R", 22), ("R", -22), ("L", 25), ("L", -25)])
def test_a_lone_lung_that_leans_keeps_its_labels(side, degrees):
    tree, tips = textbook_tree({side: USUAL[side]})
    points = Rotation.from_euler("y", degrees, degrees=True).apply(tree.points)
    assert found(AirwayTree(points, tree.parents, tree.radii), tips)[1] == {name: name for name in tips}


@needs_data
def test_a_long_middle_lobe_bronchus_is_not_the_left_main_when_the_mediastinum_is_pushed_aside():
    tree = checked.lobe_map(DATA / "lobes" / "405216.nrrd")[1]
    carina, labels = tree.points[label_tree(tree).carina], checked.point_labels(tree)
    rest = tree.subset((checked.sides_of(labels) != "L") & ~np.isin(labels, ["RLL", *LOBES["RLL"]]))
    pushed = label_tree(replace(rest, points=pushed_aside(rest.points - carina, 1)))
    assert set(checked.sides_of(pushed.labels)) == {"R", "T"}


def test_a_correction_holds_and_the_other_labels_give_way():
    tree, tips = textbook_tree()
    labelling, labels = found(
        tree, tips, [Correction(tree.points[tips["R4"]].tolist(), "R5"), Correction([900, 0, 0], "L1")]
    )
    assert labels["R4"] == "R5" != labels["R5"]
    assert labelling.confidences["R5"] == 1
    assert all(label == name for name, label in labels.items() if name not in ("R4", "R5"))
    assert "corrected to L1 is not in the tree" in labelling.warnings[0]


def test_a_mirrored_tree_is_noticed():
    tree, _ = textbook_tree()
    assert not label_tree(tree).warnings
    assert (
        "swap left and right" in label_tree(AirwayTree(tree.points * [-1, 1, 1], tree.parents, tree.radii)).warnings[0]
    )


@pytest.mark.parametrize(
    ("order", "signs", "said"),
    [
        ([0, 1, 2], [1, 1, -1], "which way the head lies"),
        ([2, 1, 0], [1, 1, 1], "which way the head lies"),
        ([0, 1, 2], [1, -1, 1], "the patient's front"),
        ([1, 0, 2], [1, 1, 1], "the patient's front"),
    ],
    ids=["upside down", "transposed", "back to front", "on its side"],
)
def test_a_tree_whose_header_has_the_wrong_directions_is_noticed(order, signs, said):
    tree, _ = textbook_tree()
    assert said in label_tree(AirwayTree(tree.points[:, order] * signs, tree.parents, tree.radii)).warnings[-1]


def test_the_encoding_has_the_papers_leaves_and_leads_back_to_the_tree():
    tree, _ = textbook_tree()
    labelling = label_tree(tree)
    encoded = encode(tree, labelling)
    assert set(encoded.leaves) == set(LEAVES) and encoded.vectors.shape == (34, 15)
    for name in LEAVES:
        end = tree.points[tree.stops[labelling.bronchi[name]] - 1] - tree.points[labelling.carina]
        assert curves_of(encoded)[frozenset([name])][-1] == pytest.approx(end, abs=0.01)
    without = tree.subset(np.array(labelling.labels)[tree.branch_of] != "R6")
    assert distance(encode(without, label_tree(without)), restricted(encoded, set(LEAVES) - {"R6"})) < 2


@pytest.mark.parametrize("scanner", measured.SCANNERS)
@pytest.mark.parametrize(("lumen", "wall"), [(2, 0.7), (3.5, 1.0), (8, 1.6)])
def test_a_scanned_tube_gives_its_lumen_and_wall(scanner, lumen, wall):
    branch = measured.scanned_tube(lumen, wall, scanner, np.random.default_rng(1))
    assert branch.diameter_mm == pytest.approx(lumen, abs=0.3)
    if lumen > 2 or branch.wall_thickness_mm:
        assert branch.wall_thickness_mm == pytest.approx(wall, abs=0.2)
        assert branch.wall_area_percent == pytest.approx(100 * (1 - (lumen / (lumen + 2 * wall)) ** 2), abs=6)


def test_a_tube_too_small_to_resolve_has_no_wall():
    branch = measured.scanned_tube(1.6, 0.5, "1.25 mm slices, soft", np.random.default_rng(0))
    assert branch.wall_thickness_mm is branch.wall_area_percent is None


def test_pi10_is_read_off_the_line():
    perimeters = np.array([7, 9, 12, 15, 19, 40])
    areas, radii = (1 + 0.2 * np.minimum(perimeters, 20)) ** 2, perimeters / 2 / np.pi
    walls, blank = np.sqrt(radii**2 + areas / np.pi) - radii, dict.fromkeys(Branch.__annotations__)
    rows = [Branch(**blank | {"diameter_mm": 2 * r, "wall_thickness_mm": t}) for r, t in zip(radii, walls, strict=True)]
    assert pi10(rows) == pytest.approx(3)
    assert pi10(rows[2:]) is None


@needs_data
def test_two_teams_masks_of_one_scan_get_the_same_labels():
    trees = [checked.traced(read_mask(DATA / "trees" / f"ATM-384_{team}.nii.gz")) for team in ("timi", "neu204")]
    verdicts = checked.segments_agreeing(*trees)
    assert set(LEAVES) <= set(verdicts)
    assert np.mean(list(verdicts.values())) >= 0.94


@needs_data
@pytest.mark.parametrize("name", ["284002", "647742", "787179"])
def test_lobar_labels_agree_with_a_lobe_map(name):
    assert checked.lobes_agreeing(*checked.lobe_map(DATA / "lobes" / f"{name}.nrrd")) == list(LOBES)


@needs_data
def test_a_mirrored_tree_is_noticed_though_its_upper_lobes_are_then_not_found():
    tree = checked.traced(read_mask(DATA / "masks" / "COVID-19-NY-SBU-A042359_consensus.nii.gz"))
    labelling = label_tree(AirwayTree(tree.points * [-1, 1, 1], tree.parents, tree.radii))
    assert "RUL" in labelling.missing and "swap left and right" in labelling.warnings[0]


@needs_data
def test_the_carina_is_found_though_all_three_of_its_airways_are_narrowed():
    tree = checked.traced(read_mask(DATA / "masks" / "LIDC-IDRI-0007_consensus.nii.gz"))
    carina = label_tree(tree).carina
    near = np.linalg.norm(tree.points - tree.points[carina], axis=1) < 35
    narrowed = AirwayTree(tree.points, tree.parents, np.where(near, tree.radii.clip(max=1.3), tree.radii))
    assert label_tree(narrowed).carina == carina


@needs_data
def test_thicker_slices_move_the_measures_by_under_a_tenth():
    mask = read_mask(DATA / "trees" / "ATM-224_YangLab.nii.gz")
    mask = mask.crop(bounding_box(mask.array, 2))
    assert measured.shape_measures(measured.thicker(mask, 0)) == pytest.approx(measured.shape_measures(mask), rel=0.1)
