"""Writing a network as a folder that stock nnU-Net v2 can load."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from repair.segment.model import SCOUT

SPACING_MM = np.array([0.8, 0.7, 0.7])
WINDOW_HU = (-1024, 400)
MEAN_HU, STD_HU = -600, 400


def architecture(widths: Sequence[int], norm: str, last_stride: Sequence[int] = (2, 2, 2)) -> dict[str, Any]:
    """The `architecture` entry of the plans for a PlainConvUNet."""
    stages = len(widths)
    return {
        "network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
        "arch_kwargs": {
            "n_stages": stages,
            "features_per_stage": list(widths),
            "conv_op": "torch.nn.modules.conv.Conv3d",
            "kernel_sizes": [[3, 3, 3]] * stages,
            "strides": [[1, 1, 1], *[[2, 2, 2]] * (stages - 2), list(last_stride)],
            "n_conv_per_stage": [2] * stages,
            "n_conv_per_stage_decoder": [2] * (stages - 1),
            "conv_bias": True,
            "norm_op": norm,
            "norm_op_kwargs": {"eps": 1e-5, "affine": True},
            "dropout_op": None,
            "dropout_op_kwargs": None,
            "nonlin": "torch.nn.LeakyReLU",
            "nonlin_kwargs": {"inplace": True},
        },
        "_kw_requires_import": ["conv_op", "norm_op", "dropout_op", "nonlin"],
    }


def write_model_folder(
    folder: Path,
    design: Mapping[str, Any],
    weights: Mapping[str, torch.Tensor],
    patch: Sequence[int],
    scout: torch.Tensor | None = None,
) -> None:
    configuration = {
        "data_identifier": "nnUNetPlans_3d_fullres",
        "preprocessor_name": "DefaultPreprocessor",
        "batch_size": 2,
        "batch_dice": False,
        "patch_size": list(patch),
        "spacing": SPACING_MM.tolist(),
        "normalization_schemes": ["CTNormalization"],
        "use_mask_for_norm": [False],
        "architecture": design,
    }
    for kind, order in (("data", 3), ("seg", 1), ("probabilities", 1)):
        configuration[f"resampling_fn_{kind}"] = "resample_data_or_seg_to_shape"
        # Thick slices are interpolated like the other axes, as in training.
        configuration[f"resampling_fn_{kind}_kwargs"] = {
            "is_seg": kind == "seg",
            "order": order,
            "order_z": 0,
            "force_separate_z": False,
        }
    intensities = {"mean": MEAN_HU, "std": STD_HU, "percentile_00_5": WINDOW_HU[0], "percentile_99_5": WINDOW_HU[1]}
    plans = {
        "dataset_name": "Dataset900_RepAirAirways",
        "plans_name": "nnUNetPlans",
        "image_reader_writer": "SimpleITKIO",
        "transpose_forward": [0, 1, 2],
        "transpose_backward": [0, 1, 2],
        "label_manager": "LabelManager",
        "foreground_intensity_properties_per_channel": {"0": intensities},
        "configurations": {"3d_fullres": configuration},
    }
    dataset = {
        "channel_names": {"0": "CT"},
        "labels": {"background": 0, "airway": 1},
        "numTraining": 6,
        "file_ending": ".nii.gz",
    }
    (folder / "fold_all").mkdir(parents=True, exist_ok=True)
    for name, content in (("plans.json", plans), ("dataset.json", dataset)):
        (folder / name).write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
    checkpoint = {
        "network_weights": dict(weights),
        "trainer_name": "nnUNetTrainer",
        "init_args": {"configuration": "3d_fullres"},
        "inference_allowed_mirroring_axes": (1, 2),
        SCOUT: scout,
    }
    torch.save(checkpoint, folder / "fold_all" / "checkpoint_final.pth")
