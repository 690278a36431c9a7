"""3 × 3 × 3 convolutions with an eighth of the multiplications, by Winograd's F(4, 3) along each axis.

torch's own already run at a processor's limit in float32, so only less arithmetic makes them faster.
"""

from typing import Any, TypeGuard

import numpy as np
import torch
from numba import njit
from torch import nn

from repair.compiled import compiled
from repair.parallel import mapped
from repair.segment.lanes import WIDTH, load, prefetch, repeated, store

_TILES = 12  # blocks of 4³ outputs that share a pass over the weights
_MOST_CHANNELS = 128  # wider layers have few voxels, and their weights would take eight times the memory
_KERNEL_TRANSFORM = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24.0]]) / 24


def suits(layer: nn.Module) -> TypeGuard[nn.Conv3d]:
    return (
        isinstance(layer, nn.Conv3d)
        and (layer.kernel_size, layer.stride, layer.groups) == ((3, 3, 3), (1, 1, 1), 1)
        and layer.in_channels % WIDTH == layer.out_channels % WIDTH == 0
        and layer.out_channels <= _MOST_CHANNELS
    )


class Winograd(nn.Module):
    """A padded convolution that `suits`, and then a leaky ReLU of a `slope` up to 1, for a batch of one."""

    def __init__(self, conv: nn.Conv3d, slope: float) -> None:
        super().__init__()
        kernels = conv.weight.detach().unflatten(0, (-1, WIDTH))
        spread = torch.einsum("olizyx,az,by,cx->abcoil", kernels, *[_KERNEL_TRANSFORM] * 3)
        self._weights, self._slope = spread.contiguous().numpy(), float(slope)
        self._bias = np.zeros(conv.out_channels, np.float32) if conv.bias is None else conv.bias.detach().numpy()

    def forward(self, features: torch.Tensor | tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        """A pair stands for its concatenation, which is then never made."""
        pair = features if isinstance(features, tuple) else (features, features[:, :0])
        inputs = tuple(each.movedim(1, -1).contiguous().numpy().squeeze(0) for each in pair)
        outputs, threads = torch.empty((*inputs[0].shape[:3], len(self._bias))), torch.get_num_threads()
        arguments = inputs, self._weights, self._bias, self._slope, outputs.numpy()
        parts = 4 * threads  # more than threads, since cores differ in speed
        mapped(lambda part: _convolve(*arguments, part, parts), range(parts), threads)
        return outputs[None].movedim(-1, 1)


@compiled(nogil=True)
def _convolve(
    inputs: Any, weights: np.ndarray, bias: np.ndarray, slope: float, outputs: np.ndarray, part: int, parts: int
) -> None:
    """One of so many `parts` of the outputs. `inputs` is a pair of arrays. All have their channels last."""
    deep, high, wide = [(size + 3) // 4 for size in outputs.shape[:3]]
    count = deep * high * wide
    spread = np.zeros((216, _TILES, weights.shape[4]), np.float32)
    mixed = np.empty((216, _TILES, outputs.shape[3]), np.float32)
    cube = np.empty((216, WIDTH), np.float32)
    stop = count * (part + 1) // parts
    for first in range(count * part // parts, stop, _TILES):
        tiles = range(first, min(first + _TILES, stop))
        corners = [(tile // (high * wide) * 4, tile // wide % high * 4, tile % wide * 4) for tile in tiles]
        for slot, corner in enumerate(corners):
            start = slot * spread.shape[2]
            for array in inputs:
                for channel in range(0, array.shape[3], WIDTH):
                    _spread_tile(array, corner, channel, cube, spread, start + channel)
                start += array.shape[3]
        _mix(spread, weights, mixed)
        for slot, corner in enumerate(corners):
            for channel in range(0, outputs.shape[3], WIDTH):
                _gather_tile(mixed, slot, channel, cube, load(bias, channel), slope, outputs, corner)


@njit(forceinline=True)
def _six(array: np.ndarray, start: int, step: int) -> Any:
    return (
        load(array, start),
        load(array, start + step),
        load(array, start + 2 * step),
        load(array, start + 3 * step),
        load(array, start + 4 * step),
        load(array, start + 5 * step),
    )


@njit(forceinline=True)
def _spread_line(line: Any, array: np.ndarray, start: int, step: int) -> None:
    a, b, c, d, e, f = line
    two, four = repeated(2), repeated(4)
    even, odd, outer, inner = e - four * c, d - four * b, e - c, d - b
    store(array, start, four * (a - c) + outer)
    store(array, start + step, even + odd)
    store(array, start + 2 * step, even - odd)
    store(array, start + 3 * step, outer + two * inner)
    store(array, start + 4 * step, outer - two * inner)
    store(array, start + 5 * step, f - d - four * inner)


@njit(forceinline=True)
def _gather_line(line: Any, array: np.ndarray, start: int, step: int) -> None:
    a, b, c, d, e, f = line
    even, odd, outer, inner = b + c, b - c, d + e, d - e
    store(array, start, a + even + outer)
    store(array, start + step, odd + repeated(2) * inner)
    store(array, start + 2 * step, even + repeated(4) * outer)
    store(array, start + 3 * step, odd + repeated(8) * inner + f)


@njit(forceinline=True)
def _spread_tile(
    inputs: np.ndarray, corner: Any, channel: int, cube: np.ndarray, spread: np.ndarray, target: int
) -> None:
    """The 6³ inputs around a tile, transformed along each axis in turn, into each plane of `spread` at `target`."""
    deep, high, wide, channels = inputs.shape
    left = corner[2] - 1
    for row in range(36):
        z, y, place = corner[0] - 1 + row // 6, corner[1] - 1 + row % 6, 6 * row * WIDTH
        start, inside = ((z * high + y) * wide + left) * channels + channel, 0 <= z < deep and 0 <= y < high
        if inside and 0 <= left <= wide - 6:
            for x in range(6, 10):
                prefetch(inputs, start + x * channels)
            _spread_line(_six(inputs, start, channels), cube, place, WIDTH)
        else:
            for x in range(6):
                value = load(inputs, start + x * channels) if inside and 0 <= left + x < wide else repeated(0)
                store(cube, place + x * WIDTH, value)
            _spread_line(_six(cube, place, WIDTH), cube, place, WIDTH)
    for z in range(6):
        for x in range(6):
            place = (36 * z + x) * WIDTH
            _spread_line(_six(cube, place, 6 * WIDTH), cube, place, 6 * WIDTH)
    plane = _TILES * spread.shape[2]
    for column in range(36):
        _spread_line(_six(cube, column * WIDTH, 36 * WIDTH), spread, column * plane + target, 36 * plane)


@njit
def _mix(spread: np.ndarray, weights: np.ndarray, mixed: np.ndarray) -> None:
    """A matrix product for each of the 216 places. Six rows at a time fill the registers of AVX2."""
    inputs, outputs = spread.shape[2], mixed.shape[2]
    for place in range(216):
        for channel in range(0, outputs, WIDTH):
            column = (place * outputs + channel) * inputs
            for first in range(0, _TILES, 6):
                a = b = c = d = e = f = repeated(0)
                for source in range(inputs):
                    weight = load(weights, column + source * WIDTH)
                    a = a + weight * repeated(spread[place, first, source])
                    b = b + weight * repeated(spread[place, first + 1, source])
                    c = c + weight * repeated(spread[place, first + 2, source])
                    d = d + weight * repeated(spread[place, first + 3, source])
                    e = e + weight * repeated(spread[place, first + 4, source])
                    f = f + weight * repeated(spread[place, first + 5, source])
                for row, total in enumerate((a, b, c, d, e, f)):
                    store(mixed, (place * _TILES + first + row) * outputs + channel, total)


@njit(forceinline=True)
def _gather_tile(
    mixed: np.ndarray,
    slot: int,
    channel: int,
    cube: np.ndarray,
    bias: Any,
    slope: float,
    outputs: np.ndarray,
    corner: Any,
) -> None:
    deep, high, wide, channels = outputs.shape
    for column in range(36):
        place = (column * _TILES + slot) * channels + channel
        _gather_line(_six(mixed, place, 36 * _TILES * channels), cube, column * WIDTH, 36 * WIDTH)
    for z in range(min(4, deep - corner[0])):
        for x in range(6):
            place = (36 * z + x) * WIDTH
            _gather_line(_six(cube, place, 6 * WIDTH), cube, place, 6 * WIDTH)
        for y in range(min(4, high - corner[1])):
            place = (36 * z + 6 * y) * WIDTH
            _gather_line(_six(cube, place, WIDTH), cube, place, WIDTH)
            start = (((corner[0] + z) * high + corner[1] + y) * wide + corner[2]) * channels + channel
            for x in range(min(4, wide - corner[2])):
                prefetch(outputs, start + (x + 4) * channels)
                value = load(cube, place + x * WIDTH) + bias
                store(outputs, start + x * channels, max(value, value * repeated(slope)))
