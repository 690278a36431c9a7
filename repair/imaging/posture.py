"""Checking a header's directions against the anatomy. A scan that is upside down or back to front is usually also
mirrored, and would swap the lungs. Left against right cannot be checked: some people are mirrored.
"""

import numpy as np

from repair.errors import InputError
from repair.imaging.volume import Volume, voxel_indices

_WIDER_AT_TOP = 1.15  # in 21 chests, the ratio is 0.59 to 0.83
_BONE_HU = 200


def check_posture(ct: Volume, lungs: np.ndarray, trachea: np.ndarray, forks: bool) -> None:
    """All three are on one coarse grid that lies closest to LPS."""
    height, depth, across = voxel_indices(lungs).T
    airway = voxel_indices(trachea)
    middle = airway[:, 2].mean()
    low, high = np.percentile(height, [10, 90])
    apart = np.abs(across - middle)
    # A chest that leans, or has one lung, can seem wider at the top. Its trachea still forks downwards.
    if not forks and apart[height >= high].mean() > _WIDER_AT_TOP * apart[height <= low].mean():
        raise InputError("the header says that the head lies where the lungs are widest: the scan is upside down")

    # The trachea runs backwards as it descends, and the spine lies between the backs of the lungs. Contrast in the
    # heart can pass for bone, and a goitre can push the trachea, so both signs must agree.
    first, last = np.percentile(depth, [1, 99])
    reach, thirds = 25 / ct.spacing[2], np.linspace(first, last, 4).astype(int)
    bone = ct.array[int(low) : int(high) + 1, :, max(int(middle - reach), 0) : int(middle + reach)] > _BONE_HU
    front, back = (np.percentile(bone[:, start:stop].mean(axis=(1, 2)), 25) for start, stop in (thirds[:2], thirds[2:]))
    if np.polyfit(airway[:, 0], airway[:, 1], 1)[0] > 0 and front > max(0.7 * back, 0.05):
        raise InputError("the header puts the spine in front of the trachea: the scan is back to front")
