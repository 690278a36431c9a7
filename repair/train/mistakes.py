"""Samples from the gaps and the false specks that the built-in network really leaves. No decoy is as misleading."""

import copy
from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from repair.gaps.sampler import CtSampler
from repair.gaps.threads import LENIENCE, mended
from repair.imaging.volume import Volume
from repair.imaging.voxels import Voxels
from repair.segment.hardware import Hardware
from repair.segment.model import Model
from repair.segment.runner import Prediction, default_step, segment
from repair.train.classifier import Samples, certain, joined, planted
from repair.train.damage import plug_densities, plugged, random_cuts, with_thick_walls
from repair.train.gap_samples import real_samples
from repair.train.scanners import as_another_scanner, coarser
from repair.train.subject import Subject

_STRICT = -1.5  # of the logit: it breaks airways where the network is least sure of them
_POINTS_PER_PLUG = 130


@dataclass(frozen=True)
class Segmenter:
    """The built-in network, or one of its design."""

    model: Model
    hardware: Hardware

    def predict(self, ct: Volume, region: Volume, lenience: float = 0) -> Prediction:
        """With `lenience` added to the network's logit."""
        model = copy.deepcopy(self.model)
        add_to_logit(model.folds[0], lenience)
        if model.scout is not None:
            model.scout[-1] += lenience  # or it would pass over the faint fragments that lenience is for
        return segment(ct, region, model, self.hardware, default_step(model))

    def masks(self, subject: Subject, rng: np.random.Generator) -> list[Voxels]:
        """From one pass: the mask as a run has it, a strict one and a lenient one."""
        prediction = self.predict(subject.ct, subject.region, rng.uniform(-0.3, 1.3))
        lenient = prediction.likely(LENIENCE)
        return [mended(subject.ct, prediction.mask, lenient), prediction.likely(_STRICT), lenient]

    def samples(self, subject: Subject, count: int, rng: np.random.Generator) -> tuple[Samples, Samples]:
        """About `count` planted where the network sees the tree, since no other gap can arise; and the real ones."""
        masks, sampler = self.masks(subject, rng), CtSampler(subject.ct, subject.possible.data)
        real = joined(certain(*real_samples(subject, sampler, mask, rng)) for mask in masks)
        return planted(subject, count, rng, subject.seen_in(masks[0])), real


def worse_copy(subject: Subject, rng: np.random.Generator, grainy: bool = False) -> Subject:
    """With a few plugs, on another scanner, and mostly shrunk: airways that are known then look like the thinnest."""
    lines = subject.lines
    if rng.random() < 0.5:
        subject = replace(subject, ct=with_thick_walls(subject.ct, lines, rng))
    cuts = random_cuts(lines, np.ones(len(lines.points), bool), rng)
    plugs = [cut for cut in cuts if 3 <= len(cut) <= 20 and lines.radii[cut[0]] > 0.9]
    plugs = plugs[: len(lines.points) // _POINTS_PER_PLUG]
    with plugged(subject.ct, subject, plugs, rng):
        factor = rng.uniform(1.15, 1.7) if rng.random() < 2 / 3 else 1
        small = subject.shrunk(factor)
        ct = as_another_scanner(coarser(small.ct, factor, rng), rng, grainy)
    return replace(small, ct=ct, plug_hu=plug_densities(small, plugs, CtSampler(ct, small.lines.points)))


def add_to_logit(network: nn.Module, amount: float) -> None:
    network.get_parameter("decoder.seg_layers.2.bias").data[1] += amount
