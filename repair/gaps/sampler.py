"""Reading the CT between its voxels."""

import numpy as np

from repair.compiled import compiled
from repair.imaging.volume import Volume

_MARGIN_MM = 20


def part_near(ct: Volume, points: np.ndarray) -> Volume:
    """A view of all that links between these points may need, at least two voxels thick."""
    indices, margin = ct.to_index(points), _MARGIN_MM / ct.spacing
    low = np.clip(indices.min(axis=0) - margin, 0, np.subtract(ct.shape, 2)).astype(int)
    high = np.maximum(indices.max(axis=0) + margin + 1, low + 2).astype(int)
    return ct.crop(tuple(map(slice, low, high)))


class CtSampler:
    """Trilinear Hounsfield units in planes around points. It copies the part of the scan near `around`."""

    def __init__(self, ct: Volume, around: np.ndarray) -> None:
        part = part_near(ct, around)
        self.volume = part.with_array(part.array.copy())

    def in_planes(self, centres: np.ndarray, planes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """HU at centres (n, s, 3) + offsets @ planes (n, s, 2, 3), shaped (n, s, m).

        `offsets` are in millimetres: (m, 2) for all, or (n, m, 2).
        """
        parts = self.volume.to_index(centres), self.in_voxels(planes), offsets.reshape(-1, *offsets.shape[-2:])
        return _in_planes(self.volume.array, *(np.ascontiguousarray(part, np.float32) for part in parts))

    def in_voxels(self, vectors: np.ndarray) -> np.ndarray:
        # As one matrix: a stack of small ones is multiplied one at a time.
        return np.dot(vectors.reshape(-1, 3), self.volume.ras_to_index[:, :3].T).reshape(vectors.shape)


@compiled()
def _cell(place: np.float32, size: int) -> tuple[int, np.float32]:
    """The voxel before `place`, and the share of the next. No place, not even NaN, leads outside the array."""
    inside = min(place, np.float32(size - 1)) if place > 0 else np.float32(0)
    before = min(int(inside), size - 2)
    return before, inside - np.float32(before)


@compiled()
def _along_row(hu: np.ndarray, k: int, j: int, i: int, share: np.float32) -> np.float32:
    first = np.float32(hu[np.uintp(k), np.uintp(j), np.uintp(i)])  # unsigned indices spare the check for negative ones
    return first + share * (np.float32(hu[np.uintp(k), np.uintp(j), np.uintp(i + 1)]) - first)


@compiled()
def trilinear(hu: np.ndarray, z: np.float32, y: np.float32, x: np.float32) -> np.float32:
    (k, up), (j, down), (i, along) = _cell(z, hu.shape[0]), _cell(y, hu.shape[1]), _cell(x, hu.shape[2])
    below, above = _along_row(hu, k, j, i, along), _along_row(hu, k + 1, j, i, along)
    below += down * (_along_row(hu, k, j + 1, i, along) - below)
    above += down * (_along_row(hu, k + 1, j + 1, i, along) - above)
    return below + up * (above - below)


@compiled(nogil=True)
def _in_planes(hu: np.ndarray, origins: np.ndarray, axes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    samples = np.empty((origins.shape[0], origins.shape[1], offsets.shape[1]), np.float32)
    for curve in range(origins.shape[0]):
        own = curve % offsets.shape[0]
        for point in range(origins.shape[1]):
            origin, plane = origins[curve, point], axes[curve, point]
            for sample in range(offsets.shape[1]):
                first, second = offsets[own, sample, 0], offsets[own, sample, 1]
                z = origin[0] + first * plane[0, 0] + second * plane[1, 0]
                y = origin[1] + first * plane[0, 1] + second * plane[1, 1]
                x = origin[2] + first * plane[0, 2] + second * plane[1, 2]
                samples[curve, point, sample] = trilinear(hu, z, y, x)
    return samples
