"""Fitting an open link to its lumen.

A network frays before it breaks a wide bronchus, so the ends of the gap are thin and off-centre. A tube of their
calibre would read as a stenosis that the patient does not have.
"""

import numpy as np

from repair.gaps.curves import arc_lengths, evenly_spaced, ring, smoothed, unit
from repair.gaps.sampler import CtSampler
from repair.tree.centerlines import Centerlines

LUMEN_HU = -750
WIDE_MM, WIDEST_MM = 2, 12
_STEP_MM = 0.4
_DISTANCES = np.arange(0, WIDEST_MM, _STEP_MM)
_PLANES = np.eye(3)[[[0, 1], [1, 2], [2, 0]]]
_RAYS = ring(12)
_DIRECTIONS = (_RAYS @ _PLANES).reshape(-1, 3)


def fit_to_lumen(
    sampler: CtSampler, points: np.ndarray, radius: float, lines: Centerlines, nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The (n, 3) points between two centreline `nodes` eased to mid-lumen, and a radius of at least `radius` for each.

    In a wide lumen the link also runs on into each piece, to where that piece stops fraying.
    """
    if _distances_to_wall(sampler, points).min(axis=1).max() <= max(radius, 1):
        return points, np.full(len(points), radius)
    points, radii = _centred(sampler, points)
    if radii.max() > WIDE_MM:
        before, after = (_frayed(lines, node, radii.max()) for node in nodes)
        longer = np.concatenate([before[::-1], points, after])[None]
        points, radii = _centred(sampler, evenly_spaced(longer, len(longer[0]))[0])
    return points, np.maximum(radii, radius)


def _frayed(lines: Centerlines, node: int, lumen_radius: float) -> np.ndarray:
    """The voxels along the centreline after `node`, up to the first at which the piece nearly fills such a lumen."""
    stretch = lines.walk(node, 3 * lumen_radius)
    widths = lines.radii[stretch]
    return lines.anchors[stretch[1 : np.argmax(widths >= 0.85 * min(widths.max(), lumen_radius)) + 1]]


def _centred(sampler: CtSampler, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Push all points but the ends away from the nearest walls, and measure the air around each."""
    reach = _distances_to_wall(sampler, points)
    tangents = unit(np.gradient(points, axis=0))
    arc = arc_lengths(points)
    freedom = np.minimum(np.minimum(arc, arc[-1] - arc) / 4, 1)[:, None]
    for _ in range(6):
        nearness = (reach + _STEP_MM) ** -3
        push = -(nearness @ _DIRECTIONS) / nearness.sum(axis=1, keepdims=True)
        push -= tangents * (push * tangents).sum(axis=1, keepdims=True)
        shift = freedom * push * 0.6 * np.minimum(reach.min(axis=1, keepdims=True), 2) * _walled(reach)[:, None]
        points = points + smoothed(shift[None], 4)[0]
        reach = _distances_to_wall(sampler, points)
    return points, (reach.min(axis=1) - _STEP_MM / 2) * _walled(reach)


def _distances_to_wall(sampler: CtSampler, points: np.ndarray) -> np.ndarray:
    """(point, direction) millimetres of air."""
    centres = np.repeat(points[:, None], len(_PLANES), axis=1)
    samples = sampler.in_planes(centres, _PLANES, (_RAYS[:, None] * _DISTANCES[:, None]).reshape(-1, 2))
    air = samples.reshape(len(points), len(_DIRECTIONS), -1) < LUMEN_HU
    return np.logical_and.accumulate(air, axis=2).sum(axis=2) * _STEP_MM


def _walled(reach: np.ndarray) -> np.ndarray:
    """In a tube most rays end within a few radii. In open lung they do not, and nothing may widen."""
    return np.median(reach, axis=1) < np.minimum(2 * reach.min(axis=1) + 2.5, WIDEST_MM)
