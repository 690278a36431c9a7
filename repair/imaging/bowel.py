"""Thick slices blur a thin diaphragm away, and the gas under it then joins the lungs."""

import numpy as np
from scipy import ndimage

from repair.imaging.volume import Volume, label_sizes

_CLEAR_HU, _GAS_HU = -650, -940
_CORE = 2, 3, 3  # cells; a hole in the diaphragm is smaller
_LEAST_MM3, _LUNG_MM3 = 300, 5000  # a core of gas, and one of lung
_OPEN = 0.35  # of its surface: bowel has lung on less, and a bulla on more


def bowel_gas(coarse: Volume, lungs: np.ndarray) -> np.ndarray:
    """The pockets of pure air in the lower half of `lungs` that are mostly shut off. Slices run from foot to head."""
    below = lungs.sum(axis=(1, 2)).cumsum()
    gas, top = np.zeros_like(lungs), int(np.searchsorted(below, below[-1] / 2)) + 1
    hu, own = coarse.array[:top], lungs[:top]
    cores, _ = ndimage.label(ndimage.minimum_filter(own & (hu < _CLEAR_HU), _CORE))
    volumes, black = (label_sizes(cores, within) * coarse.voxel_mm3 for within in (own, hu < _GAS_HU))
    rising = label_sizes(cores, np.s_[-1, ...]) > 0
    pockets = ~rising & (volumes > _LEAST_MM3) & (black > volumes / 2)
    if pockets.any():
        from skimage.segmentation import watershed  # Slicer imports this file, and has no scikit-image

        flooded = watershed(hu, np.where(pockets, 2, rising | (volumes > _LUNG_MM3))[cores], mask=own) == 2
        bodies, _ = ndimage.label(flooded)
        surface, facing = (label_sizes(bodies, ndimage.binary_dilation(rest)) for rest in (~flooded, own & ~flooded))
        # Below consolidation, the base of a lung with emphysema is as black and as shut off, but has no lung above it.
        covered = label_sizes(bodies, np.logical_or.accumulate((own & ~flooded)[::-1])[::-1])
        gas[:top] = ((facing < _OPEN * surface) & (covered > label_sizes(bodies) / 2))[bodies]
    return gas
