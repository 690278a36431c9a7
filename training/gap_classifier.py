"""Train the gap classifier: `python -m training.gap_classifier WORK_FOLDER`.

It learns from gaps planted in the training scans' trees, and from those that networks really leave there.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

from repair.gaps.classifier import WEIGHTS, GapNetwork
from repair.gaps.corners import welded
from repair.gaps.link import LABELS
from repair.gaps.pieces import Pieces
from repair.imaging.chest import find_chest
from repair.segment.catalog import BUILT_IN, find_model
from repair.segment.hardware import choose_hardware
from repair.segment.model import Model, load_model
from repair.train import gap_samples
from repair.train.classifier import Samples, certain, fit, joined, planted
from repair.train.mistakes import Segmenter, around_lungs, in_lungs
from training.data import TRAINING_SCANS, load_mask, load_scan
from training.disease import with_dense_lung, with_emphysema

PLANTED_IN_CONSENSUS, PLANTED_IN_DEEP = 12_000, 28_000
WORSE_SCANS = 8
# How much of its training is on each label, planted and real.
SHARES = np.array([[0.32, 0.22, 0.12], [0.05, 0.29, 0]])
STEPS = 12_000
CAUTION = 0.7  # off the finished logit of airway: most gaps are planted, and more of those are open than of real ones


def samples_of(name: str, model: Model, rng: np.random.Generator) -> tuple[Samples, Samples]:
    """The planted ones, and the real ones."""
    ct, consensus, single_pass = load_scan(name), load_mask(name), load_mask(name, "raw")
    chest = find_chest(ct)
    segmenter = Segmenter(chest, model, choose_hardware())
    # Trust what the network joins to the consensus, and doubt what else it or the baseline finds.
    found = segmenter.mask(ct).array | consensus.array
    deep = welded(Pieces(ct.with_array(found))).largest_piece().to_mask()
    possible = in_lungs(ct.with_array(found | single_pass.array), chest)
    shallow, subject = (gap_samples.prepare(ct, chest, tree, possible) for tree in (consensus, deep))

    around = around_lungs(ct, chest)
    real = [certain(*gap_samples.real_samples(subject, around, single_pass, rng))]
    lumen = ndimage.maximum_filter(deep.resampled_like(around.volume).array, 3).astype(np.float32)
    for copy in range(WORSE_SCANS):
        hu = around.volume.array
        hu = with_emphysema(with_dense_lung(hu, lumen, rng), lumen, rng) if copy % 2 == 0 else hu
        real.append(segmenter.mistakes(subject, around.volume.with_array(hu), rng))
    return joined([planted(shallow, PLANTED_IN_CONSENSUS, rng), planted(subject, PLANTED_IN_DEEP, rng)]), joined(real)


def main(work: Path, model: str) -> None:
    work.mkdir(parents=True, exist_ok=True)
    parts, kinds = [], []
    for seed, name in enumerate(TRAINING_SCANS):
        if not (path := work / f"{name}.npz").exists():
            made, real = samples_of(name, load_model(find_model(model)), np.random.default_rng(seed))
            samples, allowed = joined([made, real])
            np.savez(path, samples=samples, allowed=allowed, real=np.arange(len(allowed)) >= len(made[1]))
        with np.load(path) as saved:
            parts.append((saved["samples"], saved["allowed"]))
            kinds.append(len(LABELS) * saved["real"] + parts[-1][1].argmax(axis=1))
            print(name, parts[-1][1].sum(axis=0), "of them real:", parts[-1][1][saved["real"]].sum(axis=0), flush=True)
    kind = np.concatenate(kinds)
    torch.manual_seed(0)
    network = fit(GapNetwork(), joined(parts), STEPS, 4e-3, SHARES.ravel()[kind] / np.bincount(kind)[kind])
    network.get_parameter("verdict.3.bias").data[LABELS.index("airway")] -= CAUTION
    torch.save(network.state_dict(), work / WEIGHTS.name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help=f"takes the samples and {WEIGHTS.name}")
    parser.add_argument("--model", default=BUILT_IN, help="the network whose gaps it is to judge")
    main(**vars(parser.parse_args()))
