"""Distances between the barcodes of two cases."""

from pathlib import Path

from repair.case import read_analysis
from repair.errors import InputError
from repair.topology.barcodes import bottleneck_distance, wasserstein_distance


def compare(*folders: Path) -> dict[str, dict[str, float] | None]:
    """In mm, for each kind of barcode. Cavities give `None` unless both come from the same kind of surface."""
    analyses = [analysis for folder in folders if (analysis := read_analysis(folder))]
    if len(analyses) < 2:
        raise InputError("both cases must have an analysis; `repair analyze CASE` makes it")
    first, second = analyses
    distances: dict[str, dict[str, float] | None] = dict.fromkeys(first.barcodes)
    for kind in distances:
        if kind != "cavity" or first.cavity_surface == second.cavity_surface is not None:
            bars = first.barcodes[kind].bars, second.barcodes[kind].bars
            distances[kind] = {
                "bottleneck_mm": bottleneck_distance(*bars),
                "wasserstein_mm": wasserstein_distance(*bars),
            }
    return distances
