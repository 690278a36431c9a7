"""Train the built-in nnU-Net further: `python -m training.network WORK_FOLDER`. It resumes from that folder.

This is one round of self-training: the network labels the training scans, leniently, and learns from what is walled.
"""

import argparse
import json
import time
from pathlib import Path

import torch

from repair.imaging.chest import find_chest
from repair.replacing import replacing
from repair.segment.catalog import BUILT_IN, find_model
from repair.segment.hardware import present_devices
from repair.segment.model import load_model
from repair.train.mistakes import add_to_logit
from training.batches import batches
from training.data import TRAINING_SCANS, load_mask, load_scan
from training.fitting import Fitter
from training.labels import Subject, label, load_subject
from training.model_folder import architecture, write_model_folder
from training.scout import fit_scout

DESIGN = architecture([16, 32, 48, 64], "torch.nn.BatchNorm3d")
PATCH = [128, 128, 128]  # in smaller windows, a wide trachea has too little context
LEARNING_RATE = 1e-3
LENIENCE = 0.5
FINAL_LENIENCE = -0.3  # added to the finished logit; chosen on the scans set aside
REPEATS = {"cpu": 0, "cuda": 12}  # earlier patches in each batch
SCOUT_BATCHES = 200
_SAVE_EVERY = 250


def labelled_subjects(work: Path, teacher: Path) -> list[Subject]:
    paths = [work / "labels" / f"{name}.npz" for name in TRAINING_SCANS]
    for name, path in zip(TRAINING_SCANS, paths, strict=True):
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            scan = load_scan(name)
            label(scan, find_chest(scan), load_mask(name), load_model(teacher), LENIENCE).save(path)
    return [load_subject(path) for path in paths]


def train(work: Path, origin: Path, steps: int) -> None:
    device = torch.device(next(name for name in present_devices() if name in REPEATS))
    torch.backends.cudnn.benchmark = True
    fitter = Fitter(network := load_model(origin).folds[0].to(device))
    checkpoint, first = work / "checkpoint.pt", 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, device, weights_only=True)
        network.load_state_dict(saved["network"])
        for optimiser, state in zip(fitter.optimisers, saved["optimisers"], strict=True):
            optimiser.load_state_dict(state)
        first = saved["step"]

    subjects = labelled_subjects(work, origin)
    stream = batches(subjects, range(first, steps), REPEATS[device.type], device)
    started, losses = time.perf_counter(), []
    for step, batch in enumerate(stream, first + 1):
        losses.append(fitter.step(batch, LEARNING_RATE * min(step / 100, 1 - (step - 1) / steps)))
        if step % _SAVE_EVERY == 0:
            states = [optimiser.state_dict() for optimiser in fitter.optimisers]
            with replacing(checkpoint) as path:
                torch.save({"network": network.state_dict(), "optimisers": states, "step": step}, path)
            loss, seconds = torch.stack(losses[-_SAVE_EVERY:]).mean().item(), time.perf_counter() - started
            print(json.dumps({"step": step, "loss": round(loss, 4), "seconds": round(seconds)}), flush=True)
    add_to_logit(network, FINAL_LENIENCE)
    scout = fit_scout(network, batches(subjects, range(SCOUT_BATCHES), 0, device))
    write_model_folder(work / "airways", DESIGN, network.cpu().state_dict(), PATCH, scout)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="takes the labels, the checkpoint and the model folder 'airways'")
    parser.add_argument("--start", default=BUILT_IN, help="the model to start from")
    parser.add_argument("--steps", type=int, default=8000)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    train(arguments.work, find_model(arguments.start), arguments.steps)
