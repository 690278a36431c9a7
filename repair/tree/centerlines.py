"""The centreline of every piece of a mask, as a forest of points in millimetres.

Branches are shortest paths that keep to the middle of the lumen, taken from the farthest voxel inwards until the mask
is covered (TEASAR; Sato et al. 2000). Unlike thinning, this cannot make a loop around a hole or a cavity.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from repair.imaging.voxels import ALL_NEIGHBOURS, Voxels, best_of_each, components

_CAVITY_VOXELS = 8  # the depth to which cavities are filled


@dataclass(frozen=True)
class Centerlines:
    """Parallel arrays, a parent before its children. Each piece is rooted (-1) at its widest point.

    `anchors` are the centres of the mask voxels that the smoothed `points` came from.
    """

    points: np.ndarray
    anchors: np.ndarray
    parents: np.ndarray
    radii: np.ndarray

    @cached_property
    def children(self) -> np.ndarray:
        """The points that have a parent."""
        return np.flatnonzero(self.parents >= 0)

    @cached_property
    def pieces(self) -> np.ndarray:
        return components(len(self.points), self.children, self.parents[self.children])

    @cached_property
    def degrees(self) -> np.ndarray:
        return np.bincount(self.parents[self.children], minlength=len(self.points)) + (self.parents >= 0)

    @cached_property
    def steps_mm(self) -> np.ndarray:
        """The distance from each point to its parent."""
        return np.linalg.norm(self.points - self.points[self.parents], axis=1) * (self.parents >= 0)

    @cached_property
    def piece_lengths_mm(self) -> np.ndarray:
        """For each point, the length of all the centreline of its piece."""
        return np.bincount(self.pieces, self.steps_mm)[self.pieces]

    @cached_property
    def branches(self) -> np.ndarray:
        """A number that the points between two forks share."""
        plain = self.children[self.degrees[self.parents[self.children]] <= 2]
        return components(len(self.points), plain, self.parents[plain])

    def subset(self, kept: np.ndarray) -> Centerlines:
        """The points where `kept` is true; a point that loses its parent becomes a root."""
        renumbered = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)
        return Centerlines(self.points[kept], self.anchors[kept], renumbered[self.parents[kept]], self.radii[kept])

    def smoothed_points(self, passes: int) -> np.ndarray:
        """Each pass moves a point halfway to the mean of its neighbours. Tips stay where they are."""
        count, child = len(self.points), self.children
        adjacency = sparse.csr_matrix((np.ones(len(child)), (child, self.parents[child])), shape=(count, count))
        adjacency += adjacency.T
        inner, degrees = (self.degrees > 1)[:, None], np.maximum(self.degrees, 1)[:, None]
        points = self.points
        for _ in range(passes):
            points = np.where(inner, (points + adjacency @ points / degrees) / 2, points)
        return points

    def walk(self, start: int, length_mm: float) -> list[int]:
        """The points from `start` on, turning at each fork towards the most lumen, for `length_mm` or up to a tip."""
        path, previous, walked = [start], -1, 0.0
        while walked < length_mm:
            way = next((way for way in self._ways[path[-1]] if way[1] != previous), None)
            if way is None:
                break
            previous = path[-1]
            path.append(way[1])
            walked += way[2]
        return path

    @cached_property
    def _ways(self) -> list[list[tuple[float, int, float]]]:
        """For each point: (volume that way, neighbour, distance), largest volume first."""
        own = self.steps_mm * self.radii**2
        total = np.bincount(self.pieces, own)[self.pieces].tolist()
        below, parents, steps = own.tolist(), self.parents.tolist(), self.steps_mm.tolist()
        ways: list[list[tuple[float, int, float]]] = [[] for _ in parents]
        for child in self.children[::-1].tolist():
            parent = parents[child]
            below[parent] += below[child]
            ways[parent].append((below[child], child, steps[child]))
            ways[child].append((total[child] - below[child], parent, steps[child]))
        return [sorted(options, reverse=True) for options in ways]


def trace_centerlines(voxels: Voxels) -> Centerlines:
    """One tree for each face-connected piece of `voxels`, which must not be empty."""
    pieces = voxels.pieces()
    depth = _depth(voxels, pieces)
    roots = best_of_each(pieces, -depth)
    towards_root = medial_paths(voxels, pieces, depth, roots)
    chosen = _cover(voxels.points, pieces, depth, roots, towards_root)

    renumbered = np.full(len(voxels) + 1, -1)
    renumbered[chosen] = np.arange(len(chosen))
    anchors = voxels.points[chosen]
    # Depth reaches the centre of the first voxel outside; the surface lies short of it.
    radii = depth[chosen] - 0.25 * voxels.grid.spacing.min()
    jagged = Centerlines(anchors, anchors, renumbered[towards_root[chosen]], radii)
    return replace(jagged, points=jagged.smoothed_points(4))


def _depth(voxels: Voxels, pieces: np.ndarray) -> np.ndarray:
    """Millimetres from each voxel to the outside. Cavities do not count as outside."""
    filled, lowest = voxels, voxels.indices[np.unique(pieces, return_index=True)[1]]
    for _ in range(_CAVITY_VOXELS):
        shell = filled.shell()
        surfaces, below = shell.pieces(ALL_NEIGHBOURS), shell.find(lowest - [1, 0, 0])
        inner = ~np.isin(surfaces, surfaces[below[below >= 0]])
        if not inner.any():
            break
        filled = Voxels(voxels.grid, np.concatenate([filled.indices, shell.indices[inner]]))
    return filled.depths() if filled is voxels else filled.depths()[filled.find(voxels.indices)]


def medial_paths(voxels: Voxels, pieces: np.ndarray, depth: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """Each voxel's next step to its piece's root, or -1."""
    others = np.stack([voxels.neighbours(offset) for offset in ALL_NEIGHBOURS], axis=1).astype(np.int32)
    joined, toll = (others >= 0) & (pieces[others] == pieces[:, None]), depth**-3.0
    cost = np.linalg.norm(ALL_NEIGHBOURS * voxels.grid.spacing, axis=1) * (toll[:, None] + toll[others])
    rows = np.append(0, joined.sum(axis=1).cumsum())
    graph = sparse.csr_matrix((cost[joined], others[joined], rows), shape=(len(voxels),) * 2)
    return np.maximum(dijkstra(graph, directed=False, indices=roots, min_only=True, return_predecessors=True)[1], -1)


def worth_keeping(lines: Centerlines, gains: np.ndarray) -> np.ndarray:
    """The points of the subtree with the largest total gain: a faint stretch stays if enough lies beyond it."""
    best, parents = gains.astype(float).tolist(), lines.parents.tolist()
    for child in lines.children[::-1].tolist():
        best[parents[child]] += max(best[child], 0)
    kept = [value > 0 for value in best]
    for child in lines.children.tolist():
        kept[child] &= kept[parents[child]]
    return np.array(kept, bool)


def distance_to_root(points: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """Millimetres along a forest from each point to its root, by pointer jumping."""
    jump = np.where(parents >= 0, parents, np.arange(len(parents)))
    distance = np.linalg.norm(points - points[jump], axis=1)
    while not np.array_equal(jump, jump[jump]):
        distance, jump = distance + distance[jump], jump[jump]
    return distance


def _cover(
    points: np.ndarray, pieces: np.ndarray, depth: np.ndarray, roots: np.ndarray, towards_root: np.ndarray
) -> np.ndarray:
    """The voxels of the centreline, each after its parent."""
    # A fourth coordinate keeps the pieces apart, so that a branch covers only its own piece.
    apart = np.column_stack([points, pieces * 1e3])
    lookup, bare, met = KDTree(apart, balanced_tree=False), np.arange(len(points)), 0
    distance = distance_to_root(points, towards_root)
    covered, on_line = np.zeros(len(points), bool), np.zeros(len(points), bool)
    on_line[roots] = True
    has_branch = np.zeros(len(roots), bool)
    chosen = [roots]
    for tip in np.argsort(-distance, kind="stable").tolist():
        if covered[tip] or on_line[tip]:
            continue
        steps = [tip]
        while not on_line[steps[-1]]:
            steps.append(towards_root[steps[-1]])
        path, fork = np.array(steps[:-1]), steps[-1]
        centres = np.array(steps)
        # Balls a millimetre, or a third of a radius, apart cover as much as one at every voxel.
        pace = np.minimum(np.abs(np.diff(distance[centres], prepend=np.inf)) / np.maximum(depth[centres] / 3, 1), 1)
        centres = centres[np.diff(np.floor(pace.cumsum() + 1e-9), prepend=0) > 0]
        for ball in lookup.query_ball_point(apart[centres], 1.25 * depth[centres] + 1.2, return_sorted=False):
            covered[bare[np.fromiter(ball, np.intp, len(ball))]] = True  # NumPy is slower to index with a list
            met += len(ball)
        if met > 2 * len(bare):  # or each ripple of the trachea's wall would list its whole lumen again
            bare, met = np.flatnonzero(~covered), 0
            lookup = KDTree(apart[bare], balanced_tree=False)

        # The last stretch runs off the axis into a corner of the lumen's end: stop where a ball reaches the tip.
        blunt = np.flatnonzero(np.linalg.norm(points[path] - points[tip], axis=1) < 1.6 * depth[path] - 0.4)
        path = path[blunt.max(initial=0) :]
        protrusion = np.linalg.norm(points[tip] - points[fork]) - depth[fork]
        if not has_branch[pieces[tip]] or protrusion > max(1.0, 0.8 * depth[fork]):
            on_line[path] = True
            has_branch[pieces[tip]] = True
            chosen.append(path[::-1])
    return np.concatenate(chosen)
