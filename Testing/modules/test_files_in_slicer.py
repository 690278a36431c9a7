import numpy as np
import slicer
from scipy.spatial import KDTree

from benchmarks.storage import write_dicom
from dicom_seg import assert_same_voxels, seg_points
from repair.case import read_analysis, read_case
from repair.export.job import export
from repair.imaging.files import read_labels, read_mask
from repair.imaging.voxels import Voxels
from repair.tree.anatomy import LABELS


def test_slicer_loads_the_segments_with_names_and_terms_on_the_mask(user, files, phantom):
    path = files / "case" / "segments.seg.nrrd"
    stored, node = read_labels(path), slicer.modules.segmentations.logic().LoadSegmentationFromFile(str(path))
    assert np.array_equal(stored.array > 0, read_mask(files / "case" / "airways.nii.gz").array)
    volume = slicer.util.addVolumeFromArray(phantom.ct.array, phantom.ct.affine)
    assert set(node.GetSegmentation().GetSegmentIDs()) == set(read_analysis(files / "case").labelling.bronchi)
    for name, term in (("LMB", "Left main bronchus"), ("R1", "Right")):
        assert term in node.GetSegmentation().GetSegment(name).GetTerminology()
        shown = slicer.util.arrayFromSegmentBinaryLabelmap(node, name, volume) > 0
        assert np.array_equal(shown, stored.array == LABELS.index(name) + 1)


def test_the_models_and_the_markups_land_on_the_airways_in_slicer(user, files, tmp_path):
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
    slicer.util.addVolumeFromArray(phantom.ct.array, phantom.ct.affine, "CT")
    panel = user.select_segmenting()
    write_dicom(phantom.ct, tmp_path / "ct")
    user.answers.append(stored_case)
    user.click(panel.open)
    user.wait(lambda: panel.case)
    user.answers += [tmp_path / "ct", tmp_path / "out"]
    user.click(panel.exportDicom)
    user.wait(lambda: not panel.exporter.worker.pid)
    assert "airways.dcm" in panel.message.label.text
    assert_same_voxels(seg_points(tmp_path / "out" / "airways.dcm"), read_case(stored_case).airways)
