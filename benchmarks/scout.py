"""What the built-in network's scout saves and what it misses, on the scans set aside and on a grainy copy of each."""

import time
from dataclasses import replace

import numpy as np

from repair.gaps.pieces import Pieces
from repair.imaging.chest import Chest, find_chest
from repair.imaging.volume import Volume
from repair.segment.catalog import BUILT_IN_FOLDER
from repair.segment.hardware import choose_hardware
from repair.segment.model import Model, load_model
from repair.segment.runner import default_step, segment
from repair.train.scanners import as_another_scanner
from training.data import SET_ASIDE_SCANS, load_scan


def timed_mask(ct: Volume, chest: Chest, model: Model) -> tuple[Volume, float]:
    started = time.perf_counter()
    prediction = segment(
        ct, chest.region, model, choose_hardware("cpu"), default_step(model), landmark=chest.carina(ct)
    )
    return prediction.mask, time.perf_counter() - started


def row(title: str, ct: Volume, model: Model) -> str:
    chest = find_chest(ct)
    (whole, before), (scouted, after) = (timed_mask(ct, chest, each) for each in (replace(model, scout=None), model))
    pieces = Pieces(whole)
    lost = np.bincount(pieces.labels, scouted.at(pieces.voxels.points)) == 0
    times = f"{before:.1f} | {after:.1f} | {before / after:.2f}"
    voxels = f"{np.sum(whole.array != scouted.array):,} of {len(pieces.voxels):,}"
    return f"| {title} | {times} | {voxels} | {lost.sum()} of {len(lost)} |"


if __name__ == "__main__":
    built_in, rng = load_model(BUILT_IN_FOLDER), np.random.default_rng(0)
    print("| scan | without, s | with | ratio | voxels changed | pieces lost |\n" + "|---" * 6 + "|")
    for name in SET_ASIDE_SCANS:
        scan = load_scan(name)
        print(row(name, scan, built_in), flush=True)
        print(row("… grainy", as_another_scanner(scan, rng, grainy=True), built_in), flush=True)
