"""A study as tables. Each has its titles as its first row."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from repair.atlas.placement import edge_name
from repair.cohort.shapes import MAPS
from repair.cohort.statistics import Correlation, GroupTest
from repair.cohort.study import Study
from repair.tables import rows_of

NAMES = (
    *("cases", "left_out", "embeddings", "group_tests", "correlations", "unmatched_rows"),
    *("tree_distances", "clusters_by_k", "log_odds"),
    *(f"{kind}_{metric}" for kind, metric in MAPS),
)
Rows = Iterable[Sequence]


def tables_of(study: Study) -> Iterator[tuple[str, Rows]]:
    """Those of `NAMES` that the study has."""
    yield "cases", _cases(study)
    yield "left_out", [("case", "reason"), *study.left_out.items()]
    yield "embeddings", _embeddings(study)
    if study.clinical:
        yield "group_tests", rows_of(GroupTest, study.tests)
        yield "correlations", rows_of(Correlation, study.correlations)
        yield "unmatched_rows", [("line", "identifier", "reason"), *study.clinical.unmatched]
    if shapes := study.shapes:
        about, names = shapes.atlas.about, [shapes.names[index] for index in shapes.order]
        yield "tree_distances", _matrix(names, names, (shapes.distances[index, shapes.order] for index in shapes.order))
        if by_k := about["clusters_by_k"]:
            sweep = [(int(k), by_k[k], about["agreement_by_k"][k], int(k) == about["k"]) for k in by_k]
            yield "clusters_by_k", [("k", "clusters", "agreement", "chosen"), *sweep]
        if (count := len(shapes.atlas.centroids)) > 1:
            odds = [
                (edge_name(frozenset(row["leaves"])), row["trees"], *row["by_cluster"]) for row in about["log_odds"]
            ]
            yield "log_odds", [("branch", "trees", *(f"cluster_{number + 1}" for number in range(count))), *odds]
    for (kind, metric), found in study.maps.items():
        if found:
            names = [member.name for member in found.members]
            yield f"{kind}_{metric}", _matrix(names, [names[index] for index in found.anchors], found.distances)


def _cases(study: Study) -> Rows:
    shapes, columns = study.shapes, study.clinical.columns if study.clinical else []
    clusters = dict(zip(shapes.names, (shapes.atlas.clusters + 1).tolist(), strict=True)) if shapes else {}
    keys = list(study.members[0].summary.metrics)
    yield "case", "identifier", "group", "phase", "cluster", *keys, *columns
    for member in study.members:
        about = member.name, member.record and member.record.identifier, member.group, member.phase
        yield *about, clusters.get(member.name), *map(member.summary.metrics.get, keys), *map(member.number, columns)


def _embeddings(study: Study) -> Rows:
    drawn = {
        f"{kind}_{metric}": ([member.name for member in found.members], found.points)
        for (kind, metric), found in study.maps.items()
        if found
    }
    if study.shapes and study.shapes.tsne is not None:
        drawn["tree_tsne"] = study.shapes.names, study.shapes.tsne
    yield "embedding", "case", "x", "y"
    for title, (names, points) in drawn.items():
        yield from (
            (title, name, *point) for name, point in zip(names, points.astype(float).round(4).tolist(), strict=True)
        )


def _matrix(names: list[str], columns: list[str], rows: Iterable[np.ndarray]) -> Rows:
    return chain([("case", *columns)], ((name, *row.round(4).tolist()) for name, row in zip(names, rows, strict=True)))
