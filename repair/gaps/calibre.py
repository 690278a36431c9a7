"""Fitting an open link to its lumen.

A network frays before it breaks a wide bronchus, so the ends of the gap are thin and off-centre. A tube of their
calibre would read as a stenosis that the patient does not have.
"""

import numpy as np
from scipy.ndimage import uniform_filter1d

from repair.gaps.sampler import CtSampler
from repair.imaging.curves import arc_lengths, evenly_spaced, ring, smoothed, unit
from repair.tree.centerlines import Centerlines

LUMEN_HU = -750
WIDE_MM, WIDEST_MM = 2, 20
_AIR_HU, _WALL_HU = -940, -400
_STEP_MM = 0.4
_DISTANCES = np.arange(0, WIDEST_MM, _STEP_MM)
_PLANES = np.eye(3)[[[0, 1], [1, 2], [2, 0]]]
_RAYS = ring(12)
_DIRECTIONS = (_RAYS @ _PLANES).reshape(-1, 3)


def fit_to_lumen(
    sampler: CtSampler, points: np.ndarray, radius: float, lines: Centerlines, nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The (n, 3) points between two centreline `nodes` eased to mid-lumen, and the radius at each.

    `radius` stands wherever the CT shows no clear wall. In a wide lumen the link also runs on into each piece, to
    where that piece stops fraying.
    """
    clearance = _distances_to_wall(sampler, points)[1]
    if clearance.max() <= 1 or np.mean(clearance > 0) < 0.4:
        return points, np.full(len(points), radius)
    points, radii = _centred(sampler, points)
    if radii.max() > WIDE_MM:
        before, after = (_frayed(lines, node, radii.max()) for node in nodes)
        longer = np.concatenate([before[::-1], points, after])[None]
        points, radii = _centred(sampler, evenly_spaced(longer, len(longer[0]))[0])
    # The wall's true edge lies a little beyond the air, but not by more than this.
    return points, np.where(radii > 0, np.clip(radius, radii, radii + 0.6), radius)


def _frayed(lines: Centerlines, node: int, lumen_radius: float) -> np.ndarray:
    """The voxels along the centreline after `node`, up to the first at which the piece nearly fills such a lumen."""
    stretch = lines.walk(node, 3 * lumen_radius)
    widths = lines.radii[stretch]
    return lines.anchors[stretch[1 : np.argmax(widths >= 0.85 * min(widths.max(), lumen_radius)) + 1]]


def _centred(sampler: CtSampler, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Push all points but the ends away from the nearest walls, and measure the air around each."""
    reach, clearance = _distances_to_wall(sampler, points)
    tangents = unit(np.gradient(points, axis=0))
    arc = arc_lengths(points)
    freedom = np.minimum(np.minimum(arc, arc[-1] - arc) / 4, 1)
    for _ in range(8):
        nearness = (reach + _STEP_MM) ** -3
        push = -(nearness @ _DIRECTIONS) / nearness.sum(axis=1, keepdims=True)
        push -= tangents * (push * tangents).sum(axis=1, keepdims=True)
        shift = push * (0.6 * freedom * np.minimum(clearance, 3))[:, None]
        points = points + smoothed(shift[None], 4)[0]
        reach, clearance = _distances_to_wall(sampler, points)
    return points, clearance


def _distances_to_wall(sampler: CtSampler, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(point, direction) millimetres of air, and the radius of the lumen at each point: zero where there is none."""
    centres = np.repeat(points[:, None], len(_PLANES), axis=1)
    samples = sampler.in_planes(centres, _PLANES, (_RAYS[:, None] * _DISTANCES[:, None]).reshape(-1, 2))
    # Smoothing, and ignoring the shortest ray, keep a grain of noise from passing for a wall.
    samples = uniform_filter1d(samples.reshape(len(points), len(_DIRECTIONS), -1), 3)
    air = np.logical_and.accumulate(samples < LUMEN_HU, axis=2)
    reach = air.sum(axis=2) * _STEP_MM
    _, nearest, *_, typical = np.sort(reach)[:, : len(_DIRECTIONS) // 2].T
    # Lung must not widen a link, and a thin wall lets rays out into it. So most rays have to end at a solid wall,
    # and within a few radii, unless they cross nothing but air: the point may lie at the edge of a wide lumen.
    wall = (reach[..., None] + 2 > _DISTANCES) & (samples > _WALL_HU)
    pure_air = (air & (samples < _AIR_HU)).sum(axis=(1, 2)) > 0.6 * air.sum(axis=(1, 2))
    in_lumen = (wall.any(axis=2).mean(axis=1) > 0.65) & ((typical < 2 * nearest + 2.5) | pure_air)
    return reach, np.maximum(nearest - _STEP_MM / 2, 0) * in_lumen
