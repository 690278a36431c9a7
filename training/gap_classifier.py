"""Train the gap classifier: `python -m training.gap_classifier WORK_FOLDER`.

It learns from gaps planted in the training scans' trees, and from those that networks really leave there.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

from repair.gaps.classifier import WEIGHTS, GapNetwork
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

COPIES, PLANTED = 18, 3500  # of each scan; and samples in each copy
STEPS = 24_000


def write_samples(name: str, seed: int, segmenter: Segmenter, work: Path) -> None:
    """Copy 0 is the scan as it is, with the baseline's mask for its real gaps. Copies in `work` are kept."""
    if not (missing := [copy for copy in range(COPIES + 1) if not (work / f"{name}-{copy}.kinds.npy").exists()]):
        return
    ct, consensus, single_pass = load_scan(name), load_mask(name), load_mask(name, "raw")
    chest = find_chest(ct)
    # Trust what the network joins to the consensus, and doubt what else it or the baseline finds.
    found = ct.with_array(segmenter.predict(ct, chest.region).mask.array | consensus.array)
    subject = prepare(ct, chest, found, in_lungs(ct.with_array(found.array | single_pass.array), chest))
    lumen = ndimage.maximum_filter(found.resampled_like(subject.ct).array, 3).astype(np.float32)
    for copy in missing:
        rng = np.random.default_rng([seed, copy])
        if copy == 0:
            real = real_samples(subject, CtSampler(ct, subject.possible.data), Voxels.of(single_pass), rng)
            parts = planted(subject, 3 * PLANTED, rng), certain(*real)
        else:
            grainy = copy % 3 == 0
            patient = _diseased(subject, lumen, rng) if rng.random() < (0.6 if grainy else 0.4) else subject
            parts = segmenter.samples(worse_copy(patient, rng, grainy), PLANTED, rng)
        samples, kinds = with_kinds(*parts)
        np.save(work / f"{name}-{copy}.npy", samples)
        np.save(work / f"{name}-{copy}.kinds.npy", kinds)
        print(name, copy, np.bincount(kinds), flush=True)


def _diseased(subject: Subject, lumen: np.ndarray, rng: np.random.Generator) -> Subject:
    hu = with_emphysema(with_dense_lung(subject.ct.array, lumen, rng), lumen, rng)
    return replace(subject, ct=subject.ct.with_array(hu))


def read_samples(work: Path) -> tuple[Samples, np.ndarray]:
    """Also their weights. A copy counts by the root of its samples of a kind, or the noisiest would drown the rest."""
    paths = [work / f"{name}-{copy}.npy" for name in TRAINING_SCANS for copy in range(COPIES + 1)]
    by_copy = [np.load(path.with_suffix(".kinds.npy")) for path in paths]
    kinds, weights = np.concatenate(by_copy), np.concatenate([np.bincount(each)[each] ** -0.5 for each in by_copy])
    samples = certain(np.concatenate([np.load(path, mmap_mode="r") for path in paths]), kinds)
    return samples, balanced(kinds, weights)


def main(work: Path, model: str) -> None:
    work.mkdir(parents=True, exist_ok=True)
    segmenter = Segmenter(load_model(find_model(model)), choose_hardware())
    for seed, name in enumerate(TRAINING_SCANS):
        write_samples(name, seed, segmenter, work)
    samples, weights = read_samples(work)
    torch.manual_seed(0)
    torch.save(fit(GapNetwork(), samples, STEPS, 4e-3, weights).state_dict(), work / WEIGHTS.name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help=f"takes the samples and {WEIGHTS.name}")
    parser.add_argument("--model", default=BUILT_IN, help="the network whose gaps it is to judge")
    main(**vars(parser.parse_args()))
