import csv
import json
import shutil

import numpy as np
import pytest
import slicer
from PIL import Image
from PySide6 import QtGui

from benchmarks.atlas import real_trees
from repair import pipeline
from repair.atlas.atlas import read_atlas, write_atlas
from repair.atlas.building import survey
from repair.case import read_corrections
from repair.imaging.files import read_scan
from repair.report import plots
from repair.topology.barcodes import bottleneck_distance, directional_barcode
from repair.topology.bars import direction
from repair.tree.anatomy import COLOURS, rgb
from repair.treespace import distance
from training.data import DATA, mask_path

SCAN = "LIDC-IDRI-0004"


def analyse(user, panel):
    user.click(panel.analyse)
    settle(user, panel)


def settle(user, panel):
    user.wait(lambda: not panel.job.active)
    assert panel.stage, panel.message.label.text


def drawn(name):
    return slicer.util.getNode(f"RepAir {name}")


def share_in(colour):
    colours = slicer.util.arrayFromModelPointData(drawn("tree"), "Colours")
    return np.mean((colours == np.rint(255 * np.array(rgb(colour)))).all(axis=1))


def extent(name):
    return np.ptp(slicer.util.arrayFromModelPoints(drawn(name)), axis=0)


@pytest.mark.skipif(not DATA.is_dir(), reason="the public scans are not in ../shared/data")
def test_every_tab_on_a_real_scan(user, tmp_path, monkeypatch):
    scan, folder = DATA / "ct" / f"{SCAN}.nii.gz", tmp_path / "case"
    pipeline.run(scan, folder, mask_path(SCAN, "raw"))
    ct = read_scan(scan).ct
    slicer.util.addVolumeFromArray(ct.array, ct.affine, SCAN)
    segmenting = user.select_segmenting()
    user.answers.append(folder)
    user.click(segmenting.open)
    user.wait(lambda: segmenting.case)
    panel = user.select_module("TreeTopology")
    settle(user, panel)
    analysis, tab = panel.subject.analysis, panel.tree
    tree, bronchi = analysis.tree, analysis.labelling.bronchi

    assert share_in(COLOURS["R10"]) > 0.02
    user.screenshot(tmp_path / "screen.png")
    pixels = np.array(Image.open(tmp_path / "screen.png").convert("RGB"), int)[:450, -450:]
    assert np.sum(pixels[..., 0] > pixels[..., 2] + 40) > 500  # the 3D view's background is blue
    user.choose(tab.colouring, "Diameter")
    assert share_in(COLOURS["R10"]) == 0
    user.click_point(user.layout.three_d, tree.points[tree.path(bronchi["LMB"])].mean(axis=0))
    assert tab.selected == bronchi["LMB"] == tab.table.keys[tab.table.widget.currentRow()]
    user.click_row(tab.table, bronchi["R4"])
    middle = tree.points[tree.path(bronchi["R4"])].mean(axis=0)
    assert user.layout.slices["Red"].mrmlSliceNode().GetSliceOffset() == pytest.approx(middle[2], abs=1.5)
    user.click(tab.buttons["R5"])
    assert "labelling changed" in panel.stale.label.text
    user.wait(lambda: " is R5" in tab.chosen.text)
    previewed = tab.analysis.labelling.labels
    assert panel.job.active
    settle(user, panel)
    corrected = panel.subject.analysis
    assert corrected.labelling.labels == previewed
    assert corrected.labelling.labels[bronchi["R4"]] == read_corrections(folder)[0].label == "R5"
    assert corrected.placement.distances != analysis.placement.distances
    assert not panel.stale.label.text
    user.click(tab.forget)
    settle(user, panel)
    assert panel.subject.analysis.labelling.labels == analysis.labelling.labels

    user.open_tab(panel.tabs, "Direction")
    tab = panel.direction
    assert tab.complexity.text == f"Complexity: {analysis.metrics['upwards_complexity']}"
    user.choose(tab.preset, "To the right")
    assert tab.barcode.places[0, 0] == tree.points[:, 0].max()
    user.drag(tab.elevation, 0.7)
    way = direction(tab.azimuth.value, tab.elevation.value)
    assert tab.preset.currentText == "Other" and np.allclose(tab.barcode.bars, directional_barcode(tree, way).bars)
    user.drag(tab.plane, 0.5)
    assert 0.2 < share_in(plots.BAR) < 0.8
    assert np.ptp(slicer.util.arrayFromModelPoints(drawn("plane")) @ way) < 0.01
    user.click_plot(tab.plots["directional-barcode"], 1)
    assert share_in(plots.CHOSEN) > 0
    user.click(tab.plots["complexity-map"])
    assert abs(tab.azimuth.value) < 30 > abs(tab.elevation.value)

    for title, tab, plot in (
        ("Proximity", panel.proximity, "proximity-barcode"),
        ("Cavity", panel.cavity, "cavity-diagram"),
    ):
        user.open_tab(panel.tabs, title)
        assert share_in(plots.CHOSEN) == 0
        user.click_plot(tab.plots[plot], 0)
        assert 0 < share_in(plots.CHOSEN) < 0.3 and f"{tab.barcode.bars[0, 1]:.1f} mm" in tab.bar.text
        user.drag(tab.radius, 0.3)
        assert extent("tree") == pytest.approx(np.ptp(tree.points, axis=0) + 2 * tab.radius.value / 10, abs=3)

    user.open_tab(panel.tabs, "Placement")
    tab = panel.placement
    assert "not the MESA" in tab.about.label.text and not drawn("tree").GetDisplayVisibility()
    last = len(analysis.placement.distances)
    user.click_plot(tab.plots["distances"], last)
    user.drag(tab.morph, 0.4)
    path = tab.placement.geodesics[last - 1]
    assert distance(path.start, tab.between) == pytest.approx(
        tab.morph.value / 100 * tab.placement.distances[-1], abs=0.01
    )
    assert 30 < tab.morph.value < 50 and extent("morph") == pytest.approx(extent("patient"), rel=0.3)
    own = read_atlas(pipeline.USUAL_ANALYSIS.atlas)
    own.about["name"] = "Our site"
    write_atlas(own, tmp_path / "ours.npz")
    for path, said in ((folder / "boundary.npz", "not a RepAir atlas"), (tmp_path / "ours.npz", "Our site")):
        user.answers.append(path)
        user.click(tab.other)
        settle(user, panel)
        assert said in tab.about.label.text

    user.open_tab(panel.tabs, "Compare")
    tab = panel.compare
    user.click(tab.unrepaired)
    user.wait(lambda: tab.distances or panel.message.label.text)
    assert tab.other.metrics["tree_length_mm"] == pytest.approx(
        analysis.metrics["tree_length_before_repair_mm"], rel=0.05
    )
    expected = bottleneck_distance(analysis.barcodes["upwards"].bars, tab.other.barcodes["upwards"].bars)
    assert f"Bottleneck distance {expected:.2f} mm" in tab.result.text
    assert slicer.util.arrayFromModelPoints(drawn("second tree"))[:, 0].max() < tree.points[:, 0].min()

    user.answers.append(tmp_path)
    user.click(panel.export)
    exported = tmp_path / "tree-topology-1"
    assert (exported / "branches.csv").read_bytes() == (folder / "branches.csv").read_bytes()
    assert len(list(csv.reader((exported / "barcodes.csv").read_text().splitlines()))) > 1000
    assert len({path.read_bytes() for path in exported.glob("*.png")}) == 10
    opened = []
    monkeypatch.setattr(QtGui.QDesktopServices, "openUrl", lambda url: opened.append(url.toLocalFile()))
    user.click(panel.report)
    assert opened[0].endswith("report.html")

    user.save_scene(tmp_path / "scene.mrb")
    user.close_scene()
    user.load_scene(tmp_path / "scene.mrb")
    user.wait(lambda: panel.stage)
    assert panel.subject.analysis.metrics == json.loads((folder / "metrics.json").read_bytes())
    assert not panel.stale.label.text
    assert slicer.util.getNode(f"{SCAN} airways branches").GetNumberOfRows() == len(analysis.branches)

    reviewing = user.select_module("GapReview")
    user.wait(lambda: reviewing.case)
    user.press("R")
    user.select_module("TreeTopology")
    assert "Out of date: the review" in panel.stale.label.text


