"""Time every command, as a process and as a call, and every other call, on small and large inputs."""

import argparse
import contextlib
import io
import shutil
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.atlas import perturbed, real_trees
from benchmarks.generated import write_cohort
from benchmarks.process import time_module
from benchmarks.storage import write_dicom
from repair import cli, pipeline, treespace
from repair.atlas.atlas import read_atlas
from repair.atlas.building import build_atlas
from repair.atlas.placing import place
from repair.case import read_case
from repair.imaging.files import read_labels, read_mask, read_scan, write_volume
from repair.imaging.voxels import Voxels
from repair.phantom import make_phantom
from repair.topology.barcodes import bottleneck_distance, directional_barcode, wasserstein_distance
from training.data import DATA, load_mask, load_scan

SIZES = ("small", "large")
LARGE_SCAN, DEEP_TREE = "NSCLC-Radiogenomics-R01-001", "ATM-224"
SUBJECTS = {"small": 8, "large": 256}
# Each folder has the same names. `out` is removed before every run.
COMMANDS = {
    "`run`": "run dicom -o out",
    "`run --mask`": "run dicom --mask broken.nii.gz -o out",
    "`analyze MASK`": "analyze tree.nii.gz -o out",
    "`analyze MASK --lobes`": "analyze tree.nii.gz -o out --lobes lobes.nii.gz",
    "`analyze CASE`": "analyze case",
    "`analyze CASE --ct`": "analyze case --ct dicom",
    "`compare`": "compare case other",
    "`export`": "export case -o out",
    "`export --dicom`": "export case -o out --dicom dicom",
    "`evaluate`": "evaluate rival.nii.gz tree.nii.gz",
    "`evaluate`, 4 pairs": "evaluate rivals trees",
    "`batch`, 4 masks": "batch trees -o out",
    "`batch`, with nothing left to do": "batch trees -o batch",
    "`cohort`": "cohort cohort/cases -o out --clinical cohort/clinical.csv",
    "`train --steps 0 --link-samples 2000`": "train scans masks -o out --steps 0 --link-samples 2000",
}
WITHOUT_INPUT = {"`--help`": "--help", "`models`": "models", "`info`": "info", "`demo`": "demo -o out"}


def write_inputs(folder: Path, size: str) -> None:
    """The large lobe map is another patient's, moved onto the tree: only its size matters here."""
    if size == "small":
        phantom = make_phantom()
        ct, mask, tree, rival = phantom.ct, phantom.lumen, phantom.lumen, phantom.lumen
        lobes = ct.with_array(np.uint8(ct.array < -700) * np.where(np.arange(ct.shape[2]) < ct.shape[2] / 2, 1, 2))
    else:
        ct, mask = load_scan(LARGE_SCAN), load_mask(LARGE_SCAN, "broken")
        # Back to a scanner's own matrix, and to slices half as thick.
        sides = [(0, 0), *((0, 512 - side) for side in ct.shape[1:])]
        ct, mask = (
            volume.rescaled(np.pad(volume.array, sides, constant_values=air).repeat(2, 0), np.array([0.5, 1, 1]))
            for volume, air in ((ct, -1024), (mask, False))
        )
        tree, rival = (read_mask(DATA / "trees" / f"{DEEP_TREE}_{team}.nii.gz") for team in ("YangLab", "timi"))
        tree, rival = (
            each.with_array(np.pad(each.array, ((0, 700 - len(each.array)), (0, 0), (0, 0)))) for each in (tree, rival)
        )
        lobes = read_labels(DATA / "lobes" / "953948.nrrd")
        middle = lobes.to_ras(8 * np.argwhere(lobes.array[::8, ::8, ::8]).mean(axis=0))
        lobes.affine[:3, 3] += Voxels.of(tree).points.mean(axis=0) - middle
    write_dicom(ct, folder / "dicom")
    volumes = {"broken": mask, "tree": tree, "rival": rival, "scans/1": ct}
    volumes["lobes"] = lobes.with_array((lobes.array % 512).astype(np.uint8))
    for name in ("scans", "masks", "trees", "rivals"):
        (folder / name).mkdir()
    for name, volume in volumes.items():
        write_volume(volume, folder / f"{name}.nii.gz")
    for name in ("tree", "rival"):
        for number in range(4):
            shutil.copy(folder / f"{name}.nii.gz", folder / f"{name}s" / f"{number}.nii.gz")
    pipeline.run(folder / "dicom", folder / "case")
    pipeline.run(folder / "dicom", folder / "other", folder / "broken.nii.gz")
    shutil.copy(folder / "case" / "airways.nii.gz", folder / "masks" / "1.nii.gz")
    cli.main(["batch", str(folder / "trees"), "-o", str(folder / "batch"), "--progress", "none"])
    write_cohort([shutil.copytree(folder / "case", folder / "model")], folder / "cohort", SUBJECTS[size], 1)
    print(
        f"{size}: a CT of {ct.shape[::-1]}, {len(read_case(folder / 'case').links)} links; a mask of {tree.shape[::-1]}"
    )


