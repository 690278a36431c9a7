"""Distances between barcodes. Two bars differ by the larger of their differences in birth and in death."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from repair.parallel import cores

Metric = Literal["bottleneck", "wasserstein"]


def distance_matrix(
    barcodes: Sequence[ArrayLike],
    metric: Metric,
    anchors: np.ndarray | None = None,
    workers: int | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> np.ndarray:
    """From each barcode to those at the positions `anchors`, or to all. Exact; Wasserstein's is of order 2.

    A barcode is (n, 2) bars, where a death of `None` or `inf` never comes. `workers` is `cores()` unless it is set.
    """
    from repair.topology.matching import distances_from

    finite, lasting = zip(*map(_parted, barcodes), strict=True)
    bars, starts = np.concatenate(finite), np.cumsum([0, *map(len, finite)])
    columns = np.arange(len(finite)) if anchors is None else anchors
    result, wasserstein = np.zeros((len(finite), len(columns))), metric == "wasserstein"

    def fill(column: int) -> None:
        one, others = columns[column], np.setdiff1d(np.arange(len(finite)), columns[: column + 1])
        distances = distances_from(bars, starts, one, others, wasserstein)
        alike = np.array([len(lasting[other]) == len(lasting[one]) for other in others], bool)
        shifts = np.reshape([lasting[other] for other in others[alike]], (alike.sum(), len(lasting[one])))
        parts = np.column_stack([distances[alike], shifts - lasting[one]])
        result[others, column] = np.inf
        result[others[alike], column] = np.linalg.norm(parts, 2 if wasserstein else np.inf, axis=1)

    with ThreadPoolExecutor(workers or cores()) as pool:
        for done, _ in enumerate(pool.map(fill, range(len(columns))), 1):
            progress(done / len(columns))
    result[columns] += result[columns].T
    return result


def _parted(barcode: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The middles and half lengths of the bars that die, longest first; and the others' births, in order."""
    bars = np.array(barcode, float).reshape(-1, 2)
    dies = np.isfinite(bars[:, 1])
    halved = bars[dies] @ [[0.5, -0.5], [0.5, 0.5]]
    return halved[np.argsort(-halved[:, 1], kind="stable")], np.sort(bars[~dies, 0])
