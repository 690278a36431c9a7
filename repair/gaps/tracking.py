"""Walking on along the lumen from each end, which finds the gaps that curve too much for a guess at their shape."""

import numpy as np
from scipy.spatial import KDTree

from repair.gaps.routes import STATIONS, lumen_cost
from repair.gaps.sampler import CtSampler
from repair.imaging.curves import cross_planes, evenly_spaced, ring, smoothed, unit
from repair.imaging.voxels import best_of_each
from repair.tree.centerlines import Centerlines

STEP_MM = 1.5
_LOOK_AHEAD = STEP_MM * np.arange(4)[:, None]  # `lumen_cost` scores the two inner points
_TURNS = np.vstack([np.zeros(2), 0.3 * ring(6), 0.7 * ring(10)])  # sideways millimetres for each one forwards
_TURN_COST = 120 * (_TURNS**2).sum(axis=1)
_CLEARLY_LUMEN, _GIVE_UP = 0, 300  # values of `lumen_cost`; only tissue reaches the second
_WALKERS, _PLACE_MM = 8, 2.0


def track_lumen(
    lines: Centerlines, sampler: CtSampler, ends: np.ndarray, headings: np.ndarray, radii: np.ndarray, reach: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For the `ends` whose walk meets another piece within `reach` mm: (n, 2) nodes, and (n, STATIONS, 3) routes."""
    lookup = KDTree(lines.points)
    origins, trails = np.arange(len(ends)), lines.points[ends][:, None]
    nodes, routes = [np.zeros((0, 2), int)], [np.zeros((0, STATIONS, 3))]
    while len(origins):
        walkers, steps, cost = _next_steps(sampler, trails[:, -1], headings, radii[origins])
        positions = trails[walkers, -1] + STEP_MM * steps
        # Of an end's walkers, keep the best in each place, and the best few of those.
        places = np.unique(np.column_stack([origins[walkers], positions // _PLACE_MM]), axis=0, return_inverse=True)[1]
        kept = best_of_each(places.ravel(), cost)
        kept = kept[best_of_each(origins[walkers[kept]], cost[kept], _WALKERS)]
        walkers, positions = walkers[kept], positions[kept]
        origins, headings = origins[walkers], unit(steps[kept] + 0.3 * headings[walkers])
        trails = np.concatenate([trails[walkers], positions[:, None]], axis=1)

        distance, nearest = lookup.query(positions)
        arrived = (distance < lines.radii[nearest] + 1.0) & (lines.pieces[nearest] != lines.pieces[ends[origins]])
        if arrived.any():
            nodes.append(np.column_stack([ends[origins], nearest])[arrived])
            whole = np.concatenate([trails, lines.points[nearest][:, None]], axis=1)[arrived]
            routes.append(smoothed(evenly_spaced(whole, STATIONS)))
        walking = ~arrived & (cost[kept] < _GIVE_UP) & (trails.shape[1] * STEP_MM < reach[origins])
        origins, headings, trails = origins[walking], headings[walking], trails[walking]

    pairs = np.concatenate(nodes)
    first = np.unique(np.column_stack([pairs[:, 0], lines.branches[pairs[:, 1]]]), axis=0, return_index=True)[1]
    return pairs[first], np.concatenate(routes)[first]


def _next_steps(
    sampler: CtSampler, positions: np.ndarray, headings: np.ndarray, radii: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Walker, direction and cost of each walker's best step, and of a second one where the lumen seems to fork."""
    across = cross_planes(positions[:, None] + headings[:, None] * _LOOK_AHEAD[:2])[:, 0]
    options = unit(headings[:, None] + _TURNS @ across)
    rays = (positions[:, None, None] + options[:, :, None] * _LOOK_AHEAD).reshape(-1, len(_LOOK_AHEAD), 3)
    cost = lumen_cost(sampler, rays, np.repeat(radii, len(_TURNS)), np.zeros((len(rays), 1, 2)))
    cost = cost.reshape(len(positions), len(_TURNS), -1).mean(axis=2) + _TURN_COST
    best = cost.argmin(axis=1)
    elsewhere = np.where(np.linalg.norm(_TURNS - _TURNS[best, None], axis=-1) > 0.65, cost, np.inf)
    forking = np.flatnonzero(elsewhere.min(axis=1) < _CLEARLY_LUMEN)
    walkers, turns = np.r_[np.arange(len(positions)), forking], np.r_[best, elsewhere[forking].argmin(axis=1)]
    return walkers, options[walkers, turns], cost[walkers, turns]
