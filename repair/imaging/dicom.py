"""Finding the CT series among DICOM files and reading it. No identifier from a header leaves this module."""

import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from repair.errors import InputError
from repair.imaging.limits import MAX_VOXELS, MIN_SLICES, check_size
from repair.imaging.volume import FLIP_LPS_RAS
from repair.parallel import cores, mapped

_TAGS = ("0008|0018", "0020|000e", "0020|0011", "0008|0060", "0010|0020", "0008|0008")
_GEOMETRY = ("0020|0032", "0020|0037", "0028|0030")
_BATCH = 64  # files decoded at a time


@dataclass(frozen=True)
class Slice:
    """One image: a file, or one frame of a file that holds `frames`. `origin` and `direction` are LPS.

    Unless it is `placed`, its header lacks some of its geometry, and ITK has made that up.
    """

    path: Path
    instance: str
    series: str
    number: str
    modality: str
    patient: str
    image_type: str
    size: tuple[int, ...]
    spacing: tuple[float, ...]
    origin: tuple[float, ...]
    direction: tuple[float, ...]
    placed: bool
    frame: int = 0


@dataclass(frozen=True)
class Series:
    """`slices` are in order along their normal. After a gantry tilt, the RAS `affine` is sheared."""

    slices: list[Slice]
    affine: np.ndarray
    warnings: list[str]

    def planes(self) -> Iterator[np.ndarray]:
        """Each slice's values, rescaled as its header says."""
        if len({each.path for each in self.slices}) < len(self.slices):
            files = {path: _pixels(path) for path in {each.path for each in self.slices}}
            yield from (files[each.path][each.frame] for each in self.slices)
            return
        with ThreadPoolExecutor(cores()) as pool:  # `mapped` would not decode while the caller stores the slices
            for first in range(0, len(self.slices), _BATCH):
                paths = [each.path for each in self.slices[first : first + _BATCH]]
                yield from (pixels[0] for pixels in pool.map(_pixels, paths))


def is_dicom(path: Path) -> bool:
    if path.suffix.lower() == ".dcm":
        return True
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


@contextmanager
def open_series(source: Path, number: int | None = None) -> Iterator[Series]:
    """From a folder with its sub-folders, a zip archive or one file: the CT series of that number, or the fullest."""
    if source.is_dir():
        yield _series_among(sorted(path for path in source.rglob("*") if path.is_file()), source, number)
    elif source.suffix.lower() != ".zip":
        yield _series_among([source], source, number)
    else:
        with zipfile.ZipFile(source) as archive, tempfile.TemporaryDirectory() as folder:
            if sum(entry.file_size for entry in archive.infolist()) > 8 * MAX_VOXELS:
                raise InputError(f"{source} unpacks to over {8 * MAX_VOXELS / 1e9:.1f} GB; unpack the one series")
            archive.extractall(folder)
            yield _series_among(sorted(path for path in Path(folder).rglob("*") if path.is_file()), source, number)


def _series_among(paths: list[Path], source: Path, number: int | None) -> Series:
    images = [image for found in mapped(_slices_in, paths, cores()) for image in found]
    if not images:
        raise InputError(f"{source} holds no DICOM images")

    # A localiser can share its series with the slices, but not their size and direction. A file can be there twice.
    groups: defaultdict[object, dict[object, Slice]] = defaultdict(dict)
    for image in images:
        if image.modality == "CT":
            key = image.series, image.size, tuple(np.round(image.direction, 2))
            groups[key].setdefault((image.instance or image.path, image.origin), image)
    if not groups:
        found = ", ".join(sorted({image.modality or "no modality" for image in images}))
        raise InputError(f"expected a CT, but the DICOM images are {found}")
    stacks = sorted((list(group.values()) for group in groups.values()), key=_merit, reverse=True)
    rivals = [stack for stack in stacks if len(stack) >= MIN_SLICES] or stacks[:1]
    listed = "; ".join(map(_describe, rivals))
    if number is not None:
        rivals = [stack for stack in rivals if stack[0].number == str(number)]
        if not rivals:
            raise InputError(f"there is no CT series {number}, only {listed}")
    if len({stack[0].patient for stack in rivals}) > 1:
        raise InputError(
            f"the DICOM files are of several patients: give one a folder, or pick with --series ({listed})"
        )

    chosen = rivals[0]
    check_size((*chosen[0].size, len(chosen)))
    if not all(image.placed for image in chosen):
        raise InputError("the CT series lacks its position, orientation or pixel spacing; was it anonymised?")
    note = f"There are {len(rivals)} CT series ({listed}). The first was used; --series picks another."
    return Series(*_stacked(chosen), [note] if len(rivals) > 1 else [])


