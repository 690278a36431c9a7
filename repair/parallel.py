"""Threads, for work that NumPy or a compiled kernel does without the interpreter's lock."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

_FEW = min(os.cpu_count() or 1, 4)  # between short calls, more would only wait for the lock


def mapped[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = _FEW
) -> list[Result]:
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))
