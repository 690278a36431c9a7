"""From folders of scans, masks and reviewed cases to a model folder that `--model` takes."""

import hashlib
import math
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from repair.case import is_empty, read_inputs
from repair.cohort.finding import find_cases
from repair.cohort.pairing import masks_in, pair, scans_in
from repair.errors import InputError, naming
from repair.gaps.classifier import WEIGHTS, load_classifier
from repair.gaps.pieces import Pieces
from repair.imaging.chest import find_chest
from repair.imaging.files import read_mask, read_scan
from repair.imaging.masks import check_in_air, mask_on_grid, on_own_scan
from repair.imaging.volume import Volume
from repair.progress import Listener, Steps
from repair.replacing import replacing
from repair.segment.catalog import BUILT_IN_FOLDER
from repair.segment.hardware import choose_hardware
from repair.segment.model import load_model
from repair.train import classifier
from repair.train.dataset import write_description, write_subject
from repair.train.mistakes import Segmenter, worse_copy
from repair.train.network import train_network
from repair.train.subject import in_lungs, prepare

Pairs = Mapping[str, tuple[Path, Path]]
_NETWORK_FILES = ("dataset.json", "fold_all/checkpoint_final.pth", "plans.json")  # the last marks a finished model
_DECISIONS_SHARE, _MOST_REPEATS = 0.2, 30  # of the classifier's batches; and how far one sample may outweigh the usual
_PASSES = 3  # more would wear away what the built-in classifier knows of thin branches
_SAMPLES_PER_COPY = 5000  # for so many, the built-in network segments a worse copy of a scan


@dataclass(frozen=True)
class Plan:
    """The defaults are the paper's. With 0 `steps`, the built-in network is kept and only the classifier learns."""

    steps: int = 250_000
    gpu_gb: float = 8
    link_samples: int = 60_000
    device: str = "auto"

    def __post_init__(self) -> None:
        if self.steps < 0 or self.link_samples < 100 or not self.gpu_gb > 0:
            raise InputError("expected 0 steps or more, 100 link samples or more, and GPU memory above 0")


@dataclass(frozen=True)
class Trained:
    scans: int
    decisions: int


PAPER = Plan()


def train(
    scans: str | Path,
    masks: str | Path,
    output: str | Path,
    reviewed: str | Path | None = None,
    plan: Plan = PAPER,
    listener: Listener | None = None,
    warn: Callable[[list[str]], None] = lambda warnings: None,
) -> Trained:
    """A second call with the same arguments resumes. `output` holds copies of the scans until training ends."""
    output, steps, device = Path(output), Steps(listener), choose_hardware(plan.device).device
    found = scans_in(Path(scans))
    labelled, unpaired = pair(found, masks_in(Path(masks)))
    warnings = [f"{name} has no partner, and is left out." for name in unpaired]
    cases: Pairs = {}
    if reviewed:
        cases, unpaired = pair(found, find_cases([Path(reviewed)]))
        warnings += [f"The case {name} has no scan, and is left out." for name in unpaired if name not in found]
    work = _work_folder(output, labelled, plan)
    warn(warnings)  # now, and not after days

    with steps.step("decisions"):
        decisions = classifier.joined(_decisions(cases))
    if not _has_samples(work):
        with steps.step("prepare") as advance, replacing(work / "samples.npz") as path, path.open("wb") as file:
            samples, kinds = _prepare(labelled, work / "raw", plan, advance)
            np.savez(file, samples=samples, kinds=kinds)
    with steps.step("links"), np.load(work / "samples.npz") as saved:
        _fit_classifier(saved["samples"], saved["kinds"], decisions, output / WEIGHTS.name)
    with steps.step("network"):
        network = train_network(work, plan.steps, plan.gpu_gb, device) if plan.steps else BUILT_IN_FOLDER
    (output / "fold_all").mkdir(exist_ok=True)
    for name in _NETWORK_FILES:
        shutil.copyfile(network / name, output / name)
    shutil.rmtree(work)
    return Trained(len(labelled), len(decisions[1]))


