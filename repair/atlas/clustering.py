"""Clusters of trees from their distances: a weighted nearest-neighbour graph, parted by Infomap."""

from dataclasses import dataclass
from statistics import median_high

import infomap
import numpy as np
from scipy.optimize import linear_sum_assignment

from repair.treespace.geodesics import nearest_distances

OUTLIER_SHARE = 0.02
MOST_NEIGHBOURS = 700
_SWEEP_STEPS = 20
_PLATEAU = 0.2  # the count may wander by this share along a plateau
_SUBSETS = 4


@dataclass(frozen=True)
class Clustering:
    """`labels` number the clusters from 0, the largest first.

    At each k of `sweep`, `counts` is how many clusters there are, and `agreements` how well they agree with these.
    """

    labels: np.ndarray
    k: int
    sweep: list[int]
    counts: list[int]
    agreements: list[float]


def inliers(distances: np.ndarray) -> np.ndarray:
    """The positions of all but the 2% of trees that are farthest from their nearest neighbour."""
    order = np.argsort(nearest_distances(distances), kind="stable")
    return np.sort(order[: len(order) - round(OUTLIER_SHARE * len(order))])


def cluster(distances: np.ndarray) -> Clustering:
    """At the end of the longest run of k over which the number of clusters holds steady above one."""
    most = int(np.clip(len(distances) // 4, 2, MOST_NEIGHBOURS))
    neighbours = np.argsort(distances + np.diag(np.full(len(distances), np.inf)), axis=1, kind="stable")[:, :most]
    sweep, partitions = [], []
    for k in np.unique(np.geomspace(max(most // 50, 1), most, _SWEEP_STEPS).round()).astype(int).tolist():
        sweep.append(k)
        partitions.append(_infomap(distances, neighbours[:, :k]))
        if not partitions[-1].any():
            break
    counts = [int(labels.max()) + 1 for labels in partitions]
    runs = [
        (last - first, last)
        for last in range(len(sweep))
        for first in range(last + 1)
        if (run := counts[first : last + 1]) and min(run) > 1 and max(run) <= (1 + _PLATEAU) * min(run)
    ]
    length, last = max(runs, default=(0, 0))
    level = median_high(counts[last - length : last + 1])  # the run's last steps may already be on the way down
    end = max(step for step in range(last + 1) if counts[step] == level)
    agreements = [round(agreement(labels, partitions[end]), 4) for labels in partitions]
    return Clustering(partitions[end], sweep[end], sweep, counts, agreements)


def agreement(first: np.ndarray, second: np.ndarray) -> float:
    """The share of trees in the same cluster, once the clusters of two labellings are best paired."""
    table = np.zeros((first.max() + 1, second.max() + 1))
    np.add.at(table, (first, second), 1)
    return float(table[linear_sum_assignment(table, maximize=True)].sum() / len(first))


def reproducibility(distances: np.ndarray, labels: np.ndarray) -> list[float]:
    """How well each of four subsets, clustered anew, agrees with the whole. Each leaves out another quarter."""
    quarters = np.random.default_rng(0).permutation(len(distances)) % _SUBSETS
    subsets = [np.flatnonzero(quarters != left_out) for left_out in range(_SUBSETS)]
    return [agreement(cluster(distances[np.ix_(subset, subset)]).labels, labels[subset]) for subset in subsets]


def _infomap(distances: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    count = len(distances)
    pairs = np.sort([np.repeat(np.arange(count), neighbours.shape[1]), neighbours.ravel()], axis=0)
    first, second = np.divmod(np.unique(pairs[0] * count + pairs[1]), count)
    lengths = distances[first, second]
    # The paper gives the longest edge no weight; a trace keeps its tree in the graph.
    weights = lengths.max() - lengths + 1e-6 * (lengths.max() or 1)
    network = infomap.Infomap(two_level=True, seed=1)
    network.add_links(np.column_stack([first, second, weights]))
    modules = network.run().modules()
    _, labels, sizes = np.unique([modules[tree] for tree in range(count)], return_inverse=True, return_counts=True)
    return np.argsort(np.argsort(-sizes, kind="stable"))[labels]
