import csv
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
import slicer
from scipy.spatial.transform import Rotation

from repair import pipeline
from repair.case import read_case, read_links
from repair.cohort.manifest import Manifest
from repair.imaging.files import write_volume
from repair.imaging.volume import Volume
from training.data import DATA, DICOM_SCAN, load_mask, scan_path

MAIN_BRONCHUS, PLUG = 0, 2
STORED = Path(__file__).parents[1] / "stored"


def review(user):
    panel = user.select_module("GapReview")
    user.wait(lambda: panel.case)
    return panel


def open_case(user, phantom, folder):
    slicer.util.addVolumeFromArray(phantom.ct.array, phantom.ct.affine, "CT")
    segmenting = user.select_segmenting()
    user.answers.append(folder)
    user.click(segmenting.open)
    user.wait(lambda: segmenting.case)
    return review(user)


@pytest.fixture
def panel(user, phantom, stored_case):
    return open_case(user, phantom, stored_case)


def shown(case, segment="RepAirAirway"):
    return slicer.util.arrayFromSegmentBinaryLabelmap(case.segments.node, segment, case.volumeNode) > 0


def paint(case, array, segment="RepAirAirway"):
    slicer.util.updateSegmentBinaryLabelmapFromArray(
        array.astype(np.uint8), case.segments.node, segment, case.volumeNode
    )


def decisions(links):
    return {link.id: link.decision for link in links if link.decision}


def export(user, panel, folder):
    user.answers.append(folder)
    user.click(panel.export)
    exported = read_case(folder)
    user.wait(lambda: not panel.exporter.worker.pid)  # it runs `repair analyze` and `repair export`
    assert (folder / "report.html").is_file() and (folder / "models" / "airways.stl").is_file(), (
        panel.message.label.text
    )
    assert np.array_equal(exported.airways.array, read_case(folder).airways.array)
    assert exported.links == read_links(folder)
    return exported


