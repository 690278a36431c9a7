"""Train the gap classifier: `python -m training.gap_classifier WORK_FOLDER`.

It learns from gaps planted in the training scans' trees, and from those that networks really leave there.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

from repair.gaps.classifier import WEIGHTS, GapNetwork
from repair.gaps.sampler import CtSampler
from repair.imaging.chest import find_chest
from repair.imaging.voxels import Voxels
from repair.segment.catalog import BUILT_IN, find_model
from repair.segment.model import Model, load_model
from repair.train import gap_samples
from repair.train.classifier import Samples, agreement, certain, fit, joined, planted
from repair.train.scanners import as_another_scanner
from training.data import TRAINING_SCANS, load_mask, load_scan
from training.disease import with_dense_lung, with_emphysema
from training.labels import lenient_mask

PLANTED_PER_TREE = 8000
WORSE_SCANS = 3
REAL_WEIGHT, MOST_REAL = 3, 4000
STEPS = 12_000


def samples_of(name: str, model: Model, rng: np.random.Generator) -> tuple[Samples, Samples]:
    """The planted ones, and the real ones."""
    ct, consensus, single_pass = load_scan(name), load_mask(name), load_mask(name, "raw")
    chest = find_chest(ct)
    # Trust what a strict network joins to the consensus; and in the lungs, doubt what else it or the baseline finds.
    found = lenient_mask(ct, chest, model, -1).array | consensus.array
    deep = Voxels.of(ct.with_array(found)).largest_piece().to_mask()
    others = Voxels.of(ct.with_array(found | single_pass.array))
    possible = others.subset(chest.lungs.at(others.points)).to_mask()
    shallow, subject = (gap_samples.prepare(ct, tree, possible) for tree in (consensus, deep))

    around = CtSampler(ct, chest.region.to_ras(np.argwhere(chest.region.array)))
    real = [certain(*gap_samples.real_samples(subject, around, single_pass, rng))]
    lumen = ndimage.maximum_filter(deep.resampled_like(around.volume).array, 3).astype(np.float32)
    for copy in range(WORSE_SCANS):
        hu = around.volume.array
        hu = with_emphysema(with_dense_lung(hu, lumen, rng), lumen, rng) if copy % 2 == 0 else hu
        worse = as_another_scanner(around.volume.with_array(hu), rng)
        mask = lenient_mask(worse, chest, model, rng.uniform(0, 1))
        real.append(certain(*gap_samples.real_samples(subject, CtSampler(worse, subject.possible.data), mask, rng)))
    return joined(planted(each, PLANTED_PER_TREE, rng) for each in (shallow, subject)), joined(real)


def train(data: Samples, weights: np.ndarray, steps: int) -> GapNetwork:
    """A quick first network picks out the samples that are hard, and the final one sees more of those."""
    torch.manual_seed(0)
    error = 1 - agreement(fit(GapNetwork(), data, steps // 8, 4e-3, weights), data)
    return fit(GapNetwork(), data, steps, 4e-3, weights * (0.3 + error))


def _weights(allowed: np.ndarray, real: np.ndarray) -> np.ndarray:
    """One grainy copy can give more false links than all the others together, so each label's share is capped."""
    each = np.minimum(REAL_WEIGHT, MOST_REAL / np.maximum(allowed[real].sum(axis=0), 1))
    return np.where(real, allowed @ each, allowed @ [1, 1.4, 1.2])


def main(work: Path, model: str) -> None:
    work.mkdir(parents=True, exist_ok=True)
    parts, weights = [], []
    for seed, name in enumerate(TRAINING_SCANS):
        if not (path := work / f"{name}.npz").exists():
            made, real = samples_of(name, load_model(find_model(model)), np.random.default_rng(seed))
            samples, allowed = joined([made, real])
            np.savez(path, samples=samples, allowed=allowed, real=np.arange(len(allowed)) >= len(made[1]))
        with np.load(path) as saved:
            parts.append((saved["samples"], saved["allowed"]))
            weights.append(_weights(saved["allowed"], saved["real"]))
            print(name, parts[-1][1].sum(axis=0), "of them real:", parts[-1][1][saved["real"]].sum(axis=0), flush=True)
    torch.save(train(joined(parts), np.concatenate(weights), STEPS).state_dict(), work / WEIGHTS.name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help=f"takes the samples and {WEIGHTS.name}")
    parser.add_argument("--model", default=BUILT_IN, help="the network whose gaps it is to judge")
    main(**vars(parser.parse_args()))
