"""Train the built-in gap classifier further: `python -m training.gap_classifier WORK_FOLDER`.

It learns from gaps planted in the training scans' trees, and from those that networks really leave there.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

from repair.gaps.classifier import WEIGHTS, load_classifier
from repair.gaps.sampler import CtSampler
from repair.imaging.chest import find_chest
from repair.imaging.voxels import Voxels
from repair.segment.catalog import BUILT_IN, find_model
from repair.segment.hardware import choose_hardware
from repair.segment.model import load_model
from repair.train.classifier import Samples, balanced, certain, fit, planted, with_kinds
from repair.train.gap_samples import real_samples
from repair.train.mistakes import Segmenter, worse_copy
from repair.train.subject import Subject, in_lungs, prepare
from training.data import TRAINING_SCANS, load_mask, load_scan
from training.disease import with_dense_lung, with_emphysema

COPIES, PLANTED = 16, 3500  # of each scan; and samples in each copy
STEPS = 4000  # five times as many do no better on the scans set aside


@dataclass(frozen=True)
class Source:
    """A scan to make copies of. `lumen` lies on its subject's grid, and `single_pass` is the baseline's mask."""

    name: str
    subject: Subject
    lumen: np.ndarray
    single_pass: Voxels


@cache
def segmenter(model: str) -> Segmenter:
    return Segmenter(load_model(find_model(model)), choose_hardware())


def source_of(model: str, name: str) -> Source:
    """Trust what the network joins to the consensus, and doubt what else it or the baseline finds."""
    ct, consensus, single_pass = load_scan(name), load_mask(name), load_mask(name, "raw")
    chest = find_chest(ct)
    found = ct.with_array(segmenter(model).predict(ct, chest.region).mask.array | consensus.array)
    subject = prepare(ct, chest, found, in_lungs(ct.with_array(found.array | single_pass.array), chest))
    return Source(name, subject, found.resampled_like(subject.ct).array, Voxels.of(single_pass))


def write_samples(model: str, source: Source, copy: int, path: Path) -> None:
    """Copy 0 is the scan as it is, with the baseline's mask for its real gaps."""
    subject, rng = source.subject, np.random.default_rng([*source.name.encode(), copy])
    if copy == 0:
        real = real_samples(subject, CtSampler(subject.ct, subject.possible.data), source.single_pass, rng)
        parts = planted(subject, 3 * PLANTED, rng), certain(*real)
    else:
        grainy = copy % 3 == 0
        patient = _diseased(source, rng) if rng.random() < (0.6 if grainy else 0.4) else subject
        parts = segmenter(model).samples(worse_copy(patient, rng, grainy), PLANTED, rng)
    samples, kinds = with_kinds(parts)
    np.save(path, samples)
    np.save(path.with_suffix(".kinds.npy"), kinds)
    print(source.name, copy, np.bincount(kinds), flush=True)


def _diseased(source: Source, rng: np.random.Generator) -> Subject:
    spared = ndimage.maximum_filter(source.lumen, 3).astype(np.float32)
    hu = with_emphysema(with_dense_lung(source.subject.ct.array, spared, rng), spared, rng)
    return replace(source.subject, ct=source.subject.ct.with_array(hu))


def write_all(model: str, work: Path) -> list[Path]:
    """Copies that `work` already holds are kept."""
    work.mkdir(parents=True, exist_ok=True)
    paths = {(name, copy): work / f"{name}-{copy}.npy" for name, copy in product(TRAINING_SCANS, range(COPIES + 1))}
    missing = {key: path for key, path in paths.items() if not path.with_suffix(".kinds.npy").exists()}
    with ProcessPoolExecutor(None, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        sources = {each.name: each for each in pool.map(partial(source_of, model), {name for name, _ in missing})}
        jobs = [pool.submit(write_samples, model, sources[name], copy, path) for (name, copy), path in missing.items()]
        for job in jobs:
            job.result()
    return list(paths.values())


def read_samples(paths: list[Path]) -> tuple[Samples, np.ndarray]:
    """Also their weights. A copy counts by the root of its samples of a kind, or the noisiest would drown the rest."""
    by_copy = [np.load(path.with_suffix(".kinds.npy")) for path in paths]
    kinds, weights = np.concatenate(by_copy), np.concatenate([np.bincount(each)[each] ** -0.5 for each in by_copy])
    samples = certain(np.concatenate([np.load(path, mmap_mode="r") for path in paths]), kinds)
    return samples, balanced(kinds, weights)


def main(work: Path, model: str) -> None:
    samples, weights = read_samples(write_all(model, work))
    torch.manual_seed(0)
    torch.save(fit(load_classifier(), samples, STEPS, 2e-3, weights).state_dict(), work / WEIGHTS.name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help=f"takes the samples and {WEIGHTS.name}")
    parser.add_argument("--model", default=BUILT_IN, help="the network whose gaps it is to judge")
    main(**vars(parser.parse_args()))
