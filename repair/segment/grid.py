"""Where the network's voxels lie in a scan."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from repair.imaging.volume import Volume
from repair.segment.resample import sampling_matrix


@dataclass(frozen=True)
class Grid:
    """Along each axis of `scan`, the network has `shape` voxels, `factors` times as large, from its index `first` on.

    `planned` is the spacing that the model asks for, and `anchor` the index of a landmark, if it was given one.
    """

    scan: Volume
    planned: np.ndarray
    shape: np.ndarray
    factors: np.ndarray
    first: np.ndarray
    anchor: np.ndarray | None = None

    @classmethod
    def fitted(cls, scan: Volume, spacing: np.ndarray) -> Grid:
        """nnU-Net's: between the scan's own outer edges, at nearly `spacing`."""
        shape = np.rint(scan.spacing / spacing * scan.shape).astype(int)
        return cls(scan, spacing, shape, scan.shape / shape, (scan.shape / shape - 1) / 2)

    @classmethod
    def through(cls, scan: Volume, spacing: np.ndarray, landmark: np.ndarray) -> Grid:
        """At `spacing`, with a voxel on the scan's voxel at the RAS point `landmark`, and just covering the scan."""
        # Formats round a voxel's size differently, which must not move the grid.
        factors = (spacing / scan.spacing).round(3)
        anchor, from_edge = np.divmod(np.rint(scan.to_index(landmark)) + 0.5, factors)
        shape = ((scan.shape - from_edge) // factors).astype(int) + 1
        return cls(scan, spacing, shape, factors, from_edge - 0.5, anchor.astype(int))

    @property
    def volume(self) -> Volume:
        affine = self.scan.affine @ np.diag([*self.factors[::-1], 1.0])
        affine[:3, 3] = self.scan.to_ras(self.first)
        return Volume(np.broadcast_to(False, self.shape), affine)

    def from_scan(self, axis: int, rows: slice, order: int) -> np.ndarray:
        """The matrix that takes a line of the scan to `rows` of this grid."""
        positions = self.first[axis] + self.factors[axis] * np.arange(rows.start, rows.stop)
        return sampling_matrix(self.scan.shape[axis], positions, order)

    def to_scan(self, axis: int, rows: slice, order: int) -> np.ndarray:
        """The matrix that takes `rows` of this grid back to a line of the scan."""
        size, inside = self.shape[axis], np.arange(rows.start, rows.stop)
        positions = (np.arange(self.scan.shape[axis]) - self.first[axis]) / self.factors[axis]
        matrix = sampling_matrix(size, positions.clip(-0.5, size - 0.5), order)
        return matrix.take(inside, axis=1, mode="clip") * ((inside >= 0) & (inside < size))
