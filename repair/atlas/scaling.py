"""Classical multidimensional scaling by landmarks. With every point a landmark, it is the classical one."""

import numpy as np


def choose_anchors(count: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def classical_scaling(to_anchors: np.ndarray, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place in the plane, and the map from `(1, squared distances to the anchors)` to a place."""
    squares = to_anchors[anchors] ** 2
    means = squares.mean(axis=0)
    values, vectors = np.linalg.eigh((means + means[:, None] - squares - means.mean()) / 2)
    weights = (vectors[:, ::-1][:, :2] / np.sqrt(np.maximum(values[::-1][:2], 1e-6)) / -2).T
    return (to_anchors**2 - means) @ weights.T, np.column_stack([-weights @ means, weights])
