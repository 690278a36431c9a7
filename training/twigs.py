"""Synthetic branches, grown through a patch of real lung. Their labels are exact, however faint they are."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from repair.imaging.curves import ring, unit
from repair.imaging.volume import Volume
from repair.tree.centerlines import Centerlines
from training.walls import tangents

_STEP_MM = 0.6
_SMALLEST_MM = 0.36  # of radius; no scanner shows such a lumen
_LUNG_HU = -600
_DISC = np.vstack([0.27 * ring(3), 0.58 * ring(8), 0.86 * ring(13)])  # equal shares of the unit disc


@dataclass(frozen=True)
class _Shoot:
    """`beside` points to the companion artery."""

    parent: int
    point: np.ndarray
    heading: np.ndarray
    beside: np.ndarray
    radius: float


def with_twigs(
    ct: Volume, lumen: np.ndarray, lines: Centerlines, blur_mm: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, Centerlines]:
    """The patch's HU, lumen and centreline with branches added, blurred by `blur_mm` along (k, j, i)."""
    smooth = ct.with_array(ndimage.gaussian_filter(ct.array, 1, truncate=2))
    aerated = smooth.array < _LUNG_HU
    if aerated.mean() < 0.3:
        return ct.array, lumen, lines
    lung_hu = float(np.median(smooth.array[aerated]))
    # No visible airway runs along the pleura.
    obstacles = ct.with_array(np.maximum(smooth.array, ndimage.uniform_filter(ct.array, 11) + 60))
    change, lumen = np.zeros_like(ct.array), lumen.copy()
    for _ in range(rng.integers(1, 4)):
        shoot = _first_shoot(ct, lines, rng)
        twigs, beside = _grow(shoot, obstacles, lines, rng)
        if len(twigs.points) < 8:
            continue
        across = np.stack([beside, np.cross(tangents(twigs), beside)], axis=1)
        wall = 0.6 * 5 ** rng.random() ** 1.5 * (0.12 + 0.17 * twigs.radii)
        artery = rng.uniform(0.65, 1.3) * (twigs.radii + wall)
        # Vessels come alone too, and in pairs with a dark slit between, or any painted line would pass for an airway.
        is_airway = shoot.parent >= 0 or rng.random() < 0.75
        if is_airway:
            lines = _joined(lines, twigs, shoot.parent)
        offset = beside * (twigs.radii + wall + artery + rng.uniform(0, 0.5))[:, None]
        tissue = [_bundle(twigs.points + offset, across, artery, _DISC, artery**2)] * (rng.random() < 0.85)
        if is_airway:
            middle = twigs.radii + wall / 2
            tissue.append(_bundle(twigs.points, across, middle, ring(12), 2 * middle * wall))
            air = _splat(ct, *_bundle(twigs.points, across, twigs.radii, _DISC, twigs.radii**2))
            change += air.clip(0, 1) * (-1000 - lung_hu)
            lumen = np.maximum(lumen, air.clip(0, 1) * (air > 0.5))
        else:
            tissue.append(_bundle(twigs.points - rng.uniform(0, 1) * offset, across, artery, _DISC, artery**2))
        points, volumes = map(np.concatenate, zip(*tissue, strict=True))
        if len(lines.points):  # at a fork, a wall does not cross the other lumen
            apart, nearest = KDTree(lines.points).query(points)
            volumes = volumes * (apart > lines.radii[nearest])
        change += _splat(ct, points, volumes).clip(0, 1) * (rng.uniform(0, 80) - lung_hu)
    room = np.clip(smooth.array / lung_hu, 0, 1)  # a real vessel cannot be filled twice
    return ct.array + room * ndimage.gaussian_filter(change, blur_mm / ct.spacing, truncate=3), lumen, lines


def _first_shoot(ct: Volume, lines: Centerlines, rng: np.random.Generator) -> _Shoot:
    """From a tip or the side of a thin branch, or else from a face of the patch."""
    thin = np.flatnonzero((lines.radii < 2.2) & (lines.parents >= 0))
    aside = unit(rng.normal(size=3))
    if not len(thin) or rng.random() < 0.35:
        place = rng.uniform(0.1, 0.9, 3)
        place[rng.integers(3)] = rng.choice([0.02, 0.96])
        point, middle = ct.to_ras(np.array([place, [0.5] * 3]) * ct.shape)
        return _Shoot(-1, point, unit(unit(middle - point) + 0.4 * aside), aside, rng.uniform(0.7, 1.7))
    tips = thin[lines.degrees[thin] == 1]
    onwards = len(tips) and rng.random() < 0.5
    start = int(rng.choice(tips if onwards else thin))
    along = tangents(lines)[start]
    heading = unit(along + unit(np.cross(along, aside)) * (0.2 if onwards else rng.uniform(0.7, 3)))
    radius = np.clip(lines.radii[start], 1, 1.4) * rng.uniform(0.7, 1.1)
    return _Shoot(start, lines.points[start], heading, aside, radius)


