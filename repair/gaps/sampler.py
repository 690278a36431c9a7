"""Reading the CT between its voxels."""

import numpy as np
import torch
from torch.nn import functional

from repair.imaging.volume import Volume

_MARGIN_MM = 20


class CtSampler:
    """Trilinear Hounsfield units in planes around points. It keeps the part of the scan near `around`, as floats."""

    def __init__(self, ct: Volume, around: np.ndarray) -> None:
        indices, margin = ct.to_index(around), _MARGIN_MM / ct.spacing
        low = np.clip(indices.min(axis=0) - margin, 0, np.subtract(ct.shape, 2)).astype(int)
        high = np.maximum(indices.max(axis=0) + margin + 1, low + 2).astype(int)
        part = ct.crop(tuple(map(slice, low, high)))
        self.volume = part.with_array(part.array.astype(np.float32, order="C"))
        # grid_sample wants (i, j, k), each from -1 to 1.
        to_grid = part.ras_to_index * (2 / np.subtract(part.shape, 1))[:, None] - [0, 0, 0, 1]
        self._to_grid = to_grid[::-1]

    def in_planes(self, centres: np.ndarray, planes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """HU at centres (n, s, 3) + offsets @ planes (n, s, 2, 3), shaped (n, s, m).

        `offsets` are in millimetres, and broadcast to (n, s, m, 2).
        """
        linear, shift = self._to_grid[:, :3].T, self._to_grid[:, 3]
        origin, axes, across = (
            torch.from_numpy(array.astype(np.float32)) for array in (centres @ linear + shift, planes @ linear, offsets)
        )
        grid = across @ axes + origin[:, :, None]
        volume = torch.from_numpy(self.volume.array).expand(len(grid), 1, -1, -1, -1)
        return functional.grid_sample(volume, grid[:, None], padding_mode="border", align_corners=True)[:, 0, 0].numpy()
