"""Where the network looks: nnU-Net's sliding windows, less those that the lung region does not need."""

from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from nnunetv2.inference.sliding_window_prediction import compute_steps_for_sliding_window

from repair.imaging.volume import Box, Volume, bounding_box

HALO = 8  # voxels of context kept around the region when a window is trimmed


@dataclass(frozen=True)
class Window:
    """`box` may reach past a scan smaller than the patch. The outer product of `weights` blends it with the others."""

    box: Box
    weights: tuple[np.ndarray, ...]


@dataclass(frozen=True)
class _Stop:
    """One position along one axis. In `core` this window outweighs its neighbours."""

    span: slice
    core: slice
    weights: np.ndarray


def plan_windows(
    grid: Volume, region: Volume, patch: list[int], step: float, trim_to: np.ndarray | None
) -> list[Window]:
    """The windows on `grid` whose core meets `region`, a coarser mask with the same axes.

    With `trim_to`, the network's total stride, each window shrinks around the region by whole strides. That suits a
    batch-norm network, which then differs only near the region's edge, where it sees less context.
    """
    axes = [_stops(size, side, step) for size, side in zip(grid.shape, patch, strict=True)]
    coarse = _coarse_indices(grid, region)

    def region_in(box: Box) -> np.ndarray:
        array = region.array
        for axis, (side, indices) in enumerate(zip(box, coarse, strict=True)):
            array = array.take(indices.take(np.arange(side.start, side.stop), mode="clip"), axis)
        return array

    windows = []
    for stops in product(*axes):
        if not region_in(tuple(stop.core for stop in stops)).any():
            continue
        parts = tuple(slice(0, side) for side in patch)
        if trim_to is not None:
            needed = bounding_box(region_in(tuple(stop.span for stop in stops)), HALO)
            parts = tuple(
                slice(part.start // stride * stride, -(-part.stop // stride) * stride)
                for part, stride in zip(needed, trim_to.tolist(), strict=True)
            )
        pairs = list(zip(stops, parts, strict=True))
        box = tuple(slice(stop.span.start + part.start, stop.span.start + part.stop) for stop, part in pairs)
        windows.append(Window(box, tuple(stop.weights[part] for stop, part in pairs)))
    return windows


def _stops(size: int, side: int, step: float) -> list[_Stop]:
    """nnU-Net's Gaussian separates by axis, so it is normalised here, and no volume of summed weights is needed."""
    if size <= side:
        starts = [-((side - size) // 2)]
    else:
        starts = compute_steps_for_sliding_window((size,), (side,), step if side > 1 else 1)[0]
    bell = np.exp(-0.5 * ((np.arange(side) - side // 2) / (side / 8)) ** 2)
    total = np.zeros(max(size, side))
    for start in starts:
        total[start - starts[0] :][:side] += bell
    edges = [0, *((before + after + side) // 2 for before, after in pairwise(starts)), size]
    return [
        _Stop(slice(start, start + side), slice(*core), (bell / total[start - starts[0] :][:side]).astype(np.float32))
        for start, core in zip(starts, pairwise(edges), strict=True)
    ]


def _coarse_indices(grid: Volume, region: Volume) -> list[np.ndarray]:
    """For each axis of `grid`, the row of `region` that each of its rows falls in."""
    lines = [np.outer(np.arange(size), direction) for size, direction in zip(grid.shape, np.eye(3), strict=True)]
    return [
        np.rint(region.to_index(grid.to_ras(line))[:, axis]).astype(int).clip(0, region.shape[axis] - 1)
        for axis, line in enumerate(lines)
    ]
