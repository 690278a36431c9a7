import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from repair import pipeline
from repair.case import ANALYSIS, check_replaceable, read_case, read_links, read_sources
from repair.errors import InputError
from repair.gaps.bridges import bridge
from repair.gaps.edits import Edits
from repair.gaps.link import Link
from repair.gaps.pieces import Pieces
from repair.imaging.curves import ring
from repair.imaging.surface import surface_of
from repair.imaging.volume import RAS, Volume
from repair.imaging.voxels import Voxels
from repair.review.evidence import straighten, view_planes
from repair.review.findings import list_findings
from repair.review.session import Review
from repair.review.store import Store


def rods(seed, count=7):
    """A review of upright rods of random lengths, with random links between their tips."""
    rng = np.random.default_rng(seed)
    mask = Volume(np.zeros((30, 64, 64), bool), np.diag([-0.9, 0.8, 1.5, 1]))
    tips = np.array([[rng.integers(8, 28), *np.rint(30 + 26 * place).astype(int)] for place in ring(count)])
    for k, j, i in tips:
        mask.array[2 : k + 1, j : j + 2, i : i + 2] = True
    points = mask.to_ras(tips)
    links = [
        Link(number, points[rng.choice(count, 2, replace=False)].tolist(), 0.9, label, {label: rng.uniform(0.5, 1)})
        for number, label in enumerate(rng.choice(["airway", "airway", "obstruction"], 9).tolist())
    ]
    return Review(Pieces(mask), points[0], links, Edits()), mask, rng


def tree_of(review):
    return review.assembler.tree(review.assembly).to_mask().array


def opened(folder):
    store = Store(read_sources(folder), folder, folder.parent / "spare", "scan")
    store.catch_up()
    return store


@pytest.mark.parametrize("seed", range(12))
def test_any_decisions_give_a_forest_and_the_tree_that_dense_labelling_gives(seed):
    review, mask, rng = rods(seed)
    first = tree_of(review)
    for number in rng.integers(0, 9, 14).tolist():
        try:
            review.decide({number: ("accepted", "rejected")[rng.random() < 0.3]})
        except InputError as refusal:
            assert "loop" in str(refusal)
        pieces, forest = review.assembler.pieces, review.assembly.forest
        applied = [link for link in review.links if link.applied]
        assert len(applied) == review.assembly.joined.sum() - 1
        assert {link.id for link in review.links if link.decision == "accepted"} <= {link.id for link in forest}
        dense = pieces.voxels.subset(review.assembly.joined[pieces.labels]).to_mask().array
        for link in applied:
            dense[tuple(bridge(link, pieces).T)] = True
        dense &= ~mask.array | tree_of(review)
        labels = mask.with_array(ndimage.label(dense)[0])
        assert np.array_equal(tree_of(review), labels.array == labels.at(review.root))
    last = tree_of(review)
    while review.undo():
        pass
    assert np.array_equal(tree_of(review), first)
    while review.redo():
        pass
    assert np.array_equal(tree_of(review), last)


@pytest.mark.parametrize("seed", range(8))
def test_the_stake_of_a_link_is_what_hangs_from_it(seed):
    review, _, _ = rods(seed)
    in_force = {link.id for link in review.assembly.forest}
    review.decide({link.id: "rejected" for link in review.links if link.id not in in_force})
    for link in [link for link in review.links if link.applied]:
        stake, before, bridges = review.stakes_mm[link.id], review.length_mm, {x.id for x in review.links if x.applied}
        review.decide({link.id: "rejected"})
        lost = sum(x.length_mm for x in review.links if x.id in bridges and not x.applied)
        assert before - review.length_mm - lost == pytest.approx(stake)
        assert review.stakes_mm[link.id] == pytest.approx(stake)
        review.undo()


