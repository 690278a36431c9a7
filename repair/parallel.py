"""Threads, for work that NumPy or a compiled kernel does without the interpreter's lock."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

_THREADS = min(os.cpu_count() or 1, 4)  # more would only wait for the lock


def mapped[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(function, items))
