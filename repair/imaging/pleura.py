"""A pneumothorax is as black as emphysema or a bulla. But emphysema has vessels, and a bulla bulges into the lung."""

import numpy as np
from scipy import ndimage
from scipy.spatial import Delaunay

from repair.imaging.morphology import closed, dilated, eroded
from repair.imaging.volume import Volume, bounding_box, label_sizes, voxel_indices

_BLACKEST, _AIR_HU = 0.3, (-1000, -960)  # scatter and grain grey the air: it is read at this percentile of the lungs
_PURE_HU, _TISSUE_HU = 30, 45  # above air
_LEAST_MM3 = 8000  # of a core, which leaves out the thin edges
_VESSELS = 0.02  # of a core
_RIM = 4  # cells; air that lies deeper than this is thick enough for a core
_OPEN, _SHUT = 0.4, 0.15  # shares of a body's surface that face lung: around a lung, and in a collapsed one's place
_CURLED = 0.3  # the lung within a body's convex hull, over its own volume
_ONE_SIDE = 0.3  # of the air in the chest; a walled bulla or a cavity is smaller
_MOST = 0.9  # of the air in the chest: more is a test object, whose lungs have no vessels
_HULL_POINTS = 2000


def pleural_air(coarse: Volume, lungs: np.ndarray) -> np.ndarray:
    """The bodies of pure air in `lungs` that hold no vessel, lie on the chest wall, and curl around a lung or take its
    place.
    """
    box, found = bounding_box(lungs, 2), np.zeros_like(lungs)
    own, smooth = lungs[box], ndimage.uniform_filter(coarse.array[box], 3)
    air_hu = np.percentile(smooth[own], _BLACKEST).clip(*_AIR_HU)
    above, smooth = coarse.array[box] - air_hu, smooth - air_hu
    cores, _ = ndimage.label(ndimage.minimum_filter(own & (smooth < _PURE_HU), 2))
    for label in np.flatnonzero(label_sizes(cores) * coarse.voxel_mm3 > _LEAST_MM3):
        core = cores == label
        # Only faint vessels count, since a drain is solid.
        around = closed(core, 3) & eroded(own, 2)
        vessels = np.count_nonzero(smooth[around] > _TISSUE_HU)
        if vessels < _VESSELS * around.sum() and _is_pleural(body := _flooded(core, above, own), own):
            found[box] |= body
    return found & (found.sum() < _MOST * own.sum())


def _flooded(core: np.ndarray, above_air: np.ndarray, lungs: np.ndarray) -> np.ndarray:
    """With its thin edges, and the cells that it shares with the chest wall."""
    from skimage.segmentation import watershed  # Slicer imports this file, and has no scikit-image

    tissue = eroded(lungs, 1) & (ndimage.minimum_filter(above_air, 2) > _TISSUE_HU)
    deep = eroded(closed(lungs, 1), _RIM) & ~dilated(core, _RIM)
    return watershed(above_air, np.where(core, 2, tissue | deep), mask=lungs) == 2


def _is_pleural(body: np.ndarray, lungs: np.ndarray) -> bool:
    facing = lungs[ndimage.binary_dilation(body) & ~body].mean()
    cells, rest = voxel_indices(body), voxel_indices(lungs & ~body)
    hull = Delaunay(cells[:: len(cells) // _HULL_POINTS + 1], qhull_options="QJ")
    every = len(rest) // _HULL_POINTS + 1
    held = every * np.count_nonzero(hull.find_simplex(rest[::every]) >= 0) / len(cells)
    curled = held > _CURLED and facing < _OPEN + 0.05 * held  # a thin rim faces lung nearly as much as wall
    return bool(curled or (facing < _SHUT and len(cells) > _ONE_SIDE * lungs.sum()))