def _work_folder(output: Path, labelled: Pairs, plan: Plan) -> Path:
    """It is named after the job, so that another job cannot resume from it. A job that had not begun is dropped."""
    files = [(name, [path.stat().st_size for path in paths]) for name, paths in labelled.items()]
    job = repr((files, plan.steps, plan.gpu_gb, plan.link_samples))
    work = output / f"training-{hashlib.sha256(job.encode()).hexdigest()[:12]}"
    for other in output.glob("training-" + "[0-9a-f]" * 12):
        if other != work and not (other / "samples.npz").exists():
            shutil.rmtree(other)
    if not work.is_dir() and not is_empty(output):
        raise InputError(f"{output} holds a model, other files, or training with other inputs; choose a new folder")
    work.mkdir(parents=True, exist_ok=True)
    return work


def _has_samples(work: Path) -> bool:
    """A job begun under an earlier classifier makes its samples again, and keeps its network's progress."""
    if not (work / "samples.npz").exists():
        return False
    with np.load(work / "samples.npz") as saved:
        return "kinds" in saved


def _decisions(cases: Pairs) -> Iterator[classifier.Samples]:
    for name, (scan, folder) in cases.items():
        with naming(name):
            case = read_inputs(folder)
            if any(link.decision for link in case.links):
                ct = read_scan(scan).ct
                on_own_scan(case.initial, ct, "the scan of its name")
                yield classifier.decided(ct, case)


def _prepare(labelled: Pairs, raw: Path, plan: Plan, advance: Callable[[float], None]) -> tuple[np.ndarray, np.ndarray]:
    """Each scan is read once, for the classifier's samples and for nnU-Net's dataset."""
    parts, rng = list[tuple[classifier.Samples, classifier.Samples]](), np.random.default_rng(0)
    segmenter = Segmenter(load_model(BUILT_IN_FOLDER), choose_hardware(plan.device))
    copied = np.linspace(1, len(labelled), math.ceil(plan.link_samples / _SAMPLES_PER_COPY)).round().tolist()
    own, in_copy = plan.link_samples // 2 // len(labelled), plan.link_samples // 2 // len(copied)
    for number, (name, (scan, mask_file)) in enumerate(labelled.items(), 1):
        with naming(name):
            ct = read_scan(scan).ct
            mask = mask_on_grid(read_mask(mask_file), ct)[0]
            check_in_air(Pieces(mask).voxels.points, ct)
            parts += _samples(ct, mask, segmenter, own, [in_copy] * copied.count(number), rng)
        if plan.steps:
            write_subject(ct, mask, number, raw)
        advance(number / len(labelled))
    if plan.steps:
        write_description(len(labelled), raw)
    return classifier.with_kinds(*parts)


def _samples(
    ct: Volume, mask: Volume, segmenter: Segmenter, planted: int, in_copies: list[int], rng: np.random.Generator
) -> Iterator[tuple[classifier.Samples, classifier.Samples]]:
    """On planted gaps alone, the classifier would unlearn what a network's false specks look like."""
    chest = find_chest(ct)
    subject = prepare(ct, chest, mask, in_lungs(segmenter.predict(ct, chest.region).mask, chest) if in_copies else mask)
    yield classifier.planted(subject, planted, rng), classifier.joined([])
    for count in in_copies:
        yield segmenter.samples(worse_copy(subject, rng), count, rng)


def _fit_classifier(samples: np.ndarray, kinds: np.ndarray, decisions: classifier.Samples, path: Path) -> None:
    torch.manual_seed(0)
    counts = [len(kinds), len(decisions[1])]
    by_kind = np.minimum(counts[0] * classifier.balanced(kinds, np.ones(counts[0])), _MOST_REPEATS)
    weight = min(_DECISIONS_SHARE / (1 - _DECISIONS_SHARE) * by_kind.sum() / max(counts[1], 1), _MOST_REPEATS)
    weights = np.append(by_kind, np.full(counts[1], max(weight, 1)))
    steps = max(_PASSES * sum(counts) // classifier.BATCH, 20)
    data = classifier.joined([classifier.certain(samples, kinds), decisions])
    torch.save(classifier.fit(load_classifier(), data, steps, 1e-3, weights).state_dict(), path)
