"""Loading an nnU-Net v2 model folder through nnunetv2's own plans and architectures."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nnunetv2.preprocessing.normalization import default_normalization_schemes as schemes
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans
from nnunetv2.utilities.label_handling.label_handling import LabelManager
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager

from repair.errors import InputError
from repair.imaging.volume import LPS, RAS
from repair.segment.checkpoint import find_checkpoint, read_checkpoint

SCOUT = "repair_scout"  # its key in a checkpoint
_BUILT_IN_SLICE_MM = 2.5  # the thickest among the scans that it learned from
_FOLDS = "fold_[0-9]*", "fold_all"
# nnU-Net imports and calls whatever the plans name, so a plans file could run code. Only these may be named.
_ALLOWED_CLASSES = {
    name: f"{module}.{name}"
    for module, names in {
        "dynamic_network_architectures.architectures.unet": "PlainConvUNet ResidualEncoderUNet ResidualUNet",
        "dynamic_network_architectures.building_blocks.residual": "BasicBlockD BottleneckD",
        "torch.nn": "Conv2d Conv3d InstanceNorm2d InstanceNorm3d BatchNorm2d BatchNorm3d Dropout Dropout2d Dropout3d "
        "LeakyReLU ReLU PReLU ELU GELU SiLU Mish",
    }.items()
    for name in names.split()
}


@dataclass(frozen=True)
class Lumen:
    """Which of `count` scores stand for the airway lumen, and which compete with it."""

    channels: list[int]
    rivals: list[int]
    count: int
    regions: bool

    def over_background(self, logits: torch.Tensor) -> torch.Tensor:
        """(channel, ...) logits as scores against a background of zero, which then needs no channel of its own."""
        return logits if self.regions else logits[1:] - logits[:1]

    def chosen(self, scores: torch.Tensor) -> torch.Tensor:
        """Where nnU-Net would write a lumen label, given the scores of `over_background`."""
        own = scores[self.channels].amax(dim=0)
        if not self.rivals:
            return own > 0
        rival = scores[self.rivals].amax(dim=0)
        return (own > 0) & (rival <= 0 if self.regions else rival < own)


@dataclass(frozen=True)
class Model:
    """`directions` are those of the i, j and k axes of the array that the networks expect.

    Only the built-in network's recipe makes a `scout`; see `ScoutedDecoder`. Only of that network is it known what
    slices it can read: thicker ones are shown to it as if they were `thickest_slice_mm`.
    """

    sha256: str
    configuration: ConfigurationManager
    normalisation: schemes.ImageNormalization
    directions: np.ndarray
    folds: list[torch.nn.Module]
    lumen: Lumen
    mirror_axes: tuple[int, ...]
    scout: torch.Tensor | None
    thickest_slice_mm: float

    @property
    def window_independent(self) -> bool:
        """Instance norm makes each voxel depend on its whole window; batch norm does not."""
        arguments = self.configuration.network_arch_init_kwargs
        return "InstanceNorm" not in str(arguments["norm_op"]) and not arguments.get("squeeze_excitation")


def load_model(folder: Path, lumen_label: str | None = None) -> Model:
    """`folder` holds plans.json, dataset.json and the folds. The trainer's class is never imported."""
    try:
        return _load(folder, lumen_label)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError, AssertionError) as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        raise InputError(f"{folder} is not a whole nnU-Net v2 model ({cause})") from error


