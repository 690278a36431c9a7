"""Reading nnU-Net checkpoints without running pickled code."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch

from repair.errors import InputError


def _numpy_values() -> list[Any]:
    """nnU-Net's trainer logs NumPy scalars and arrays, which NumPy 1 and 2 pickle under different names."""
    builders = {"scalar": np.float64(0).__reduce__()[0], "_reconstruct": np.zeros(0).__reduce__()[0]}
    named = [
        (builder, f"numpy.{core}.multiarray.{name}") for name, builder in builders.items() for core in ("core", "_core")
    ]
    return [*named, np.ndarray, np.dtype, *{type(np.dtype(code)) for code in "?bBhHiIlLqQefd"}]


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with torch.serialization.safe_globals(_numpy_values()):
            checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, IndexError) as error:
        raise InputError(
            f"{path} is damaged, or holds Python objects beyond tensors and numbers, which could run code"
        ) from error
    # The optimiser's state is as large as the weights, and of no use here.
    return {key: value for key, value in checkpoint.items() if key != "optimizer_state"}
