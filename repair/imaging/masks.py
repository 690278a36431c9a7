"""Fitting a mask that came from elsewhere to its CT."""

import numpy as np

from repair.errors import InputError
from repair.imaging.volume import Volume


def mask_on_grid(mask: Volume, ct: Volume) -> tuple[Volume, list[str]]:
    """And a warning if it had to be resampled."""
    turned = mask.oriented(ct.affine)
    if turned.same_grid(ct):
        return ct.with_array(turned.array), []
    resampled = mask.resampled_like(ct)
    if mask.array.any() and not resampled.array.any():
        raise InputError("the mask lies outside the CT: their headers do not place them in the same space")
    return resampled, ["The mask was on another grid than the CT, and was resampled to it."]


def on_own_scan(mask: Volume, ct: Volume, scan: str) -> Volume:
    """A case's mask in the axis order of the CT that it was made from. A refusal calls that CT `scan`."""
    mask = mask.oriented(ct.affine)
    if not mask.same_grid(ct):
        raise InputError(f"the case was not made from {scan}: their grids differ")
    return mask


def check_in_air(points: np.ndarray, ct: Volume) -> None:
    """`points` are an airway mask's, in RAS."""
    if np.median(ct.at(points)) > -500:
        raise InputError("the airways do not lie in air in the CT, so it is another scan or a header is wrong")