def _load(folder: Path, lumen_label: str | None) -> Model:
    descriptions = [folder / "plans.json", folder / "dataset.json"]
    plans_json, dataset = (json.loads(path.read_bytes()) for path in descriptions)
    plans = PlansManager(plans_json)
    numbered, whole = (sorted(filter(None, map(find_checkpoint, folder.glob(name)))) for name in _FOLDS)
    if not (paths := numbered or whole):
        raise InputError(f"{folder} has no fold_*/checkpoint_final.pth or .safetensors")
    checkpoints = [read_checkpoint(path) for path in paths]

    configuration = plans.get_configuration(checkpoints[0]["init_args"]["configuration"])
    if configuration.previous_stage_name:
        raise InputError(f"{folder} is the second stage of a cascade; use the 3d_fullres or 3d_lowres model instead")
    if len(configuration.normalization_schemes) != 1:
        raise InputError(f"{folder} expects {len(configuration.normalization_schemes)} input channels, not one CT")
    if configuration.preprocessor_name != "DefaultPreprocessor":
        raise InputError(f"{folder} needs a preprocessor of its own, {configuration.preprocessor_name}")
    if checkpoints[0].get("trainer_name") == "nnUNetTrainerBN":  # it swaps the norm, and leaves the plans as they are
        norm = f"BatchNorm{len(configuration.patch_size)}d"
        configuration.network_arch_init_kwargs.update(norm_op=norm, norm_op_kwargs={"eps": 1e-5, "affine": True})
    labels = LabelManager(dataset["labels"], dataset.get("regions_class_order"))
    scheme = {known.__name__: known for known in schemes.ImageNormalization.__subclasses__()}
    normalisation = scheme[configuration.normalization_schemes[0]](
        use_mask_for_norm=False, intensityproperties=plans.foreground_intensity_properties_per_channel["0"]
    )

    digest = hashlib.sha256()
    for path in descriptions + paths:
        digest.update(path.read_bytes())
    return Model(
        digest.hexdigest(),
        configuration,
        normalisation,
        _directions(plans),
        [_network(configuration, labels.num_segmentation_heads, saved["network_weights"]) for saved in checkpoints],
        _lumen(labels, lumen_label),
        tuple(checkpoints[0].get("inference_allowed_mirroring_axes") or ()),
        checkpoints[0].get(SCOUT) if len(checkpoints) == 1 else None,
        _BUILT_IN_SLICE_MM if SCOUT in checkpoints[0] else np.inf,
    )


def _network(configuration: ConfigurationManager, outputs: int, weights: dict[str, Any]) -> torch.nn.Module:
    imported = configuration.network_arch_init_kwargs_req_import
    arguments = {
        key: _allowed(value) if key in imported and value is not None else value
        for key, value in configuration.network_arch_init_kwargs.items()
    }
    name = _allowed(configuration.network_arch_class_name)
    network: torch.nn.Module = get_network_from_plans(
        name, arguments, imported, 1, outputs, allow_init=False, deep_supervision=False
    )
    network.load_state_dict(weights)
    return network.eval().requires_grad_(False)


def _allowed(dotted_name: str) -> str:
    name = dotted_name.rpartition(".")[2]
    if name not in _ALLOWED_CLASSES:
        raise InputError(f"the model's plans name {dotted_name}, which is not one of nnU-Net's U-Nets or their layers")
    return _ALLOWED_CLASSES[name]


def _directions(plans: PlansManager) -> np.ndarray:
    """Without a reorienting reader, a model saw scans as stored, which for CT is nearly always LPS."""
    reorients = plans.plans["image_reader_writer"].endswith("WithReorient")
    total_segmentator = plans.dataset_name.startswith("Dataset117_lung_airways")  # reorients before it calls nnU-Net
    return (RAS if reorients or total_segmentator else LPS)[:, [2 - axis for axis in plans.transpose_forward[::-1]]]


def _lumen(labels: LabelManager, wanted: str | None) -> Lumen:
    values = {name: value for name, value in labels.label_dict.items() if name not in ("background", "ignore")}
    if wanted is not None:
        names = [name for name, value in values.items() if wanted.casefold() in (name.casefold(), str(value))]
    elif len(values) == 1:
        names = list(values)
    else:
        usable = [name for name in values if not re.search("wall|arter|vein|vessel|aort|oesoph|esoph", name, re.I)]
        names = [name for name in usable if "lumen" in name.lower()]
        names = names or [name for name in usable if re.search("airway|trachea|bronch", name, re.I)]
    if not names:
        raise InputError(
            f"cannot tell which of the model's labels is the airway lumen: pass --lumen with one of {list(values)}"
        )

    channels = [list(values).index(name) if labels.has_regions else int(np.squeeze(values[name])) - 1 for name in names]
    count = labels.num_segmentation_heads - (not labels.has_regions)
    # Regions are painted in order, so only a later one can overwrite the lumen.
    rivals = [
        channel for channel in range(max(channels) if labels.has_regions else 0, count) if channel not in channels
    ]
    return Lumen(channels, rivals, count, labels.has_regions)