def test_any_segmentation_is_analysed_with_its_lobes_corrected_and_found_stale_after_an_edit(user, phantom):
    volume = slicer.util.addVolumeFromArray(phantom.ct.array, phantom.ct.affine, "CT")
    halves = np.zeros((2, *phantom.ct.shape), bool)
    halves[0, 20:200, 40:180, 30:160] = halves[1, 20:200, 40:180, 160:290] = True
    nodes = {}
    for name, segments in {
        "Other tool": {"Bronchi": phantom.lumen.array},
        "Lobes": dict(zip("ab", halves, strict=True)),
    }.items():
        nodes[name] = node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", name)
        node.SetReferenceImageGeometryParameterFromVolumeNode(volume)
        for segment, array in segments.items():
            node.GetSegmentation().AddEmptySegment(segment, segment)
            slicer.util.updateSegmentBinaryLabelmapFromArray(array.astype(np.uint8), node, segment, volume)
    panel = user.select_module("TreeTopology")
    user.click(panel.analyse)
    user.click(panel.cancel)
    assert panel.message.label.text == "Cancelled." and not panel.job.worker.pid
    user.click(panel.box)
    user.choose(panel.volume, "CT")
    user.choose(panel.lobes, "Lobes")
    analyse(user, panel)
    first = panel.subject.analysis
    assert first.cavity_surface == "lobes" and first.metrics["pi10_mm"]
    assert first.tree.points[first.labelling.carina] == pytest.approx([0, 0, 0], abs=5)
    user.click_row(panel.tree.table, first.labelling.bronchi["R1"])
    user.click(panel.tree.buttons["R2"])
    settle(user, panel)

    user.select_module("GapReview")
    edited = phantom.lumen.array & (np.arange(230) < 200)[:, None, None]
    slicer.util.updateSegmentBinaryLabelmapFromArray(edited.astype(np.uint8), nodes["Other tool"], "Bronchi", volume)
    user.select_module("TreeTopology")
    assert "the segmentation changed" in panel.stale.label.text
    analyse(user, panel)
    last = panel.subject.analysis
    assert last.metrics["tree_length_mm"] == pytest.approx(first.metrics["tree_length_mm"] - 30, abs=8)
    assert last.labelling.confidences["R2"] == 1 and not panel.stale.label.text


