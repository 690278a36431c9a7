"""A network follows a bronchus into the cavity that it drains, and marks all of that or a shell along its wall."""

import numpy as np
from scipy import ndimage

from repair.imaging.balls import best_balls
from repair.imaging.chest import Chest
from repair.imaging.columns import LUMEN_HU
from repair.imaging.volume import Volume, bounding_box, label_sizes, voxel_indices
from repair.imaging.voxels import Voxels

_RADIUS_MM = 9  # the cysts of bronchiectasis are mostly smaller
_LOBULE_MM = 5.5  # what is joined to a cavity and wider than a lobar bronchus belongs to it
_MARKED = 0.2  # the mask's share of the cube around such a ball; emphysema has as much air, but no mask
_ASIDE_MM, _BELOW_MM = 20, 40  # from the trachea: there, a main bronchus can be as wide
_AROUND_MM, _WALL_MM = 25, 2.5


def find_cavities(ct: Volume, mask: Voxels, chest: Chest) -> np.ndarray:
    """Which voxels are in a ball of air away from the trachea, and wider than it."""
    grid = chest.trachea
    marked = np.zeros(grid.shape, np.float32)
    np.add.at(marked, tuple(grid.nearest_index(mask.points).T), mask.grid.voxel_mm3 / grid.voxel_mm3)
    cube = 2 * np.rint(_RADIUS_MM / grid.spacing).astype(int) + 1
    places = grid.with_array((ndimage.uniform_filter(marked, cube) > _MARKED) & ~_central(chest))
    if not places.array.any():
        return np.zeros(len(mask), bool)

    near = chest.means(ct).crop(bounding_box(places.array, np.ceil(_AROUND_MM / grid.spacing)))
    clear = ndimage.distance_transform_edt(near.array < LUMEN_HU, near.spacing)
    hollows, _ = ndimage.label((clear > _LOBULE_MM) & places.resampled_like(near).array)
    centres = (label_sizes(hollows, clear > max(_RADIUS_MM, _radius_mm(chest.trachea))) > 0)[hollows]
    if not centres.any():
        return np.zeros(len(mask), bool)
    radii = clear[centres] + _WALL_MM
    return best_balls(near.to_ras(voxel_indices(centres)), radii, mask.points, inside_only=True) < len(radii)


def _radius_mm(trachea: Volume) -> float:
    cells = trachea.array.sum(axis=(1, 2))
    return float(np.sqrt(np.median(cells[cells > 0]) * trachea.spacing[1:].prod() / np.pi))


def _central(chest: Chest) -> np.ndarray:
    up, _, across = voxel_indices(chest.trachea.array).T
    below, _, aside = np.ceil([_BELOW_MM, 0, _ASIDE_MM] / chest.trachea.spacing).astype(int)
    central = np.zeros(chest.trachea.shape, bool)
    central[max(up.min() - below, 0) :, :, max(across.min() - aside, 0) : across.max() + aside + 1] = True
    return central
