"""What users' scans hold and the training scans lack, painted into a patch. Positions are in the patch's voxels."""

from functools import cache

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from repair.imaging.curves import unit
from repair.segment.resample import interpolation_matrix


def with_dense_lung(hu: np.ndarray, lumen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """From expiration and ground glass to consolidation, with the airways left open as bronchograms."""
    filled = rng.uniform(0.05, 0.5) if rng.random() < 0.75 else rng.uniform(0.6, 1)
    where = np.clip(rng.uniform(0, 1.5) + _clouds(hu.shape, 12, rng), 0, 1) * (1 - lumen)
    return hu + filled * where * np.maximum(20 - hu, 0)


def with_emphysema(hu: np.ndarray, spared: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Holes of air in the parenchyma, which are darker than any thin airway."""
    holes = np.clip(4 * (_clouds(hu.shape, rng.uniform(2, 6), rng) - rng.uniform(0.1, 1.2)), 0, 1)
    return hu + holes * (1 - spared) * np.clip(-(hu + 150) / 300, 0, 1) * (-1000 - hu)


def with_septa(hu: np.ndarray, spared: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """From thickened septa to honeycombing: air with a wall all round it, which still is no airway."""
    matrix = Rotation.random(rng=rng).as_matrix() * rng.uniform(0.8, 2.6) * rng.uniform(0.7, 1.3, 3)
    apart = ndimage.affine_transform(_foam(), matrix, rng.uniform(0, 80, 3), hu.shape, order=1, mode="mirror")
    walls = np.exp(-((apart / np.abs(matrix).sum(axis=0).mean() / rng.uniform(0.7, 1.3)) ** 2))
    where = np.clip(rng.uniform(-0.3, 1) + _clouds(hu.shape, 10, rng), 0, 1) * (1 - spared)
    return hu + walls * where * np.float32(rng.uniform(0.1, 0.7)) * np.maximum(20 - hu, 0)


def cavity(hu: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The edge of a bulla, a pneumothorax or a stomach: air as smooth as a trachea's, but wider than any."""
    radii = 30 * np.exp(rng.uniform(0, 1) + rng.uniform(0, 0.5, 3))
    centre = len(hu) / 2 + unit(rng.normal(size=3)) * (radii - rng.uniform(0, 20))
    inside = np.clip((1 - np.linalg.norm(_offsets(hu, centre) / radii, axis=-1)) * radii.mean() / 2, 0, 1)
    vessels = np.clip(hu + 700, 0, 700) * (rng.random() < 0.4 and np.mean(hu > -400) < 0.1)
    return (30 + inside * (rng.uniform(-1030, -850) + vessels) + rng.normal(0, rng.uniform(0, 25), hu.shape)).astype(
        np.float32
    )


def with_streaks(hu: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A fan of bright and dark rays over some slices, as from contrast in the vena cava."""
    k, j, i = np.moveaxis(_offsets(hu, len(hu) * np.array([rng.random(), *rng.uniform(-0.2, 1.2, 2)])), -1, 0)
    rays = _clouds((512,), rng.uniform(3, 14), rng)[((np.arctan2(j, i) + np.pi) / (2 * np.pi) * 511).astype(int)]
    strength = rng.uniform(60, 350) * 25 / (np.hypot(j, i) + 10) * np.exp(-((k / rng.uniform(3, 20)) ** 2))
    return (hu + strength * (rays + rng.uniform(-0.3, 0.9))).astype(np.float32)


def plug(lumen: np.ndarray, centre: np.ndarray, radius: float) -> np.ndarray:
    """The share of each voxel that mucus fills."""
    return _of_lumen(radius - np.linalg.norm(_offsets(lumen, centre), axis=-1), lumen)


def narrowing(lumen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The share of each voxel that the wall takes where thin airways constrict, as in asthma or on breathing out."""
    depth = ndimage.gaussian_filter(lumen, 1.2, truncate=2.5)
    rim = lumen * np.clip((rng.uniform(0.45, 0.8) - depth) / 0.2, 0, 1)
    ridge = np.clip((depth / (ndimage.maximum_filter(depth, 3) + 1e-3) - 0.6) / 0.25, 0, 1)
    where = np.clip(rng.uniform(0, 1.2) + _clouds(lumen.shape, 8, rng), 0, 1)
    return ndimage.gaussian_filter(rim * (1 - rng.uniform(0.6, 1) * ridge) * where, 0.7, truncate=2.5)


def dent(lumen: np.ndarray, point: np.ndarray, along: np.ndarray, radius: float) -> np.ndarray:
    """The share of each voxel that the back wall fills, where it bows into a wide airway on breathing out."""
    return _of_lumen(radius - np.linalg.norm(np.cross(_offsets(lumen, point), along), axis=-1), lumen)


def with_tube(
    hu: np.ndarray, lumen: np.ndarray, point: np.ndarray, along: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A tracheal tube through `point`. It counts as lumen, since the air in it and around it is one airway."""
    offsets = _offsets(hu, point)
    off_wall = np.abs(np.linalg.norm(np.cross(offsets, along), axis=-1) - rng.uniform(5, 7.5))
    wall = (off_wall < rng.uniform(0.8, 1.5)) & (offsets @ along < rng.uniform(-5, 70))
    share = ndimage.gaussian_filter(wall.astype(np.float32), rng.uniform(0.5, 0.9), truncate=2.5)
    return hu + share * np.maximum(rng.uniform(50, 350) - hu, 0) * ndimage.maximum_filter(lumen, 3)


def _offsets(patch: np.ndarray, point: np.ndarray) -> np.ndarray:
    return np.moveaxis(np.indices(patch.shape, np.float32), 0, -1) - point.astype(np.float32)


def _of_lumen(depth: np.ndarray, lumen: np.ndarray) -> np.ndarray:
    return np.clip(depth, 0, 1) * np.minimum(2.5 * ndimage.gaussian_filter(lumen, 0.6), 1)


@cache
def _foam() -> np.ndarray:
    """How much nearer each voxel is to its own random seed than to the next: zero on the walls between cells."""
    seeds = KDTree(np.random.default_rng(0).uniform(-5, 85, (600, 3)))
    return np.diff(seeds.query(np.moveaxis(np.indices((80,) * 3), 0, -1), 2)[0])[..., 0].astype(np.float32)


def _clouds(shape: tuple[int, ...], size: float, rng: np.random.Generator) -> np.ndarray:
    """Smooth noise whose blobs are `size` voxels across."""
    field = rng.standard_normal([round(side / size) for side in shape], np.float32)
    for side in shape:
        field = np.tensordot(field, interpolation_matrix(len(field), side, 3), (0, 1))
    return field
