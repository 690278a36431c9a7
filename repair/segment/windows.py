"""Where the network looks: nnU-Net's sliding windows, less those that the lung region does not need."""

from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from nnunetv2.inference.sliding_window_prediction import compute_steps_for_sliding_window

from repair.imaging.volume import Box, Volume, bounding_box

HALO = 8  # voxels of context kept around the region when a window is trimmed


@dataclass(frozen=True)
class Window:
    """`box` may reach past the scan. The outer product of `weights` blends it with the others."""

    box: Box
    weights: tuple[np.ndarray, ...]


@dataclass(frozen=True)
class _Stop:
    """One position along one axis. In `core` this window outweighs its neighbours."""

    span: slice
    core: slice
    weights: np.ndarray


def plan_windows(
    grid: Volume, region: Volume, patch: list[int], step: float, trim_to: np.ndarray | None, corner: np.ndarray | None
) -> list[Window]:
    """The windows on `grid` whose core meets `region`, a coarser mask with the same axes.

    With `trim_to`, the network's total stride, each window shrinks around the region by whole strides. That suits a
    batch-norm network, which then differs only near the region's edge, where it sees less context.

    They spread evenly between the grid's ends, as in nnU-Net; or outwards from one that starts at the index `corner`.
    """
    axes = [
        _stops(_spread(size, side, step) if corner is None else _lattice(size, side, step, corner[axis]), size, side)
        for axis, (size, side) in enumerate(zip(grid.shape, patch, strict=True))
    ]
    coarse = _coarse_indices(grid, region)
    windows = []
    for stops in product(*axes):
        core = region.array
        for axis, stop in enumerate(stops):
            core = core.take(coarse[axis][stop.core], axis)
        if not core.any():
            continue
        parts = tuple(slice(0, side) for side in patch)
        if trim_to is not None:
            parts = tuple(map(_trimmed, stops, bounding_box(core), trim_to.tolist()))
        pairs = list(zip(stops, parts, strict=True))
        box = tuple(slice(stop.span.start + part.start, stop.span.start + part.stop) for stop, part in pairs)
        windows.append(Window(box, tuple(stop.weights[part] for stop, part in pairs)))
    return windows


def _trimmed(stop: _Stop, needed: slice, stride: int) -> slice:
    """The whole strides of a window that hold `needed`, a part of its core, and a halo."""
    first, last = (edge + stop.core.start - stop.span.start for edge in (needed.start - HALO, needed.stop + HALO))
    return slice(max(first // stride * stride, 0), min(-(-last // stride) * stride, len(stop.weights)))


def _spread(size: int, side: int, step: float) -> list[int]:
    if size <= side:
        return [-((side - size) // 2)]
    return list(compute_steps_for_sliding_window((size,), (side,), step if side > 1 else 1)[0])


def _lattice(size: int, side: int, step: float, through: int) -> list[int]:
    pace = round(side * step)
    return list(range((through + side - 1) % pace - side + 1, size, pace))


def _stops(starts: list[int], size: int, side: int) -> list[_Stop]:
    """nnU-Net's Gaussian separates by axis, so it is normalised here, and no volume of summed weights is needed."""
    bell = np.exp(-0.5 * ((np.arange(side) - side // 2) / (side / 8)) ** 2)
    total = np.zeros(starts[-1] - starts[0] + side)
    for start in starts:
        total[start - starts[0] :][:side] += bell
    edges = [0, *(min(max((one + other + side) // 2, 0), size) for one, other in pairwise(starts)), size]
    return [
        _Stop(slice(start, start + side), slice(*core), (bell / total[start - starts[0] :][:side]).astype(np.float32))
        for start, core in zip(starts, pairwise(edges), strict=True)
    ]


def _coarse_indices(grid: Volume, region: Volume) -> list[np.ndarray]:
    """For each axis of `grid`, the row of `region` that each of its rows falls in."""
    lines = [np.outer(np.arange(size), direction) for size, direction in zip(grid.shape, np.eye(3), strict=True)]
    rows = [np.rint(region.to_index(grid.to_ras(line))[:, axis]).astype(int) for axis, line in enumerate(lines)]
    return [line.clip(0, size - 1) for line, size in zip(rows, region.shape, strict=True)]
