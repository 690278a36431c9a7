"""From a cohort's encoded trees to an atlas."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from repair.atlas.atlas import NAMES, Atlas
from repair.atlas.clustering import Clustering, cluster, inliers, reproducibility
from repair.atlas.registration import register_all
from repair.atlas.scaling import choose_anchors, classical_scaling
from repair.errors import InputError
from repair.treespace import Tree, frechet_mean, pairwise_distances
from repair.treespace.geodesics import distances_to, nearest_distances
from repair.treespace.tree import pack

MIN_TREES, MAX_TREES = 5, 10_000
MIN_FOR_CLUSTERS, MIN_FOR_REPRODUCIBILITY = 20, 40
ANCHORS = 200


@dataclass(frozen=True, eq=False)
class Survey:
    """`members` are the positions of the atlas's own among the trees, and `distances` are between those."""

    atlas: Atlas
    clusters: np.ndarray
    members: np.ndarray
    distances: np.ndarray


def build_atlas(trees: Sequence[Tree], name: str, note: str = "") -> tuple[Atlas, np.ndarray]:
    """The atlas, and each tree's cluster: -1 for an outlier, and -2 for a tree that lacks a leaf.

    `note` is shown wherever the atlas is.
    """
    built = survey(trees, name, note, {})
    return built.atlas, built.clusters


def survey(trees: Sequence[Tree], name: str, note: str, measures: Mapping[str, np.ndarray]) -> Survey:
    """`build_atlas`, with what a report needs. The atlas keeps each of `measures` that has enough values."""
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

    undivided = Clustering(np.zeros(len(kept), int), 0, [], [], [])
    clustering = cluster(distances) if len(kept) >= MIN_FOR_CLUSTERS else undivided
    groups = [np.flatnonzero(clustering.labels == label) for label in range(clustering.labels.max() + 1)]
    centroids, to_centroid = [frechet_mean(members[index] for index in group) for group in groups], np.zeros(len(kept))
    for group, centroid in zip(groups, centroids, strict=True):
        to_centroid[group] = distances_to(centroid, pack(members[index] for index in group))
    anchors = choose_anchors(len(kept), ANCHORS)
    embedding, projection = classical_scaling(distances[:, anchors], anchors)
    about = {
        "name": name,
        "note": note,
        "lacking_a_leaf": len(trees) - len(complete),
        "outliers": len(complete) - len(kept),
        "outlier_distance": outlier_distance,
        "k": clustering.k,
        "clusters_by_k": dict(zip(map(str, clustering.sweep), clustering.counts, strict=True)),
        "agreement_by_k": dict(zip(map(str, clustering.sweep), clustering.agreements, strict=True)),
        "reproducibility": reproducibility(distances, clustering.labels)
        if len(kept) >= MIN_FOR_REPRODUCIBILITY
        else None,
        "log_odds": _log_odds(members, clustering.labels),
        "measures": {key: np.sort(values).tolist() for key, values in measures.items() if len(values) >= MIN_TREES},
    }
    assigned = np.full(len(trees), -2)
    assigned[complete], assigned[complete[kept]] = -1, clustering.labels
    atlas = Atlas(mean, centroids, pack(members), clustering.labels, to_centroid, embedding, anchors, projection, about)
    return Survey(atlas, assigned, complete[kept], distances)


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
