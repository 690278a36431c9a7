"""Making a CT look like another scanner's: its kernel, its dose and its slices."""

import numpy as np
import torch
from scipy import ndimage

from repair.imaging.volume import Volume
from repair.segment.resample import interpolation_matrix, resample


def as_another_scanner(ct: Volume, rng: np.random.Generator, grainy: bool = False) -> Volume:
    """Blur, noise and thick slices also make the known airways as faint as those in which networks leave gaps."""
    amount = rng.uniform(0 if grainy else -1, 1.2)
    hu = sharpened(ct.array.astype(np.float32), amount)
    deviation = rng.uniform(30, 130) if grainy else rng.random() ** 1.5 * (120 if amount > 0 else 50)
    hu += noise(hu.shape, deviation, amount > 0, rng)
    if ct.spacing[0] > 1.5 or rng.random() < 0.7:
        return ct.with_array(hu.clip(-1024))
    thick = slabs(len(hu), rng.uniform(1.6, 2.8) / ct.spacing[0])
    return ct.rescaled(np.tensordot(thick, hu, 1).clip(-1024), np.array([len(hu) / len(thick), 1, 1]))


def coarser(ct: Volume, factor: float, rng: np.random.Generator) -> Volume:
    """A scan that was shrunk by `factor`, with its voxels and its blur as large as they were before."""
    if factor == 1:
        return ct
    blur = np.sqrt(1 - factor**-2) * rng.uniform(0.3, 0.6) / ct.spacing
    matrices = [_blurring(count, factor, width) for count, width in zip(ct.shape, blur, strict=True)]
    hu = resample(torch.from_numpy(ct.array), matrices).numpy()
    return ct.rescaled(hu, np.divide(ct.shape, hu.shape))


def sharpened(hu: np.ndarray, amount: float) -> np.ndarray:
    """Another kernel, in plane. A negative `amount` smooths."""
    return hu + np.float32(amount) * (hu - ndimage.gaussian_filter(hu, (0, 0.9, 0.9), truncate=2.5))


def noise(shape: tuple[int, ...], deviation_hu: float, grainy: bool, rng: np.random.Generator) -> np.ndarray:
    """A sharp kernel's grain is dark specks with bright rims, which thick slices draw out into what look like tubes."""
    width = rng.uniform(0.4, 1.0)
    field = rng.standard_normal(shape, np.float32)
    field = ndimage.gaussian_filter(field, (rng.uniform(0.3, 0.9), width, width), truncate=2.5)
    field = sharpened(field, rng.uniform(0.5, 4)) if grainy else field
    return field * np.float32(deviation_hu / field[::4].std())


def slabs(count: int, thickness: float) -> np.ndarray:
    """The matrix that averages `count` slices into ones `thickness` times as thick."""
    return _blurring(count, thickness, 0.3 * thickness)


def _blurring(count: int, factor: float, width: float) -> np.ndarray:
    profile = ndimage.gaussian_filter1d(np.eye(count, dtype=np.float32), width, axis=0)
    return interpolation_matrix(count, round(count / factor), 1) @ profile
