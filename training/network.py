"""Train the built-in nnU-Net: `python -m training.network WORK_FOLDER`. It resumes from that folder's checkpoint."""

import argparse
import json
import math
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans
from torch.nn import functional

from training import patches
from training.data import TRAINING_SCANS, load_mask, load_scan
from training.model_folder import architecture, write_model_folder

WIDTHS = [16, 32, 48, 64]
PATCH = [96, 96, 96]
LEARNING_RATE = 4e-3
STEPS = 12_000
HARD_FROM = 5800  # the step from which training dwells on the network's mistakes
MINE_EVERY = 2000
FROZEN_FROM = 9500  # the step from which patches grow and batch norm keeps its statistics


def loss_of(logits: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
    """Cross-entropy, Dice, and recall of the thin centreline, which the first two would give up for a few voxels."""
    margin = (logits[:, 1] - logits[:, 0]).float()
    lumen, trust, centreline = batch[:, 1], batch[:, 2], batch[:, 3]
    predicted = margin.sigmoid() * trust
    entropy = functional.binary_cross_entropy_with_logits(margin, lumen, weight=trust)
    each = (1, 2, 3)
    dice = (2 * (predicted * lumen).sum(each) + 200) / ((predicted**2 + lumen**2 * trust).sum(each) + 200)
    missed = (functional.softplus(-margin) * centreline * lumen).sum() / ((centreline * lumen).sum() + 50)
    return 4 * entropy + (1 - dice.mean()) + 0.12 * missed


def load_subjects(work: Path) -> list[patches.Subject]:
    subjects = []
    for name in TRAINING_SCANS:
        cache = work / f"{name}.npz"
        if not cache.exists():
            made = patches.prepare(load_scan(name), load_mask(name), load_mask(name, "raw"))
            arrays: dict[str, Any] = {"channels": made.channels.numpy(), "slice_mm": made.slice_mm, **made.centres}
            np.savez(cache, **arrays)
        with np.load(cache) as saved:
            centres = {kind: saved[kind] for kind in patches.SHARES}
            subjects.append(patches.Subject(torch.from_numpy(saved["channels"]), centres, float(saved["slice_mm"])))
    return subjects


@torch.inference_mode()
def find_mistakes(network: torch.nn.Module, subject: patches.Subject) -> np.ndarray:
    """The points of air in small pockets outside the lungs, such as the gullet, that the network leans to call airway.

    Wide pockets are left alone. Within a patch a stomach looks like a wide trachea, and to mark the first is harmless,
    since nothing joins it to the tree, while to lose the second is not.
    """
    network.eval()
    points, core, halo = subject.centres["other air"], 64, 8
    image = functional.pad(patches.normalised(subject.channels[0]), (halo, core + halo) * 3)
    mistakes = []
    for corner in np.unique(points // core, axis=0) * core:
        own = points[np.all((points >= corner) & (points < corner + core), axis=1)]
        tile = image[tuple(map(slice, corner, corner + core + 2 * halo))][None, None]
        with torch.autocast("cpu", torch.bfloat16):
            logits = network(tile.float().contiguous(memory_format=torch.channels_last_3d))[0]
        mistakes.append(own[((logits[1] - logits[0])[tuple((own - corner + halo).T)] > -2).numpy()])
    wrong = np.concatenate(mistakes)
    small = [bool(image[tuple(map(slice, point, point + 2 * halo + 1))].float().mean() > 0) for point in wrong]
    return wrong[np.array(small, bool)]


def train(work: Path) -> None:
    subjects = load_subjects(work)
    # The consensus is shallow on thick slices, so those scans teach less.
    shares = np.array([1.0 if subject.slice_mm < 1.5 else 0.5 for subject in subjects])
    torch.manual_seed(0)
    design = architecture(WIDTHS, "torch.nn.BatchNorm3d")
    network = get_network_from_plans(*design.values(), 1, 2, deep_supervision=False)
    network.decoder.seg_layers[-1].bias.data = torch.tensor([2.0, -2.0])  # airway is rare
    network.to(memory_format=torch.channels_last_3d)
    optimiser = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.99), weight_decay=0.02, fused=True)

    checkpoint, first = work / "checkpoint.pt", 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        network.load_state_dict(saved["network"])
        optimiser.load_state_dict(saved["optimiser"])
        first = saved["step"]

    started, losses = time.perf_counter(), []
    mistakes: list[np.ndarray | None] = [None] * len(subjects)
    for step in range(first, STEPS):
        if step >= HARD_FROM and (step == first or (step - HARD_FROM) % MINE_EVERY == 0):
            mistakes = [find_mistakes(network, subject) for subject in subjects]
        rng = np.random.default_rng(step)
        frozen = step >= FROZEN_FROM
        network.train(not frozen)
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(
            (step + 1) / 150, (1 + math.cos(math.pi * step / STEPS)) / 2
        )
        count, side = (2, 64) if frozen else (4, 48)
        chosen = rng.choice(len(subjects), count, p=shares / shares.sum())
        batch = torch.stack([patches.draw_patch(subjects[index], side, rng, mistakes[index]) for index in chosen])
        with torch.autocast("cpu", torch.bfloat16):
            logits = network(batch[:, :1].contiguous(memory_format=torch.channels_last_3d))
        loss = loss_of(logits, batch)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        losses.append(loss.item())

        if (step + 1) % 100 == 0 or step + 1 == STEPS:
            state = {"network": network.state_dict(), "optimiser": optimiser.state_dict(), "step": step + 1}
            torch.save(state, checkpoint.with_suffix(".new"))
            checkpoint.with_suffix(".new").replace(checkpoint)
            write_model_folder(work / "airways", design, network.state_dict(), PATCH)
            seconds = round(time.perf_counter() - started)
            print(
                json.dumps({"step": step + 1, "loss": round(np.mean(losses[-100:]), 4), "seconds": seconds}), flush=True
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "work", type=Path, help="takes the prepared scans, the checkpoint and the model folder 'airways'"
    )
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    train(arguments.work)
