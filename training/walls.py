"""Whether the CT shows a wall around a centreline: the evidence for an airway where no label exists."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree
from scipy.special import softmax

from repair.imaging.chest import Chest
from repair.imaging.curves import cross_planes, ring, unit
from repair.imaging.morphology import eroded
from repair.imaging.volume import Volume, voxel_indices
from repair.tree.centerlines import Centerlines

SIDES = 12
WALL_HU = 100  # how much brighter than the centre a side must be
TANGLE_MM, AROUND_MM = 65, 8  # more centreline than any such ball holds in AeroPath-1, which people labelled
WALL_MM = 1.5  # how far beyond the lumen a wall is looked for
_ASIDE_MM = np.vstack([[0, 0], 0.25 * ring(6), 0.5 * ring(12), 0.75 * ring(18)])


def tangents(lines: Centerlines) -> np.ndarray:
    points = lines.smoothed_points(4)
    along = np.zeros_like(points)
    steps = points[lines.children] - points[lines.parents[lines.children]]
    along[lines.children] = steps
    np.add.at(along, lines.parents[lines.children], steps)
    return unit(np.where(along.any(axis=1, keepdims=True), along, 1))


def wall_contrast(ct: Volume, points: np.ndarray, directions: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """For each point, the HU by which three quarters of its sides outshine it."""
    planes = _across(points, directions)
    reach = (radii[:, None] + WALL_MM) * np.linspace(0, 1, 9)[1:]
    rays = points[:, None, None] + (ring(SIDES) @ planes)[:, :, None] * reach[:, None, :, None]
    crests = np.sort(ct.interpolated(rays, -1000).max(axis=2))
    return crests[:, SIDES // 4] - ct.interpolated(points, -1000)


def centred(ct: Volume, lines: Centerlines) -> Centerlines:
    """Thin branches moved sideways to the middle of their walls. A mask's voxels miss that by up to a radius."""
    along = tangents(lines)
    shifts = np.moveaxis(_ASIDE_MM @ _across(lines.points, along), 1, 0)
    contrast = np.stack([wall_contrast(ct, lines.points + shift, along, lines.radii) for shift in shifts])
    odds = softmax(contrast / 10 - 4 * (_ASIDE_MM**2).sum(axis=1, keepdims=True), axis=0)
    moved = lines.points + (odds[..., None] * shifts).sum(axis=0) * (lines.radii < 1.6)[:, None]
    return replace(lines, points=replace(lines, points=moved).smoothed_points(3))


def _across(points: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return cross_planes(np.stack([points, points + directions], axis=1))[:, 0]


def parenchyma_contrast(ct: Volume, chest: Chest, count: int = 4000) -> np.ndarray:
    """`wall_contrast` at random aerated points of the lungs, which is what noise and vessels give by chance."""
    rng = np.random.default_rng(0)
    inner = voxel_indices(eroded(chest.lungs.array, 1))
    points = chest.lungs.to_ras(rng.choice(inner, count) + rng.uniform(-0.5, 0.5, (count, 3)))
    points = points[ct.at(points) < -700]
    return wall_contrast(ct, points, unit(rng.normal(size=points.shape)), np.full(len(points), 0.7))


def tangled(points: np.ndarray, steps_mm: np.ndarray) -> np.ndarray:
    """Reticular lung has walls everywhere, so a leak into it shows only as too much centreline in one place."""
    return np.array([steps_mm[near].sum() > TANGLE_MM for near in KDTree(points).query_ball_point(points, AROUND_MM)])
