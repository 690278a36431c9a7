"""Finding the CT series in a DICOM folder and reading it. No identifier from a header leaves this module."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from repair.errors import InputError
from repair.imaging.limits import check_size

_SERIES, _MODALITY = "0020|000e", "0008|0060"


@dataclass(frozen=True)
class _Header:
    path: Path
    series: str
    modality: str
    size: tuple[int, ...]
    origin: tuple[float, ...]
    direction: tuple[float, ...]


def read_series(folder: Path) -> tuple[sitk.Image, list[str]]:
    """The CT series with the most slices anywhere under `folder`, and warnings about that choice."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    with ThreadPoolExecutor() as pool:
        headers = [header for header in pool.map(_header, paths) if header]
    if not headers:
        raise InputError(f"{folder} holds no DICOM images")

    # A localiser can share its series with the slices, but not their size and direction.
    stacks: defaultdict[object, list[_Header]] = defaultdict(list)
    for header in headers:
        if header.modality == "CT":
            stacks[header.series, header.size, tuple(np.round(header.direction, 2))].append(header)
    if not stacks:
        found = ", ".join(sorted({header.modality or "no modality" for header in headers}))
        raise InputError(f"expected a CT, but the DICOM images are {found}")
    chosen, *others = sorted(stacks.values(), key=_slice_count, reverse=True)
    check_size((*chosen[0].size[:2], _slice_count(chosen)))

    rivals = [_slice_count(stack) for stack in others if _slice_count(stack) > 10]
    warning = (
        f"The folder holds {len(rivals) + 1} CT series; the one with the most slices, {_slice_count(chosen)}, was used."
    )
    files = [str(header.path) for header in _in_order(chosen)]
    image = sitk.ReadImage(files if len(files) > 1 else files[0], sitk.sitkFloat32, "GDCMImageIO")
    return image, [warning] if rivals else []


def _header(path: Path) -> _Header | None:
    reader = sitk.ImageFileReader()
    reader.SetImageIO("GDCMImageIO")
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
    except RuntimeError:
        return None  # folders from a PACS also hold indexes, reports and viewers
    series, modality = (
        reader.GetMetaData(tag).strip() if reader.HasMetaDataKey(tag) else "" for tag in (_SERIES, _MODALITY)
    )
    return _Header(path, series, modality, reader.GetSize(), reader.GetOrigin(), reader.GetDirection())


def _slice_count(stack: list[_Header]) -> int:
    return len({header.origin for header in stack}) * stack[0].size[2]


def _in_order(stack: list[_Header]) -> list[_Header]:
    """Sorted along the normal. ITK would spread uneven or tilted slices over a regular grid that is not theirs."""
    normal = np.reshape(stack[0].direction, (3, 3))[:, 2]
    stack = sorted(stack, key=lambda header: float(normal @ header.origin))
    if len(stack) == 1:
        return stack
    steps = np.diff([header.origin for header in stack], axis=0)
    gaps = steps @ normal
    if gaps.min() < 0.01:
        raise InputError("the CT series has several images at one position: keep one phase or one copy in the folder")
    if np.abs(gaps - np.median(gaps)).max() > 0.25 * np.median(gaps):
        raise InputError(
            f"slices are missing or unevenly spaced: they lie {gaps.min():.2f} to {gaps.max():.2f} mm apart"
        )
    tilt = np.degrees(np.arctan2(np.linalg.norm(np.cross(steps.sum(axis=0), normal)), gaps.sum()))
    if tilt > 0.2:
        raise InputError(
            f"the gantry was tilted by {tilt:.1f} degrees: resample the series to a rectangular grid first"
        )
    return stack
