"""A stream of training batches. Drawing a patch takes a core far longer than a GPU takes to learn from it."""

import os
from collections.abc import Iterator

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from training.labels import Subject
from training.patches import draw_patch

FRESH, SIDE = 4, 64
_REMEMBERED = 2048


class _Patches(Dataset[np.ndarray]):
    def __init__(self, subjects: list[Subject]) -> None:
        self._subjects = subjects
        self._odds = np.sqrt([subject.lines.steps_mm.sum() for subject in subjects])  # a deep tree has more to teach

    def __getitem__(self, index: int) -> np.ndarray:
        rng = np.random.default_rng([5, index])
        subject = self._subjects[rng.choice(len(self._odds), p=self._odds / self._odds.sum())]
        return draw_patch(subject, SIDE, rng).astype(np.float16)


def batches(subjects: list[Subject], steps: range, repeats: int, device: torch.device) -> Iterator[torch.Tensor]:
    """For each step, `FRESH` new patches, and `repeats` earlier ones mirrored in plane."""
    indices = range(steps.start * FRESH, steps.stop * FRESH)
    workers = (os.cpu_count() or 1) - 1
    loader = DataLoader(
        _Patches(subjects),
        FRESH,
        sampler=indices,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,  # otherwise each worker gets its own copy of the scans
        pin_memory=device.type == "cuda",
    )
    earlier, rng = list[torch.Tensor](), np.random.default_rng(steps.start)
    for fresh in loader:
        fresh = fresh.to(device, non_blocking=True)
        earlier = [*earlier, *fresh][-_REMEMBERED if repeats else -FRESH :]
        axes = [axis for axis in (2, 3) if rng.random() < 0.5]
        again = [earlier[index].flip(axes) for index in rng.integers(len(earlier), size=repeats)]
        yield torch.stack([*fresh, *again]).float()
