"""A barcode whose bars know where they lie in the lung. It needs only NumPy."""

from dataclasses import dataclass

import numpy as np

from repair.tree.airway_tree import AirwayTree


@dataclass(frozen=True, eq=False)
class Barcode:
    """`bars` is (n, 2) births and deaths in mm, the longest first, with `inf` for one that never dies.

    `places` is an RAS point for each. On a centreline, `ends` holds two of its points, and the way between them
    through the tree is what makes the bar.
    """

    bars: np.ndarray
    places: np.ndarray
    ends: np.ndarray | None = None

    @property
    def finite(self) -> np.ndarray:
        return self.bars[np.isfinite(self.bars[:, 1])]

    @property
    def total_mm(self) -> float:
        return float(np.diff(self.finite).sum())


def longest_first(bars: np.ndarray, places: np.ndarray, ends: np.ndarray | None = None) -> Barcode:
    order = np.argsort(bars[:, 0] - bars[:, 1], kind="stable")
    return Barcode(bars[order], places[order], None if ends is None else ends[order])


def sweep(tree: AirwayTree, direction: np.ndarray) -> Barcode:
    """`barcodes.directional_barcode` without GUDHI, for Slicer, where it must follow a slider."""
    heights = tree.points @ direction
    depths, child, parent = heights.max() - heights, np.arange(1, len(heights)), tree.parents[1:]
    # Each point first flows to its peak, so only the few edges between two peaks' slopes are left to merge.
    later = np.where(depths[child] >= depths[parent], child, parent)
    peaks = np.arange(len(depths))
    peaks[later] = child + parent - later
    while not np.array_equal(peaks, peaks[peaks]):
        peaks = peaks[peaks]
    passes = np.flatnonzero(peaks[child] != peaks[parent])
    elders, ends = dict[int, int](), [(int(depths.argmin()), int(depths.argmax()))]
    for edge in passes[np.argsort(depths[later[passes]], kind="stable")].tolist():
        sides = [int(peaks[child[edge]]), int(peaks[parent[edge]])]
        for side in (0, 1):
            while sides[side] in elders:
                sides[side] = elders[sides[side]]
        elder, younger = sorted(sides, key=depths.__getitem__)
        elders[younger] = elder
        if depths[later[edge]] > depths[younger]:
            ends.append((younger, int(later[edge])))
    bars = depths[np.array(ends)]
    bars[0, 1] = np.inf
    return longest_first(bars, tree.points[[peak for peak, _ in ends]], np.array(ends))


def complexity(tree: AirwayTree, directions: np.ndarray) -> np.ndarray:
    """The number of finite degree-0 bars for each of (n, 3) directions: on a tree, the peaks but for the highest.

    An edge at right angles to a direction counts as sloping away from the root.
    """
    rises = (tree.points[1:] - tree.points[tree.parents[1:]]).astype(np.float64) @ directions.T > 0
    peaks = np.vstack([np.ones((1, len(directions)), bool), rises])
    inner = np.isin(np.arange(1, len(tree.points)), tree.starts, invert=True)
    peaks[:-1][inner] &= ~rises[inner]
    for start in tree.starts[1:]:
        peaks[tree.parents[start]] &= ~rises[start - 1]
    return peaks.sum(axis=0) - 1


def direction(azimuth_deg: float | np.ndarray, elevation_deg: float | np.ndarray) -> np.ndarray:
    """Azimuth 0 is anterior and 90 the patient's right; elevation 90 is upwards.

    >>> direction(90, 0).round().tolist()
    [1.0, 0.0, 0.0]
    """
    azimuth, elevation = np.broadcast_arrays(np.radians(azimuth_deg), np.radians(elevation_deg))
    return np.stack([np.sin(azimuth) * np.cos(elevation), np.cos(azimuth) * np.cos(elevation), np.sin(elevation)], -1)


def complexity_map(tree: AirwayTree, step_deg: int = 10) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Azimuths, elevations, and the (elevation, azimuth) complexity over the whole sphere."""
    azimuths, elevations = np.arange(-180, 180, step_deg), np.arange(-90, 91, step_deg)
    directions = direction(azimuths, elevations[:, None])
    return azimuths, elevations, complexity(tree, directions.reshape(-1, 3)).reshape(directions.shape[:2])
