"""Lumen diameter and wall thickness from cross-sections of the CT.

A wall is thinner than the scanner's blur, so its width at half height says more about the scanner than about the
wall. Each section is instead fitted with a blurred ring, and the blur is one of the unknowns.
"""

from functools import cache

import numpy as np
from scipy import ndimage
from scipy.special import chndtr, ndtr

from repair.imaging.curves import cross_planes, ring, unit
from repair.imaging.files import AIR_HU
from repair.imaging.volume import Volume

WALL_HU = 0
SMALLEST_LUMEN_MM = 1.5
SMALLEST_WALLED_MM = 1.9
_RAYS, _SAMPLES, _OUTSIDE_MM = 16, 40, 4.0
_FWHM = 2.355
_LOW, _HIGH = np.array([0.3, 0.1, 0.2, -1.05]), np.array([30, 6, 2.5, 0.3])  # radius, wall, blur, and outside in kHU
_EDGE_SIGMAS, _BLUNTEST, _TABLE = 5, 3, (161, 61)


def measure_sections(ct: Volume, centres: np.ndarray, tangents: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """(n, 2) lumen diameter and wall thickness in mm, NaN where the scan cannot tell. `radii` are rough guesses."""
    if not len(centres):
        return np.zeros((0, 2))
    tangents = unit(tangents)
    across = cross_planes(np.stack([centres, centres + tangents], axis=1))[:, 0]
    reach = (1.4 * radii + _OUTSIDE_MM + 1)[:, None] * np.linspace(0, 1, _SAMPLES)
    points = centres[:, None, None] + (ring(_RAYS) @ across)[:, :, None] * reach[:, None, :, None]
    rays = sum(ct.interpolated(points + shift * tangents[:, None, None], AIR_HU) for shift in (-0.4, 0.4)) / 2000
    distances, profiles, edges, found = _aligned_profiles(np.asarray(rays), reach, radii)
    air = np.clip(np.median(profiles[radii >= radii.max() * 0.7, 0]), -1.024, -0.93) if radii.max() > 3 else -1.0
    fitted, misfit = _fit(distances, profiles, edges, air)

    diameters, walls, blur, outside = 2 * fitted[:, 0], *fitted[:, 1:].T
    coarsest = np.linalg.norm(across @ ct.affine[:3, :3], axis=1).max(axis=1)
    sound = found & (misfit < 0.09) & (diameters >= np.maximum(SMALLEST_LUMEN_MM, coarsest)) & (blur < _HIGH[2])
    sound &= np.abs(fitted[:, 0] - radii) < 0.8 + 0.35 * radii
    resolved = diameters >= np.maximum(SMALLEST_WALLED_MM, 1.3 * np.maximum(_FWHM * blur, coarsest))
    walled = sound & resolved & (outside < -0.6) & (walls > _LOW[1]) & (walls < _OUTSIDE_MM - 2 * blur)
    return np.column_stack([np.where(sound, diameters, np.nan), np.where(walled, walls, np.nan)])


def _aligned_profiles(rays: np.ndarray, reach: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each section as if it were round, along the half of its rays that meet the least vessel or mediastinum."""
    step, centre = reach[:, 1:2], rays[:, :, :2].mean(axis=(1, 2))
    peaks = np.where(reach[:, None] < (1.4 * radii + 2)[:, None, None], rays, -2).max(axis=2)
    level = ((centre + np.percentile(peaks, 30, axis=1)) / 2)[:, None]
    first = np.maximum((rays >= level[..., None]).argmax(axis=2), 1)
    before, after = (np.take_along_axis(rays, (first - back)[..., None], 2)[..., 0] for back in (1, 0))
    edges = (first - 1 + np.clip((level - before) / np.maximum(after - before, 1e-6), 0, 1)) * step
    # A ray that leaves by a side branch, or by a hole that blur has made in the wall, has no edge.
    good = (peaks > level) & (edges < 1.5 * np.median(edges, axis=1, keepdims=True) + 0.5)
    edge = np.sqrt((good * edges**2).sum(axis=1) / np.maximum(good.sum(axis=1), 1))

    distances = np.linspace(np.maximum(edge - 2.5, 0), edge + _OUTSIDE_MM, _SAMPLES, axis=1)
    positions = np.clip(
        (distances[:, None] + (edges - edge[:, None])[..., None]) / step[..., None], 0, _SAMPLES - 1.001
    )
    lower = positions.astype(int)
    low, high = (np.take_along_axis(rays, lower + up, 2) for up in (0, 1))
    aligned = low + (positions - lower) * (high - low)
    beyond = (aligned * (distances > edge[:, None] + 1)[:, None]).sum(axis=2)
    clearest = np.argsort(np.where(good, beyond, np.inf), axis=1)[:, : _RAYS // 2]
    profiles = np.take_along_axis(aligned, clearest[..., None], 1).mean(axis=1)
    return distances, profiles, edge, (good.mean(axis=1) >= 0.7) & (level[:, 0] - centre > 0.03)


def _fit(distances: np.ndarray, profiles: np.ndarray, edges: np.ndarray, air: float) -> tuple[np.ndarray, np.ndarray]:
    """Levenberg-Marquardt on all sections at once. Gives the parameters and the root mean square misfit."""
    wall = np.maximum(WALL_HU / 1000, profiles.max(axis=1, keepdims=True))

    def residuals(parameters: np.ndarray) -> np.ndarray:
        radius, thickness, blur, outside = parameters.T[..., None]
        inner, outer = (_blurred_disc(distances, edge, blur) for edge in (radius, radius + thickness))
        return outside + (wall - outside) * outer + (air - wall) * inner - profiles

    fitted = np.column_stack(np.broadcast_arrays(edges + 0.15, 1.0, 0.55, profiles[:, -4:].mean(axis=1))).clip(
        _LOW, _HIGH
    )
    errors, damping = residuals(fitted), np.full(len(fitted), 1e-2)
    for _ in range(14):
        slopes = np.stack([(residuals(fitted + nudge) - errors) / 0.01 for nudge in 0.01 * np.eye(4)], axis=1)
        normal = slopes @ slopes.transpose(0, 2, 1) + damping[:, None, None] * np.eye(4)
        tried = (fitted - np.linalg.solve(normal, slopes @ errors[..., None])[..., 0]).clip(_LOW, _HIGH)
        tried_errors = residuals(tried)
        better = (tried_errors**2).sum(axis=1) < (errors**2).sum(axis=1)
        fitted[better], errors[better] = tried[better], tried_errors[better]
        damping *= np.where(better, 0.3, 6)
    return fitted, np.sqrt((errors**2).mean(axis=1))


def _blurred_disc(distances: np.ndarray, radius: np.ndarray, blur: np.ndarray) -> np.ndarray:
    """From 1 deep inside a disc to 0 far outside it, under a Gaussian blur."""
    offsets = ((distances - radius) / blur + _EDGE_SIGMAS) / (2 * _EDGE_SIGMAS) * (_TABLE[0] - 1)
    bluntness = np.broadcast_to(blur / radius / _BLUNTEST * (_TABLE[1] - 1), offsets.shape)
    return ndimage.map_coordinates(_disc_table(), [offsets, bluntness], order=1, mode="nearest")


@cache
def _disc_table() -> np.ndarray:
    offsets = np.linspace(-_EDGE_SIGMAS, _EDGE_SIGMAS, _TABLE[0])[:, None]
    radii = 1 / np.linspace(0, _BLUNTEST, _TABLE[1])[1:]
    return np.hstack([ndtr(-offsets), chndtr(radii**2, 2, (radii + offsets) ** 2)])
