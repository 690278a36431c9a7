"""What users' scans hold and the training scans lack, painted into a patch. Positions are in the patch's voxels."""

import numpy as np
from scipy import ndimage

from repair.segment.resample import interpolation_matrix


def with_dense_lung(hu: np.ndarray, lumen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """From expiration and ground glass to consolidation, with the airways left open as bronchograms."""
    filled = rng.uniform(0.05, 0.4) if rng.random() < 0.65 else rng.uniform(0.6, 1)
    where = np.clip(rng.uniform(0, 1.5) + _clouds(len(hu), 4, rng), 0, 1) * (1 - lumen)
    return hu + filled * where * np.maximum(20 - hu, 0)


def with_emphysema(hu: np.ndarray, lumen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Holes of air in the parenchyma, which are darker than any thin airway."""
    holes = np.clip(4 * (_clouds(len(hu), int(rng.integers(7, 17)), rng) - rng.uniform(0.3, 1.2)), 0, 1)
    spared = ndimage.maximum_filter(lumen, 5)
    return hu + holes * (1 - spared) * np.clip(-(hu + 300) / 300, 0, 1) * (-1000 - hu)


def plug(lumen: np.ndarray, centre: np.ndarray, radius: float) -> np.ndarray:
    """The share of each voxel that mucus fills."""
    distance = np.linalg.norm(np.moveaxis(np.indices(lumen.shape, np.float32), 0, -1) - centre, axis=-1)
    return np.clip(radius - distance, 0, 1) * np.minimum(2.5 * ndimage.gaussian_filter(lumen, 0.6), 1)


def with_tube(hu: np.ndarray, lumen: np.ndarray, point: np.ndarray, along: np.ndarray, radius: float) -> np.ndarray:
    """A tracheal tube through `point`. It counts as lumen, since the air in it and around it is one airway."""
    offsets = np.moveaxis(np.indices(hu.shape, np.float32), 0, -1) - point
    from_axis = np.linalg.norm(np.cross(offsets, along), axis=-1)
    return hu + np.clip(1.6 - np.abs(from_axis - radius), 0, 1) * lumen * (200 - hu)


def _clouds(side: int, cells: int, rng: np.random.Generator) -> np.ndarray:
    spread = interpolation_matrix(cells, side, 3)
    field = rng.standard_normal((cells,) * 3, np.float32)
    for _ in range(3):
        field = np.tensordot(field, spread, (0, 1))
    return field
