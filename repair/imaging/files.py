"""Reading and writing volumes, where ITK's LPS meets RepAir's RAS."""

import locale
import shutil
import sys
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from repair.errors import InputError
from repair.imaging import nifti
from repair.imaging.dicom import Series, is_dicom, open_series
from repair.imaging.limits import check_grid, check_hounsfield, check_size
from repair.imaging.volume import FLIP_LPS_RAS, Volume, shear

AIR_HU = -1024
_AIR, _DENSEST_HU = np.float32(AIR_HU), 3071
_SQUARE = 1e-5  # the shear that rounding to float32 can leave
_ONE_READER = threading.Lock()  # a sheared file needs a setting that holds for the whole process

if sys.platform == "win32":  # ITK hands UTF-8 paths to the C library, which otherwise reads them in the local code page
    locale.setlocale(locale.LC_CTYPE, ".UTF8")


@dataclass(frozen=True)
class Scan:
    """`ct` holds int16 Hounsfield units on the file's own grid, with padding raised to air."""

    ct: Volume
    warnings: list[str]


def read_scan(path: Path, series: int | None = None) -> Scan:
    """Read DICOM, or a NIfTI, NRRD or MHA file, and refuse what is not a 3D CT in Hounsfield units."""
    with reading_image(path):
        if path.is_dir() or path.suffix.lower() == ".zip" or is_dicom(path):
            with open_series(path, series) as found:
                return scan_of(found)
        if series is not None:
            raise InputError(f"--series picks among DICOM files, but {path} is one volume")
        image, affine = _read_file(path)
        return Scan(_hounsfield(sitk.GetArrayViewFromImage(image), image.GetSize()[::-1], affine), [])


def scan_of(series: Series) -> Scan:
    shape = (len(series.slices), *series.slices[0].size[::-1])
    return Scan(_hounsfield(series.planes(), shape, series.affine), series.warnings)


def read_mask(path: Path) -> Volume:
    """A boolean volume, set where the file's value is over one half: any label, or a likely probability."""
    with reading_image(path):
        image, affine = _read_file(path, layers=path.name.lower().endswith(".seg.nrrd"))
    values = sitk.GetArrayViewFromImage(image)
    mask = values > values.dtype.type(0.5)  # in the file's own type, which is several times faster
    return Volume(mask.any(axis=3) if mask.ndim == 4 else mask, affine)


