"""Growing and shrinking a mask by a box. SciPy's filters take several times as long, since they work on doubles."""

import numpy as np


def dilated(mask: np.ndarray, reach: int | tuple[int, ...] | np.ndarray) -> np.ndarray:
    """`reach` is in voxels to each side, for all axes or for each."""
    mask = mask.copy()
    for axis, cells in enumerate(np.broadcast_to(reach, mask.ndim)):
        lines, done = np.moveaxis(mask, axis, 0), 0
        while step := min(done + 1, cells - done):
            lines[step:] |= lines[:-step]
            lines[:-step] |= lines[step:]
            done += step
    return mask


def eroded(mask: np.ndarray, reach: int | tuple[int, ...] | np.ndarray) -> np.ndarray:
    """The array's edge takes nothing away."""
    return ~dilated(~mask, reach)


def closed(mask: np.ndarray, reach: int) -> np.ndarray:
    return eroded(dilated(mask, reach), reach)