def _grow(
    first: _Shoot, obstacles: Volume, lines: Centerlines, rng: np.random.Generator
) -> tuple[Centerlines, np.ndarray]:
    """A subtree that keeps to open lung, and the direction of its artery at each point."""
    others = KDTree(lines.points)
    shoots, grown = [_Shoot(-1, first.point, first.heading, first.beside, first.radius)], list[_Shoot]()
    for shoot in shoots:
        if len(grown) > 250:
            break
        steps = np.arange(1, rng.uniform(4, 8 + 9 * shoot.radius) / _STEP_MM)[:, None]
        # Of a few gentle curves, the one that meets the least tissue.
        headings = unit(shoot.heading + rng.normal(0, 0.12, (5, 1, 3)) + steps * rng.normal(0, 0.012, (5, 1, 3)))
        paths = shoot.point + _STEP_MM * headings.cumsum(axis=1)
        hu = obstacles.at(paths)  # zero outside the patch
        leaving = steps[:, 0] * _STEP_MM < (3.5 if not grown and first.parent >= 0 else 0)
        clear = np.cumprod((hu < _LUNG_HU) & (others.query(paths)[0] > 2.5) | (leaving & (hu != 0)), axis=1).sum(axis=1)
        best = int(clear.argmax())
        parent, beside = shoot.parent, unit(np.cross(np.cross(headings[best], shoot.beside), headings[best]))
        for point, side in zip(paths[best, : clear[best]], beside, strict=False):
            grown.append(_Shoot(parent, point, shoot.heading, side, shoot.radius))
            parent = len(grown) - 1
        if clear[best] < len(steps):
            continue
        plane = np.cross(headings[best, -1], beside[-1]) + rng.normal(0, 0.3, 3)
        share = rng.uniform(0.2, 0.8)
        for flow, sign in ((share, 1), (1 - share, -1)):
            radius = shoot.radius * flow ** (1 / 3)  # Murray's law
            heading = unit(headings[best, -1] + sign * plane * (1 - flow) * rng.uniform(0.9, 2))
            if radius > _SMALLEST_MM:
                shoots.append(_Shoot(parent, paths[best, -1], heading, beside[-1], radius))
    points, besides = (np.reshape([getattr(each, name) for each in grown], (-1, 3)) for name in ("point", "beside"))
    parents, radii = np.array([each.parent for each in grown], int), np.array([each.radius for each in grown])
    return Centerlines(points, points, parents, radii), besides


def _joined(lines: Centerlines, twigs: Centerlines, parent: int) -> Centerlines:
    points = np.vstack([lines.points, twigs.points])
    parents = np.append(lines.parents, np.where(twigs.parents < 0, parent, twigs.parents + len(lines.points)))
    return Centerlines(points, points, parents, np.append(lines.radii, twigs.radii))


def _bundle(
    centres: np.ndarray, across: np.ndarray, radii: np.ndarray, pattern: np.ndarray, area_over_pi: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Points that fill a tube, and the mm³ that each stands for. Its parts are thinner than a voxel."""
    points = centres[:, None] + radii[:, None, None] * (pattern @ across)
    return points.reshape(-1, 3), np.repeat(np.pi * area_over_pi * _STEP_MM / len(pattern), len(pattern))


def _splat(grid: Volume, points: np.ndarray, volumes: np.ndarray) -> np.ndarray:
    """The share of each voxel that the points fill."""
    indices = grid.to_index(points)[:, None]
    corners = np.floor(indices).astype(int) + list(np.ndindex(2, 2, 2))
    weights = (1 - np.abs(indices - corners)).prod(axis=-1) * volumes[:, None] / grid.voxel_mm3
    inside = np.all((corners >= 0) & (corners < grid.shape), axis=-1)
    flat = np.ravel_multi_index(tuple(corners[inside].T), grid.shape)
    return np.bincount(flat, weights[inside], grid.array.size).reshape(grid.shape).astype(np.float32)
