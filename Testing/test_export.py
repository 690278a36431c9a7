import json

import highdicom
import numpy as np
import pydicom
import pytest

from benchmarks.storage import STORAGE, write_dicom
from benchmarks.variants import tilted
from dicom_seg import assert_same_voxels, seg_points
from repair import pipeline
from repair.case import ANALYSIS, read_case
from repair.cli import main
from repair.export.job import export


@pytest.mark.parametrize("way", ["DICOM from a PACS", "DICOM, prone and feet first", "DICOM, multi-frame"])
def test_a_dicom_seg_holds_the_mask_voxel_for_voxel(phantom, files, tmp_path, way):
    series = STORAGE[way](phantom.ct, tmp_path)
    assert main(["export", str(files / "case"), "-o", str(tmp_path / "out"), "--dicom", str(series)]) == 0
    assert_same_voxels(seg_points(tmp_path / "out" / "airways.dcm"), read_case(files / "case").airways)


def test_a_dicom_seg_of_a_tilted_series_refers_to_each_of_its_slices(phantom, files, tmp_path):
    slices = write_dicom(tilted(phantom.ct, 12, order=1), tmp_path / "dicom")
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
