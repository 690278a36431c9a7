import gc
import os
import signal
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import slicer
import vtk
from scipy.spatial.transform import Rotation
from vtk.util.numpy_support import numpy_to_vtk

from repair.case import read_case

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture
def panel(user, phantom):
    slicer.util.addVolumeFromArray(phantom.ct.array, phantom.ct.affine, "CT")
    return user.select_segmenting()


@pytest.fixture
def launcher(user, panel, tmp_path):
    """Names a Python that, like Slicer's, is only the parent of the real one."""

    def use(before=""):
        program = tmp_path / "an env" / "bin" / "python"
        program.parent.mkdir(parents=True, exist_ok=True)
        ending = 'wait $!; s=$?; if [ $s -gt 128 ]; then echo "error: [python] exit abnormally"; exit 1; fi; exit $s'
        program.write_text(f'#!/bin/bash\n{before}\n"{sys.executable}" "$@" &\n{ending}\n')
        program.chmod(0o755)
        user.click(panel.options.box)
        user.type(panel.options.python, f'"{program.parents[1]}"')
        panel.options.worker.stop()

    return use


def repair_existing(user, panel, mask):
    user.add_segmentation(mask, panel.volume.currentNode())
    user.choose(panel.start, "Other tool")
    apply(user, panel)


def apply(user, panel):
    user.click(panel.apply)
    user.wait(lambda: not panel.run.active)


def processes_of(group):
    listing = subprocess.run(["ps", "-eo", "pgid=,pid=,stat="], capture_output=True, text=True, check=True).stdout
    return [
        int(pid) for pgid, pid, state in map(str.split, listing.splitlines()) if int(pgid) == group and state[0] != "Z"
    ]


def leftovers(tmp_path):
    return [*Path(slicer.app.temporaryPath).glob("RepAir-*/"), *(tmp_path / "cases").glob("*")]


def test_the_sample_gives_a_segmentation_with_terminology_a_surface_and_a_summary(user, phantom):
    panel = user.select_module("RepAirSegment")
    assert not panel.apply.enabled
    user.click(panel.phantom)
    user.wait(lambda: panel.apply.enabled and "CPU" in panel.options.device.currentText)
    steps = set()
    user.choose(panel.options.depth, "Deep")
    user.click(panel.apply)
    user.wait(lambda: steps.add(panel.step.text) or not (panel.run.active or panel.case.busy))
    assert {"Segmenting the airways", "Opening the case"} <= steps
    assert "1 obstruction" in panel.links.text and "gained" in panel.length.text

    node = panel.case.segments.node
    tree, fragments = (node.GetSegmentation().GetNthSegment(index) for index in range(2))
    assert "Trachea and bronchus" in tree.GetTerminology()
    assert tree.GetColor() != fragments.GetColor()
    for segment in (tree, fragments):
        assert segment.GetRepresentation("Closed surface").GetNumberOfCells() > 1000
    shown = slicer.util.arrayFromSegmentBinaryLabelmap(node, "RepAirAirway", panel.case.volumeNode) > 0
    case = read_case(panel.case.store.folder)
    assert np.array_equal(shown, case.airways.array) and case.provenance["settings"]["deep"]
    user.click(panel.review)
    assert user.current == "GapReview"


def test_an_existing_segmentation_is_repaired_where_its_transform_puts_it(user, panel, phantom, cut):
    volume, source = panel.volume.currentNode(), user.add_segmentation(cut((2, 0.3, 0.8)), panel.volume.currentNode())
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([Rotation.from_euler("xz", [20, 90], degrees=True).as_matrix(), [30, -5, 12]])
    for node in (volume, source):
        transform = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
        slicer.util.updateTransformMatrixFromArray(transform, matrix)
        node.SetAndObserveTransformNodeID(transform.GetID())
    user.choose(panel.start, "Other tool")
    assert panel.segment.currentText == "Airways"
    apply(user, panel)
    assert "1 airway" in panel.links.text, panel.message.label.text
    assert np.array_equal(read_case(panel.case.store.folder).initial.array, cut((2, 0.3, 0.8)).array)
    assert panel.case.segments.node.GetTransformNodeID() == volume.GetTransformNodeID()


