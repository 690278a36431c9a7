"""The three barcodes of an airway tree, through GUDHI, and distances between barcodes."""

import gudhi
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from repair.imaging.curves import unit
from repair.topology.bars import Barcode, longest_first
from repair.topology.distances import distance_matrix
from repair.tree.airway_tree import AirwayTree

UPWARDS = (0, 0, 1)
CAVITY_ERROR_MM = 3.5
_ROUNDING_MM = 1e-7  # points of a grid lie on one sphere, and rounding alone then makes bars


def directional_barcode(tree: AirwayTree, direction: ArrayLike = UPWARDS) -> Barcode:
    """Degree 0, as a plane sweeps against `direction` from the tree's farthest point. A bar's place is its peak."""
    heights = tree.points @ unit(np.asarray(direction, float))
    depths, edges = heights.max() - heights, np.stack([np.arange(1, len(heights)), tree.parents[1:]])
    complex_ = gudhi.SimplexTree()
    complex_.insert_batch(np.arange(len(depths))[None], depths)
    complex_.insert_batch(edges, depths[edges].max(axis=0))
    complex_.compute_persistence(2, persistence_dim_max=len(depths) == 1)
    finite, lasting = complex_.lower_star_persistence_generators()
    ends = np.vstack([*finite[:1], [lasting[0][0], depths.argmax()]])
    bars = depths[ends]
    bars[-1, 1] = np.inf
    return longest_first(bars, tree.points[ends[:, 0]], ends)


def proximity_barcode(tree: AirwayTree) -> Barcode:
    """Degree 1, as the centreline thickens. A bar's ends are the two points that first touch."""
    bars, edges, _ = _alpha(tree.points, 1)
    return longest_first(bars, tree.points[edges].mean(axis=1), edges)


def cavity_barcode(points: np.ndarray, error_mm: float = CAVITY_ERROR_MM) -> Barcode:
    """Degree 2 of surface points, within `error_mm` in bottleneck distance. A bar's place is the centre of its void."""
    points = cover(points, error_mm) if error_mm else points
    bars, _, tetrahedra = _alpha(points, 2)
    corners = points[tetrahedra]
    sides = corners[:, 1:] - corners[:, :1]
    centres = corners[:, 0] + (np.linalg.pinv(sides) @ (sides**2).sum(axis=2, keepdims=True) / 2)[..., 0]
    return longest_first(bars, centres)


def cover(points: np.ndarray, radius_mm: float) -> np.ndarray:
    """Some of the points, with every other within `radius_mm` of one. By stability, no bar then moves further."""
    lookup, covered, chosen = KDTree(points, balanced_tree=False), np.zeros(len(points), bool), []
    seen = covered.data
    for index in range(len(points)):
        if not seen[index]:
            chosen.append(index)
            covered[lookup.query_ball_point(points[index], radius_mm, return_sorted=False)] = True
    return points[chosen]


def bottleneck_distance(first: ArrayLike, second: ArrayLike) -> float:
    """Between (n, 2) bars; a death of `None` or `inf` never comes."""
    return float(distance_matrix([first, second], "bottleneck")[0, 1])


def wasserstein_distance(first: ArrayLike, second: ArrayLike) -> float:
    """Of order 2, with the largest coordinate difference between bars."""
    return float(distance_matrix([first, second], "wasserstein")[0, 1])


def _alpha(points: np.ndarray, degree: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bars of one degree, in radii, and the points of the simplices at which each is born and dies."""
    complex_ = gudhi.AlphaComplex(points=points).create_simplex_tree()
    complex_.prune_above_dimension(degree + 1)
    complex_.compute_persistence(2)
    pairs = [pair for pair in complex_.persistence_pairs() if len(pair[0]) == degree + 1 and pair[1]]
    bars = np.sqrt([[complex_.filtration(simplex) for simplex in pair] for pair in pairs]).reshape(-1, 2)
    births, deaths = (np.array([pair[side] for pair in pairs], int).reshape(-1, degree + 1 + side) for side in (0, 1))
    real = bars[:, 1] - bars[:, 0] > _ROUNDING_MM
    return bars[real], births[real], deaths[real]
