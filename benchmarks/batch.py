"""`repair batch`: its throughput against single runs, its memory over 50 cases, and resuming after kills."""

import argparse
import gzip
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.process import time_module
from repair.imaging.files import write_volume
from repair.phantom import make_phantom
from training.data import DATA

THROUGHPUT_SCANS = ("LIDC-IDRI-0004", "LIDC-IDRI-0006", "COVID-19-NY-SBU-A042359")
CASES, KILLS = 50, 20


def start_batch(scans: Path, cases: Path, *options: str) -> subprocess.Popen:
    """Its events are the lines of its `stdout`."""
    command = [sys.executable, "-m", "repair", "batch", str(scans), "-o", str(cases), "--progress", "json", *options]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def results(cases: Path) -> dict[str, object]:
    """Every file, hidden ones too, but for the seconds that each step took."""

    def content(path: Path) -> object:
        if path.name == "case.json":
            description = json.loads(path.read_bytes())
            return description | {"provenance": description["provenance"] | {"seconds": None}}
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()

    return {path.relative_to(cases).as_posix(): content(path) for path in cases.rglob("*") if path.is_file()}


def write_phantom_masks(folder: Path, count: int) -> None:
    """Each of another size, on a coarse grid."""
    lumen = make_phantom().lumen
    for number in range(count):
        coarse = lumen.rescaled(lumen.array[::2, ::2, ::2], np.full(3, 2 + number / 50))
        write_volume(coarse, folder / f"{number:03}.nii.gz")


def throughput(scans: Path, work: Path) -> None:
    def cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    for name in THROUGHPUT_SCANS:
        (scans / f"{name}.nii.gz").symlink_to(DATA / "ct" / f"{name}.nii.gz")
    single = sum(
        time_module("repair", "run", scan, "-o", work / "single" / scan.name).seconds for scan in scans.iterdir()
    )
    single_cpu = cpu_seconds()
    batch = time_module("repair", "batch", scans, "-o", work / "cases").seconds
    print(
        f"{len(THROUGHPUT_SCANS)} CTs back to back: {single:.1f} s ({single_cpu:.1f} CPU s). "
        f"As a batch: {batch:.1f} s ({cpu_seconds() - single_cpu:.1f} CPU s), {single / batch:.2f}× the throughput."
    )


def memory(scans: Path, work: Path) -> None:
    write_volume(make_phantom().ct, work / "phantom.nii")
    for number in range(CASES):
        os.link(work / "phantom.nii", scans / f"{number:02}.nii")
    peaks, peak = list[int](), 0
    with start_batch(scans, work / "cases", "--workers", "1") as batch:
        process = psutil.Process(batch.pid)
        while len(peaks) < CASES and batch.poll() is None:
            peak = max(peak, sum(own.memory_info().rss for own in [process, *process.children()]))
            if (work / "cases" / f"{len(peaks):02}").exists():
                peaks, peak = [*peaks, peak], 0
            time.sleep(0.05)
        batch.communicate()
    tens = ", ".join(f"{max(peaks[first : first + 10]) / 1e9:.2f}" for first in range(0, CASES, 10))
    print(f"Peak GB of the batch and its worker, in each ten of {CASES} phantom CTs: {tens}")


def kills(scans: Path, work: Path) -> None:
    """One batch is killed again and again, at a random moment after it has begun to run scans."""
    write_phantom_masks(scans, 2 * KILLS)
    time_module("repair", "batch", scans, "-o", work / "whole", "--progress", "none")
    rng, killed, half_made = np.random.default_rng(0), 0, 0
    while True:
        with start_batch(scans, work / "killed") as batch:
            assert batch.stdout
            batch.stdout.readline()
            try:
                batch.wait(rng.uniform(0, 3) if killed < KILLS else None)
                break
            except subprocess.TimeoutExpired:
                batch.kill()
        killed, half_made = killed + 1, half_made + any((work / "killed").glob(".repair-*"))
    same = results(work / "whole") == results(work / "killed")
    print(f"After {killed} kills, {half_made} of them while a case was half written, every file is the same: {same}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (throughput, memory, kills)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=list(parts))
    with tempfile.TemporaryDirectory() as temporary:
        (folder := Path(temporary) / "scans").mkdir()
        parts[parser.parse_args().part](folder, folder.parent)
