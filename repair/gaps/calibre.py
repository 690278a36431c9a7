"""Fitting an open link to its lumen.

A network frays before it breaks a wide bronchus, so the ends of the gap are thin and off-centre. A tube of their
calibre would read as a stenosis that the patient does not have.
"""

import numpy as np

from repair.compiled import compiled
from repair.gaps.sampler import CtSampler, trilinear
from repair.imaging.curves import arc_lengths, evenly_spaced, ring, smoothed, unit
from repair.tree.centerlines import Centerlines

LUMEN_HU = -750
WIDE_MM, WIDEST_MM = 2, 20
_AIR_HU, _WALL_HU = -940, -400
_STEP_MM = 0.4
_MOST_STEPS = round(WIDEST_MM / _STEP_MM)
_WALL_STEPS = 5  # a wall must come this soon after the air
_PLANES = np.eye(3)[[[0, 1], [1, 2], [2, 0]]]
_DIRECTIONS = (ring(12) @ _PLANES).reshape(-1, 3)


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
    origins, steps = sampler.volume.to_index(points), sampler.in_voxels(_STEP_MM * _DIRECTIONS)
    air, pure_air, walled = _march(sampler.volume.array, origins.astype(np.float32), steps.astype(np.float32))
    reach = air * _STEP_MM
    # Ignoring the shortest ray keeps a grain of noise from passing for a wall.
    _, nearest, *_, typical = np.sort(reach)[:, : len(_DIRECTIONS) // 2].T
    # Lung must not widen a link, and a thin wall lets rays out into it. So most rays have to end at a solid wall,
    # and within a few radii, unless they cross nothing but air: the point may lie at the edge of a wide lumen.
    hollow = pure_air.sum(axis=1) > 0.6 * air.sum(axis=1)
    in_lumen = (walled.mean(axis=1) > 0.65) & ((typical < 2 * nearest + 2.5) | hollow)
    return reach, np.maximum(nearest - _STEP_MM / 2, 0) * in_lumen


@compiled(nogil=True)
def _march(hu: np.ndarray, origins: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """(3, point, ray): the steps through air, how many of them are pure air, and whether a solid wall follows."""
    found = np.zeros((3, len(origins), len(steps)), np.int32)
    for point, ray in np.ndindex(found.shape[1:]):
        (z, y, x), (step_z, step_y, step_x) = origins[point], steps[ray]
        before = here = trilinear(hu, z, y, x)
        taken = air = pure_air = walled = 0
        while taken < min(air + _WALL_STEPS, _MOST_STEPS) and not walled:
            ahead = np.float32(taken + 1)
            after = trilinear(hu, z + ahead * step_z, y + ahead * step_y, x + ahead * step_x)
            mean = (before + here + after) / 3  # against noise
            if air == taken and mean < LUMEN_HU:
                air, pure_air = air + 1, pure_air + (mean < _AIR_HU)
            before, here, taken, walled = here, after, taken + 1, int(mean > _WALL_HU)
        found[0, point, ray], found[1, point, ray], found[2, point, ray] = air, pure_air, walled
    return found
