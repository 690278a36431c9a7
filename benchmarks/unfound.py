"""How much walled airway a tree could still gain: apply the wall test all over the lungs, and draw what passes."""

import argparse
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from benchmarks.pictures import Stretch, draw_stretches
from repair.case import read_case
from repair.imaging.chest import find_chest
from repair.imaging.curves import lengths, unit
from repair.imaging.morphology import eroded
from repair.imaging.volume import Volume
from repair.imaging.voxels import ALL_NEIGHBOURS, Voxels
from training.data import load_scan
from training.walls import WALL_HU, wall_contrast

RADIUS_MM = 0.85  # of the thinnest twig that the network draws
SHORTEST_MM, CLEAR_MM = 5, 2
_DARKER_HU = 30  # than its surroundings; the rest of the lung would take hours, and hardly any of it passes
_SHOWN = 50


def walled_voxels(ct: Volume, tree: Volume) -> Voxels:
    """Those clear of `tree` that pass in any of 13 directions."""
    lungs = find_chest(ct).lungs
    inner = lungs.with_array(eroded(lungs.array, 1))
    around = ndimage.uniform_filter(ct.array, 2 * np.rint(2 / ct.spacing).astype(int) + 1)
    dark = Voxels.of(ct.with_array((ct.array < -500) & (ct.array < around - _DARKER_HU)))
    dark = dark.subset(inner.at(dark.points))
    dark = dark.subset(np.isinf(KDTree(Voxels.of(tree).points).query(dark.points, distance_upper_bound=CLEAR_MM)[0]))

    def passing(points: np.ndarray) -> np.ndarray:
        radii = np.full(len(points), RADIUS_MM)
        return np.any([wall_contrast(ct, points, way, radii) > WALL_HU for way in unit(ALL_NEIGHBOURS)], axis=0)

    return dark.subset(np.concatenate([passing(part) for part in np.array_split(dark.points, 200)]))


def streaks(voxels: Voxels) -> np.ndarray:
    """(n, 2, 3) ends of the longest axis of each piece that is long enough, longest first."""
    pieces, ends = voxels.pieces(ALL_NEIGHBOURS), []
    for piece in np.flatnonzero(np.bincount(pieces) > 2):
        points = voxels.points[pieces == piece]
        along = points @ np.linalg.svd(points - points.mean(axis=0), full_matrices=False)[2][0]
        ends.append(points[[along.argmin(), along.argmax()]])
    long = np.array(sorted(ends, key=lengths, reverse=True))
    return long[lengths(long) >= SHORTEST_MM]


def main(cases: Path, name: str) -> None:
    ct, tree = load_scan(name), read_case(cases / f"{name}-builtin").airways
    found = streaks(walled_voxels(ct, tree))
    print(f"{name}: {len(found)} walled streaks outside the tree, of {lengths(found).sum():,.0f} mm in all")
    shown = [Stretch(ends, RADIUS_MM) for ends in found[:: -(-len(found) // _SHOWN)]]
    draw_stretches(ct, tree, shown, cases / f"{name}-unfound.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="the output of benchmarks.accuracy")
    parser.add_argument("--name", default="LIDC-IDRI-0004", help="on a grainy scan, noise passes the test too")
    main(**vars(parser.parse_args()))
