"""Exact distances and paths between trees."""

from collections.abc import Iterable

import numpy as np

from repair.parallel import cores, mapped
from repair.treespace.kernels import measure
from repair.treespace.tree import Geodesic, Packed, Tree, pack

_NONE = np.zeros(0)
_PAIRS_A_THREAD = 5000  # below this, starting a thread costs more than it saves


def from_first(packed: Packed) -> tuple[np.ndarray, np.ndarray]:
    """The distance from the first tree to each other one, and a ratio for each edge.

    An edge's ratio is the norm of what replaces its block over the block's own, and 0 where nothing crosses it. The
    first tree's edges have the sum of their ratios over all the geodesics.
    """
    distances, ratios, sums = (
        np.zeros((1, len(packed.starts) - 1)),
        np.zeros(len(packed.masks)),
        np.zeros(packed.starts[1]),
    )
    measure(*packed, np.zeros(1, np.int64), distances, ratios, sums)
    ratios[: len(sums)] = sums
    return distances[0, 1:], ratios


def distances_to(tree: Tree, others: Packed) -> np.ndarray:
    """`others` must have the tree's leaves."""
    own = pack([tree])
    columns = (np.concatenate(parts) for parts in zip(own[1:], others[1:], strict=True))
    return from_first(Packed(np.append(0, own.starts[1] + others.starts), *columns))[0]


def distance(a: Tree, b: Tree) -> float:
    return float(from_first(pack([a, b]))[0][0])


def pairwise_distances(trees: Iterable[Tree], workers: int | None = None) -> np.ndarray:
    """The symmetric (n, n) matrix, on every core unless `workers` or OMP_NUM_THREADS says otherwise."""
    trees = list(trees)
    result = np.zeros((len(trees), len(trees)))
    if trees:
        packed, workers = pack(trees), min(workers or cores(), 1 + result.size // (2 * _PAIRS_A_THREAD))
        shares = [np.arange(first, len(trees), workers) for first in range(workers)]
        mapped(lambda rows: measure(*packed, rows, result, _NONE, _NONE), shares, workers)
    return result + result.T


def nearest_distances(distances: np.ndarray) -> np.ndarray:
    """From each tree of a `pairwise_distances` matrix to its nearest other."""
    return np.partition(distances, 1, axis=1)[:, 1]


def geodesic(a: Tree, b: Tree) -> Geodesic:
    return Geodesic(a, b, dict(zip([*a.edges, *b.edges], from_first(pack([a, b]))[1].tolist(), strict=True)))
