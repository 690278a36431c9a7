"""Fitting the gap classifier. A sample's `allowed` labels are a row of booleans, since a decision may leave two."""

from collections.abc import Iterable

import numpy as np
import torch

from repair.case import Case
from repair.gaps.candidates import candidates_along
from repair.gaps.classifier import GapNetwork, mirrored, profiles
from repair.gaps.link import LABELS
from repair.gaps.routes import OPEN_HU, peak_hu
from repair.gaps.sampler import CtSampler
from repair.imaging.volume import Volume
from repair.imaging.voxels import Voxels
from repair.segment.hardware import choose_hardware
from repair.train.gap_samples import NO_SAMPLES, planted_samples
from repair.train.subject import Subject
from repair.tree.centerlines import trace_centerlines

Samples = tuple[np.ndarray, np.ndarray]
"""(n, CHANNELS, POSITIONS) profiles, and (n, 3) allowed labels."""

BATCH = 128
# How much of the training is on each kind: the labels of planted gaps, and then of those that a network left.
_SHARES = np.array([0.27, 0.2, 0.13, 0.1, 0.26, 0.04])
# How far below the samples' own odds each label's logit ends up: fewer real gaps are open or plugged than planted ones.
_CAUTION = torch.tensor([1.6, 0, 1.2])


def joined(parts: Iterable[Samples]) -> Samples:
    samples, allowed = zip(certain(*NO_SAMPLES), *parts, strict=True)
    return np.concatenate(samples, dtype=np.float16), np.concatenate(allowed)


def certain(samples: np.ndarray, labels: np.ndarray) -> Samples:
    """`labels` may also be kinds, from `with_kinds`."""
    return samples.astype(np.float16, copy=False), np.eye(len(LABELS), dtype=bool)[labels % len(LABELS)]


def with_kinds(*pairs: tuple[Samples, Samples]) -> tuple[np.ndarray, np.ndarray]:
    """From pairs of planted and real samples: all their profiles, and each one's place in `_SHARES`."""
    parts = [part for pair in pairs for part in pair]
    samples, allowed = joined(parts)
    first_kinds = np.repeat([0, len(LABELS)] * len(pairs), [len(part[1]) for part in parts])
    return samples, first_kinds + allowed.argmax(axis=1)


def planted(subject: Subject, count: int, rng: np.random.Generator, seen: np.ndarray | None = None) -> Samples:
    """About `count` samples, from the whole tree or from its `seen` points."""
    parts, sampler = list[Samples](), CtSampler(subject.ct, subject.lines.points)
    seen = np.ones(len(subject.lines.points), bool) if seen is None else seen
    while sum(len(allowed) for _, allowed in parts) < count:
        parts.append(certain(*planted_samples(subject, sampler, seen, rng)))
    return joined(parts)


def decided(ct: Volume, case: Case) -> Samples:
    """A reviewer says whether the airway runs on. Where the link meets tissue, either answer may mean a plug."""
    links = [link for link in case.links if link.decision]
    if not links:
        return joined([])
    lines = trace_centerlines(Voxels.of(case.initial))
    candidates, sampler = candidates_along(lines, links), CtSampler(ct, lines.points)
    accepted = np.array([link.decision == "accepted" for link in links])
    meets_tissue = peak_hu(sampler, candidates.routes) > OPEN_HU
    may_be = {"airway": accepted, "parenchyma": ~accepted, "obstruction": meets_tissue}
    return profiles(candidates, sampler), np.column_stack([may_be[label] for label in LABELS])


def balanced(kinds: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`weights`, scaled so that those of each of the `kinds` add up to its share."""
    return weights * _SHARES[kinds] / np.bincount(kinds, weights)[kinds]


def fit(network: GapNetwork, data: Samples, steps: int, rate: float, weights: np.ndarray) -> GapNetwork:
    """Train `network` in place, drawing the samples by `weights`."""
    samples, allowed = map(torch.from_numpy, data)
    odds, half = torch.from_numpy(weights), choose_hardware("cpu").dtype == torch.bfloat16
    optimiser = torch.optim.AdamW(network.train().parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps)
    for step, batch in enumerate(torch.multinomial(odds, steps * BATCH, replacement=True).split(BATCH)):
        inputs = mirrored(samples[batch]) if step % 4 > 1 else samples[batch]
        with torch.autocast("cpu", enabled=half):
            logits = network((inputs.flip(2) if step % 2 else inputs).float())
        logs = (logits.float() + _CAUTION).log_softmax(dim=1)
        loss = -logs.masked_fill(~allowed[batch], -torch.inf).logsumexp(dim=1).mean() - 0.005 * logs.mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return network.eval()
