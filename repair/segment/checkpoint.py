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


def find_checkpoint(fold: Path, which: str = "final") -> Path | None:
    """nnU-Net writes safetensors from 2.9 on, and prefers those to a pickle beside them."""
    return next(filter(Path.is_file, (fold / f"checkpoint_{which}.{form}" for form in ("safetensors", "pth"))), None)


def read_checkpoint(path: Path) -> dict[str, Any]:
    checkpoint = _read_safetensors(path) if path.suffix == ".safetensors" else _read_pickle(path)
    # The optimiser's state is as large as the weights, and of no use here.
    return {key: value for key, value in checkpoint.items() if key != "optimizer_state"}


def _read_safetensors(path: Path) -> dict[str, Any]:
    try:
        from nnunetv2.utilities.checkpoints import load_checkpoint_file
        from safetensors import SafetensorError
    except ImportError as error:
        raise InputError(f"{path} needs nnunetv2 2.9 or later: pip install --upgrade nnunetv2") from error
    try:
        return load_checkpoint_file(str(path))
    except SafetensorError as error:
        raise InputError(f"{path} is damaged ({error})") from error


def _read_pickle(path: Path) -> dict[str, Any]:
    try:
        with torch.serialization.safe_globals(_numpy_values()):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, IndexError) as error:
        raise InputError(
            f"{path} is damaged, or holds Python objects beyond tensors and numbers, which could run code"
        ) from error
