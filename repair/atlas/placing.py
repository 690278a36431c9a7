"""Placing a tree in an atlas."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from repair.atlas.atlas import Atlas
from repair.atlas.placement import Placement, edge_name
from repair.atlas.registration import mapped, plausible, registration
from repair.errors import InputError
from repair.treespace import Tree, geodesic, pairwise_distances
from repair.treespace.encoding import LEAVES, restricted
from repair.treespace.geodesics import distances_to, nearest_distances
from repair.treespace.tree import pack

MIN_LEAVES = 8
_SAMPLE = 200  # of a cluster, for a tree that lacks leaves: each member must be cut down to match it


def percentiles(metrics: Mapping[str, float | None], atlas: Atlas) -> dict[str, dict[str, float]]:
    """Subjects with the same value count half."""
    return {
        key: {"percentile": round(50 * float(np.mean(np.sign(value - np.array(own)) + 1)), 1), "subjects": len(own)}
        for key, own in atlas.about.get("measures", {}).items()
        if (value := metrics.get(key)) is not None
    }


def place(tree: Tree | None, atlas: Atlas, metrics: Mapping[str, float | None] | None = None) -> Placement:
    """A tree that lacks leaves is compared with the atlas cut down to the leaves that it has."""
    leaves = tree.leaves if tree else ()
    missing = [leaf for leaf in LEAVES if leaf not in leaves]
    sizes, ranks = np.bincount(atlas.clusters).tolist(), percentiles(metrics or {}, atlas)
    unplaced = Placement(atlas.about["name"], atlas.about["note"], sizes, missing, ranks)
    if tree is None or len(leaves) < MIN_LEAVES:
        return replace(
            unplaced,
            refusal=f"it has {len(leaves)} of the {len(LEAVES)} segmental bronchi, and {MIN_LEAVES} are needed",
        )

    def cut(whole: Tree) -> Tree:
        return restricted(whole, leaves) if missing else whole

    try:
        tree = mapped(tree, plausible(registration(tree, cut(atlas.mean))))
    except InputError as error:
        return replace(unplaced, refusal=str(error))
    centroids = list(map(cut, atlas.centroids))
    distances = distances_to(tree, pack(centroids))
    nearest, *others = np.argsort(distances).tolist()
    own = np.flatnonzero(atlas.clusters == nearest)
    whole_anchors = [atlas.member(index) for index in atlas.anchors]
    if missing:
        anchors = list(map(cut, whole_anchors))
        to_anchors = distances_to(tree, pack(anchors))
        sample = own[:: -(-len(own) // _SAMPLE)]
        spread = distances_to(centroids[nearest], pack(cut(atlas.member(index)) for index in sample))
        outlier = to_anchors.min() > np.percentile(nearest_distances(pairwise_distances(anchors)), 98)
    else:
        to_members = distances_to(tree, atlas.members)
        to_anchors, spread = to_members[atlas.anchors], atlas.centroid_distances[own]
        outlier = to_members.min() > atlas.about["outlier_distance"]

    paths = [geodesic(tree, centroid) for centroid in centroids]
    shares = sorted(paths[nearest].squared_shares().items(), key=lambda item: -item[1])
    anchored = pack(whole_anchors)

    def embedded(to_anchors: np.ndarray) -> list[float]:
        return (atlas.projection @ np.append(1, to_anchors**2)).round(2).tolist()

    return replace(
        unplaced,
        distances=distances.round(3).tolist(),
        nearest=nearest + 1,
        margin=round(float(distances[others[0]] - distances[nearest]), 3) if others else None,
        percentile=round(float(100 * np.mean(spread < distances[nearest] - 1e-6)), 1),
        outlier=bool(outlier),
        branches=[(edge_name(edge), round(share / max(distances[nearest] ** 2, 1e-12), 4)) for edge, share in shares],
        embedding={
            "members": atlas.embedding.round(2).tolist(),
            "clusters": (atlas.clusters + 1).tolist(),
            "centroids": [embedded(distances_to(centroid, anchored)) for centroid in atlas.centroids],
            "patient": embedded(to_anchors),
        },
        geodesics=paths,
    )
