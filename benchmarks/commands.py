"""`repair run` side by side with the ATM'22 baseline's network, and `repair evaluate` against the organisers' code."""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.process import time_module
from training.data import DATA, DICOM_SCAN, scan_path

REPEATS = 3


def report(name: str, *arguments: object) -> tuple[float, str]:
    runs = [time_module("repair", *arguments) for _ in range(REPEATS)]
    seconds = [run.seconds for run in runs]
    spread, peak = f"{min(seconds):.2f} to {max(seconds):.2f}", max(run.peak_gb for run in runs)
    print(f"| {name} | {median(seconds):.2f} | {spread} | {peak:.2f} |", flush=True)
    return median(seconds), runs[0].output


def main(device: str, with_peer: bool) -> None:
    print("| command | median s | range | peak GB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary, scan_path(DICOM_SCAN) as scan:
        case = Path(temporary) / "case"
        ours, _ = report("`run`, DICOM", "run", scan, "--device", device, "-o", case, "--progress", "none")
        steps = json.loads((case / "case.json").read_bytes())["provenance"]["seconds"]
    notes = [f"Steps of the last run: {steps}"]

    for pair in json.loads((DATA / "atm22-scores.json").read_bytes())["pairs"]:
        name = Path(pair["reference"]).name
        seconds, output = report(f"`evaluate`, {name}", "evaluate", DATA / pair["prediction"], DATA / pair["reference"])
        error = max(abs(json.loads(output)[metric] - value) for metric, value in pair["scores"].items())
        notes.append(f"{name}: scores within {error:.5f}, {pair['cpu_seconds'] / seconds:.0f}x the recorded speed")
    if with_peer:
        peer = json.loads(time_module("benchmarks.atm22_baseline", device).output)
        notes.append(f"ATM'22 baseline, network alone: {peer}. `repair run` is {peer['seconds'] / ours:.1f}x as fast.")
    print("", *notes, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-peer", action="store_true", help="skip the baseline, which takes minutes")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda", "mps"])
    arguments = parser.parse_args()
    main(arguments.device, not arguments.no_peer)
