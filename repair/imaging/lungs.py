"""The lungs' volume and density, and the surface of the lungs or of their lobes."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from repair.errors import InputError
from repair.imaging.chest import Chest
from repair.imaging.morphology import closed
from repair.imaging.volume import Volume, bounding_box, voxel_indices
from repair.imaging.voxels import Voxels

EMPHYSEMA_HU = -950
MAX_LOBE_LABELS = 64


@dataclass(frozen=True, eq=False)
class Boundary:
    """The (k, j, i) surface voxels of the `kind` "lungs" or "lobes", on a grid of their own."""

    kind: str
    affine: np.ndarray
    indices: np.ndarray

    @property
    def points(self) -> np.ndarray:
        return Volume(np.zeros((0, 0, 0)), self.affine).to_ras(self.indices)


def measure_lungs(ct: Volume, chest: Chest, airways: Voxels) -> tuple[float, float, Boundary]:
    """The volume in mL, vessels included; the share below `EMPHYSEMA_HU`; and the surface. Airways are left out."""
    coarse = chest.lungs
    outside, _ = ndimage.label(np.pad(~closed(coarse.array, 1), 1, constant_values=True))
    lungs = (outside != 1)[1:-1, 1:-1, 1:-1]
    blocks = coarse.nearest_index(airways.points)
    tissue = lungs.copy()
    tissue[tuple(blocks.T)] = False
    low = chest.means(ct, lambda hu: hu < EMPHYSEMA_HU).array
    surface = Boundary("lungs", coarse.affine, _surface_voxels(lungs))
    return float(tissue.sum() * coarse.voxel_mm3 / 1000), float(low[tissue].mean()), surface


def lobe_boundary(lobes: Volume, airways: Voxels) -> Boundary:
    """Each value above 0 is a lobe."""
    if not lobes.array.any():
        raise InputError("the lobe map is empty")
    lobes = lobes.crop(bounding_box(lobes.array))
    if lobes.array.min() < 0 or len(np.unique(lobes.array[::4, ::4, ::4])) > MAX_LOBE_LABELS:
        raise InputError("the lobe map must hold one label a lobe and 0 elsewhere, but this looks like an image")
    indices = lobes.to_index(airways.points)
    if np.all((indices >= 0) & (indices < lobes.shape), axis=1).mean() < 0.3:
        raise InputError("the lobe map does not lie around the airways: their headers do not place them in one space")
    return Boundary("lobes", lobes.affine, _surface_voxels(lobes.array))


def _surface_voxels(labels: np.ndarray) -> np.ndarray:
    edge = np.ones(labels.shape, bool)
    edge[1:-1, 1:-1, 1:-1] = False
    for axis in range(3):
        values, marks = np.moveaxis(labels, axis, 0), np.moveaxis(edge, axis, 0)
        differs = values[1:] != values[:-1]
        marks[1:] |= differs
        marks[:-1] |= differs
    indices = voxel_indices(edge)
    return indices[labels[tuple(indices.T)] != 0].astype(np.int16)
