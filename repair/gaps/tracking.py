"""Walking on along the lumen from each end, which finds the gaps that curve too much for a guess at their shape."""

import numpy as np
from scipy.spatial import KDTree

from repair.gaps.curves import cross_planes, evenly_spaced, ring, smoothed, unit
from repair.gaps.routes import STATIONS, lumen_cost
from repair.gaps.sampler import CtSampler
from repair.tree.centerlines import Centerlines

STEP_MM = 1.5
_LOOK_AHEAD = STEP_MM * np.arange(4)[:, None]  # `lumen_cost` scores the two inner points
_TURNS = np.vstack([np.zeros(2), 0.3 * ring(6), 0.7 * ring(10)])  # sideways millimetres for each one forwards
_TURN_COST = 120 * (_TURNS**2).sum(axis=1)
_GIVE_UP = 300  # a `lumen_cost` that only tissue reaches


def track_lumen(
    lines: Centerlines, sampler: CtSampler, ends: np.ndarray, headings: np.ndarray, radii: np.ndarray, reach: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For the `ends` whose walk meets another piece within `reach` mm: (n, 2) nodes, and (n, STATIONS, 3) routes."""
    lookup = KDTree(lines.points)
    trail, headings = [lines.points[ends]], headings.copy()
    met = np.full(len(ends), -1)
    walking = np.arange(len(ends))
    while len(walking):
        here = trail[-1][walking]
        across = cross_planes(here[:, None] + headings[walking, None] * _LOOK_AHEAD[:2])[:, 0]
        options = unit(headings[walking, None] + _TURNS @ across)
        rays = (here[:, None, None] + options[:, :, None] * _LOOK_AHEAD).reshape(-1, len(_LOOK_AHEAD), 3)
        cost = lumen_cost(sampler, rays, np.repeat(radii[walking], len(_TURNS)), np.zeros((len(rays), 1, 2)))
        cost = cost.reshape(len(walking), len(_TURNS), -1).mean(axis=2) + _TURN_COST
        best = options[np.arange(len(walking)), cost.argmin(axis=1)]
        headings[walking] = unit(best + 0.3 * headings[walking])
        trail.append(trail[-1].copy())
        trail[-1][walking] += STEP_MM * best

        distance, nearest = lookup.query(trail[-1][walking])
        inside = distance < lines.radii[nearest] + 1.0
        arrived = inside & (lines.pieces[nearest] != lines.pieces[ends[walking]])
        met[walking[arrived]] = nearest[arrived]
        walking = walking[~arrived & (cost.min(axis=1) < _GIVE_UP) & (len(trail) * STEP_MM < reach[walking])]

    found = met >= 0
    if not found.any():
        return np.zeros((0, 2), int), np.zeros((0, STATIONS, 3))
    routes = np.stack([*trail, lines.points[met]], axis=1)[found]
    return np.column_stack([ends, met])[found], smoothed(evenly_spaced(routes, STATIONS))
