"""The deep setting: giving a smooth scan's thin walls their contrast back, as far as its noise allows.

The built-in network leaves a twig whose wall is faint, since in noise it could only guess. A smooth kernel makes walls
faint, but it takes the noise away too.
"""

import numpy as np
from scipy import ndimage

from repair.imaging.chest import Chest
from repair.imaging.files import AIR_HU
from repair.imaging.morphology import eroded
from repair.imaging.volume import Volume, bounding_box, voxel_indices

DETAIL_MM = 0.7  # detail is what a Gaussian of this width takes away
MOST_GRAIN_HU = 40  # the detail's median size in the lungs; above this, sharpening adds more fragments than airway
MOST_AMOUNT = 1.5
_MARGIN_MM = 15  # so that the network does not see where the sharpening ends


def sharpened(ct: Volume, chest: Chest) -> tuple[Volume, float]:
    """The scan with more detail around the lungs, and how many times its own detail was added."""
    box = bounding_box(chest.region.array, np.ceil(_MARGIN_MM / chest.region.spacing))
    region = chest.region.crop(box)
    corners = ct.nearest_index(region.to_ras(np.array([[0, 0, 0], region.shape]) - 0.5))
    box = tuple(map(slice, corners.min(axis=0), corners.max(axis=0) + 1))
    part = ct.crop(box)
    detail = ndimage.gaussian_filter(part.array, DETAIL_MM / ct.spacing, output=np.float32, truncate=3)
    np.subtract(part.array, detail, out=detail)

    inner = chest.lungs.to_ras(voxel_indices(eroded(chest.lungs.array, 1)))
    grain = np.median(np.abs(part.with_array(detail).at(inner)))
    # In tenths, so that the field of view seldom changes it.
    amount = round(float(np.clip(MOST_GRAIN_HU / max(grain, 1) - 1, 0, MOST_AMOUNT)), 1)
    hu = ct.array.copy()
    for plane, own in zip(hu[box], detail, strict=True):
        plane[:] = np.rint(plane + amount * own).clip(AIR_HU)
    return ct.with_array(hu), amount
