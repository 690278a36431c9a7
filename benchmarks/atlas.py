"""The paper's validation on a generated cohort, and what an atlas of its size costs.

The cohort is the starter atlas's real trees, perturbed. It tests the pipeline and is no population.
"""

import resource
import tempfile
import time
from itertools import permutations
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from repair.atlas.atlas import STARTER, read_atlas, write_atlas
from repair.atlas.building import build_atlas
from repair.atlas.clustering import agreement, cluster, inliers
from repair.atlas.placing import place
from repair.atlas.registration import mapped, register_all
from repair.treespace import Tree, distance, pairwise_distances
from repair.treespace.encoding import LEAVES, restricted

COHORT = 2781
SETTINGS = (
    ("all", 0.95, 1),
    ("all", 0, 1),
    ("all", 0, 0.5),
    ("one topology", 0, 1),
    ("one topology", 0, 0.7),
    ("one topology", 0, 0.5),
)
PERMUTED = ("R1", "R2", "R3")


def real_trees() -> list[Tree]:
    atlas = read_atlas(STARTER)
    return [atlas.member(index) for index in range(len(atlas.clusters))]


def perturbed(
    real: list[Tree], originals: list[Tree], count: int, memory: float, spread: float, rng: np.random.Generator
) -> tuple[list[Tree], float]:
    """Each one of `originals`, whose edges keep `memory` of their departure from that edge's mean, and take the
    rest afresh from how it varies among the real trees. With a `spread` of 1, edges vary as much as the real ones do.

    Also gives the mean distance from a tree to its original.
    """
    shapes = {
        edge: np.array([tree.edges[edge] for tree in real if edge in tree.edges]) for own in real for edge in own.edges
    }
    trees, moved = [], []
    for original in rng.choice(np.array(originals), count):
        edges = {}
        for edge, vector in original.edges.items():
            mean, known = shapes[edge].mean(axis=0), shapes[edge]
            fresh = rng.normal(size=len(known)) @ (known - mean) / np.sqrt(len(known))
            edges[edge] = mean + spread * (memory * (vector - mean) + np.sqrt(1 - memory**2) * fresh)
        trees.append(Tree(edges))
        moved.append(distance(trees[-1], original))
    return trees, float(np.mean(moved))


def permuted(trees: list[Tree], rng: np.random.Generator) -> tuple[list[Tree], np.ndarray]:
    """Each with R1, R2 and R3 in one of their six orders, and turned and stretched at random. Also gives the orders."""
    orders, results = rng.integers(6, size=len(trees)), []
    for tree, order in zip(trees, orders, strict=True):
        names = dict(zip(PERMUTED, list(permutations(PERMUTED))[order], strict=True))
        renamed = Tree(
            {frozenset(names.get(leaf, leaf) for leaf in edge): vector for edge, vector in tree.edges.items()}
        )
        results.append(
            mapped(
                renamed, Rotation.from_rotvec(rng.normal(0, 5, 3), degrees=True).as_matrix() * rng.normal(1, 0.07, 3)
            )
        )
    return results, orders


def validate(trees: list[Tree], orders: np.ndarray) -> tuple[float, float, float, int]:
    """Nearest-neighbour accuracy; Infomap's accuracy with clusters paired one to one, as in the paper, and with
    each named by its commonest order; and its number of clusters.
    """
    distances = pairwise_distances(register_all(trees)[0])
    kept = inliers(distances)
    labels = cluster(distances[np.ix_(kept, kept)]).labels
    nearest = np.argpartition(distances, 1, axis=1)[:, 1]
    pure = sum(np.bincount(orders[kept][labels == label]).max() for label in np.unique(labels)) / len(kept)
    return float(np.mean(orders[nearest] == orders)), agreement(labels, orders[kept]), pure, int(labels.max()) + 1


def main() -> None:
    real, rng = real_trees(), np.random.default_rng(0)
    between = pairwise_distances(real)[np.triu_indices(len(real), 1)].mean()
    print(f"{len(real)} real trees, {between:.0f} mm apart on average\n")
    print(
        "| originals | memory | spread | moved, mm | apart, mm "
        "| nearest neighbour | Infomap, paired | Infomap, named | clusters |\n" + "|---" * 9 + "|"
    )
    topologies = [frozenset(tree.edges) for tree in real]
    groups = {
        "all": real,
        "one topology": [tree for tree in real if frozenset(tree.edges) == max(topologies, key=topologies.count)],
    }
    for group, memory, spread in SETTINGS:
        trees, moved = perturbed(real, groups[group], COHORT, memory, spread, rng)
        apart = pairwise_distances(trees[:300])[np.triu_indices(300, 1)].mean()
        cohort, orders = permuted(trees, rng)
        nearest, paired, named, clusters = validate(cohort, orders)
        print(
            f"| {group} | {memory} | {spread} | {moved:.0f} | {apart:.0f} "
            f"| {nearest:.1%} | {paired:.1%} | {named:.1%} | {clusters} |",
            flush=True,
        )

    started = time.perf_counter()
    atlas, _ = build_atlas(cohort, "Generated")
    seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"\nAtlas of {COHORT}: {seconds:.0f} s, {peak:.2f} GB; "
        f"k {atlas.about['k']}; reproducibility {atlas.about['reproducibility']}"
    )
    with tempfile.TemporaryDirectory() as folder:
        write_atlas(atlas, path := Path(folder) / "atlas.npz")
        for name, tree in (("whole", cohort[0]), ("lacking two leaves", restricted(cohort[0], LEAVES[2:]))):
            started = time.perf_counter()
            place(tree, read_atlas(path))
            print(f"Reading it and placing a tree, {name}: {time.perf_counter() - started:.2f} s")


if __name__ == "__main__":
    main()