def time_command(line: str, folder: Path, repeats: int) -> tuple[float, float, float]:
    """Seconds as a process, its peak GB, and seconds as a call. The call does not load the libraries again."""
    command, *rest = line.split()
    words = [command, *(str(folder / word) if word == "out" or (folder / word).exists() else word for word in rest)]

    def fresh() -> list[str]:
        shutil.rmtree(folder / "out", ignore_errors=True)
        return words

    def call() -> float:
        arguments, started = fresh(), time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SystemExit):
            if cli.main(arguments):
                raise RuntimeError(f"{line} failed")
        return time.perf_counter() - started

    runs = [time_module("repair", *fresh()) for _ in range(repeats)]
    return median(run.seconds for run in runs), max(run.peak_gb for run in runs), min(call() for _ in range(repeats))


def calls(folder: Path, subjects: int) -> Iterator[tuple[str, Callable[[], object]]]:
    one, other = (read_case(folder / name).analysis for name in ("case", "other"))
    assert one and other
    bars, real = (one.barcodes["proximity"].bars, other.barcodes["proximity"].bars), real_trees()
    trees = perturbed(real, real, subjects, 0, 0.7, np.random.default_rng(0))[0]
    cli.main(["cohort", str(folder / "cohort" / "cases"), "-o", str(folder / "atlas"), "--progress", "none"])
    atlas = read_atlas(folder / "atlas")
    yield "`read_scan`, DICOM", lambda: read_scan(folder / "dicom")
    yield "`read_mask`", lambda: read_mask(folder / "tree.nii.gz")
    yield "`read_case`", lambda: read_case(folder / "case")
    yield "`directional_barcode`", lambda: directional_barcode(one.tree, [0, 1, 0])
    yield "`bottleneck_distance`", lambda: bottleneck_distance(*bars)
    yield "`wasserstein_distance`", lambda: wasserstein_distance(*bars)
    yield "`distance`", lambda: treespace.distance(*trees[:2])
    yield "`geodesic`", lambda: treespace.geodesic(*trees[:2]).at(0.5)
    yield "`pairwise_distances`", lambda: treespace.pairwise_distances(trees)
    yield "`frechet_mean`", lambda: treespace.frechet_mean(trees)
    yield "`build_atlas`", lambda: build_atlas(trees, "generated")
    yield "`read_atlas` and `place`", lambda: place(real[0], atlas) and read_atlas(folder / "atlas")


def main(work: Path, repeats: int) -> None:
    for size in SIZES:
        if not (work / size / "cohort").exists():
            write_inputs(work / size, size)
    print("| command | small, s | as a call | large, s | as a call | peak GB |\n" + "|---" * 6 + "|")
    for name, line in (WITHOUT_INPUT | COMMANDS).items():
        timings = [time_command(line, work / size, repeats) for size in SIZES[: 1 + (name in COMMANDS)]]
        cells = [f"{process:.2f} | {call:.2f}" for process, _, call in timings] + [" | "] * (2 - len(timings))
        print(f"| {name} | {' | '.join(cells)} | {timings[-1][1]:.1f} |", flush=True)
    jobs = [dict(calls(work / size, SUBJECTS[size])) for size in SIZES]
    print("\n| call | small, ms | large, ms |\n|---|---|---|")
    for name in jobs[0]:
        cells = [f"{1000 * min(timeit.repeat(own[name], number=1, repeat=3)):,.1f}" for own in jobs]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, nargs="?", help="keep the inputs here, for another run")
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(arguments.work or Path(temporary), arguments.repeats)