def under_acquisition_transform(user, ct, shifts):
    """A volume as Slicer's DICOM loader leaves it, when each slice belongs `shifts` from its place in the stack."""
    volume = slicer.util.addVolumeFromArray(ct.array, ct.affine, "CT")
    grid, field, directions = vtk.vtkImageData(), slicer.vtkOrientedGridTransform(), vtk.vtkMatrix4x4()
    grid.SetOrigin(volume.GetOrigin())
    grid.SetDimensions(2, 2, ct.shape[0])
    grid.SetSpacing(ct.spacing[::-1] * [ct.shape[2], ct.shape[1], 1])
    grid.GetPointData().SetScalars(numpy_to_vtk(np.repeat(shifts, 4, axis=0), deep=True))
    volume.GetIJKToRASDirectionMatrix(directions)
    field.SetGridDirectionMatrix(directions)
    field.SetDisplacementGridData(grid)
    transform = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLGridTransformNode", "CT acquisition transform")
    transform.SetAndObserveTransformToParent(field)
    volume.SetAndObserveTransformNodeID(transform.GetID())
    return user.select_segmenting()


def test_a_tilted_gantry_is_measured_where_its_slices_lie(user, phantom, cut):
    shifts = np.outer(np.arange(phantom.ct.shape[0]), [0, 0.2, 0])
    panel = under_acquisition_transform(user, phantom.ct, shifts)
    volume, square = panel.volume.currentNode(), slicer.util.addVolumeFromArray(phantom.ct.array, phantom.ct.affine)
    user.add_segmentation(cut((2, 0.3, 0.8)), square).SetAndObserveTransformNodeID(volume.GetTransformNodeID())
    user.choose(panel.start, "Other tool")
    apply(user, panel)
    assert panel.case, panel.message.label.text
    airways = read_case(panel.case.store.folder).airways
    assert np.allclose(airways.affine[:3, 2] - phantom.ct.affine[:3, 2], [0, 0.2, 0], atol=1e-4)
    assert np.allclose(panel.case.toWorld(panel.case.review.lines.points), panel.case.review.lines.points, atol=0.01)
    shown = slicer.util.arrayFromSegmentBinaryLabelmap(panel.case.segments.node, "RepAirAirway", volume)
    assert np.array_equal(shown > 0, airways.array)


def test_a_series_with_a_missing_slice_is_refused_but_its_earlier_case_opens(user, phantom, stored_case):
    slices = np.arange(phantom.ct.shape[0])
    panel = under_acquisition_transform(user, phantom.ct, np.outer((slices > 100) - slices / slices.max(), [0, 0, 1]))
    apply(user, panel)
    assert "missing or unevenly spaced" in panel.message.label.text
    user.answers.append(stored_case)
    user.click(panel.open)
    user.wait(lambda: not panel.run.active)
    assert panel.case


def test_a_removed_segmentation_leaves_nothing_behind_and_no_other_takes_its_place(user, panel, phantom, cut):
    repair_existing(user, panel, cut((2, 0.3, 0.8)))
    user.wait(lambda: not panel.case.busy)
    source, case = panel.start.currentNode(), weakref.ref(panel.case)
    panel.start.setCurrentNode(panel.case.segments.node)
    slicer.mrmlScene.RemoveNode(panel.case.segments.node)
    user.wait()
    gc.collect()
    assert slicer.util.getNodesByClass("vtkMRMLSegmentationNode") == [source]
    assert panel.start.currentNode() is None
    assert case() is None


def test_a_reloaded_module_takes_up_the_scenes_case(user, panel, cut):
    repair_existing(user, panel, cut((2, 0.3, 0.8)))
    user.select_module("GapReview")
    reloaded = user.reload_module()
    user.wait(lambda: reloaded.case, seconds=20)
    assert reloaded.selected is not None


def test_a_second_run_leaves_a_reviewed_case_alone_and_the_review_is_offered_again(user, panel, phantom, cut):
    repair_existing(user, panel, cut((2, 0.3, 0.8)))
    first = panel.case
    with first.changing():
        first.review.decide({0: "rejected"})
    apply(user, panel)
    assert panel.case.store.folder != first.store.folder
    user.close_scene()
    slicer.util.addVolumeFromArray(phantom.ct.array, phantom.ct.affine, "Another name")
    user.select_segmenting()
    user.click(panel.resume)
    user.wait(lambda: panel.case)
    assert panel.case.review.links[0].decision == "rejected"