def test_each_measure_is_a_percentile_of_the_loaded_cohort_and_each_case_has_its_own_unrepaired_tree(
    user, phantom, files, tmp_path
):
    slicer.util.addVolumeFromArray(phantom.ct.array, phantom.ct.affine, "CT")
    segmenting = user.select_segmenting()
    user.answers.append(shutil.copytree(files / "case", tmp_path / "case"))
    user.click(segmenting.open)
    user.wait(lambda: segmenting.case)
    namesake = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", "CT airways before repair")
    panel = user.select_module("TreeTopology")
    settle(user, panel)
    assert "holds no measures" in panel.cohort.about.text

    length = panel.subject.analysis.metrics["tree_length_mm"]
    measures = {"tree_length_mm": length + np.arange(-7.5, 2), "lumen_volume_ml": np.ones(4)}
    write_atlas(survey(real_trees(), "Our site", "", measures).atlas, tmp_path / "ours.npz")
    user.open_tab(panel.tabs, "Placement")
    user.answers += [tmp_path / "ours.npz", tmp_path]
    user.click(panel.placement.other)
    settle(user, panel)
    user.open_tab(panel.tabs, "Cohort")
    assert panel.cohort.about.text.startswith("Our site")
    user.click(panel.export)
    exported = tmp_path / "tree-topology-1"
    assert (exported / "percentiles.csv").read_text().splitlines()[1:] == ["tree_length_mm,80.0,10"]
    assert (exported / "percentiles.png").is_file() and "above 80% of 10" in (exported / "report.html").read_text()

    user.open_tab(panel.tabs, "Compare")
    user.click(panel.compare.unrepaired)
    own = panel.compare.selector.currentNode()
    user.click(panel.compare.unrepaired)
    assert panel.compare.selector.currentNode() is own is not namesake
    assert own.GetSegmentation().GetNumberOfSegments() == 1
