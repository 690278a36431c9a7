"""A 3D array that knows where it lies in the patient."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy import ndimage

Box = tuple[slice, ...]

# Directions in RAS of an array's i, j and k axes, one a column.
RAS = np.eye(3)
LPS = np.diag([-1.0, -1.0, 1.0])
FLIP_LPS_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True, eq=False)
class Volume:
    """`array` is indexed (k, j, i); `affine` takes (i, j, k, 1) to RAS millimetres, like Slicer's IJKToRAS.

    >>> volume = Volume(np.zeros((4, 3, 2)), np.diag([0.5, 0.5, 2.0, 1.0]))
    >>> volume.to_ras(np.array([3, 0, 1])).tolist()
    [0.5, 0.0, 6.0]
    """

    array: np.ndarray
    affine: np.ndarray

    def __post_init__(self) -> None:
        if self.array.ndim != 3 or self.affine.shape != (4, 4):
            raise ValueError(f"expected a 3D array and a 4x4 affine, got {self.array.shape} and {self.affine.shape}")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def spacing(self) -> np.ndarray:
        """Millimetres between voxels along (k, j, i)."""
        return np.linalg.norm(self.affine[:3, 2::-1], axis=0)

    @property
    def voxel_mm3(self) -> float:
        return float(abs(np.linalg.det(self.affine[:3, :3])))

    @property
    def ras_to_index(self) -> np.ndarray:
        """The (3, 4) matrix that takes (r, a, s, 1) to (k, j, i)."""
        return np.linalg.inv(self.affine)[2::-1].copy()

    def with_array(self, array: np.ndarray) -> Volume:
        return Volume(array, self.affine)

    def to_ras(self, indices: np.ndarray) -> np.ndarray:
        """(..., 3) indices (k, j, i) to RAS millimetres."""
        return indices @ self.affine[:3, 2::-1].T + self.affine[:3, 3]

    def to_index(self, points: np.ndarray) -> np.ndarray:
        """(..., 3) RAS millimetres to fractional indices (k, j, i)."""
        matrix = self.ras_to_index
        return points @ matrix[:, :3].T + matrix[:, 3]

    def nearest_index(self, points: np.ndarray) -> np.ndarray:
        """The index of the voxel nearest each RAS point, held within the volume."""
        return np.rint(self.to_index(points)).astype(int).clip(0, np.subtract(self.shape, 1))

    def at(self, points: np.ndarray) -> np.ndarray:
        """The voxel nearest each RAS point, and zero outside the volume."""
        indices = np.rint(self.to_index(points)).astype(np.intp)
        inside = np.all((indices >= 0) & (indices < self.shape), axis=-1)
        values = np.zeros(inside.shape, self.array.dtype)
        values[inside] = self.array[tuple(indices[inside].T)]
        return values

    def interpolated(self, points: np.ndarray, outside: float) -> np.ndarray:
        """The trilinear value at each RAS point, as float32."""
        indices = np.moveaxis(self.to_index(points), -1, 0)
        return ndimage.map_coordinates(self.array, indices, np.float32, order=1, cval=outside)

    def crop(self, box: Box) -> Volume:
        affine = self.affine.copy()
        affine[:3, 3] = self.to_ras(np.array([side.start for side in box]))
        return Volume(self.array[box], affine)

    def magnified(self, factor: float) -> Volume:
        """The same voxels, with every length in space multiplied."""
        return Volume(self.array, np.diag([factor, factor, factor, 1]) @ self.affine)

    def rescaled(self, array: np.ndarray, factors: np.ndarray, corner: np.ndarray | float = -0.5) -> Volume:
        """`array` on a grid whose voxels are `factors` (k, j, i) times as large, from the index `corner` on."""
        affine = self.affine @ np.diag([*factors[::-1], 1.0])
        affine[:3, 3] = self.to_ras(corner + factors / 2)
        return Volume(array, affine)

    def oriented(self, directions: np.ndarray) -> Volume:
        """A view with axes swapped and flipped to lie closest to `directions`: `LPS`, `RAS` or another affine."""
        cosines = _unit_columns(directions).T @ _unit_columns(self.affine)
        order = max(permutations(range(3)), key=lambda axes: np.abs(cosines[range(3), axes]).sum())
        array = self.array.transpose([2 - axis for axis in order[::-1]])
        affine = self.affine[:, [*order, 3]].copy()
        for axis in np.flatnonzero(cosines[range(3), order] < 0).tolist():
            array = np.flip(array, 2 - axis)
            affine[:, 3] += affine[:, axis] * (array.shape[2 - axis] - 1)
            affine[:, axis] *= -1
        return Volume(array, affine)

    def resampled_like(self, other: Volume) -> Volume:
        """The nearest voxel to each of `other`'s, and zero outside this volume."""
        array = np.zeros(other.shape, self.array.dtype)
        if self.array.any():
            occupied = self.crop(bounding_box(self.array))
            corners = other.to_index(occupied.to_ras(np.array(list(np.ndindex(2, 2, 2))) * occupied.shape - 0.5))
            low, high = (edge.clip(0, other.shape).astype(int) for edge in (corners.min(0), corners.max(0) + 2))
            matrix, padded = occupied.ras_to_index @ other.affine[:, [2, 1, 0, 3]], np.pad(occupied.array, 1)
            plane = tuple(map(slice, low[1:], high[1:]))
            for k in range(low[0], high[0]):
                array[k][plane] = padded[_nearest_in_padded(matrix, (k, *np.ogrid[plane]), padded.shape)]
        return other.with_array(array)

    def same_grid(self, other: Volume) -> bool:
        """Whether every voxel lies within a tenth of a voxel of its twin; headers round their geometry."""
        corners = np.array(list(np.ndindex(2, 2, 2))) * self.shape
        return self.shape == other.shape and np.allclose(other.to_index(self.to_ras(corners)), corners, atol=0.1)


