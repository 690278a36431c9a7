"""What RepAir accepts as a volume and as a CT."""

from collections.abc import Sequence
from math import prod

import numpy as np

from repair.errors import InputError
from repair.imaging.volume import Volume, shear

MAX_VOXELS = 1024**3
MAX_SPACING_MM = 7.5
MAX_EXTENT_MM = 2500
MIN_SLICES = 16
MAX_TILT_DEGREES = 35
THICK_SLICE_MM = 2.0


def has_thick_slices(volume: Volume) -> bool:
    return bool(volume.spacing.max() > THICK_SLICE_MM + 0.01)


def check_size(size: Sequence[int]) -> None:
    """Decided from the header, before any voxel is read."""
    shown = " x ".join(map(str, size))
    if len(size) < 3 or min(size[:3]) == 1:
        raise InputError(f"expected a 3D volume, got a single slice of {shown}; for DICOM, pass the series' folder")
    if prod(size[3:]) > 1:
        raise InputError(f"expected one 3D volume, got an image of {shown}")
    if prod(size) > MAX_VOXELS:
        raise InputError(f"the volume has {shown} voxels, over the limit of {MAX_VOXELS:,}")


def check_ct(scan: Volume) -> None:
    check_grid(scan)
    check_hounsfield(scan.array[::4, ::4, ::4])


def check_grid(scan: Volume) -> None:
    if min(scan.shape) < MIN_SLICES:
        raise InputError(f"expected at least {MIN_SLICES} slices along each axis, got {min(scan.shape)}")
    extent = scan.spacing * scan.shape
    if scan.spacing.max() > MAX_SPACING_MM or extent.max() > MAX_EXTENT_MM or extent.min() < 30:
        raise InputError(
            f"expected voxels of at most {MAX_SPACING_MM} mm in a scan 30 to {MAX_EXTENT_MM} mm across, got voxels of "
            f"{scan.spacing.max():.3g} mm in a scan {extent.min():.3g} to {extent.max():.3g} mm across"
        )
    if not shear(scan.affine) <= np.sin(np.radians(MAX_TILT_DEGREES)):
        raise InputError(
            f"the scan's axes are over {MAX_TILT_DEGREES} degrees from right angles; no gantry tilts so far"
        )


def check_hounsfield(sample: np.ndarray) -> None:
    air, tissue = np.mean((sample >= -1024) & (sample < -500)), np.mean((sample > -200) & (sample < 200))
    if air < 0.01 or tissue < 0.01:
        raise InputError(
            "the values are not Hounsfield units: expected air near -1000 and soft tissue near 0, "
            f"got values from {sample.min():.4g} to {sample.max():.4g}"
        )
