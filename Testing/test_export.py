import json

import highdicom
import numpy as np
import pydicom
import pytest
from scipy.spatial import KDTree

from benchmarks.storage import STORAGE, write_dicom
from benchmarks.variants import tilted
from repair import pipeline
from repair.case import ANALYSIS, read_case
from repair.cli import main
from repair.export.job import export
from repair.imaging.volume import LPS
from repair.imaging.voxels import Voxels


def seg_points(path):
    """Each set pixel in RAS, from the file's own geometry alone."""
    seg = pydicom.dcmread(path)
    shared = seg.SharedFunctionalGroupsSequence[0]
    across, down = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    steps = np.array([down, across]) * np.array(shared.PixelMeasuresSequence[0].PixelSpacing)[:, None]
    origins = [group.PlanePositionSequence[0].ImagePositionPatient for group in seg.PerFrameFunctionalGroupsSequence]
    pixels = np.argwhere(seg.pixel_array)
    return (np.array(origins, float)[pixels[:, 0]] + pixels[:, 1:] @ steps) @ LPS


def assert_same_voxels(points, mask):
    own = Voxels.of(mask).points
    assert len(points) == len(own)
    assert KDTree(points).query(own)[0].max() < 0.01


@pytest.mark.parametrize("way", ["DICOM from a PACS", "DICOM, prone and feet first", "DICOM, multi-frame"])
def test_a_dicom_seg_holds_the_mask_voxel_for_voxel(phantom, files, tmp_path, way):
    series = STORAGE[way](phantom.ct, tmp_path)
    assert main(["export", str(files / "case"), "-o", str(tmp_path / "out"), "--dicom", str(series)]) == 0
    assert_same_voxels(seg_points(tmp_path / "out" / "airways.dcm"), read_case(files / "case").airways)


def test_a_dicom_seg_of_a_tilted_series_refers_to_each_of_its_slices(phantom, files, tmp_path):
    slices = write_dicom(tilted(phantom.ct, 12), tmp_path / "dicom")
    case = pipeline.run(tmp_path / "dicom", tmp_path / "case", files / "mask.nii.gz")
    export(tmp_path / "case", tmp_path / "out", tmp_path / "dicom")
    seg = highdicom.seg.segread(tmp_path / "out" / "airways.dcm")
    instances = [pydicom.dcmread(path).SOPInstanceUID for path in slices]
    stacked = seg.get_pixels_by_source_instance(instances, assert_missing_frames_are_empty=True)
    assert np.array_equal(stacked[..., 0], case.airways.array)
    assert (seg.PatientID, seg.ReferencedSeriesSequence[0].SeriesInstanceUID) == ("SECRET42", "1.2.3.1")


def test_a_dicom_seg_is_refused_for_another_scan_and_inside_a_case(phantom, case_folder, tmp_path, refusal):
    write_dicom(phantom.ct.with_array(phantom.ct.array[::-1, ::-1]), tmp_path / "other")
    assert "in air" in refusal("export", case_folder, "-o", tmp_path / "out", "--dicom", tmp_path / "other")
    assert "outside any case" in refusal("export", case_folder, "-o", case_folder / "x", "--dicom", tmp_path / "other")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["case", "other"]


def test_a_decision_made_since_the_analysis_is_exported(case_folder, tmp_path):
    export(case_folder, tmp_path / "before")
    links = json.loads((case_folder / "links.json").read_bytes())
    for link in links["links"]:
        link["decision"] = "rejected"
    (case_folder / "links.json").write_text(json.dumps(links))
    for name in ANALYSIS:
        (case_folder / name).unlink()
    export(case_folder, tmp_path / "after")
    before, after = ((tmp_path / name / "airways.stl").stat().st_size for name in ("before", "after"))
    assert after < 0.8 * before


def test_the_models_and_the_markups_land_on_the_airways_in_slicer(user, files, tmp_path):
    import slicer

    export(files / "case", tmp_path)
    case = read_case(files / "case")
    lumen, tree = KDTree(Voxels.of(case.airways).points), case.analysis.tree
    surface, centreline = (
        slicer.modules.models.logic().AddModel(str(tmp_path / name)) for name in ("airways.stl", "centerline.vtp")
    )
    assert lumen.query(slicer.util.arrayFromModelPoints(surface))[0].max() < 1.5
    assert np.allclose(slicer.util.arrayFromModelPoints(centreline), tree.points)
    assert np.allclose(slicer.util.arrayFromModelPointData(centreline, "Radius"), tree.radii)
    assert centreline.GetPolyData().GetNumberOfLines() == len(tree.starts)

    slicer.modules.markups.logic().LoadMarkups(str(tmp_path / "centerline.mrk.json"))
    curves = slicer.util.getNodesByClass("vtkMRMLMarkupsCurveNode")
    assert len(curves) == len(tree.starts)
    assert (
        KDTree(tree.points).query(np.concatenate(list(map(slicer.util.arrayFromMarkupsControlPoints, curves))))[0].max()
        < 1e-3
    )
    assert any(curve.GetName().startswith("LMB") and curve.GetNthControlPointPosition(5)[0] < 0 for curve in curves)


def test_the_panel_exports_a_dicom_seg_of_the_case_as_reviewed(user, phantom, stored_case, tmp_path):
    import slicer

    slicer.util.addVolumeFromArray(phantom.ct.array, phantom.ct.affine, "CT")
    panel = user.select_module("RepAirSegment")
    write_dicom(phantom.ct, tmp_path / "ct")
    user.answers.append(stored_case)
    user.click(panel.open)
    user.wait(lambda: panel.case)
    user.answers += [tmp_path / "ct", tmp_path / "out"]
    user.click(panel.exportDicom)
    user.wait(lambda: not panel.exporter.worker.pid)
    assert "airways.dcm" in panel.message.label.text
    assert_same_voxels(seg_points(tmp_path / "out" / "airways.dcm"), read_case(stored_case).airways)
