"""Billera-Holmes-Vogtmann tree space, with vectors on the edges.

The compiled functions load on first use, so that `Tree` and the encoding also work inside Slicer, without numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from repair.treespace.tree import Geodesic, Tree

if TYPE_CHECKING:
    from repair.treespace.geodesics import distance, geodesic, pairwise_distances
    from repair.treespace.mean import frechet_mean

__all__ = ["Geodesic", "Tree", "distance", "frechet_mean", "geodesic", "pairwise_distances"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'mean' if name == 'frechet_mean' else 'geodesics'}"), name)
