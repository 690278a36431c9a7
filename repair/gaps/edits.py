"""What a reviewer painted into the airway, or erased from it, by hand."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import prod

import numpy as np


def _none() -> np.ndarray:
    return np.zeros(0, np.intp)


@dataclass(frozen=True, eq=False)
class Edits:
    """Sorted, distinct positions in the flattened (k, j, i) array of a case's masks."""

    painted: np.ndarray = field(default_factory=_none)
    erased: np.ndarray = field(default_factory=_none)

    def __bool__(self) -> bool:
        return bool(len(self.painted) or len(self.erased))

    def to_runs(self) -> dict[str, list[list[int]]]:
        """[first position, count] for each unbroken stretch.

        >>> Edits(np.array([3, 4, 5, 9])).to_runs()
        {'painted': [[3, 3], [9, 1]], 'erased': []}
        """
        return {"painted": _runs(self.painted), "erased": _runs(self.erased)}

    @classmethod
    def from_runs(cls, runs: dict[str, list[list[int]]], shape: tuple[int, ...]) -> Edits:
        return cls(*(_positions(runs[name], prod(shape)) for name in ("painted", "erased")))


def _runs(positions: np.ndarray) -> list[list[int]]:
    starts = np.flatnonzero(np.diff(positions, prepend=-2) != 1)
    return np.column_stack([positions[starts], np.diff(starts, append=len(positions))]).tolist()


def _positions(runs: list[list[int]], size: int) -> np.ndarray:
    first, count = np.array(runs, np.intp).reshape(-1, 2).T
    if (count < 1).any() or (np.append(first, size) < np.append(0, first + count)).any():
        raise ValueError("expected runs in order, inside the scan's grid")
    return np.repeat(first - (count.cumsum() - count), count) + np.arange(count.sum())