def test_a_link_through_a_third_piece_joins_it_but_cannot_be_drawn():
    mask = Volume(np.zeros((9, 9, 30), bool), np.eye(4))
    mask.array[3:6, 3:6, [1, 2, 14, 15, 27, 28]] = True
    ends = np.array([[2.0, 4, 4], [27, 4, 4]])
    review = Review(Pieces(mask), ends[0], [Link(0, ends.tolist(), 1, "airway", {})], Edits())
    assert review.assembly.joined.all() and ndimage.label(tree_of(review))[1] == 1
    with pytest.raises(InputError, match="through another piece"):
        review.draw(*ends)


def test_an_accepted_runner_up_displaces_its_own_first_choice():
    review, _, _ = rods(0)
    tips = review.lines.anchors[np.unique(review.lines.pieces, return_index=True)[1]].tolist()
    pairs = [(1, 2), (0, 1), (0, 2)]
    links = [Link(number, [tips[a], tips[b]], 0.5, "airway", {}) for number, (a, b) in enumerate(pairs)]
    links[2] = replace(links[2], alternative_to=0, decision="accepted")
    assert [link.id for link in review.assembler.forest(links)] == [2, 1]


@pytest.mark.parametrize("seed", range(6))
def test_edits_survive_their_file_and_reversing_them_leaves_none(seed):
    review, mask, rng = rods(seed)
    before = tree_of(review)
    brush = np.zeros(mask.shape, bool)
    brush[tuple(slice(at, at + 4) for at in (rng.integers(3, 5), 55, 29))] = True
    paint = np.flatnonzero(np.roll(brush, 1, 2) & ~before & ~mask.array)
    review.take_edits(paint, paint[:0])
    assert tree_of(review).ravel()[paint].all()
    stored = Edits.from_runs(json.loads(json.dumps(review.assembler.edits.to_runs())), mask.shape)
    assert np.array_equal(stored.painted, paint)
    review.take_edits(paint[:0], paint)
    assert not review.assembler.edits

    review.take_edits(paint[:0], np.flatnonzero(brush & before))
    cut = tree_of(review)
    assert not (cut & brush).any() and ndimage.label(cut)[1] == 1
    review.take_edits(np.flatnonzero(before & ~cut), paint[:0])
    assert not review.assembler.edits


@pytest.mark.parametrize("runs", [[[5, 3], [6, 1]], [[-1, 2]], [[0, 10**12]], [[3, 0]]])
def test_edits_off_the_grid_are_refused(stored_case, refusal, runs):
    (stored_case / "edits.json").write_text(json.dumps({"painted": runs, "erased": []}))
    assert "edits.json is damaged" in refusal("analyze", stored_case)


def test_a_bridge_is_the_same_in_any_axis_order(stored_case):
    case = read_case(stored_case)
    turned = case.initial.oriented(RAS[:, [2, 0, 1]] * [-1, 1, -1])
    for link in case.links[:3]:
        masks = [Voxels(grid, bridge(link, Pieces(grid))).to_mask() for grid in (case.initial, turned)]
        assert np.array_equal(masks[0].array, masks[1].oriented(case.initial.affine).array)


def test_two_reviewers_of_one_folder_lose_none_of_each_others_work(stored_case):
    first, second = opened(stored_case), opened(stored_case)
    for store, number in ((first, 0), (second, 5)):
        store.review.decide({number: "rejected"})
        store.review.draw(*np.array(store.review.link(number).points)[[0, -1]])
        assert store.save() is None
    assert first.catch_up() == 2
    saved = read_links(stored_case)
    assert [(link.id, link.decision) for link in saved if link.decided_at] == [
        (0, "rejected"),
        (5, "rejected"),
        (11, "accepted"),
        (12, "accepted"),
    ]
    assert np.array_equal(pipeline.analyze(stored_case).airways.array, first.tree().to_mask().array)


def test_an_older_copy_takes_nothing_back_but_a_typed_decision_counts(stored_case):
    store, old = opened(stored_case), (stored_case / "links.json").read_bytes()
    store.review.decide({0: "rejected"})
    store.save()
    (stored_case / "links.json").write_bytes(old)
    store.save()
    assert read_links(stored_case)[0].decision == "rejected"
    (stored_case / "links.json").write_text((stored_case / "links.json").read_text().replace("rejected", "accepted"))
    assert store.catch_up() == 1
    assert store.review.links[0].decision == "accepted"


