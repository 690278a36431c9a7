"""Whether branches with no clear wall are real: blur a scan, and seek its unwalled centreline in the sharp one."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from benchmarks.depth import BEYOND_MM, contrast_along
from repair import pipeline
from repair.case import read_case
from repair.imaging.files import write_volume
from repair.imaging.voxels import Voxels
from training.data import SET_ASIDE_SCANS, load_scan
from training.walls import WALL_HU

BLUR_MM = 0.6


def row(name: str, cases: Path, folder: Path) -> str:
    sharp = load_scan(name)
    blurred = sharp.with_array(ndimage.gaussian_filter(sharp.array, BLUR_MM / sharp.spacing, output=np.float32))
    write_volume(blurred, folder / "blurred.nii")
    analysis = pipeline.run(folder / "blurred.nii", folder / name).analysis
    assert analysis
    tree = analysis.tree
    faint = contrast_along(blurred, tree) <= WALL_HU
    points = tree.points[faint]
    walled = contrast_along(sharp, tree)[faint] > WALL_HU
    found = KDTree(Voxels.of(read_case(cases / f"{name}-builtin").airways).points).query(points)[0] < BEYOND_MM
    lengths = f"{tree.steps_mm.sum():,.0f} | {tree.steps_mm[faint].sum():,.0f}"
    return f"| {name} | {lengths} | {found.mean():.0%} | {walled.mean():.0%} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="the output of benchmarks.accuracy")
    cases = parser.parse_args().cases
    print("| blurred scan | length, mm | unwalled, mm | of that, in the sharp scan's tree | walled there |")
    with tempfile.TemporaryDirectory() as temporary:
        print("|---" * 5 + "|", *(row(name, cases, Path(temporary)) for name in SET_ASIDE_SCANS), sep="\n")
