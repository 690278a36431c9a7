"""From a cohort's encoded trees to an atlas."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from repair.atlas.atlas import NAMES, Atlas
from repair.atlas.clustering import cluster, inliers, nearest_distances, reproducibility
from repair.atlas.registration import register_all
from repair.errors import InputError
from repair.treespace import Tree, frechet_mean, pairwise_distances
from repair.treespace.geodesics import distances_to
from repair.treespace.tree import pack

MIN_TREES, MAX_TREES = 5, 10_000
MIN_FOR_REPRODUCIBILITY = 40
ANCHORS = 200


def build_atlas(trees: Sequence[Tree], name: str, note: str = "") -> tuple[Atlas, np.ndarray]:
    """The atlas, and each tree's cluster: -1 for an outlier, and -2 for a tree that lacks a leaf.

    `note` is shown wherever the atlas is.
    """
    complete = np.flatnonzero([tree.leaves == NAMES for tree in trees])
    if not MIN_TREES <= len(complete) <= MAX_TREES:
        raise InputError(
            f"an atlas needs {MIN_TREES} to {MAX_TREES:,} trees with all {len(NAMES)} leaves, got {len(complete)}"
        )
    # The file's order must not tell who is who.
    complete = complete[np.argsort([trees[index].vectors.sum() for index in complete.tolist()], kind="stable")]
    registered, mean = register_all([trees[index] for index in complete.tolist()])
    distances = pairwise_distances(registered)
    kept = inliers(distances)
    members, outlier_distance = [registered[index] for index in kept], float(nearest_distances(distances)[kept].max())
    distances = distances[np.ix_(kept, kept)]

    clustering = cluster(distances)
    groups = [np.flatnonzero(clustering.labels == label) for label in range(clustering.labels.max() + 1)]
    centroids, to_centroid = [frechet_mean(members[index] for index in group) for group in groups], np.zeros(len(kept))
    for group, centroid in zip(groups, centroids, strict=True):
        to_centroid[group] = distances_to(centroid, pack(members[index] for index in group))
    anchors = np.sort(np.random.default_rng(0).permutation(len(kept))[:ANCHORS])
    projection = _projection(distances[np.ix_(anchors, anchors)])
    about = {
        "name": name,
        "note": note,
        "lacking_a_leaf": len(trees) - len(complete),
        "outliers": len(complete) - len(kept),
        "outlier_distance": outlier_distance,
        "k": clustering.k,
        "clusters_by_k": dict(zip(map(str, clustering.sweep), clustering.counts, strict=True)),
        "reproducibility": reproducibility(distances, clustering.labels)
        if len(kept) >= MIN_FOR_REPRODUCIBILITY
        else None,
        "log_odds": _log_odds(members, clustering.labels),
    }
    embedding = projection[:, 0] + distances[:, anchors] ** 2 @ projection[:, 1:].T
    assigned = np.full(len(trees), -2)
    assigned[complete], assigned[complete[kept]] = -1, clustering.labels
    return Atlas(
        mean, centroids, pack(members), clustering.labels, to_centroid, embedding, anchors, projection, about
    ), assigned


def _projection(distances: np.ndarray) -> np.ndarray:
    """Classical scaling of the anchors, as the map that also places any other tree (landmark MDS)."""
    squares = distances**2
    means = squares.mean(axis=0)
    values, vectors = np.linalg.eigh((means + means[:, None] - squares - means.mean()) / 2)
    weights = (vectors[:, ::-1][:, :2] / np.sqrt(np.maximum(values[::-1][:2], 1e-6)) / -2).T
    return np.column_stack([-weights @ means, weights])


def _log_odds(members: list[Tree], labels: np.ndarray) -> list[dict[str, Any]]:
    """For each inner edge that some lack, the commonest first: the log odds ratio of its being in each cluster."""
    owners: dict[frozenset[str], list[int]] = {}
    for tree, label in zip(members, labels.tolist(), strict=True):
        for edge in tree.edges:
            owners.setdefault(edge, []).append(label)
    sizes, rows = np.bincount(labels), []
    for edge, found in sorted(owners.items(), key=lambda item: (-len(item[1]), sorted(item[0]))):
        inside = np.bincount(found, minlength=len(sizes))
        outside = len(found) - inside
        if len(found) < len(members):  # half a tree in each cell keeps the ratio finite
            ratios = (
                (inside + 0.5) / (sizes - inside + 0.5) / ((outside + 0.5) / (len(members) - sizes - outside + 0.5))
            )
            rows.append({"leaves": sorted(edge), "trees": len(found), "by_cluster": np.log(ratios).round(3).tolist()})
    return rows
