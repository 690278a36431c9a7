"""A rooted airway centreline and its branches. It needs only what Slicer bundles."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from repair.imaging.curves import arc_lengths


@dataclass(frozen=True, eq=False)
class AirwayTree:
    """Parallel arrays in depth-first order, so that a branch, and all that lies below one, are unbroken runs.

    Point 0 is the top of the trachea, with parent -1. A branch runs from a fork to the next fork or a tip, and owns
    its points but for the fork that it starts at. Branches are numbered in the same order.
    """

    points: np.ndarray
    parents: np.ndarray
    radii: np.ndarray

    @classmethod
    def ordered(cls, points: np.ndarray, parents: np.ndarray, radii: np.ndarray) -> AirwayTree:
        """From points in any order. Parent -1 marks the root; parent -2 drops a point and all below it."""
        children: list[list[int]] = [[] for _ in range(len(parents) + 2)]
        for child, parent in enumerate(parents.tolist()):
            children[parent].append(child)
        order, waiting = [], children[-1]
        while waiting:
            order.append(waiting.pop())
            waiting += children[order[-1]][::-1]
        renumbered = np.full(len(parents) + 1, -1)
        renumbered[order] = np.arange(len(order))
        return cls(points[order], renumbered[parents[order]], radii[order])

    def subset(self, kept: np.ndarray) -> AirwayTree:
        """The kept points that the root reaches through kept points."""
        return self.ordered(self.points, np.where(kept, self.parents, -2), self.radii)

    @cached_property
    def steps_mm(self) -> np.ndarray:
        """From each point to its parent."""
        return np.linalg.norm(self.points - self.points[np.maximum(self.parents, 0)], axis=1)

    @cached_property
    def starts(self) -> np.ndarray:
        """Each branch's first own point."""
        forks = np.bincount(self.parents[1:], minlength=len(self.points)) > 1
        return np.append(0, 1 + np.flatnonzero(forks[self.parents[1:]]))

    @cached_property
    def stops(self) -> np.ndarray:
        """One past each branch's last point."""
        return np.append(self.starts[1:], len(self.points))

    @cached_property
    def branch_of(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.starts)), self.stops - self.starts)

    @cached_property
    def branch_parents(self) -> np.ndarray:
        return np.append(-1, self.branch_of[self.parents[self.starts[1:]]])

    @cached_property
    def children(self) -> list[list[int]]:
        """Of each branch."""
        found: list[list[int]] = [[] for _ in self.starts]
        for child, parent in enumerate(self.branch_parents[1:].tolist(), 1):
            found[parent].append(child)
        return found

    @cached_property
    def branch_lengths_mm(self) -> np.ndarray:
        return np.add.reduceat(self.steps_mm, self.starts)

    @cached_property
    def _subtree_stops(self) -> np.ndarray:
        stops = np.arange(1, len(self.starts) + 1)
        for branch in range(len(stops) - 1, 0, -1):
            parent = self.branch_parents[branch]
            stops[parent] = max(stops[parent], stops[branch])
        return stops

    def branches_from(self, branch: int) -> slice:
        """The branch and all below it."""
        return slice(branch, int(self._subtree_stops[branch]))

    def points_from(self, branch: int) -> slice:
        return slice(int(self.starts[branch]), int(self.stops[self._subtree_stops[branch] - 1]))

    def subtree_sums(self, values: np.ndarray) -> np.ndarray:
        """For each branch, the sum of a value over the points of the branch and all below it."""
        running = np.concatenate([np.zeros_like(values[:1]), values.cumsum(axis=0)])
        return running[self.stops[self._subtree_stops - 1]] - running[self.starts]

    @cached_property
    def subtree_sizes(self) -> np.ndarray:
        """Length weighted by radius, which keeps a subtree's share much the same however deep the mask goes."""
        return self.subtree_sums(self.steps_mm * self.radii)

    def nearest_branch(self, point: np.ndarray) -> int:
        return int(self.branch_of[np.linalg.norm(self.points - point, axis=1).argmin()])

    def path(self, branch: int) -> np.ndarray:
        """The branch's points, from the fork that it starts at."""
        own = np.arange(self.starts[branch], self.stops[branch])
        return np.append(self.parents[own[0]], own) if branch else own

    def lineage(self, branch: int) -> list[int]:
        """From the trachea's first branch down to this one."""
        found = [branch]
        while found[-1]:
            found.append(int(self.branch_parents[found[-1]]))
        return found[::-1]

    def route(self, first: int, second: int) -> np.ndarray:
        """The points on the way through the tree between two points, in no order."""
        ends, found = [first, second], []
        while ends[0] != ends[1]:
            ends.sort()
            found.append(ends[1])
            ends[1] = int(self.parents[ends[1]])
        return np.array([*found, ends[0]])

    def resampled(self, step_mm: float) -> AirwayTree:
        """Each branch in equal steps of about this length. Forks and tips stay where they are."""
        table = np.column_stack([self.points, self.radii])
        rows, parents, lasts, count = [table[:1]], [np.array([-1])], list[int](), 1
        for branch, parent in enumerate(self.branch_parents.tolist()):
            path = self.path(branch)
            arc = arc_lengths(self.points[path])
            steps = max(round(arc[-1] / step_mm), 1) if len(path) > 1 else 0
            wanted = np.linspace(0, arc[-1], steps + 1)[1:]
            rows.append(np.column_stack([np.interp(wanted, arc, column) for column in table[path].T]))
            parents.append(np.append(lasts[parent] if branch else 0, count + np.arange(steps - 1))[:steps])
            count += steps
            lasts.append(count - 1)
        table = np.concatenate(rows)
        return AirwayTree(table[:, :3], np.concatenate(parents), table[:, 3])
