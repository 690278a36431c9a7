"""The face-connected pieces of an airway mask."""

from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from repair.errors import InputError
from repair.imaging.volume import Volume
from repair.imaging.voxels import Voxels

MAX_MASK_ML = 1000
SPECK_MM3 = 1.5  # too small to be worth a link of its own
SWARM, SWARM_MM, SWARM_MM3 = 8, 10, 80  # so many pieces, so near, make noise of those under this size


class Pieces:
    """`labels` numbers each of `voxels` by its piece; `sizes`, `volumes_mm3` and `specks` have one entry a piece."""

    def __init__(self, mask: Volume | Voxels) -> None:
        grid, count = (mask, np.count_nonzero(mask.array)) if isinstance(mask, Volume) else (mask.grid, len(mask))
        millilitres = count * grid.voxel_mm3 / 1000
        if millilitres == 0:
            raise InputError("the airway mask is empty")
        if millilitres > MAX_MASK_ML:
            raise InputError(f"the mask covers {millilitres:.0f} mL, but airways take well under {MAX_MASK_ML} mL")
        self.voxels = Voxels.of(mask) if isinstance(mask, Volume) else mask
        self.labels = self.voxels.pieces()
        self.sizes = np.bincount(self.labels)
        self.volumes_mm3 = self.sizes * grid.voxel_mm3
        self.specks = self.volumes_mm3 < SPECK_MM3

    @cached_property
    def swarming(self) -> np.ndarray:
        """A broken airway is a string of pieces. In reticular or grainy lung a network leaves a cloud of them instead,
        each with a wall and an open way to the next, and to join those would knit a leak.
        """
        centres = np.column_stack([np.bincount(self.labels, axis) / self.sizes for axis in self.voxels.points.T])
        neighbours = KDTree(centres[~self.specks]).query_ball_point(centres, SWARM_MM, return_length=True)
        return (neighbours >= SWARM) & (self.volumes_mm3 < SWARM_MM3)

    def shares_in(self, mask: Volume) -> np.ndarray:
        """The share of each piece that lies in a mask on any grid."""
        return np.bincount(self.labels, mask.at(self.voxels.points)) / self.sizes

    def at(self, points: np.ndarray) -> np.ndarray:
        """The piece at each (..., 3) RAS point, or -1."""
        return self.of(self.voxels.find_points(points))

    def of(self, positions: np.ndarray) -> np.ndarray:
        """The piece of each position in `voxels`, or -1 for -1."""
        return np.where(positions >= 0, self.labels[positions], -1)
