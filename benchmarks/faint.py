"""Whether branches with no clear wall are real: blur a scan, and seek its faint centreline in the sharp one."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.deep import DEEP, tree_of
from benchmarks.depth import contrast_along, outside
from repair import pipeline
from repair.case import read_case
from repair.imaging.files import write_volume
from repair.train.scanners import noise
from training.data import SET_ASIDE_SCANS, load_scan
from training.walls import WALL_HU

BLUR_MM = 0.6
NOISE_HU = 14  # blur takes away more noise than a smooth kernel does


def rows(name: str, cases: Path, folder: Path) -> Iterator[str]:
    sharp, known = load_scan(name), read_case(cases / f"{name}-builtin").airways
    hu = ndimage.gaussian_filter(sharp.array, BLUR_MM / sharp.spacing, output=np.float32)
    blurred = sharp.with_array(hu + noise(hu.shape, NOISE_HU, False, np.random.default_rng(0)))
    write_volume(blurred, folder / "blurred.nii")
    usual, deep = (
        pipeline.run(folder / "blurred.nii", folder / name, settings=way) for way in (pipeline.DEFAULTS, DEEP)
    )
    for title, case in (("unwalled", usual), ("added by `--deep`", deep)):
        contrast = contrast_along(blurred, tree := tree_of(case))
        faint = contrast <= WALL_HU if case is usual else outside(usual.airways, tree.points)
        found, walled = ~outside(known, tree.points[faint]), contrast_along(sharp, tree)[faint] > WALL_HU
        own = f"{tree.steps_mm[faint].sum():,.0f} of {tree.steps_mm.sum():,.0f}"
        wall_hu = np.median(contrast[faint])
        yield f"| {name} | {title} | {own} | {wall_hu:.0f} | {found.mean():.0%} | {walled.mean():.0%} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="the output of benchmarks.accuracy")
    cases = parser.parse_args().cases
    print(
        "| blurred scan | centreline | mm | wall, HU | in the sharp scan's tree | walled there |\n" + "|---" * 6 + "|"
    )
    with tempfile.TemporaryDirectory() as temporary:
        for scan in SET_ASIDE_SCANS:
            print(*rows(scan, cases, Path(temporary)), sep="\n", flush=True)