def middle(panel, number):
    points = np.array(panel.case.review.link(number).points)
    return panel.case.toWorld(points)[len(points) // 2]


def column(table, index):
    return [table.widget.raw.item(row, index).text() for row in range(table.widget.rowCount)]


@pytest.fixture(scope="module")
def real_ct(application):
    if not DATA.is_dir():
        pytest.skip("the public scans are not in ../shared/data")
    with scan_path(DICOM_SCAN) as folder:
        node = application.load_volume(min(folder.rglob("*.dcm")))
    from RepAirLib.nodes import volumeOf

    ct = volumeOf(node)
    application.close_scene()
    return ct


@pytest.mark.parametrize("grid", ["as loaded", "flipped", "oblique"])
def test_a_real_scan_from_apply_to_export(user, real_ct, grid, tmp_path):
    ct = real_ct.oriented(np.diag([1.0, 1, -1])) if grid == "flipped" else real_ct
    mask = load_mask(DICOM_SCAN, "raw").oriented(ct.affine).array  # the network would take minutes more
    if grid == "oblique":
        ct = Volume(ct.array, ct.affine.copy())
        ct.affine[:3] = Rotation.from_euler("xyz", [8, -5, 12], degrees=True).as_matrix() @ ct.affine[:3]
    volume = slicer.util.addVolumeFromArray(ct.array, ct.affine, DICOM_SCAN)
    segmenting = user.select_segmenting()
    user.add_segmentation(ct.with_array(mask), volume)
    user.choose(segmenting.start, "Other tool")
    user.click(segmenting.apply)
    user.wait(lambda: not segmenting.run.active)
    untouched = shutil.copytree(segmenting.case.store.folder, tmp_path / "untouched")
    user.click(segmenting.review)
    panel = user.panels["GapReview"][0].panel
    user.wait(lambda: panel.case)

    user.press("A", "R", "A", "N", "R", "R", "Z", "P", "A")
    user.choose(panel.threshold, "≥ 80%")
    few, confident = decisions(panel.case.review.links), panel.case.review.confident(0.8)
    user.click(panel.confident)
    many = decisions(panel.case.review.links)
    assert len(few) <= 5 and len(confident) > 1 and many == few | confident
    user.press("Ctrl+Z")
    assert decisions(panel.case.review.links) == few
    user.press("Y")
    by_default = {link.id for link in read_links(untouched) if link.applied}  # so that rejecting it changes the tree
    in_force = [link for link in panel.case.review.links if link.applied and link.id in by_default]
    largest = max(in_force, key=lambda link: panel.case.review.stakes_mm[link.id])
    user.click_row(panel.links.table, largest.id)
    user.click(panel.reject)
    made, folder, before = decisions(panel.case.review.links), panel.case.store.folder, shown(panel.case)
    assert decisions(read_links(folder)) == made

    user.save_scene(tmp_path / "scene.mrb")
    user.close_scene()
    shutil.rmtree(folder)  # as on another machine
    user.load_scene(tmp_path / "scene.mrb")
    user.wait(lambda: panel.case)
    assert not panel.message.label.text
    exported = export(user, panel, tmp_path / "exported")
    assert decisions(exported.links) == made
    assert exported.airways.same_grid(ct)
    assert np.array_equal(exported.airways.array, before)
    # Slicer reverses the slices of a left-handed volume as it loads it.
    assert np.array_equal(shown(panel.case), before[:: -1 if grid == "flipped" else 1])

    assert not np.array_equal(read_case(untouched).airways.array, before)
    shutil.copy(tmp_path / "exported" / "links.json", untouched)
    assert np.array_equal(pipeline.analyze(untouched).airways.array, before)


def test_many_confident_links_are_accepted_and_undone_in_one_step(user, phantom, cut, files, tmp_path):
    write_volume(cut(*[(tube, 0.4, 0.6) for tube in range(1, 19)]), tmp_path / "mask.nii.gz")
    pipeline.run(files / "ct.nii", tmp_path / "case", tmp_path / "mask.nii.gz")
    panel = open_case(user, phantom, tmp_path / "case")
    sure = {link.id: "accepted" for link in panel.case.review.links if link.applied and link.confidence >= 0.95}
    user.click(panel.confident)
    assert len(sure) > 10 and decisions(panel.case.review.links) == sure
    user.press("Ctrl+Z")
    assert not decisions(panel.case.review.links)


def test_the_table_puts_the_riskiest_first_and_sorts_and_filters(user, panel):
    table = panel.links.table
    assert (risks := list(map(float, column(table, 6)))) == sorted(risks, reverse=True)
    assert panel.selected == next(key for key in table.keys if key != PLUG)
    for downwards in (True, False):
        user.click_header(table, 3)
        assert (lengths := list(map(float, column(table, 3)))) == sorted(lengths, reverse=downwards)
    user.choose(panel.links.label, "obstruction")
    assert column(table, 0) == [str(PLUG)]
    user.choose(panel.links.label, "All")
    user.choose(panel.links.state, "Undecided")
    first, *rest = table.keys
    user.click_row(table, first)
    user.press("A")
    assert column(table, 0) == list(map(str, rest)) and panel.selected == rest[0]


@pytest.mark.parametrize(("hardened", "mirror"), [(False, 1), (True, 1), (True, -1)])
def test_selecting_turns_the_views_to_the_link_wherever_a_transform_puts_it(user, panel, hardened, mirror):
    case, matrix = panel.case, np.eye(4)
    matrix[:3] = np.column_stack([Rotation.from_euler("xz", [20, 40], degrees=True).as_matrix(), [30, -5, 12]])
    matrix[:3, 0] *= mirror
    user.select_segmenting()
    transform = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    slicer.util.updateTransformMatrixFromArray(transform, matrix)
    before = shown(case)
    case.volumeNode.SetAndObserveTransformNodeID(transform.GetID())
    if hardened:
        case.volumeNode.HardenTransform()
    review(user)
    assert np.array_equal(shown(case), before)
    user.click_row(panel.links.table, PLUG)
    points = np.array(case.review.link(PLUG).points) @ matrix[:3, :3].T + matrix[:3, 3]
    axis = (points[-1] - points[0]) / np.linalg.norm(points[-1] - points[0])
    for view, across in zip(user.layout.slices.values(), (0, 0, 1), strict=True):
        plane = slicer.util.arrayFromVTKMatrix(view.mrmlSliceNode().GetSliceToRAS())
        assert abs(plane[:3, 2] @ axis) == pytest.approx(across, abs=0.02)
        assert np.linalg.norm(plane[:3, 3] - points.mean(axis=0)) < 1
    assert np.allclose(user.layout.three_d.renderer.GetActiveCamera().GetFocalPoint(), points.mean(axis=0), atol=1)
    assert (case.volumeNode.GetDisplayNode().GetWindow(), case.volumeNode.GetDisplayNode().GetLevel()) == (1500, -600)
    assert panel.evidence.profile[panel.evidence.reformat.gap].max() > -100
    user.select_segmenting()
    assert user.layout.slices["Red"].mrmlSliceNode().GetOrientation() == "Axial"


def test_clicking_a_link_in_a_slice_or_in_3d_selects_it(user, panel):
    from RepAirLib import views

    red = user.layout.slices["Red"]
    user.click_row(panel.links.table, MAIN_BRONCHUS)
    red.mrmlSliceNode().JumpSliceByCentering(*middle(panel, PLUG) + 2)
    user.click_point(red, middle(panel, PLUG))
    assert panel.selected == PLUG
    views.frameFromFront(panel.case.review.lines.points)
    user.wait()
    user.click_point(user.layout.three_d, [0, 0, 80])
    assert panel.selected == PLUG
    user.click_point(user.layout.three_d, middle(panel, MAIN_BRONCHUS))
    assert panel.selected == MAIN_BRONCHUS


def test_rejecting_shows_what_is_stranded_and_offers_the_runner_up(user, panel, phantom, stored_case):
    case, left_hilum = panel.case, phantom.tubes[2].end
    user.click_row(panel.links.table, MAIN_BRONCHUS)
    user.press("R")
    assert phantom.ct.with_array(shown(case, "RepAirFragments")).at(left_hilum)
    assert "stranded" in panel.message.label.text
    assert case.review.link(panel.selected).alternative_to == MAIN_BRONCHUS
    saved = read_links(stored_case)[MAIN_BRONCHUS]
    assert (saved.decision, saved.label) == ("rejected", "airway")
    assert (datetime.now(UTC) - datetime.fromisoformat(saved.decided_at)).total_seconds() < 60
    user.wait(lambda: not case.busy)
    assert not read_case(stored_case).airways.at(left_hilum)
    surface = case.segments.node.GetSegmentation().GetSegment("RepAirAirway").GetRepresentation("Closed surface")
    assert surface.GetBounds()[0] > left_hilum[0]

    user.press("A")
    assert phantom.ct.with_array(shown(case)).at(left_hilum)
    user.click_row(panel.links.table, MAIN_BRONCHUS)
    user.press("A")
    assert "would close a loop" in panel.message.label.text
    assert case.review.link(MAIN_BRONCHUS).decision == "rejected"


def test_keys_work_from_a_view_but_not_in_another_module(user, panel):
    user.layout.slices["Green"].setFocus()
    user.press("A")
    made = decisions(panel.case.review.links)
    assert len(made) == 2
    user.press("H")
    assert not panel.case.segments.node.GetDisplayNode().GetVisibility2D()
    case, segmenting = panel.case, user.select_segmenting()
    user.press("A", "R", "Z")
    assert decisions(case.review.links) == made
    assert case.segments.node.GetDisplayNode().GetVisibility2D()
    assert not [node for node in slicer.util.getNodesByClass("vtkMRMLModelNode") if "RepAir" in node.GetName()]
    assert "1 obstruction" in segmenting.links.text


@pytest.mark.parametrize("view", ["slice", "3D"])
def test_two_clicks_draw_a_missing_link(user, panel, tmp_path, view):
    user.click_row(panel.links.table, PLUG)
    user.press("R")
    user.click_row(panel.links.table, PLUG)
    case, ends = panel.case, np.array(panel.case.review.link(PLUG).points)[[-1, 0]]
    without, target = shown(case), user.layout.slices["Red"] if view == "slice" else user.layout.three_d
    user.press("D")
    for point in (ends[0], ends[0]):
        user.click_point(target, point)
    assert "same piece" in panel.message.label.text
    user.press("D", "Esc", "D")
    for point in ends:
        user.click_point(target, point)
    link = case.review.link(panel.selected)
    assert link.drawn and link.applied
    assert case.review.assembler.ends(link) == case.review.assembler.ends(case.review.link(PLUG))
    assert np.array_equal(export(user, panel, tmp_path / "out").airways.array, shown(case))
    user.press("Z")
    assert np.array_equal(shown(case), without)
    assert link.id not in panel.links.table.keys


def test_obstructions_are_listed_and_exported(user, panel, tmp_path):
    panel.tabs.setCurrentIndex(1)
    user.click_row(panel.findings.table, PLUG)
    assert panel.selected == PLUG
    user.answers.append(tmp_path / "plugs.csv")
    user.click(panel.findings.export)
    (row,) = csv.DictReader((tmp_path / "plugs.csv").read_text().splitlines())
    assert [row["place"], row["mean_hu"]] == [column(panel.findings.table, index)[0] for index in (1, 3)]
    assert int(row["mean_hu"]) > -200 and row["decision"] == "accepted"


def test_decisions_made_after_the_scene_was_saved_come_back_with_it(user, panel, stored_case, tmp_path):
    user.save_scene(tmp_path / "scene.mrb")
    user.click_row(panel.links.table, MAIN_BRONCHUS)
    user.press("R", then_wait=False)
    rejected = shown(panel.case)
    user.close_scene()
    assert np.array_equal(read_case(stored_case).airways.array, rejected)
    user.load_scene(tmp_path / "scene.mrb")
    user.wait(lambda: panel.case)
    assert "1 later decision" in panel.message.label.text
    assert np.array_equal(shown(panel.case), rejected)


def test_a_scene_of_the_first_format_opens_whole(user, phantom):
    user.load_scene(STORED / "scene-1.mrb")
    panel = review(user)
    assert decisions(panel.case.review.links) == {0: "rejected", 1: "accepted", 2: "accepted"}
    assert len(panel.case.review.assembler.edits.erased) > 100
    assert not panel.message.label.text
    assert np.array_equal(shown(panel.case), panel.case.store.tree().to_mask().array)


def test_on_a_full_disk_decisions_are_kept_and_saved_once_there_is_room(user, panel, stored_case, full_disk):
    with full_disk(100):
        user.press("A")
        user.wait(lambda: not panel.case.busy)
    assert "NOT SAVED" in panel.trouble.label.text
    assert len(decisions(read_links(stored_case))) == 1
    user.press("A")
    assert not panel.trouble.label.text
    assert len(decisions(read_links(stored_case))) == 3


def test_edits_outlast_decisions_and_reach_the_exported_case(user, panel, phantom, tmp_path):
    case, edited = panel.case, shown(panel.case)
    user.select_segmenting()
    edited[215:] = False
    painted = np.s_[190:194, 94:98, 160:185]
    edited[painted] = True
    paint(case, edited)
    review(user)
    assert "Your edits are now part of the case" in panel.message.label.text
    user.click_row(panel.links.table, MAIN_BRONCHUS)
    user.press("R", "Z")
    assert np.array_equal(shown(case), edited)
    assert np.array_equal(export(user, panel, tmp_path / "out").airways.array, edited)


def test_edits_are_saved_when_the_scene_closes_on_them(user, panel, stored_case):
    case, edited = panel.case, shown(panel.case)
    user.select_segmenting()
    edited[215:] = False
    paint(case, edited)
    user.close_scene()
    assert np.array_equal(read_case(stored_case).airways.array, edited)


def test_a_users_own_segment_in_a_links_way_is_kept(user, panel, phantom):
    case, joined = panel.case, shown(panel.case)
    user.click_row(panel.links.table, PLUG)
    user.press("R")
    plug = joined & ~shown(case) & ~shown(case, "RepAirFragments")
    paint(case, plug, case.segments.node.GetSegmentation().AddEmptySegment("plug"))
    case.segments.node.GetSegmentation().CollapseBinaryLabelmaps(False)
    user.press("Z")
    assert np.array_equal(shown(case, "plug"), plug) and plug.any()
    assert np.array_equal(shown(case), joined)


def test_a_segmentation_that_no_longer_fits_is_kept_as_a_copy(user, panel):
    case, before = panel.case, shown(panel.case)
    case.segments.node.GetSegmentation().RemoveSegment("RepAirAirway")
    user.press("A")
    assert "as edited" in panel.message.label.text
    assert slicer.util.getNode("CT airways as edited").GetSegmentation().GetNumberOfSegments() == 1
    assert np.array_equal(shown(case), before)


def test_export_overwrites_no_other_review(user, panel, stored_case, tmp_path):
    other = shutil.copytree(stored_case, tmp_path / "other")
    user.press("R")
    user.answers.append(other)
    user.click(panel.export)
    assert "Nothing was exported" in panel.message.label.text
    assert decisions(read_links(other)) == {PLUG: "accepted"}


def test_deleting_the_ct_takes_the_case_out_of_the_scene_but_not_off_the_disk(user, panel, stored_case):
    user.press("A")
    slicer.mrmlScene.RemoveNode(panel.case.volumeNode)
    user.wait(lambda: panel.selector.currentNode() is None)
    user.press("A")
    assert "no case" in panel.message.label.text
    assert len(decisions(read_links(stored_case))) == 2


def test_the_worklist_steps_through_a_batchs_unreviewed_cases_and_loses_nothing(user, files, tmp_path, full_disk):
    batch, scans = tmp_path / "batch", {name: str(files / "ct.nii") for name in ("a", "b", "c <i>", "d", "e")}
    for name in scans:
        shutil.copytree(STORED / "case-1" if name == "b" else files / "case", batch / name)
    manifest = Manifest({}, scans | {"d": str(tmp_path / "gone.nii"), "failed": "failed.nii"})
    (batch / "batch.json").write_text(manifest.encode())
    panel = user.select_module("GapReview")
    worklist = panel.worklist

    def showing(name):
        user.wait(lambda: panel.case and panel.case.store.folder == batch / name)
        return [node.GetName() for node in slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")]

    user.answers += [batch / "a", batch]
    user.click(worklist.open)
    user.wait(lambda: "not the output of `repair batch`" in worklist.message.label.text)
    user.click(worklist.open)
    assert showing("a") == ["a"] and worklist.where.text == "1 of 4: a"
    stakes = panel.case.review.stakes_mm
    user.click_row(panel.links.table, max((x.id for x in panel.case.review.links if x.applied), key=stakes.get))
    with full_disk(100):
        user.press("R", "C")
        user.wait(lambda: not panel.case.busy)
    assert "not saved" in worklist.message.label.text and showing("a")
    made = decisions(panel.case.review.links)
    user.press("C")
    assert showing("c <i>") == ["c <i>"] and worklist.where.text == "2 of 4: c <i>"
    assert decisions(read_links(batch / "a")) == made != {}
    assert read_case(batch / "a").airways.array.sum() < read_case(batch / "e").airways.array.sum()

    panel.case.segments.node.GetSegmentation().AddEmptySegment("My tumour")
    user.click(worklist.next)
    user.wait(lambda: "gone.nii does not exist" in worklist.message.label.text)
    user.click(worklist.next)
    assert showing("e") == ["c <i>", "e"] and not worklist.next.enabled
    for _ in range(3):
        user.click(worklist.previous)
    assert len(showing("a")) == 2 and decisions(panel.case.review.links) == made
