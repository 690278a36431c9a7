"""numba's compiler, with its cache wherever there is a folder to keep one in."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled(**options: Any) -> Callable[[Callable], Any]:
    def decorate(function: Callable) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # neither the installation nor the home folder can be written to
            return njit(**options)(function)

    return decorate
