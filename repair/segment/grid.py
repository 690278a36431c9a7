"""Where the network's voxels lie in a scan."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from repair.imaging.volume import Volume
from repair.segment.resample import sampling_matrix


@dataclass(frozen=True)
class Grid:
    """Along each axis of `scan`, the network's `shape` voxels cover `extent` of the scan's, from its index `edge` on.

    `planned` is the spacing that the model asks for, and `anchor` the index of a landmark, if it was given one.
    Positions are worked out in nnU-Net's order, so that a tie between two thick slices falls the same way.
    """

    scan: Volume
    planned: np.ndarray
    shape: np.ndarray
    extent: np.ndarray
    edge: np.ndarray
    anchor: np.ndarray | None = None

    @classmethod
    def fitted(cls, scan: Volume, spacing: np.ndarray) -> Grid:
        """nnU-Net's: between the scan's own outer edges, at nearly `spacing`."""
        shape = np.rint(scan.spacing / spacing * scan.shape).astype(int)
        return cls(scan, spacing, shape, np.array(scan.shape), np.full(3, -0.5))

    @classmethod
    def through(cls, scan: Volume, spacing: np.ndarray, landmark: np.ndarray) -> Grid:
        """At `spacing`, with a voxel on the scan's voxel at the RAS point `landmark`, and just covering the scan."""
        # Formats round a voxel's size differently, which must not move the grid.
        factors = (spacing / scan.spacing).round(3)
        anchor, from_edge = np.divmod(np.rint(scan.to_index(landmark)) + 0.5, factors)
        shape = ((scan.shape - from_edge) // factors).astype(int) + 1
        return cls(scan, spacing, shape, factors * shape, from_edge - 0.5 - factors / 2, anchor.astype(int))

    @property
    def factors(self) -> np.ndarray:
        return self.extent / self.shape

    @property
    def volume(self) -> Volume:
        return self.scan.rescaled(np.broadcast_to(False, self.shape), self.factors, self.edge)

    def from_scan(self, axis: int, rows: slice, order: int) -> np.ndarray:
        """The matrix that takes a line of the scan to `rows` of this grid."""
        positions = self.factors[axis] * (np.arange(rows.start, rows.stop) + 0.5) + self.edge[axis]
        return sampling_matrix(self.scan.shape[axis], positions, order)

    def to_scan(self, axis: int, rows: slice, order: int) -> np.ndarray:
        """The matrix that takes `rows` of this grid back to a line of the scan."""
        size, inside = self.shape[axis], np.arange(rows.start, rows.stop)
        positions = size / self.extent[axis] * (np.arange(self.scan.shape[axis]) - self.edge[axis]) - 0.5
        matrix = sampling_matrix(size, positions.clip(-0.5, size - 0.5), order)
        return matrix.take(inside, axis=1, mode="clip") * ((inside >= 0) & (inside < size))
