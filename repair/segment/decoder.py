"""nnU-Net's decoder, in faster forms for the CPU."""

from typing import Any

import numpy as np
import torch
from dynamic_network_architectures.building_blocks.unet_decoder import UNetDecoder
from torch import nn

from repair.segment.lanes import WIDTH
from repair.segment.winograd import Winograd

BLOCK = 8  # voxels along a side
NEAR, FAR = -2.0, -10.0  # the score above which an airway may run on; and that of an empty block
_CROWDED = 0.2  # with more of its blocks to do, their halos cost more than the rest of the window
_HALO = 2  # voxels that a stage's two convolutions read beyond a block
_AT_ONCE = 32  # blocks; always as many, since oneDNN builds a kernel for each new shape


class Decoder(nn.Module):
    """Less the copy that joins each skip to the features, wherever `Winograd` can read the two apart."""

    def __init__(self, decoder: UNetDecoder, head: nn.Module) -> None:
        super().__init__()
        self.enlargers, self.stages, self.head = decoder.transpconvs, decoder.stages, head

    def forward(self, skips: list[torch.Tensor]) -> torch.Tensor:
        features = skips.pop()
        for enlarge, stage in zip(self.enlargers[:-1], self.stages[:-1], strict=True):
            features = stage(_joined(stage, enlarge(features), skips.pop()))
        return self._last_stage(features, skips.pop())

    def _last_stage(self, features: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        current = _joined(self.stages[-1], self.enlargers[-1](features), skip)
        for conv in self.stages[-1].convs:  # one by one, so that each input is freed before the next output is made
            current = conv(current)
        return self.head(current)


class ScoutedDecoder(Decoder):
    """The last stage is nearly half of the work, and most of a lung holds no airway. So it runs only in the blocks
    that the scout points to, and follows each airway on from there. All other scores are `FAR`.

    `scout` holds a weight for each feature that enters the last stage, and then a bias.
    """

    def __init__(self, decoder: UNetDecoder, head: nn.Module, scout: torch.Tensor) -> None:
        super().__init__(decoder, head)
        self.scout = nn.Buffer(scout)

    def _last_stage(self, features: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        waiting = (block_peaks(features[0].movedim(0, -1) @ self.scout[:-1], BLOCK // 2) > -self.scout[-1]).numpy()
        if waiting.mean() > _CROWDED:
            return super()._last_stage(features, skip)
        done = np.zeros_like(waiting)
        logits = skip.new_zeros(2, *skip.shape[2:])
        logits[1] = FAR
        by_block = logits.view(2, *(size for count in waiting.shape for size in (count, BLOCK)))
        while waiting.any():
            blocks = np.resize(np.argwhere(waiting), (_AT_ONCE, 3))
            found = self._within(blocks, features, skip)
            by_block.permute(1, 3, 5, 0, 2, 4, 6)[*blocks.T] = found
            done[*blocks.T] = True
            onwards = _entered(blocks, (found[:, 1] - found[:, 0] > NEAR).numpy())
            waiting[*onwards.clip(0, np.subtract(waiting.shape, 1)).T] = True
            waiting &= ~done
        return logits[None]

    def _within(self, blocks: np.ndarray, features: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        """(block, label, k, j, i) logits. The blocks and their halos go through the layers as one tall stack."""
        stage, (fine, outside) = self.stages[-1], _stacked(skip, blocks, 1)
        enlarged = self.enlargers[-1](_stacked(features, blocks, 2)[0])
        # Each convolution takes what lies beyond the window for zero.
        first = stage.convs[0](_joined(stage, _zeroed(enlarged, outside), _zeroed(fine, outside)))
        logits = self.head(stage.convs[1](_zeroed(first, outside)))[0]
        return logits.unflatten(1, (len(blocks), -1)).movedim(1, 0)[..., *[slice(_HALO, -_HALO)] * 3]


def block_peaks(values: torch.Tensor, side: int) -> torch.Tensor:
    """The largest value in each cube of `side` along the last three axes."""
    for axis in (-3, -2, -1):
        values = values.unflatten(axis, (-1, side)).amax(axis)
    return values


def _joined(stage: Any, enlarged: torch.Tensor, skip: torch.Tensor) -> torch.Tensor | tuple[torch.Tensor, ...]:
    fitting = enlarged.shape == skip.shape and skip.shape[1] % WIDTH == 0
    apart = fitting and isinstance(stage.convs[0].all_modules[0], Winograd)
    return (enlarged, skip) if apart else torch.cat((enlarged, skip), 1)


def _stacked(features: torch.Tensor, blocks: np.ndarray, stride: int) -> tuple[torch.Tensor, np.ndarray]:
    """Each block with its halo, one above another; and the flat positions in that stack that lie beyond `features`."""
    lines = (blocks[..., None] * BLOCK + np.arange(-_HALO, BLOCK + _HALO, stride)) // stride
    places = lines[:, 0, :, None, None], lines[:, 1, None, :, None], lines[:, 2, None, None, :]
    k, j, i = ((place < 0) | (place >= size) for place, size in zip(places, features.shape[2:], strict=True))
    rows = torch.from_numpy(np.ravel_multi_index(places, features.shape[2:], "clip"))
    stack = _rows(features).index_select(0, rows.ravel()).view(1, -1, *rows.shape[2:], features.shape[1])
    return stack.movedim(-1, 1), np.flatnonzero(k | j | i)


def _rows(features: torch.Tensor) -> torch.Tensor:
    """A (voxel, channel) view of one window in channels-last."""
    return features.movedim(1, -1).view(-1, features.shape[1])


def _zeroed(stack: torch.Tensor, positions: np.ndarray) -> torch.Tensor:
    _rows(stack)[positions] = 0
    return stack


def _entered(blocks: np.ndarray, near: np.ndarray) -> np.ndarray:
    """The neighbours of `blocks` on each face that holds a voxel of `near`, which is (block, k, j, i)."""
    return np.concatenate(
        [
            blocks[near.take(face, axis + 1).any(axis=(1, 2))] + sign * step
            for axis, step in enumerate(np.eye(3, dtype=int))
            for face, sign in ((0, -1), (-1, 1))
        ]
    )
