"""Samples from the gaps and the false specks that the built-in network really leaves. No decoy is as misleading."""

import copy
from dataclasses import dataclass

import numpy as np
from torch import nn

from repair.gaps.sampler import CtSampler
from repair.imaging.chest import Chest
from repair.imaging.volume import Volume
from repair.imaging.voxels import Voxels
from repair.segment.hardware import Hardware
from repair.segment.model import Model
from repair.segment.runner import default_step, segment
from repair.train.classifier import Samples, certain
from repair.train.gap_samples import Subject, real_samples
from repair.train.scanners import as_another_scanner

_MOST_LENIENCE = 2


@dataclass(frozen=True)
class Segmenter:
    """The built-in network, or one of its design, set to work on one patient's `chest`."""

    chest: Chest
    model: Model
    hardware: Hardware

    def mask(self, ct: Volume, lenience: float = 0) -> Volume:
        """The network's mask with `lenience` added to its logit."""
        model = copy.deepcopy(self.model)
        add_to_logit(model.folds[0], lenience)
        return segment(ct, self.chest.region, model, self.hardware, default_step(model)).mask

    def mistakes(self, subject: Subject, ct: Volume, rng: np.random.Generator) -> Samples:
        """From one lenient pass over a worse copy of `ct`."""
        worse = as_another_scanner(ct, rng)
        mask = self.mask(worse, rng.uniform(0, _MOST_LENIENCE))
        return certain(*real_samples(subject, CtSampler(worse, subject.possible.data), mask, rng))


def add_to_logit(network: nn.Module, amount: float) -> None:
    network.get_parameter("decoder.seg_layers.2.bias").data[1] += amount


def around_lungs(ct: Volume, chest: Chest) -> CtSampler:
    return CtSampler(ct, chest.region.to_ras(np.argwhere(chest.region.array)))


def in_lungs(mask: Volume, chest: Chest) -> Volume:
    """What a network finds there may be airway although the labels lack it. Elsewhere it is not."""
    voxels = Voxels.of(mask)
    return voxels.subset(chest.lungs.at(voxels.points)).to_mask()