def read_middle_slice(path: Path) -> np.ndarray:
    with reading_image(path), _reader(path) as reader:
        size = reader.GetSize()
        reader.SetExtractIndex([0, 0, size[2] // 2, *[0] * (len(size) - 3)])
        reader.SetExtractSize([*size[:2], 1, *size[3:]])
        return sitk.GetArrayFromImage(reader.Execute())


def read_labels(path: Path) -> Volume:
    with reading_image(path):
        image, affine = _read_file(path)
    return Volume(sitk.GetArrayFromImage(image), affine)


def as_stored(volume: Volume) -> Volume:
    """With the affine that it will have when read back from NIfTI, which rounds it. Ties then break the same way."""
    with tempfile.TemporaryDirectory() as folder:
        write_volume(volume.with_array(np.zeros((2, 2, 2), bool)), Path(folder) / "grid.nii")
        return Volume(volume.array, read_mask(Path(folder) / "grid.nii").affine)


def write_volume(volume: Volume, path: Path, header: Mapping[str, str] | None = None) -> None:
    """Only voxels, geometry and `header` are written, so nothing from a source header travels with them."""
    array = volume.array.view(np.uint8) if volume.array.dtype == bool else volume.array
    image = sitk.GetImageFromArray(array)
    lps, spacing = FLIP_LPS_RAS @ volume.affine, volume.spacing[::-1]
    as_nifti, sheared = ".nii" in path.suffixes, shear(volume.affine) > _SQUARE
    if as_nifti and sheared:  # the qform cannot be: it stacks the slices squarely, as ITK does with tilted DICOM
        axes, triangle = np.linalg.qr(lps[:3, :3])
        lps[:3, :3], spacing = axes * triangle.diagonal(), np.abs(triangle.diagonal())
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    for key, value in (header or {}).items():
        image.SetMetaData(key, value)
    try:
        sitk.WriteImage(image, str(path), useCompression=True, compressionLevel=1)
    except RuntimeError as error:
        raise OSError(f"cannot write {path}: {_cause(error)}") from error
    if as_nifti and nifti.written_bytes(path) != nifti.HEADER_BYTES + array.nbytes:
        raise OSError(f"cannot write {path}: the file was cut short, so the disk is probably full")
    if as_nifti and sheared:
        nifti.set_sform(path, volume.affine)


@contextmanager
def reading_image(path: Path) -> Iterator[None]:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    warned = sitk.ProcessObject.GetGlobalWarningDisplay()
    sitk.ProcessObject.SetGlobalWarningDisplay(False)  # ITK warns of the shear that it drops and we keep
    try:
        yield
    except (RuntimeError, EOFError, OSError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {path} as DICOM, NIfTI, NRRD or MHA: {_cause(error)}") from error
    finally:
        if warned:
            sitk.ProcessObject.SetGlobalWarningDisplay(True)


def _hounsfield(planes: Iterable[np.ndarray], shape: tuple[int, ...], affine: np.ndarray) -> Volume:
    ct, sample = Volume(np.empty(shape, np.int16), affine), []
    check_grid(ct)
    for target, source in zip(ct.array, planes, strict=True):
        sample.append(source[::8, ::8].copy())
        # fmax also turns NaN, which some tools pad with, into air.
        whole = source if source.dtype.kind == "i" and source.itemsize > 1 else np.rint(np.fmax(source, _AIR))
        np.clip(whole, AIR_HU, _DENSEST_HU, out=target, casting="unsafe")
    check_hounsfield(np.array(sample))
    return ct


@contextmanager
def _reader(path: Path) -> Iterator[sitk.ImageFileReader]:
    """One that has read the header, of a size within the limit."""
    suffix = "".join(path.suffixes[-2 if path.suffix.lower() == ".gz" else -1 :])
    with _ONE_READER, ExitStack() as stack:
        if suffix.lower().startswith(".nii") and not (suffix.islower() or suffix.isupper()):
            folder = stack.enter_context(tempfile.TemporaryDirectory())  # the NIfTI library refuses mixed case
            path = shutil.copyfile(path, Path(folder) / f"volume{suffix.lower()}")
        reader = sitk.ImageFileReader()
        reader.SetFileName(str(path))
        reader.SetImageIO("MetaImageIO" if suffix.lower() in (".mha", ".mhd") else "")
        try:
            reader.ReadImageInformation()
        except RuntimeError as error:
            if not nifti.is_refused_shear(error):
                raise
            stack.enter_context(nifti.allowing_shear())
            reader.ReadImageInformation()
        check_size(reader.GetSize())
        yield reader


def _read_file(path: Path, layers: bool = False) -> tuple[sitk.Image, np.ndarray]:
    """The image and its affine. Slicer stores overlapping segments as `layers`."""
    with _reader(path) as reader, ThreadPoolExecutor(1) as background:
        size = reader.GetSize()
        if reader.GetNumberOfComponents() > 1 and not layers:
            raise InputError(f"expected one value a voxel, but {path} has {reader.GetNumberOfComponents()}")
        # The reader must be left alone while it runs.
        promised, stated = (
            (nifti.promised_bytes(reader), nifti.sform(path, reader)) if nifti.is_nifti(reader) else (0, None)
        )
        reading = background.submit(reader.Execute)
        if promised:
            nifti.check_whole(path, promised)
        image = reading.result()
    if len(size) > 3:
        image = image[(slice(None),) * 3 + (0,) * (len(size) - 3)]
    lps = np.eye(4)
    lps[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    lps[:3, 3] = image.GetOrigin()
    return image, stated if stated is not None and shear(stated) > _SQUARE else FLIP_LPS_RAS @ lps


def _cause(error: Exception) -> str:
    """ITK's last line; those before it name its own source files."""
    return str(error).strip().splitlines()[-1].removeprefix("sitk::ERROR: ")
