"""nnU-Net's spline resampling, as one matrix product an axis.

Tensor-product splines separate by axis, so this gives the values of scikit-image's `resize`, which nnU-Net calls,
many times faster, and can compute just one part of the output.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from nnunetv2.configuration import ANISO_THRESHOLD
from nnunetv2.preprocessing.resampling.default_resampling import determine_do_sep_z_and_axis
from scipy import ndimage

from repair.errors import InputError


def axis_orders(
    configuration: Mapping[str, Any], kind: str, old_spacing: np.ndarray, new_spacing: np.ndarray
) -> list[int]:
    """The spline order that the plans ask for along each axis; `kind` is "data" or "probabilities"."""
    function, settings = configuration[f"resampling_fn_{kind}"], configuration[f"resampling_fn_{kind}_kwargs"]
    if function == "resample_data_or_seg_to_shape":
        orders, order_z = [settings.get("order", 3)] * 3, settings.get("order_z", 0)
    elif function == "resample_torch_fornnunet":
        orders, order_z = [1] * 3, 0
    else:
        raise InputError(f"the model's plans resample with {function}, which is not one of nnU-Net's usual two")
    forced, ratio = settings.get("force_separate_z"), settings.get("separate_z_anisotropy_threshold", ANISO_THRESHOLD)
    thick_slices, axis = determine_do_sep_z_and_axis(forced, old_spacing, new_spacing, ratio)
    if thick_slices:
        orders[axis] = order_z
    return orders


@lru_cache(64)
def interpolation_matrix(old: int, new: int, order: int) -> np.ndarray:
    """The (new, old) weights that resample a line of voxels between the same outer edges."""
    return sampling_matrix(old, (np.arange(new) + 0.5) * (old / new) - 0.5, order)


def sampling_matrix(size: int, positions: np.ndarray, order: int) -> np.ndarray:
    """The weights that give a line of `size` voxels at fractional `positions`.

    Beyond its ends they are zero, which is how nnU-Net pads a small scan.
    """
    weights = [ndimage.map_coordinates(impulse, [positions], order=order, mode="nearest") for impulse in np.eye(size)]
    matrix = np.array(weights, np.float32).T
    matrix[np.abs(matrix) < 1e-6] = 0  # the far tails are denormal numbers, which are slow
    matrix[(positions < -0.5) | (positions > size - 0.5)] = 0
    return matrix


def support(matrix: np.ndarray) -> slice:
    """The columns that the rows of `matrix` draw on."""
    used = np.flatnonzero(matrix.any(axis=0))
    return slice(int(used[0]), int(used[-1]) + 1)


def resample(array: torch.Tensor, matrices: Sequence[np.ndarray]) -> torch.Tensor:
    """Apply one (new, old) matrix to each axis of a float32 3D tensor."""
    for axis in sorted(range(3), key=lambda axis: len(matrices[axis]) / array.shape[axis]):
        matrix = torch.from_numpy(np.ascontiguousarray(matrices[axis]))
        if axis == 0:
            array = (matrix @ array.flatten(1)).unflatten(1, array.shape[1:])
        else:
            array = matrix @ array if axis == 1 else array @ matrix.T
    return array
