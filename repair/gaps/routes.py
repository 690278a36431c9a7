"""Bending a link so that it follows the lumen in the CT."""

import numpy as np

from repair.gaps.sampler import CtSampler
from repair.imaging.curves import cross_planes, evenly_spaced, lengths, ring, smoothed

STATIONS = 12
OPEN_HU = -400  # a route that is denser than this somewhere is not an open lumen
_PROBE = np.vstack([np.zeros(2), ring(6)])  # the centre, then the wall
_STIFFNESS = 250  # in the HU of `lumen_cost`, for a detour at 45 degrees


def lumen_cost(sampler: CtSampler, curves: np.ndarray, radii: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """(curve, inner point, shift): low where the CT is dark with a wall around it.

    Darkness alone misleads: parenchyma is darker than a thin airway. `shifts` is (curve, shift, 2), in millimetres.
    """
    probes = shifts[:, :, None] + _PROBE * (radii + 0.8)[:, None, None, None]
    samples = sampler.in_planes(curves[:, 1:-1], cross_planes(curves)[:, 1:-1], probes.reshape(len(curves), -1, 2))
    samples = samples.reshape(*samples.shape[:2], -1, len(_PROBE))
    centre = samples[..., 0]
    # The darker of two opposite sides, so that lying beside a vessel does not count as having a wall.
    darker = np.minimum(samples[..., 1:4], samples[..., 4:7])
    wall = (darker[..., 0] + darker[..., 1] + darker[..., 2]) / 3
    return 0.5 * (np.minimum(centre, 0) + 1000) - np.clip(wall - centre, -100, 300)


def follow_lumen(sampler: CtSampler, curves: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Move the inner points of (n, STATIONS, 3) curves sideways onto the cheapest route, coarsely and then finely."""
    step = np.maximum(0.09 * lengths(curves), 0.2)
    return _cheapest(sampler, _cheapest(sampler, curves, radii, step, 3), radii, step / 2.5, 1)


def peak_hu(sampler: CtSampler, curves: np.ndarray) -> np.ndarray:
    """The densest point of each curve."""
    fine = evenly_spaced(curves, 3 * STATIONS)
    return sampler.in_planes(fine, cross_planes(fine), np.zeros((1, 2))).max(axis=(1, 2))


def _cheapest(sampler: CtSampler, curves: np.ndarray, radii: np.ndarray, step: np.ndarray, reach: int) -> np.ndarray:
    """Viterbi's algorithm over a disc of sideways shifts at each station, `reach` steps in radius."""
    square = np.indices((2 * reach + 1,) * 2).reshape(2, -1).T - reach
    disc = square[np.linalg.norm(square, axis=1) < reach + 0.5]
    shifts = disc * step[:, None, None]
    cost = lumen_cost(sampler, curves, radii, shifts)
    slope = step / np.maximum(lengths(curves) / (STATIONS - 1), 0.3)
    bending = (_STIFFNESS * slope**2).astype(np.float32)[:, None, None] * ((disc[:, None] - disc) ** 2).sum(
        -1, np.float32
    )

    on_axis = len(disc) // 2
    total, came_from = bending[:, on_axis] + cost[:, 0], []
    for station in range(1, cost.shape[1]):
        options = total[:, None] + bending
        came_from.append(options.argmin(axis=2))
        total = np.take_along_axis(options, came_from[-1][..., None], 2)[..., 0] + cost[:, station]
    each = np.arange(len(curves))
    picked = [(total + bending[:, on_axis]).argmin(axis=1)]
    for choices in came_from[::-1]:
        picked.append(choices[each, picked[-1]])

    moved = curves.copy()
    chosen = shifts[each[:, None], np.column_stack(picked[::-1])]
    moved[:, 1:-1] += np.einsum("nsa,nsax->nsx", chosen, cross_planes(curves)[:, 1:-1])
    return evenly_spaced(smoothed(moved), STATIONS)
