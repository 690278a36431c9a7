"""Train the built-in nnU-Net further: `python -m training.network WORK_FOLDER`. It resumes from that folder.

This is one round of self-training: the network labels the training scans, leniently, and learns from what is walled.
"""

import argparse
import json
import math
import time
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from repair.imaging.chest import find_chest
from repair.replacing import replacing
from repair.segment.catalog import BUILT_IN, find_model
from repair.segment.model import load_model
from training.data import TRAINING_SCANS, load_mask, load_scan
from training.labels import Subject, label, load_subject
from training.model_folder import architecture, write_model_folder
from training.patches import draw_patch

DESIGN = architecture([16, 32, 48, 64], "torch.nn.BatchNorm3d")
PATCH = [128, 128, 128]  # in smaller windows, a wide trachea has too little context
LEARNING_RATE = 1e-3
STEPS = 7000
LENIENCE = 1.0
BATCH, SIDE = 3, 56


def loss_of(logits: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
    """Cross-entropy, Dice, and recall of the thin centreline, which the first two would give up for a few voxels."""
    margin = (logits[:, 1] - logits[:, 0]).float()
    lumen, trust, centreline = batch[:, 1], batch[:, 2], batch[:, 3]
    predicted = margin.sigmoid() * trust
    entropy = functional.binary_cross_entropy_with_logits(margin, lumen, weight=trust)
    each = (1, 2, 3)
    dice = (2 * (predicted * lumen).sum(each) + 200) / ((predicted**2 + lumen**2 * trust).sum(each) + 200)
    missed = (functional.softplus(-margin) * centreline).sum() / (centreline.sum() + 50)
    return 4 * entropy + (1 - dice.mean()) + 0.2 * missed


def labelled_subjects(work: Path, teacher: Path) -> list[Subject]:
    paths = [work / "labels" / f"{name}.npz" for name in TRAINING_SCANS]
    for name, path in zip(TRAINING_SCANS, paths, strict=True):
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            scan = load_scan(name)
            label(scan, find_chest(scan), load_mask(name), load_model(teacher), LENIENCE).save(path)
    return [load_subject(path) for path in paths]


def train(work: Path, origin: Path) -> None:
    """Batch norm keeps the statistics that it starts with, since three patches are too few to estimate them."""
    network = load_model(origin).folds[0].requires_grad_(True).to(memory_format=torch.channels_last_3d)
    optimiser = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.99), weight_decay=0.02, fused=True)
    checkpoint, first = work / "checkpoint.pt", 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        network.load_state_dict(saved["network"])
        optimiser.load_state_dict(saved["optimiser"])
        first = saved["step"]

    subjects = labelled_subjects(work, origin)
    shares = np.sqrt([subject.lines.steps_mm.sum() for subject in subjects])  # a deep tree has more to teach
    started, losses = time.perf_counter(), []
    for step in range(first, STEPS):
        rng = np.random.default_rng([1, step])
        schedule = min((step + 1) / 100, (1 + math.cos(math.pi * step / STEPS)) / 2)
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * schedule
        chosen = rng.choice(len(subjects), BATCH, p=shares / shares.sum())
        batch = torch.from_numpy(np.stack([draw_patch(subjects[index], SIDE, rng) for index in chosen]))
        with torch.autocast("cpu", torch.bfloat16):
            logits = network(batch[:, :1].contiguous(memory_format=torch.channels_last_3d))
        loss = loss_of(logits, batch)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        losses.append(loss.item())

        if (step + 1) % 100 == 0:
            state = {"network": network.state_dict(), "optimiser": optimiser.state_dict(), "step": step + 1}
            with replacing(checkpoint) as path:
                torch.save(state, path)
            write_model_folder(work / "airways", DESIGN, network.state_dict(), PATCH)
            seconds = round(time.perf_counter() - started)
            print(
                json.dumps({"step": step + 1, "loss": round(np.mean(losses[-100:]), 4), "seconds": seconds}), flush=True
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="takes the labels, the checkpoint and the model folder 'airways'")
    parser.add_argument("--start", default=BUILT_IN, help="the model to start from")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    train(arguments.work, find_model(arguments.start))
