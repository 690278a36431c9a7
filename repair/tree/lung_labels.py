"""The best way to share one lung's ten segments among the subtrees of its airway.

Dynamic programming gives every branch the least cost of holding each set of segments: as one segment, as a trunk that
has not divided, as a fork that shares the set among its children, or as a stray that holds none.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from repair.imaging.curves import unit
from repair.tree.airway_tree import AirwayTree
from repair.tree.partings import best_part, least_partings
from repair.tree.priors import MEMBERS, SETS, SUBSUPERIOR, UNDIVIDED, Lung, bits

_HEADING_REACH_MM = 45
_HEADING_SPREAD = np.radians(17)
_START_SPREAD_MM = 9.0
# Where a lung may lie: as usual, drawn up by a shrunken upper lobe, or drawn down and in by a shrunken lower one.
_SHIFTS_MM = (0, 0, 0), (-6, 3, 18), (-8, 0, -14)
_UNUSUAL = 2  # the cost of any lie but the first
_CALIBRE, _MURRAY = 0.8, 1 / 3  # a bronchus's radius, over the main one's, follows from its share of the lung
_USUAL_MISFIT = 1.7  # taken off, so that a segment that fits as well as most costs little
_SEARCH_MM = 135  # along the airway from the carina, beyond which no segment starts


@dataclass(frozen=True)
class Choice:
    """`held` is the set of segments in each branch down to the `ends`: segments, undivided trunks or strays."""

    held: dict[int, int]
    ends: set[int]
    cost: float


class LungSearch:
    """`tops` are the lung's branches off the trachea. `required` maps a branch to the set that it must lie within.

    The lung is tried as it lies, and in each of `poses`.
    """

    def __init__(
        self,
        tree: AirwayTree,
        lung: Lung,
        tops: list[int],
        carina: np.ndarray,
        poses: list[np.ndarray],
        required: Mapping[int, int],
    ) -> None:
        self._tree, self._lung, self._tops, self._required = tree, lung, tops, required
        self._sets = np.array([*(1 << np.arange(10)), *map(bits, UNDIVIDED[lung.side])])
        along = dict.fromkeys(tops, 0.0)
        self._branches = list(tops)
        for branch in self._branches:
            reach = along[branch] + tree.branch_lengths_mm[branch]
            if reach < _SEARCH_MM:
                along |= dict.fromkeys(tree.children[branch], reach)
                self._branches += tree.children[branch]
        self._row = {branch: row for row, branch in enumerate(self._branches)}
        self._origins = tree.points[tree.parents[tree.starts[self._branches]]] - carina
        self._ways = np.array([self._heading(branch) for branch in self._branches])
        self._shares = tree.subtree_sizes[self._branches] / tree.subtree_sizes[tops].sum()
        self._calibres = np.array([np.median(tree.radii[tree.points_from(branch)][:8]) for branch in self._branches])
        self._calibres /= np.percentile(tree.radii[tree.points_from(tops[0])][:50], 60)
        self._depth = float(np.clip(tree.subtree_sums(tree.steps_mm)[tops].sum() / 600, 0.2, 1))

        # In a shallow tree, a bronchus is missed more readily; one that is usually absent stays so.
        absence = lung.absence_costs[SETS[::-1]]
        self._absence_costs = absence - 0.6 * (1 - self._depth) * lung.absence_costs[SETS[::-1] & ~bits("7")]

        trials: list[tuple[float, Choice, np.ndarray]] = []
        for pose, shift in [*((np.eye(3), shift) for shift in _SHIFTS_MM), *((pose, _SHIFTS_MM[0]) for pose in poses)]:
            self._take(pose)
            self._fit(np.tile(shift, (10, 1)), np.eye(3))
            choice = self.best()
            trials.append((choice.cost + _UNUSUAL * bool(trials), choice, pose))
        _, choice, pose = min(trials, key=lambda trial: trial[0])
        self._take(pose)
        self._fit(*self._alignment(choice))
        self._fit(*self._alignment(self.best()))

    def best(self) -> Choice:
        totals = self._lung_costs(self._tables)
        choice = Choice({}, set(), float(totals.min()))
        self._share(self._tops, int(totals.argmin()), 1, choice)
        return choice

    def margin(self, branch: int, segments: int) -> float:
        """How much worse the best labelling is in which none of these segments is this branch, or most of it."""
        above = self._tree.lineage(branch)[:-1]
        rows = [self._row[b] for b in self._branches if b in above]
        below = self._tree.branches_from(branch)
        least = self._shares[self._row[branch]] * (0.5 if segments & (segments - 1) == 0 else 0)
        rows += [row for b, row in self._row.items() if below.start <= b < below.stop and self._shares[row] > least]
        ends, tables = self._end_costs.copy(), dict(self._tables)
        ends[np.ix_(rows, self._sets & segments != 0)] = np.inf
        for row in sorted(rows, reverse=True):
            tables[self._branches[row]] = self._table(row, ends, tables)
        return float(self._lung_costs(tables).min() - self._lung_costs(self._tables).min())

    def _heading(self, branch: int) -> np.ndarray:
        tree, own = self._tree, self._tree.points_from(branch)
        offsets = tree.points[own] - tree.points[tree.parents[own.start]]
        distances = np.linalg.norm(offsets, axis=1)
        return unit((tree.radii[own] * np.exp(-((distances / _HEADING_REACH_MM) ** 2))) @ offsets)

    def _take(self, pose: np.ndarray) -> None:
        self._starts = self._origins @ pose * self._lung.mirror
        self._headings = unit(self._ways @ pose) * self._lung.mirror

    def _fit(self, shifts: np.ndarray, turn: np.ndarray) -> None:
        usual, members = self._lung.segments, MEMBERS[self._sets]
        shares, counts = members @ usual[:, 6], members.sum(axis=1)
        weights = members * usual[:, 6] / shares[:, None]
        headings = unit(weights @ unit(usual[:, 3:6])) @ turn.T
        # An undivided trunk starts a little before the first of its segments would.
        nearest = np.where(members, np.linalg.norm(usual[:, :3], axis=1), np.inf).argmin(axis=1)
        starts = usual[nearest, :3] @ turn.T + shifts[nearest] - 10 * headings * (counts > 1)[:, None]

        angles = np.arccos(np.clip(self._headings @ headings.T, -1, 1)) / _HEADING_SPREAD
        distances = np.linalg.norm(self._starts[:, None] - starts, axis=-1) / _START_SPREAD_MM
        ratios = np.log(self._shares[:, None] / shares)
        # Disease and shallow masks make a segment small far more often than anything makes it large.
        # A blocked segment keeps its calibre, though, which a twig never had.
        thinness = np.minimum(np.log(self._calibres[:, None] / (_CALIBRE * shares**_MURRAY)), 0) / 0.2
        sizes = np.where(
            ratios > 0,
            ratios / 0.45,
            np.hypot(np.maximum(ratios, -1.5) / 0.7, np.minimum(-thinness, -ratios / 0.4)),
        )
        cost = _heavy_tailed(angles) + _heavy_tailed(distances) + self._depth * _heavy_tailed(sizes) - _USUAL_MISFIT
        forks = np.array(
            [self._fork_size(branch, share) for branch, share in zip(self._branches, self._shares, strict=True)]
        )
        undivided = self._depth * (0.5 + 0.7 * counts) + (4 + 4 * counts) * forks[:, None]
        self._end_costs = cost + (counts > 1) * undivided
        # A trunk of two lobes can only come straight off the main bronchus.
        distal = ~np.isin(self._tree.branch_parents[self._branches], self._tops)
        self._end_costs[np.ix_(distal, counts > 5)] = np.inf
        subsuperior = (self._headings @ turn @ unit(SUBSUPERIOR) > 0.8) & (
            self._starts[:, 2] < usual[5, 2] + shifts[5, 2]
        )
        self._stray_costs = 35 * self._shares * np.clip(
            3 * self._shares, self._depth, 1
        ) + self._depth * ~subsuperior * np.minimum(self._shares / 0.015, 1.2)
        for branch, allowed in self._required.items():
            self._require(branch, allowed)
        self._tables: dict[int, np.ndarray] = {}
        for row in reversed(range(len(self._branches))):
            self._tables[self._branches[row]] = self._table(row, self._end_costs, self._tables)

    def _fork_size(self, branch: int, whole: float) -> float:
        """From 0 for a branch that never really divides, to 1 for one that parts in two like halves."""
        shares = sorted(self._shares[self._row[child]] for child in self._tree.children[branch] if child in self._row)
        if len(shares) < 2:
            return 0.0
        heaviest = max(self._tree.children[branch], key=lambda child: self._shares[self._row[child]])
        return max(min(shares[-2] / min(0.04, 0.3 * whole), 1), self._fork_size(heaviest, whole))

    def _require(self, branch: int, allowed: int) -> None:
        single = allowed & (allowed - 1) == 0
        lineage = [b for b in self._tree.lineage(branch) if b in self._row]
        rows = [self._row[b] for b in lineage]
        # Large but finite, so that corrections that contradict each other still leave an answer.
        self._end_costs[np.ix_(rows, self._sets & ~allowed != 0)] += 1000
        self._stray_costs[rows] += 100
        if not single:  # a lobe's name lies above its segments
            self._end_costs[rows, :10] += 1000
        below = [row for b, row in self._row.items() if branch < b < self._tree.branches_from(branch).stop]
        self._end_costs[np.ix_(below, np.full(len(self._sets), single) | (self._sets & ~allowed != 0))] += 1000

    def _alignment(self, choice: Choice) -> tuple[np.ndarray, np.ndarray]:
        """Each segment's shift, and the turn, that take the usual lung part of the way towards this one."""
        found = [
            (self._row[b], choice.held[b].bit_length() - 1) for b in choice.ends if choice.held[b].bit_count() == 1
        ]
        if len(found) < 3:
            return np.zeros((10, 3)), np.eye(3)
        rows, segments = np.array(found).T
        usual = self._lung.segments[segments]
        turn = Rotation.align_vectors(
            np.vstack([self._headings[rows], np.eye(3)]), np.vstack([unit(usual[:, 3:6]), np.eye(3)])
        )
        matrix = turn[0].as_matrix()
        residuals = self._starts[rows] - usual[:, :3] @ matrix.T
        shifts = np.tile(residuals.sum(axis=0) / (len(rows) + 1), (10, 1))
        for lobe in self._lung.lobes.values():  # lobes also move on their own
            own = MEMBERS[lobe, segments] == 1
            shifts[MEMBERS[lobe] == 1] += (residuals[own] - shifts[segments[own]]).sum(axis=0) / (own.sum() + 2)
        return shifts, matrix

    def _table(self, row: int, ends: np.ndarray, tables: Mapping[int, np.ndarray]) -> np.ndarray:
        children = [child for child in self._tree.children[self._branches[row]] if child in self._row]
        table = self._joined([tables[child] for child in children], self._firmness(self._branches[row]))[-1].copy()
        table[self._sets] = np.minimum(table[self._sets], ends[row])
        table[0] = self._stray_costs[row]
        return table

    def _firmness(self, branch: int) -> float:
        """A trunk of no length is half of a trifurcation, which may have split either way."""
        return float(np.clip(self._tree.branch_lengths_mm[branch] / 6, 0.3, 1))

    def _joined(self, tables: list[np.ndarray], firmness: float) -> list[np.ndarray]:
        """The costs of the first child, of the first two, and so on; only the last fork pays for the trunk."""
        joined = tables[:1] or [np.full(len(SETS), np.inf)]
        for count, table in enumerate(tables[1:], 2):
            joined.append(least_partings(joined[-1], table, firmness * (count == len(tables)) * self._lung.trunk_costs))
        return joined

    def _lung_costs(self, tables: Mapping[int, np.ndarray]) -> np.ndarray:
        return self._joined([tables[top] for top in self._tops], 1)[-1] + self._absence_costs

    def _share(self, branches: list[int], segments: int, firmness: float, choice: Choice) -> None:
        joined = self._joined([self._tables[branch] for branch in branches], firmness)
        for place in reversed(range(len(branches))):
            branch, own = branches[place], segments
            if place:
                toll = firmness * (place == len(branches) - 1) * self._lung.trunk_costs[segments]
                own = best_part(joined[place - 1], self._tables[branch], toll, segments)
            segments ^= own
            choice.held[branch] = own
            if not own or self._tables[branch][own] in self._end_costs[self._row[branch], self._sets == own]:
                choice.ends.add(branch)
            else:
                self._share(self._tree.children[branch], own, self._firmness(branch), choice)


def _heavy_tailed(deviations: np.ndarray) -> np.ndarray:
    """Half the square while small, and then growing more slowly: disease moves bronchi a long way."""
    return 6 * np.log1p(deviations**2 / 12)
