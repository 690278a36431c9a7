"""A mask as a list of voxels. Airways fill a thousandth of a scan, so this is far faster than the array."""

from __future__ import annotations

from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from repair.imaging.volume import Volume, voxel_indices

# Half of each neighbourhood; the other half is its negative.
FACES = np.eye(3, dtype=int)
ALL_NEIGHBOURS = np.array([offset for offset in product((-1, 0, 1), repeat=3) if offset > (0, 0, 0)])
_BORDER = 2  # room for the neighbours of voxels just outside the grid


class Voxels:
    """Distinct (k, j, i) `indices` in array order, on the grid of a volume whose own values are let go."""

    def __init__(self, grid: Volume, indices: np.ndarray) -> None:
        self.grid = grid.with_array(np.broadcast_to(np.False_, grid.shape))
        _, rows, columns = np.add(grid.shape, 2 * _BORDER)
        self._strides = np.array([rows * columns, columns, 1])
        self._keys, first = np.unique(indices @ self._strides, return_index=True)
        self.indices = indices[first]
        self._faces: dict[int, np.ndarray] = {}

    @classmethod
    def of(cls, mask: Volume) -> Voxels:
        return cls(mask, voxel_indices(mask.array))

    @classmethod
    def from_flat(cls, grid: Volume, positions: np.ndarray) -> Voxels:
        return cls(grid, np.column_stack(np.unravel_index(positions, grid.shape)))

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def points(self) -> np.ndarray:
        return self.grid.to_ras(self.indices)

    @cached_property
    def flat(self) -> np.ndarray:
        """Each voxel's position in the grid's flattened array, ascending."""
        return np.ravel_multi_index(tuple(self.indices.T), self.grid.shape)

    def subset(self, chosen: np.ndarray) -> Voxels:
        return Voxels(self.grid, self.indices[chosen])

    def oriented(self, directions: np.ndarray) -> Voxels:
        grid = self.grid.oriented(directions)
        return Voxels(grid, np.rint(grid.to_index(self.points)).astype(int))

    def to_mask(self) -> Volume:
        array = np.zeros(self.grid.shape, bool)
        array[tuple(self.indices.T)] = True
        return self.grid.with_array(array)

    def find(self, indices: np.ndarray) -> np.ndarray:
        """The position in this list of each (..., 3) index, or -1."""
        on_grid = np.all((indices >= -_BORDER) & (indices < np.add(self.grid.shape, _BORDER)), axis=-1)
        return np.where(on_grid, self._find_keys(indices @ self._strides), -1)

    def find_points(self, points: np.ndarray) -> np.ndarray:
        return self.find(np.rint(self.grid.to_index(points)).astype(int))

    def neighbours(self, offset: np.ndarray) -> np.ndarray:
        """For each voxel, the position of the one at `offset` from it, or -1."""
        step = int(offset @ self._strides)
        found = self._faces[step] if step in self._faces else self._find_keys(self._keys + step)
        if np.abs(offset).sum() == 1:
            self._faces[step] = found
        return found

    def edges(self, neighbourhood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The two positions of each pair of neighbours, once."""
        found = np.stack([self.neighbours(offset) for offset in neighbourhood], axis=1)
        return np.nonzero(found >= 0)[0], found[found >= 0]

    def pieces(self, neighbourhood: np.ndarray = FACES) -> np.ndarray:
        """Each voxel's connected piece, numbered from 0 in array order."""
        return components(len(self), *self.edges(neighbourhood))

    def largest_piece(self, neighbourhood: np.ndarray = FACES) -> Voxels:
        labels = self.pieces(neighbourhood)
        return self.subset(labels == np.bincount(labels).argmax())

    def exposed(self) -> np.ndarray:
        """Whether each voxel has a face on the surface."""
        return np.any([self.neighbours(offset) < 0 for offset in (*FACES, *-FACES)], axis=0)

    def shell(self) -> Voxels:
        """The unset voxels that share a face with a set one."""
        outside = [self.indices[self.neighbours(offset) < 0] + offset for offset in (*FACES, *-FACES)]
        return Voxels(self.grid, np.concatenate(outside))

    def depths(self) -> np.ndarray:
        """Millimetres from each voxel to the nearest unset one: an exact distance transform, one axis at a time."""
        squares = np.full(len(self), np.inf)
        for face, spacing in zip(FACES, self.grid.spacing, strict=True):
            before = np.append(squares, 0.0)
            for step in (self.neighbours(face), self.neighbours(-face)):
                active, reached, steps = np.arange(len(self)), step, 1
                while len(active):
                    squares[active] = best = np.minimum(squares[active], before[reached] + (steps * spacing) ** 2)
                    steps += 1
                    going = (reached >= 0) & (best > (steps * spacing) ** 2)
                    active, reached = active[going], step[reached[going]]
        return np.sqrt(squares)

    def _find_keys(self, keys: np.ndarray) -> np.ndarray:
        if not len(self):
            return np.full(keys.shape, -1)
        positions = np.minimum(np.searchsorted(self._keys, keys), len(self) - 1)
        return np.where(self._keys[positions] == keys, positions, -1)


def face_steps(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The voxels that join each pair of (n, 3) neighbours by faces, taking a diagonal step one axis at a time."""
    return np.concatenate([np.hstack([after[:, :axes], before[:, axes:]]) for axes in (1, 2)])


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The connected component of each of `count` nodes, given the two ends of each edge."""
    graph = sparse.coo_matrix((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def best_of_each(groups: np.ndarray, cost: np.ndarray, count: int = 1) -> np.ndarray:
    """The positions of the `count` lowest costs in each group, by group and then by cost."""
    order = np.lexsort((cost, groups))
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return order[ranks < count]
