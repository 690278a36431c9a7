"""Whether links tell a wide airway that is narrowed from one that is closed, where the mask lacks both."""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from benchmarks.central import painted
from benchmarks.links import judge
from benchmarks.planting import Site, upwards
from repair.case import read_case
from repair.gaps.classifier import load_classifier
from repair.imaging.balls import best_balls
from repair.imaging.chest import find_chest
from repair.imaging.curves import unit
from repair.imaging.volume import Volume
from repair.imaging.voxels import Voxels
from repair.tree.airway_tree import AirwayTree
from training.data import SET_ASIDE_SCANS, load_scan

LENGTH_MM, OPEN_MM, LEAST_RADIUS_MM, APART_MM = (5, 15), (0, 2, 3, 4), 2.5, 40
FATES = ("joined", "obstruction", "neither")


def _ends_of(tree: AirwayTree, run: np.ndarray) -> list[int]:
    """A point a little above a `run` that leads upwards, and one a little below it."""
    return [upwards(tree, run[-1], 4)[-1], min(run[0] + 4, len(tree.points) - 1)]


class Cutter:
    """Takes stretches out of a lumen, whose centreline is `tree`."""

    def __init__(self, lumen: Voxels, tree: AirwayTree) -> None:
        self.left, self._tree = lumen, tree
        self._owners = best_balls(tree.points, tree.radii, lumen.points)

    def cut(self, kind: str, run: np.ndarray) -> Site | None:
        """`run` leads upwards. Unless the cut parts the lumen, it is not made."""
        tree, kept = self._tree, ~np.isin(self._owners, run)
        ends, left = _ends_of(tree, run), self.left.subset(kept)
        pieces, at = left.pieces(), left.find_points(tree.points[ends])
        if at.min() < 0 or pieces[at[0]] == pieces[at[1]]:
            return None
        self.left, self._owners = left, self._owners[kept]
        before, beyond = left.points[at]
        return Site(kind, before, beyond, tree.points[[ends[1], *run, ends[0]]], tree.radii[run].max())


def narrowed(
    ct: Volume, lumen: Voxels, tree: AirwayTree, rng: np.random.Generator
) -> tuple[Volume, Volume, list[tuple[int, Site]]]:
    """The CT and the mask with a few tumours, and the width that each leaves open, anywhere from mid-lumen to wall."""
    cutter, sites = Cutter(lumen, tree), list[tuple[int, Site]]()
    for point in rng.permutation(np.flatnonzero(tree.radii > LEAST_RADIUS_MM)).tolist():
        run, open_mm = np.array(upwards(tree, point, rng.uniform(*LENGTH_MM))), int(rng.choice(OPEN_MM))
        ends = _ends_of(tree, run)
        crowded = any(np.linalg.norm(site.beyond - tree.points[point]) < APART_MM for _, site in sites)
        if crowded or ends[0] < 10 or np.ptp(tree.branch_of[[*run, ends[1]]]):
            continue
        if site := cutter.cut("open" if open_mm else "plug", run):
            sideways = unit(np.cross(np.subtract(*tree.points[ends]), rng.normal(size=3)))
            aside = sideways * rng.random() * max(tree.radii[run].min() - open_mm / 2, 0)
            ct = painted(ct, lumen, tree, run, open_mm, aside)
            sites.append((open_mm, site))
    return ct, cutter.left.to_mask(), sites


def main(cases: Path, rounds: int) -> None:
    network, counts = load_classifier(), defaultdict[int, Counter[str]](Counter)
    for name in SET_ASIDE_SCANS:
        ct, case = load_scan(name), read_case(cases / f"{name}-builtin")
        assert case.analysis
        chest, lumen = find_chest(ct), Voxels.of(case.airways)
        for seed in range(rounds):
            changed, mask, sites = narrowed(ct, lumen, case.analysis.tree, np.random.default_rng(seed))
            outcomes = judge(changed, chest, mask, [site for _, site in sites], network)[0]
            for (open_mm, _), outcome in zip(sites, outcomes, strict=True):
                fate = "joined" if outcome.joined else "obstruction" if outcome.label == "obstruction" else "neither"
                counts[open_mm][fate] += 1
    print(f"| lumen left, mm | sites | {' | '.join(FATES)} |\n" + "|---" * 5 + "|")
    for open_mm, own in sorted(counts.items()):
        print(f"| {open_mm} | {own.total()} |", *(f"{own[fate] / own.total():.0%} |" for fate in FATES))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="the output of benchmarks.accuracy")
    parser.add_argument("--rounds", type=int, default=20)
    main(**vars(parser.parse_args()))
