"""The final mask as a DICOM segmentation of its source series. It names the patient, as a PACS needs it to."""

from pathlib import Path

import highdicom
import numpy as np
import pydicom
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from repair import __version__
from repair.errors import InputError
from repair.imaging.dicom import open_series
from repair.imaging.files import reading_image, scan_of
from repair.imaging.masks import check_in_air, on_own_scan
from repair.imaging.voxels import Voxels
from repair.terminology import TREE_CODE, TREE_MEANING

# The standard lets these be empty, and anonymisers drop them.
_OPTIONAL = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
)
_NEEDED = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID")
_SERIES_NUMBER = 900


def write_dicom_seg(airways: Voxels, reviewed: bool, source: Path, number: int | None, path: Path) -> None:
    with reading_image(source), open_series(source, number) as series:
        ct = scan_of(series).ct
        files = list(dict.fromkeys(each.path for each in series.slices))
        images = [pydicom.dcmread(file, stop_before_pixels=True, force=True) for file in files]
    mask = on_own_scan(airways.to_mask(), ct, "this DICOM series")
    check_in_air(airways.points, ct)
    if 1 < len(files) < len(series.slices):
        raise InputError("a segmentation cannot refer to a series that is split over several multi-frame files")
    for image in images:
        if missing := [keyword for keyword in _NEEDED if not image.get(keyword)]:
            raise InputError(f"a segmentation cannot refer to this series: it has no {', '.join(missing)}")
        image.update({keyword: image.get(keyword, "") for keyword in _OPTIONAL})
    stored_order = np.argsort([each.frame for each in series.slices], kind="stable")

    kinds = highdicom.seg.SegmentAlgorithmTypeValues
    description = highdicom.seg.SegmentDescription(
        segment_number=1,
        segment_label="Airways",
        segmented_property_category=codes.SCT.AnatomicalStructure,
        segmented_property_type=Code(TREE_CODE, "SCT", TREE_MEANING),
        algorithm_type=kinds.SEMIAUTOMATIC if reviewed else kinds.AUTOMATIC,
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            "RepAir", codes.DCM.ArtificialIntelligence, __version__
        ),
    )
    highdicom.seg.Segmentation(
        source_images=images,
        pixel_array=mask.array[stored_order],
        segmentation_type=highdicom.seg.SegmentationTypeValues.BINARY,
        segment_descriptions=[description],
        series_instance_uid=highdicom.UID(),
        series_number=_SERIES_NUMBER,
        sop_instance_uid=highdicom.UID(),
        instance_number=1,
        manufacturer="RepAir",
        manufacturer_model_name="RepAir",
        software_versions=__version__,
        device_serial_number="0",
        series_description="RepAir airways, for research",
    ).save_as(path)
