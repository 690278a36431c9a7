"""The Fréchet mean: the tree with the least sum of squared distances to some trees."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from repair.treespace.geodesics import from_first
from repair.treespace.tree import Packed, Tree, pack

_SEEDS = 40  # edges outside the mean that are tried, strongest first
_TRIAL_SCALE = 1e-4
_GONE = 1e-7


@dataclass(frozen=True)
class _Guess:
    """`edges` are ascending positions among the distinct edges; a vector is its sum over the trees times `scales`."""

    edges: np.ndarray
    scales: np.ndarray
    objective: float
    next_scales: np.ndarray


def frechet_mean(trees: Iterable[Tree]) -> Tree:
    """Within one topology, each step minimises a bound that touches the objective, so it never rises.

    Tree space has no other local minimum, so it only remains to try the topologies that border on the result.
    """
    trees = list(trees)
    problem = _Problem(pack(trees))
    best = problem.descend(problem.guess(*problem.completed(np.zeros(0, int), np.zeros(0), None, 1)))
    while (better := problem.grown(best)) is not None:
        best = better
    return Tree.from_masks(trees[0].leaves, problem.masks[best.edges], problem.sums[best.edges] * best.scales[:, None])


class _Problem:
    def __init__(self, packed: Packed) -> None:
        self.count = len(packed.starts) - 1
        self.masks, where = np.unique(packed.masks, return_inverse=True)
        self.sums = np.zeros((len(self.masks), packed.vectors.shape[1]))
        np.add.at(self.sums, where, packed.vectors)
        norms = np.linalg.norm(self.sums, axis=1)
        self.strongest = np.argsort(-norms, kind="stable")[: np.count_nonzero(norms)]
        # The guess is written just ahead of the trees, so that a step copies none of them.
        self._room = 2 * int(self.masks.max()).bit_length()
        self._starts = packed.starts
        self._columns = [
            np.concatenate([np.zeros_like(part, shape=(self._room, *part.shape[1:])), part]) for part in packed[1:]
        ]

    def guess(self, edges: np.ndarray, scales: np.ndarray) -> _Guess:
        masks, vectors, squares = (column[self._room - len(edges) :] for column in self._columns)
        masks[: len(edges)], vectors[: len(edges)] = self.masks[edges], self.sums[edges] * scales[:, None]
        squares[: len(edges)] = (vectors[: len(edges)] ** 2).sum(axis=1)
        distances, ratios = from_first(Packed(np.append(0, self._starts + len(edges)), masks, vectors, squares))
        return _Guess(edges, scales, float(distances @ distances), 1 / (self.count + ratios[: len(edges)]))

    def descend(self, guess: _Guess) -> _Guess:
        for step in range(300):
            alive = guess.next_scales * self.count > _GONE
            following = self.guess(guess.edges[alive], guess.next_scales[alive])
            if step % 4 == 3:  # an edge on its way to nothing would otherwise take hundreds of steps
                following = self._leap(following)
            if following.objective >= guess.objective * (1 - 1e-13):
                return following
            guess = following
        return guess

    def grown(self, best: _Guess) -> _Guess | None:
        """A better tree with more edges, if any. Edges may pay only together, so whole topologies are tried."""
        tried = set()
        for seed in self._compatible(self.strongest, best.edges)[:_SEEDS]:
            edges, scales = self.completed(best.edges, best.scales, seed, _TRIAL_SCALE)
            if edges.tobytes() in tried:
                continue
            tried.add(edges.tobytes())
            new = ~np.isin(edges, best.edges)
            for _ in range(8):
                trial = self.guess(edges, scales)
                if (trial.next_scales <= scales)[new].all():
                    break
                scales = trial.next_scales
            else:
                trial = self.descend(trial)
                if trial.objective < best.objective * (1 - 1e-11):
                    return trial
        return None

    def completed(
        self, edges: np.ndarray, scales: np.ndarray, seed: int | None, scale: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """With `seed`, and then the strongest edges that still fit."""
        added = [] if seed is None else [seed]
        left = self._compatible(self.strongest, np.append(edges, added).astype(int))
        while len(left):
            added.append(left[0])
            left = self._compatible(left, left[:1])
        edges, scales = np.append(edges, added).astype(int), np.append(scales, np.full(len(added), scale / self.count))
        return np.sort(edges), scales[np.argsort(edges)]

    def _leap(self, guess: _Guess) -> _Guess:
        for power in (64, 16, 4):
            scales = guess.scales * np.exp(np.clip(power * np.log(guess.next_scales / guess.scales), -12, 5))
            if (leapt := self.guess(guess.edges, np.minimum(scales, 1 / self.count))).objective < guess.objective:
                return leapt
        return guess

    def _compatible(self, candidates: np.ndarray, edges: np.ndarray) -> np.ndarray:
        own, others = self.masks[candidates, None], self.masks[edges]
        shared = own & others
        return candidates[((own != others) & ((shared == 0) | (shared == own) | (shared == others))).all(axis=1)]
