"""The ways in which hospitals and tools store one scan, or one mask. Each takes a folder and gives the path to pass."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset, uid

from repair.imaging.files import write_volume
from repair.imaging.volume import FLIP_LPS_RAS, RAS, Volume, bounding_box

Way = Callable[[Volume, Path], Path]


def write_dicom(ct: Volume, folder: Path, number: int = 1, syntax: str = "", **tags: Any) -> list[Path]:
    """The files, in the order of the slices. Their names are in no useful order, and have no extension."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for k, plane in enumerate(ct.array):
        image = _image(plane, number, tags)
        image.update(_geometry(ct) | {"ImagePositionPatient": _position(ct, k)} | tags)
        if syntax:
            image.compress(syntax)
        paths.append(folder / f"{number}-{k * 37 % 1009}")
        image.save_as(paths[-1], enforce_file_format=True)
    return paths


def _image(hu: np.ndarray, number: int, tags: dict[str, Any]) -> Dataset:
    image = _dataset(
        SOPClassUID=uid.CTImageStorage,
        Modality="CT",
        PatientName="Secret^Name",
        PatientID="SECRET42",
        StudyInstanceUID="1.2.3",
        FrameOfReferenceUID="1.2.4",
        SeriesInstanceUID=f"1.2.3.{number}",
        SeriesNumber=number,
        RescaleIntercept=-1024,
        RescaleSlope=1,
    )
    image.update(tags)
    image.file_meta = FileMetaDataset()
    image.set_pixel_data((hu + 1024).astype(np.uint16), "MONOCHROME2", 16)
    return image


def _dataset(**tags: Any) -> Dataset:
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def _geometry(ct: Volume) -> dict[str, Any]:
    axes = (FLIP_LPS_RAS @ ct.affine)[:3, :2] / ct.spacing[:0:-1]
    return {
        "ImageOrientationPatient": axes.T.ravel().round(6).tolist(),
        "PixelSpacing": ct.spacing[1:].round(6).tolist(),
        "SliceThickness": round(ct.spacing[0], 4),
    }


def _position(ct: Volume, k: int) -> list[float]:
    return (ct.to_ras(np.array([k, 0, 0])) * [-1, -1, 1]).round(4).tolist()


def _series(syntax: str = "") -> Way:
    return lambda ct, folder: write_dicom(ct, folder / "dicom", syntax=syntax)[0].parent


def _from_a_pacs(ct: Volume, folder: Path) -> Path:
    """Nested, with one file twice, a localiser in the same series, a dose report and a viewer's notes."""
    study = folder / "Müller 胸部" / "study 1"
    first, *_ = write_dicom(ct, study / "series")
    shutil.copy(first, study / "copy.DCM")
    front = ct.oriented(RAS[:, [0, 2, 1]])
    write_dicom(front.with_array(front.array[:1]), study / "scout")
    write_dicom(ct.with_array(ct.array[:1]), study, 999, SOPClassUID=uid.SecondaryCaptureImageStorage)
    report = _dataset(SOPClassUID=uid.XRayRadiationDoseSRStorage, SOPInstanceUID="1.2.9", Modality="SR")
    report.save_as(study / "dose", implicit_vr=True, enforce_file_format=True)
    (study / "README.TXT").write_text("viewer notes")
    return study.parent


def _zipped(ct: Volume, folder: Path) -> Path:
    return Path(shutil.make_archive(str(folder / "study"), "zip", _from_a_pacs(ct, folder))).rename(folder / "CT.ZIP")


def _multi_frame(ct: Volume, folder: Path) -> Path:
    """An enhanced CT whose frames are shuffled."""
    order, geometry = np.random.default_rng(0).permutation(len(ct.array)).tolist(), _geometry(ct)
    image = _image(ct.array[order], 1, {"SOPClassUID": uid.EnhancedCTImageStorage})
    del image.RescaleIntercept, image.RescaleSlope
    shared = _dataset(
        PlaneOrientationSequence=[_dataset(ImageOrientationPatient=geometry.pop("ImageOrientationPatient"))],
        PixelMeasuresSequence=[_dataset(**geometry)],
        PixelValueTransformationSequence=[_dataset(RescaleIntercept=-1024, RescaleSlope=1, RescaleType="HU")],
    )
    image.SharedFunctionalGroupsSequence = [shared]
    image.PerFrameFunctionalGroupsSequence = [
        _dataset(PlanePositionSequence=[_dataset(ImagePositionPatient=_position(ct, k))]) for k in order
    ]
    image.save_as(folder / "enhanced", enforce_file_format=True)
    return folder / "enhanced"


def _file(name: str, change: Callable[[Volume], Volume] = lambda volume: volume) -> Way:
    def write(volume: Volume, folder: Path) -> Path:
        write_volume(change(volume), folder / name.lower())
        return (folder / name.lower()).rename(folder / name)

    return write


def _padded(value: int) -> Way:
    return _file("ct.nii", lambda ct: ct.with_array(np.where(ct.array > -1024, ct.array, np.int16(value))))


def _scaled_with_a_fourth_axis(ct: Volume, folder: Path) -> Path:
    image = nibabel.Nifti1Image((2 * (ct.array.T[..., None] + 1024)).astype(np.uint16), ct.affine)
    image.header.set_slope_inter(0.5, -1024)
    nibabel.save(image, folder / "ct.nii")
    return folder / "ct.nii"


def _layered(mask: Volume, folder: Path) -> Path:
    """As Slicer saves two segments that overlap, cropped to their extent."""
    flat = sitk.ReadImage(_file("flat.nrrd")(mask.crop(bounding_box(mask.array)), folder))
    lower, upper = flat * 1, flat * 2
    middle = flat.GetDepth() // 2
    lower[:, :, middle + 2 :], upper[:, :, :middle] = 0, 0
    sitk.WriteImage(sitk.Compose(lower, upper), folder / "airways.seg.nrrd")
    return folder / "airways.seg.nrrd"


def _finer(mask: Volume) -> Volume:
    return mask.rescaled(mask.array.repeat(3, axis=0), np.array([1 / 3, 1, 1]))


STORAGE: dict[str, Way] = {
    "axes reordered and flipped": _file("ct.nii", lambda ct: ct.oriented(RAS[:, [2, 0, 1]])),
    "float": _file("ct.nrrd", lambda ct: ct.with_array(ct.array.astype(np.float32))),
    "scaled, with a fourth axis": _scaled_with_a_fourth_axis,
    "padded with -2048": _padded(-2048),
    "padded with -3024": _padded(-3024),
    **{name: _file(name) for name in ("Å 胸.NII.GZ", "CT.NII.gz", "CT.Nii", "CT.NRRD", "CT.MHA")},
    "DICOM from a PACS": _from_a_pacs,
    "DICOM in a zip": _zipped,
    "DICOM, prone and feet first": lambda ct, folder: _series()(ct.oriented(np.diag([-1, 1, -1])), folder),
    "DICOM, JPEG-LS": _series(uid.JPEGLSLossless),
    "DICOM, RLE": _series(uid.RLELossless),
    "DICOM, multi-frame": _multi_frame,
}
MASKS: dict[str, Way] = {
    "0 and 255": _file("mask.nii.gz", lambda mask: mask.with_array(mask.array * np.uint8(255))),
    "several labels": _file(
        "mask.mha", lambda mask: mask.with_array(mask.array * np.arange(1, mask.shape[2] + 1, dtype=np.int16))
    ),
    "seg.nrrd with layers": _layered,
    "on a finer grid": _file("mask.nrrd", _finer),
}