def _nearest_in_padded(
    matrix: np.ndarray, indices: tuple[int | np.ndarray, ...], shape: tuple[int, ...]
) -> tuple[np.ndarray, ...]:
    """Without its idle terms, an index between parallel grids stays one line long, which is many times faster."""
    places = (
        sum((weight * index for weight, index in zip(weights, indices, strict=True) if abs(weight) > 1e-6), offset)
        for *weights, offset in matrix
    )
    return tuple(np.clip(place + 1.5, 0, side - 1).astype(np.intp) for place, side in zip(places, shape, strict=True))


def shear(affine: np.ndarray) -> float:
    """The sine of the largest angle by which two axes miss a right angle."""
    axes = _unit_columns(affine)
    return float(np.abs(axes.T @ axes - np.eye(3)).max())


def _unit_columns(matrix: np.ndarray) -> np.ndarray:
    return matrix[:3, :3] / np.linalg.norm(matrix[:3, :3], axis=0)


def bounding_box(mask: np.ndarray, margin: int | np.ndarray = 0) -> Box:
    """The box around the set voxels of a mask that is not empty, grown by `margin` voxels within the array."""
    plane = np.asarray(mask.any(axis=0))
    occupied = [np.flatnonzero(line) for line in (mask.any(axis=(1, 2)), plane.any(axis=1), plane.any(axis=0))]
    return tuple(
        slice(int(max(line[0] - extra, 0)), int(min(line[-1] + 1 + extra, size)))
        for line, extra, size in zip(occupied, np.broadcast_to(margin, 3), mask.shape, strict=True)
    )


def voxel_indices(mask: np.ndarray) -> np.ndarray:
    """Like `np.argwhere`, several times faster on a sparse 3D mask."""
    return np.column_stack(np.unravel_index(np.flatnonzero(mask.astype(bool, copy=False)), mask.shape))


def label_sizes(labels: np.ndarray, within: np.ndarray | tuple | None = None) -> np.ndarray:
    """Voxels of each label, with none for the background."""
    sizes = np.bincount(labels.ravel() if within is None else labels[within].ravel(), minlength=labels.max() + 1)
    sizes[0] = 0
    return sizes
