"""Threads, for work that NumPy or a compiled kernel does without the interpreter's lock."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

_FEW = 4  # between short calls, more would only wait for the lock


def cores() -> int:
    """How many this process may keep busy. A batch gives each worker its share by OMP_NUM_THREADS."""
    share = os.environ.get("OMP_NUM_THREADS", "")
    return (int(share) if share.isdecimal() else os.cpu_count()) or 1


def mapped[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> list[Result]:
    items = list(items)
    threads = min(threads or min(cores(), _FEW), len(items))
    if threads <= 1:
        return list(map(function, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def in_batches(function: Callable[..., np.ndarray], size: int, *arrays: Any) -> np.ndarray:
    """`function` of each `size` rows of the parallel `arrays`, which are not empty."""
    starts = range(0, len(arrays[0]), size)
    return np.concatenate(mapped(lambda start: function(*(array[start : start + size] for array in arrays)), starts))
