"""Time tree space on airway-like trees: 18 leaves, 15-vectors, and 1 to 5 interchanges from a common topology."""

import json
import os
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from repair.treespace import Tree, distance, frechet_mean, geodesic, pairwise_distances
from training.data import DATA

GTP_PAIRS_A_SECOND = 3000  # recorded on one core of this kind of machine


def random_trees(
    count: int, rng: np.random.Generator, leaves: int = 18, size: int = 15, interchanges: int = 5, noise: float = 0.3
) -> list[Tree]:
    groups = [frozenset([f"L{leaf}"]) for leaf in range(leaves)]
    edges = list(groups)
    while len(groups) > 2:
        groups.append(groups.pop(rng.integers(len(groups))) | groups.pop(rng.integers(len(groups))))
        edges.append(groups[-1])
    vectors, trees = rng.normal(0, 4, (len(edges), size)), []
    for _ in range(count):
        own = list(edges)
        for index in rng.integers(leaves, len(edges), rng.integers(1, interchanges + 1)):
            parent = min((edge for edge in own if edge > own[index]), key=len, default=frozenset().union(*own))
            child = max((edge for edge in own if edge < own[index]), key=len)
            own[index] = parent - (child if rng.random() < 0.5 else own[index] - child)
        trees.append(Tree(dict(zip(own, vectors + rng.normal(0, 4 * noise, vectors.shape), strict=True))))
    return trees


def sturm_mean(trees: list[Tree], passes: int, rng: np.random.Generator) -> Tree:
    """The paper's method: ever shorter steps towards each tree in turn."""
    mean = trees[0]
    for step, index in enumerate(np.concatenate([rng.permutation(len(trees)) for _ in range(passes)]), 1):
        mean = geodesic(mean, trees[index]).at(1 / step)
    return mean


def objective(mean: Tree, trees: list[Tree]) -> float:
    return sum(distance(mean, tree) ** 2 for tree in trees)


def gtp_pairs() -> list[tuple[Tree, Tree, float]]:
    pairs = json.loads((DATA / "bhv-gtp.json").read_bytes())["pairs"]
    return [(Tree.from_records(pair["a"]), Tree.from_records(pair["b"]), pair["distance"]) for pair in pairs]


def seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def main() -> None:
    error = max(abs(distance(a, b) - expected) for a, b, expected in gtp_pairs())
    print(f"Largest difference from GTP: {error:.1e}")
    rng = np.random.default_rng(0)
    trees = random_trees(1500, rng)
    for workers in (1, os.cpu_count()):
        rate = 1500 * 1499 / 2 / seconds(partial(pairwise_distances, trees, workers))
        print(f"{workers} cores: {rate:,.0f} pairs a second, {rate / GTP_PAIRS_A_SECOND:.0f}x GTP")
    for name, sample in (("1 to 5", trees[:300]), ("1 to 30", random_trees(300, rng, interchanges=30))):
        ours, sturms = objective(frechet_mean(sample), sample), objective(sturm_mean(sample, 100, rng), sample)
        took = seconds(partial(frechet_mean, sample))
        print(f"Mean of 300, {name} interchanges: {took:.3f} s; objective {ours / sturms:.7f} of 30,000 Sturm steps'")


if __name__ == "__main__":
    main()
