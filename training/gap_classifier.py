"""Train the gap classifier: `python -m training.gap_classifier WORK_FOLDER`."""

import argparse
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from repair.gaps.classifier import WEIGHTS, GapNetwork
from repair.gaps.link import LABELS
from repair.gaps.sampler import CtSampler
from training import gap_samples
from training.data import SET_ASIDE_SCANS, TRAINING_SCANS, load_mask, load_scan

PER_CLASS = 20_000
ROUNDS_PER_SCANNER = 8
BATCH = 128


def collect(names: tuple[str, ...], per_class: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """At least `per_class` samples of each label."""
    rng = np.random.default_rng(seed)
    subjects = [gap_samples.prepare(load_scan(name), load_mask(name), load_mask(name, "raw")) for name in names]
    drawn, counts = [], np.zeros(len(LABELS), int)
    for visit, subject in enumerate(cycle(subjects)):
        sampler = CtSampler(subject.ct, subject.lines.points)
        if visit // len(subjects) % 4:
            sampler = CtSampler(gap_samples.as_another_scanner(sampler.volume, rng), subject.lines.points)
        for _ in range(ROUNDS_PER_SCANNER):
            drawn.append(gap_samples.draw_samples(subject, sampler, rng))
            counts += np.bincount(drawn[-1][1], minlength=len(LABELS))
        print(dict(zip(LABELS, counts.tolist(), strict=True)), flush=True)
        if counts.min() >= per_class and visit + 1 >= len(subjects):
            break
    samples, labels = (np.concatenate(column) for column in zip(*drawn, strict=True))
    return samples, labels


def balanced(labels: torch.Tensor, per_class: int, weights: torch.Tensor | None = None) -> torch.Tensor:
    """The positions of `per_class` samples of each label, drawn by `weights` or evenly."""
    weights = torch.ones(len(labels)) if weights is None else weights
    return torch.cat([torch.multinomial(weights * (labels == label), per_class) for label in range(len(LABELS))])


@torch.no_grad()
def predict(network: GapNetwork, samples: torch.Tensor) -> torch.Tensor:
    return torch.cat([network(part).softmax(dim=1) for part in samples.split(1024)])


def train(samples: torch.Tensor, labels: torch.Tensor, epochs: int) -> GapNetwork:
    """A quick first network picks out the samples that are hard, and the final one sees more of those."""
    torch.manual_seed(0)
    chosen = balanced(labels, PER_CLASS)
    error = 1 - predict(fit(samples[chosen], labels[chosen], 3), samples)[torch.arange(len(labels)), labels]
    chosen = balanced(labels, PER_CLASS, 0.1 + error)
    return fit(samples[chosen], labels[chosen], epochs)


def fit(samples: torch.Tensor, labels: torch.Tensor, epochs: int) -> GapNetwork:
    network = GapNetwork()
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, epochs * -(-len(labels) // BATCH))
    for _ in range(epochs):
        for step, batch in enumerate(torch.randperm(len(labels)).split(BATCH)):
            inputs = samples[batch].flip(2) if step % 2 else samples[batch]
            loss = functional.cross_entropy(network(inputs), labels[batch], label_smoothing=0.01)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
    return network.eval()


def cached(path: Path, names: tuple[str, ...], per_class: int, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    if not path.exists():
        samples, labels = collect(names, per_class, seed)
        np.savez(path, samples=samples, labels=labels)
    with np.load(path) as saved:
        return torch.from_numpy(saved["samples"]), torch.from_numpy(saved["labels"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help=f"takes the samples and {WEIGHTS.name}")
    parser.add_argument("--epochs", type=int, default=15)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    trained = train(*cached(arguments.work / "training.npz", TRAINING_SCANS, PER_CLASS, 0), arguments.epochs)
    torch.save(trained.state_dict(), arguments.work / WEIGHTS.name)

    unseen, truth = cached(arguments.work / "set_aside.npz", SET_ASIDE_SCANS, 1000, 1)
    confusion = torch.bincount(3 * truth + predict(trained, unseen).argmax(dim=1), minlength=9).reshape(3, 3)
    print(f"On the scans set aside, true class by row and predicted by column, {LABELS}:\n{confusion.numpy()}")