def test_a_folder_that_now_holds_another_case_is_left_alone_and_the_review_is_found_again(stored_case, files):
    store, sources = opened(stored_case), read_sources(stored_case)
    for name, data in read_sources(files / "case").items():
        (stored_case / name).write_bytes(data)
    store.review.decide({0: "rejected"})
    assert "another case" in store.save()
    assert read_sources(stored_case) == read_sources(files / "case")
    assert read_case(store.spare).links[0].decision == "rejected"
    again = Store(sources, stored_case, store.spare.parent, "scan")
    assert again.catch_up() == 1


def test_a_decision_takes_the_outdated_analysis_out_of_the_folder_but_a_look_does_not(case_folder):
    store = opened(case_folder)
    store.save()
    assert read_case(case_folder).analysis
    store.review.decide({0: "rejected"})
    store.save()
    assert not any((case_folder / name).exists() for name in ANALYSIS)
    assert read_case(case_folder).analysis is None


def test_a_case_with_only_edits_counts_as_reviewed(case_folder):
    store = opened(case_folder)
    store.review.take_edits(np.zeros(0, int), store.tree().flat[:5])
    store.save()
    with pytest.raises(InputError, match="edits"):
        check_replaceable(case_folder)


def test_the_phantoms_plug_is_a_dense_finding_on_its_own_side(stored_case, phantom):
    review = opened(stored_case).review
    (finding,) = list_findings(review, phantom.ct)
    middle = (phantom.plug.start + phantom.plug.end) / 2
    assert np.linalg.norm(middle - [finding.r_mm, finding.a_mm, finding.s_mm]) < 3
    assert ("right" if middle[0] > 0 else "left") in finding.place
    assert finding.mean_hu > -200
    assert finding.length_mm == pytest.approx(
        np.linalg.norm(phantom.plug.end - phantom.plug.start) + 2 * phantom.plug.radius, abs=1
    )
    reformat = straighten(review.link(finding.link), review.lines, 4)
    profile = reformat.sample(phantom.ct)[0, reformat.points.shape[1] // 2]
    assert profile[reformat.gap].max() > -100
    assert profile[: reformat.gap.start].max() < -700 > profile[reformat.gap.stop :].max()


@pytest.mark.parametrize("seed", range(30))
def test_views_lie_along_and_across_a_link_and_are_never_mirrored(seed):
    points = np.random.default_rng(seed).normal(0, 4, (2 + seed % 2, 3))
    planes, axis = view_planes(points)[:, :3, :3], (points[-1] - points[0]) / np.linalg.norm(points[-1] - points[0])
    assert np.allclose(planes.transpose(0, 2, 1) @ planes, np.eye(3))
    assert np.allclose(np.abs(planes[:, :, 2] @ axis), [0, 0, 1])
    for right, up, normal in planes.transpose(0, 2, 1):
        view = np.abs(normal).argmax()
        assert right[1 if view == 0 else 0] < 0  # the patient's right, or front, is on the screen's left
        assert up[1 if view == 2 else 2] > 0


@pytest.mark.parametrize("flip", [1, -1])
def test_a_surface_is_closed_faces_outwards_and_keeps_the_volume(phantom, flip):
    mask = Volume(phantom.lumen.array, phantom.lumen.affine * [flip, 1, 1, 1])
    surface = surface_of(Voxels.of(mask))
    corners = surface.points[surface.triangles].astype(float)
    assert np.linalg.det(corners).sum() / 6 == pytest.approx(mask.array.sum() * mask.voxel_mm3, rel=0.03)
    edges = np.stack([surface.triangles, np.roll(surface.triangles, 1, 1)], -1).reshape(-1, 2)
    assert np.array_equal(np.sort(edges @ [1, 10**7]), np.sort(edges @ [10**7, 1]))
    assert mask.at(surface.points + 1.2 * surface.normals).mean() < 0.01
