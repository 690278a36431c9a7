"""Gas that passes for lung: under a diaphragm that thick slices blur away, in a hiatal hernia or in a wide gullet."""

import numpy as np
from scipy import ndimage

from repair.imaging.volume import Volume, label_sizes, voxel_indices

_CLEAR_HU, _GAS_HU = -650, -940
_CORE = 2, 3, 3  # cells; a hole in the diaphragm is smaller
_LEAST_MM3, _LUNG_MM3 = 300, 5000  # a core of gas, and one of lung
_OPEN = 0.35  # of its surface: bowel has lung on less, and a bulla on more
_MEDIAL = 0.65  # of the lungs' median distance from the midline
_SMALL_LUNG = 0.2  # of both: a pocket with more is a shrunken lung, however black it is


def bowel_gas(coarse: Volume, lungs: np.ndarray, trachea: np.ndarray) -> np.ndarray:
    """The pockets of pure air in `lungs` that are mostly shut off, and lie low under lung or reach down between the
    lungs. The grid lies closest to LPS.
    """
    below = lungs.sum(axis=(1, 2)).cumsum()
    gas, half = np.zeros_like(lungs), int(np.searchsorted(below, below[-1] / 2))
    cores, _ = ndimage.label(ndimage.minimum_filter(lungs & (coarse.array < _CLEAR_HU), _CORE))
    between = _along_gullet(coarse, lungs, trachea)
    volumes, black, medial, high = (
        label_sizes(cores, within) * coarse.voxel_mm3
        for within in (lungs, coarse.array < _GAS_HU, between, np.s_[half:, ...])
    )
    hernias = (medial > volumes / 2) & (high < volumes) & (volumes < _SMALL_LUNG * below[-1] * coarse.voxel_mm3)
    pockets = (volumes > _LEAST_MM3) & (black > volumes / 2) & ((high == 0) | hernias)
    if pockets.any():
        from skimage.segmentation import watershed  # Slicer imports this file, and has no scikit-image

        top = max(half, np.flatnonzero(pockets[cores].any(axis=(1, 2)))[-1] + _CORE[0]) + 1
        own, seeds = lungs[:top], np.where(pockets, 2, (high > 0) | (volumes > _LUNG_MM3))[cores[:top]]
        flooded = watershed(coarse.array[:top], seeds, mask=own) == 2
        bodies, _ = ndimage.label(flooded)
        surface, facing = (label_sizes(bodies, ndimage.binary_dilation(rest)) for rest in (~flooded, own & ~flooded))
        # Below consolidation, the base of a lung with emphysema is as black and as shut off, but has no lung above it.
        covered = np.logical_or.accumulate((own & ~flooded)[::-1])[::-1]
        placed = label_sizes(bodies, covered | between[:top]) > label_sizes(bodies) / 2
        gas[:top] = ((facing < _OPEN * surface) & placed)[bodies]
    return gas


def _along_gullet(coarse: Volume, lungs: np.ndarray, trachea: np.ndarray) -> np.ndarray:
    """The cells near the midline, but not as far forwards as a bulla behind the breastbone."""
    _, row, column = voxel_indices(trachea).mean(axis=0)
    ahead = (row - np.arange(lungs.shape[1])) * coarse.spacing[1]
    aside = np.abs(np.arange(lungs.shape[2]) - column) * coarse.spacing[2]
    reach = _MEDIAL * np.median(np.repeat(aside, lungs.sum(axis=(0, 1))))
    return np.broadcast_to(np.outer(ahead < reach, aside < reach), lungs.shape)