def _merit(stack: list[Slice]) -> tuple:
    """Slices as the scanner made them come before reformats, which can be more numerous."""
    first = stack[0]
    axial = abs(first.direction[8]) > 0.8
    places = len({image.origin for image in stack})
    return places >= MIN_SLICES, axial, "MIP" not in first.image_type, places, -int(first.number or 0), first.series


def _describe(stack: list[Slice]) -> str:
    return f"series {stack[0].number or 'without a number'}, of {len(stack)} slices"


def _slices_in(path: Path) -> list[Slice]:
    reader = sitk.ImageFileReader()
    reader.SetImageIO("GDCMImageIO")
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
    except RuntimeError:
        return []  # folders from a PACS also hold indexes, reports and viewers
    instance, series, number, *rest = (
        reader.GetMetaData(tag).strip() if reader.HasMetaDataKey(tag) else "" for tag in _TAGS
    )
    modality, patient, image_type = rest
    *size, frames = reader.GetSize()
    geometry = tuple(size), reader.GetSpacing()[:2], reader.GetOrigin(), reader.GetDirection()
    placed = all(reader.HasMetaDataKey(tag) and reader.GetMetaData(tag).strip() for tag in _GEOMETRY)
    number = str(int(number)) if number.isdecimal() else ""
    first = Slice(path, instance, series, number, modality, patient, image_type, *geometry, placed)
    return [first] if frames == 1 or modality != "CT" else _frames(first)


def _frames(first: Slice) -> list[Slice]:
    """ITK takes frames to be in order, which the standard does not promise, and else gives up on their geometry."""
    import pydicom

    file, frames = pydicom.dcmread(first.path, stop_before_pixels=True), []
    for frame, own in enumerate(file.get("PerFrameFunctionalGroupsSequence", [])):
        groups = pydicom.Dataset()
        for source in (*file.get("SharedFunctionalGroupsSequence", []), own):
            groups.update(source)
        try:
            origin = tuple(map(float, groups.PlanePositionSequence[0].ImagePositionPatient))
            axes = np.array(groups.PlaneOrientationSequence[0].ImageOrientationPatient, float).reshape(2, 3)
            spacing = tuple(map(float, groups.PixelMeasuresSequence[0].PixelSpacing[::-1]))
        except AttributeError:
            return []  # a film or a saved screen
        direction = tuple(np.column_stack([*axes, np.cross(*axes)]).ravel())
        frames.append(replace(first, spacing=spacing, origin=origin, direction=direction, placed=True, frame=frame))
    return frames


def _stacked(stack: list[Slice]) -> tuple[list[Slice], np.ndarray]:
    """ITK would spread uneven or tilted slices over a regular grid that is not theirs."""
    direction = np.reshape(stack[0].direction, (3, 3))
    normal = direction[:, 2]
    stack = sorted(stack, key=lambda image: float(normal @ image.origin))
    steps = np.diff([image.origin for image in stack], axis=0)
    gaps = steps @ normal
    if gaps.min() < 0.01:
        raise InputError("the CT series has several images at one position: keep one phase in the folder")
    if np.abs(gaps - np.median(gaps)).max() > 0.25 * np.median(gaps):
        raise InputError(
            f"slices are missing or unevenly spaced: they lie {gaps.min():.2f} to {gaps.max():.2f} mm apart"
        )
    # Headers round their positions, which must not pass for a tilt.
    square = np.linalg.norm(np.cross(steps.sum(axis=0), normal)) < 0.1 * min(stack[0].spacing)
    lps = np.eye(4)
    lps[:3, :2] = direction[:, :2] * stack[0].spacing
    lps[:3, 2], lps[:3, 3] = normal * gaps.mean() if square else steps.mean(axis=0), stack[0].origin
    return stack, FLIP_LPS_RAS @ lps


def _pixels(path: Path) -> np.ndarray:
    return sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))
