"""Reading and writing volumes. This is the only place where ITK's LPS meets RepAir's RAS."""

import gzip
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from repair.errors import InputError
from repair.imaging.dicom import read_series
from repair.imaging.limits import check_ct, check_size
from repair.imaging.volume import Volume

AIR_HU = -1024
_DENSEST_HU = 3071
_NIFTI_HEADER_BYTES = 352
_FLIP_LPS_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True)
class Scan:
    """`ct` holds int16 Hounsfield units on the file's own grid, with padding raised to air."""

    ct: Volume
    warnings: list[str]


def read_scan(path: Path) -> Scan:
    """Read a DICOM folder, or a NIfTI, NRRD or MHA file, and refuse what is not a 3D CT in Hounsfield units."""
    with _reading(path):
        image, warnings = read_series(path) if path.is_dir() else (_read_file(path), [])
    stored = Volume(sitk.GetArrayViewFromImage(image), _affine(image))
    check_ct(stored)
    hounsfield = np.empty(stored.shape, np.int16)
    for target, source in zip(hounsfield, stored.array, strict=True):
        # fmax also turns NaN, which some tools pad with, into air.
        target[:] = np.rint(np.minimum(np.fmax(source, AIR_HU, dtype=np.float32), _DENSEST_HU))
    return Scan(stored.with_array(hounsfield), warnings)


def read_mask(path: Path) -> Volume:
    """A boolean volume, set where the file's value is over one half: any label, or a likely probability."""
    with _reading(path):
        image = _read_file(path)
    return Volume(sitk.GetArrayViewFromImage(image) > 0.5, _affine(image))


def read_labels(path: Path) -> Volume:
    with _reading(path):
        image = _read_file(path)
    return Volume(sitk.GetArrayFromImage(image), _affine(image))


def as_stored(volume: Volume) -> Volume:
    """With the affine that it will have when read back from NIfTI, which rounds it. Ties then break the same way."""
    with tempfile.TemporaryDirectory() as folder:
        write_volume(volume.with_array(np.zeros((2, 2, 2), bool)), Path(folder) / "grid.nii")
        return Volume(volume.array, read_mask(Path(folder) / "grid.nii").affine)


def write_volume(volume: Volume, path: Path, header: Mapping[str, str] | None = None) -> None:
    """Only voxels, geometry and `header` are written, so nothing from a source header travels with them."""
    array = volume.array.view(np.uint8) if volume.array.dtype == bool else volume.array
    image = sitk.GetImageFromArray(array)
    lps, spacing = _FLIP_LPS_RAS @ volume.affine, volume.spacing[::-1]
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    for key, value in (header or {}).items():
        image.SetMetaData(key, value)
    try:
        sitk.WriteImage(image, str(path), useCompression=True, compressionLevel=1)
    except RuntimeError as error:
        raise OSError(f"cannot write {path}: {_cause(error)}") from error
    if ".nii" in path.suffixes and _nifti_bytes(path) != (_NIFTI_HEADER_BYTES + array.nbytes):
        raise OSError(f"cannot write {path}: the file was cut short, so the disk is probably full")


def _nifti_bytes(path: Path) -> int:
    """How much ITK wrote; it does not report a NIfTI write that failed. A gzip file ends with its unpacked size."""
    if path.suffix != ".gz":
        return path.stat().st_size
    return int.from_bytes(path.read_bytes()[-4:], "little")


def _read_file(path: Path) -> sitk.Image:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    size = reader.GetSize()
    check_size(size)
    if reader.GetNumberOfComponents() > 1:
        raise InputError(f"expected one value a voxel, but {path} has {reader.GetNumberOfComponents()}")
    nifti_bytes = 0
    if reader.HasMetaDataKey("nifti_type") and reader.GetMetaData("nifti_type") == "1":
        nifti_bytes = int(float(reader.GetMetaData("vox_offset"))) + prod(size) * int(reader.GetMetaData("bitpix")) // 8
    with ThreadPoolExecutor(1) as background:
        reading = background.submit(reader.Execute)
        if nifti_bytes:
            _check_whole(path, nifti_bytes)
        image = reading.result()
    return image[(slice(None),) * 3 + (0,) * (len(size) - 3)] if len(size) > 3 else image


def _check_whole(path: Path, expected_bytes: int) -> None:
    """ITK reads a truncated NIfTI file without complaint, and makes up the rest."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        file.seek(expected_bytes - 1)
        if not file.read(2):  # reading past the end makes gzip verify its checksum
            raise EOFError("the file ends before its last voxel")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    try:
        yield
    except (RuntimeError, EOFError, OSError, zlib.error) as error:
        raise InputError(f"cannot read {path} as DICOM, NIfTI, NRRD or MHA: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    """ITK's last line; those before it name its own source files."""
    return str(error).strip().splitlines()[-1].removeprefix("sitk::ERROR: ")


def _affine(image: sitk.Image) -> np.ndarray:
    lps = np.eye(4)
    lps[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    lps[:3, 3] = image.GetOrigin()
    return _FLIP_LPS_RAS @ lps