@pytest.mark.parametrize(
    ("interruption", "said"),
    [("cancel", "Cancelled"), ("kill child", "killed"), ("kill launcher", "killed"), ("close", "scene was closed")],
)
def test_an_interrupted_run_leaves_a_message_no_process_and_no_file(
    user, panel, launcher, tmp_path, interruption, said
):
    launcher()
    user.click(panel.apply)
    user.wait(lambda: panel.step.text == "Finding the lungs" or panel.bar.value > 10)
    group = panel.run.worker.pid
    (child,) = set(processes_of(group)) - {group}
    if interruption == "cancel":
        user.click(panel.cancel)
    elif interruption == "close":
        user.close_scene()
    else:
        os.kill(child if interruption == "kill child" else group, signal.SIGKILL)
    user.wait(lambda: not panel.run.active and not processes_of(group) and not leftovers(tmp_path), seconds=3)
    assert said in panel.message.label.text
    assert not panel.cancel.visible
    assert panel.apply.enabled == (interruption != "close")


def test_after_a_cancel_and_a_full_disk_at_either_stage_the_module_still_works(
    user, panel, launcher, cut, full_disk, tmp_path
):
    user.click(panel.apply)
    user.click(panel.cancel)
    user.add_segmentation(cut((2, 0.3, 0.8)), panel.volume.currentNode())
    user.choose(panel.start, "Other tool")
    with full_disk(1_000_000):
        apply(user, panel)
    assert "disk is probably full" in panel.message.label.text
    launcher("ulimit -f 16")
    apply(user, panel)
    assert "File too large" in panel.message.label.text
    user.wait(lambda: not leftovers(tmp_path), seconds=3)
    user.type(panel.options.python, "")
    apply(user, panel)
    assert panel.case and not panel.message.label.text


def test_a_worker_whose_slicer_has_crashed_ends_by_itself(tmp_path):
    command = [sys.executable, "-m", "repair", "demo", "-o", tmp_path / "case", "--progress", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, cwd=REPOSITORY) as worker:
        worker.stdout.readline()
        worker.stdout.close()
    assert worker.returncode != 0
    assert not (tmp_path / "case").exists()


def test_what_is_not_a_ct_and_a_python_that_is_not_there_are_named(user, panel, phantom):
    slicer.util.addVolumeFromArray(phantom.ct.array + 1024, phantom.ct.affine, "<b>MR</b>")
    user.choose(panel.volume, "<b>MR")
    apply(user, panel)
    assert "not Hounsfield units" in panel.message.label.text
    user.choose(panel.volume, "CT")
    user.click(panel.options.box)
    user.type(panel.options.python, "/no/such/python")
    assert "/no/such/python could not be started" in panel.options.status.label.text
    apply(user, panel)
    assert "could not be started" in panel.message.label.text


def test_a_command_line_case_opens_on_its_own_ct_in_any_axis_order_and_on_no_other(user, phantom, stored_case):
    panel = user.select_segmenting()
    scans = {
        "grids differ": phantom.ct.crop(np.s_[1:, 0:, 0:]),
        "do not lie in air": phantom.ct.with_array(phantom.ct.array[::-1]),
        "": phantom.ct.oriented(np.eye(3)[:, [2, 0, 1]]),
    }
    for said, ct in scans.items():
        panel.volume.setCurrentNode(slicer.util.addVolumeFromArray(ct.array, ct.affine))
        user.answers.append(stored_case)
        user.click(panel.open)
        user.wait(lambda: not panel.run.active)
        assert said in panel.message.label.text and bool(panel.case) != bool(said)
    shown = slicer.util.arrayFromSegmentBinaryLabelmap(panel.case.segments.node, "RepAirAirway", panel.case.volumeNode)
    assert np.array_equal(shown > 0, read_case(stored_case).airways.oriented(ct.affine).array)


@pytest.mark.parametrize("name", ["RepAirSegment", "GapReview", "TreeTopology"])
def test_the_self_test_passes(user, name):
    user.select_module(name)
    test = getattr(sys.modules[name], f"{name}Test")()
    test.runTest()
    assert test.shown == "Test passed"
