"""Checking a header's directions against the anatomy. A scan that is upside down or back to front is usually also
mirrored, and would swap the lungs. Left against right cannot be checked: some people are mirrored.
"""

import numpy as np

from repair.errors import InputError
from repair.imaging.volume import Volume, voxel_indices

_WIDER_AT_TOP = 1.15  # in 21 chests, the ratio is 0.59 to 0.83
_DEEPER = 1.35  # than wide, about the trachea: 0.6 as a rule, up to 1.2 with little lung, and over 1.6 on a side
_BONE_HU = 200
_SPINE_MM = 25  # to either side of the midline


def check_posture(ct: Volume, lungs: np.ndarray, trachea: np.ndarray, forks: bool) -> None:
    """All three are on one coarse grid that lies closest to LPS."""
    height, depth, across = voxel_indices(lungs).T
    airway = voxel_indices(trachea)
    middle = airway[:, 2].mean()
    low, high = np.percentile(height, [10, 90])
    apart = np.abs(across - middle)
    ahead = (depth - airway[airway[:, 0] == airway[0, 0], 1].mean()) * ct.spacing[1]
    if np.linalg.norm(ahead) > _DEEPER * np.linalg.norm(apart * ct.spacing[2]):
        raise InputError(
            "one lung lies in front of the other: the patient lay on a side, which the header does not say"
        )

    # A chest that leans, or has one lung, can seem wider at the top. Its trachea still forks downwards.
    if not forks and apart[height >= high].mean() > _WIDER_AT_TOP * apart[height <= low].mean():
        raise InputError("the header says that the head lies where the lungs are widest: the scan is upside down")

    # The trachea runs backwards as it descends, and the spine lies between the backs of the lungs. Contrast in the
    # heart can pass for bone, and a goitre can push the trachea, so both signs must agree.
    if np.polyfit(airway[:, 0], airway[:, 1], 1)[0] <= 0:
        return
    first, last = np.percentile(depth, [1, 99])
    levels, thirds = np.arange(int(low), int(high) + 1), np.linspace(first, last, 4).astype(int)
    leaning = np.polyval(np.polyfit(airway[:, 0], airway[:, 2], 1), levels)
    for midline in (np.full(len(levels), middle), leaning):
        near = np.abs(np.arange(ct.shape[2]) - midline[:, None]) * ct.spacing[2] <= _SPINE_MM
        bone = ((ct.array[levels] > _BONE_HU) & near[:, None]).sum(axis=2) * ct.spacing[2] / (2 * _SPINE_MM)
        front, back = (np.percentile(bone[:, a:b].mean(axis=1), 25) for a, b in (thirds[:2], thirds[2:]))
        if front > max(0.7 * back, 0.05):
            raise InputError("the header puts the spine in front of the trachea: the scan is back to front")
