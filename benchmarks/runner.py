"""The runner against nnUNetPredictor, at the same step and mirroring. On a GPU, pass `--device cuda`.

Both are timed in a new process, from a CT in memory to a mask, with loading the model; ours also finds the lungs.
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans

from benchmarks.process import time_module
from repair.imaging.chest import find_chest
from repair.imaging.files import read_mask, read_scan
from repair.imaging.voxels import Voxels
from repair.segment.catalog import BUILT_IN_FOLDER
from repair.segment.hardware import choose_hardware
from repair.segment.model import load_model
from repair.segment.runner import default_step, segment
from training.data import SET_ASIDE_SCANS, scan_path
from training.model_folder import architecture, write_model_folder


def write_paper_sized_model(folder: Path) -> None:
    """Random weights, biased so that, like trained ones, they mark few voxels."""
    design = architecture([32, 64, 128, 256, 320, 320], "torch.nn.InstanceNorm3d", last_stride=(2, 2, 1))
    torch.manual_seed(0)
    network = get_network_from_plans(*design.values(), 1, 2, deep_supervision=False)
    network.decoder.seg_layers[-1].bias.data = torch.tensor([2.0, -2.0])
    write_model_folder(folder, design, network.state_dict(), (128, 160, 112))


def compare(folder: Path, name: str, device: str, step: float, mirror: bool) -> str:
    with scan_path(name) as path, tempfile.TemporaryDirectory() as temporary:
        output = Path(temporary) / "stock.nii.gz"
        stock = time_module("benchmarks.stock_nnunet", folder, path, output, device, step, int(mirror))
        ct, theirs = read_scan(path).ct, Voxels.of(read_mask(output))
    started = time.perf_counter()
    region = find_chest(ct).region
    ours = segment(ct, region, load_model(folder), choose_hardware(device), step, mirror).mask.array
    seconds, stock_seconds = time.perf_counter() - started, float(stock.output.split()[-1])

    theirs = theirs.subset(region.at(theirs.points))
    dice = 2 * ours[tuple(theirs.indices.T)].sum() / max(ours.sum() + len(theirs), 1)
    times = f"{seconds:.1f} | {stock_seconds:.1f} | {stock_seconds / seconds:.1f}"
    return f"{name} | {step} | {times} | {dice:.4f} |"


def print_row(title: str, *arguments: Any) -> None:
    """In a process of its own, so that ours pays for starting a GPU as often as the peer does."""
    with ProcessPoolExecutor(max_tasks_per_child=1) as pool:
        print(f"| {title} |", pool.submit(compare, *arguments).result(), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda", "mps"])
    parser.add_argument("--mirror", action="store_true")
    parser.add_argument("--only", choices=["builtin", "paper"])
    arguments = parser.parse_args()
    print("| model | scan | step | ours, s | stock, s | ratio | Dice |\n|---|---|---|---|---|---|---|")
    if arguments.only != "paper":
        usual = default_step(load_model(BUILT_IN_FOLDER))
        for scan in SET_ASIDE_SCANS:
            print_row("built-in", BUILT_IN_FOLDER, scan, arguments.device, usual, arguments.mirror)
    if arguments.only != "builtin":
        with tempfile.TemporaryDirectory() as paper:
            write_paper_sized_model(Path(paper))
            print_row("paper's size", Path(paper), SET_ASIDE_SCANS[0], arguments.device, 0.5, arguments.mirror)
