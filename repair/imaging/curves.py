"""Geometry of batches of polylines, shaped (curve, point, 3), in millimetres."""

import numpy as np


def unit(vectors: np.ndarray) -> np.ndarray:
    """Zero stays zero."""
    return vectors / np.maximum(np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None], 1e-9)


def arc_lengths(curves: np.ndarray) -> np.ndarray:
    """The distance along its curve of each point."""
    return np.linalg.norm(np.diff(curves, axis=-2, prepend=curves[..., :1, :]), axis=-1).cumsum(axis=-1)


def lengths(curves: np.ndarray) -> np.ndarray:
    return arc_lengths(curves)[..., -1]


def evenly_spaced(curves: np.ndarray, count: int) -> np.ndarray:
    """`count` points at equal distances along each curve, its two ends among them."""
    arcs = arc_lengths(curves) + 1e-9 * np.arange(curves.shape[1])  # repeated points must still increase
    shares = arcs / arcs[:, -1:]
    # Laid end to end, all the curves interpolate in one call an axis.
    shift = 2 * np.arange(len(curves))[:, None]
    wanted = np.linspace(0, 1, count) + shift
    return np.stack([np.interp(wanted, (shares + shift).ravel(), curves[..., axis].ravel()) for axis in range(3)], -1)


def hermite(start: np.ndarray, leaving: np.ndarray, end: np.ndarray, arriving: np.ndarray, count: int) -> np.ndarray:
    """Cubic curves between (n, 3) points, with the given unit tangents."""
    t = np.linspace(0, 1, count)[:, None]
    span = np.linalg.norm(end - start, axis=1, keepdims=True)
    basis = np.hstack([2 * t**3 - 3 * t**2 + 1, t**3 - 2 * t**2 + t, 3 * t**2 - 2 * t**3, t**3 - t**2])
    return basis @ np.stack([start, leaving * span, end, arriving * span], axis=1)


def smoothed(curves: np.ndarray, passes: int = 1) -> np.ndarray:
    curves = curves.copy()
    for _ in range(passes):
        curves[:, 1:-1] = (curves[:, :-2] + 2 * curves[:, 1:-1] + curves[:, 2:]) / 4
    return curves


def cross_planes(curves: np.ndarray) -> np.ndarray:
    """(curve, point, 2, 3): two unit vectors across the curve at each point, which do not twist along it."""
    tangents = unit(np.gradient(curves, axis=1))
    reference = np.eye(3)[np.abs(tangents).max(axis=1).argmin(axis=1)][:, None]
    first = unit(np.cross(tangents, reference))
    return np.stack([first, np.cross(tangents, first)], axis=2)


def ring(count: int) -> np.ndarray:
    """(count, 2) points around the unit circle."""
    angles = 2 * np.pi * np.arange(count) / count
    return np.column_stack([np.cos(angles), np.sin(angles)])
