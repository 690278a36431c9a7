"""Distances between the barcodes of two cases."""

from pathlib import Path

from repair.case import read_summary
from repair.errors import InputError
from repair.topology.barcodes import bottleneck_distance, wasserstein_distance


def compare(*folders: Path) -> dict[str, dict[str, float] | None]:
    """In mm, for each kind of barcode. Cavities give `None` unless both come from the same kind of surface."""
    summaries = [summary for folder in folders if (summary := read_summary(folder))]
    if len(summaries) < 2:
        raise InputError("both cases must have an analysis; `repair analyze CASE` makes it")
    first, second = summaries
    distances: dict[str, dict[str, float] | None] = dict.fromkeys(first.bars)
    for kind in distances:
        if kind != "cavity" or first.cavity_surface == second.cavity_surface is not None:
            bars = first.bars[kind], second.bars[kind]
            distances[kind] = {
                "bottleneck_mm": bottleneck_distance(*bars),
                "wasserstein_mm": wasserstein_distance(*bars),
            }
    return distances
