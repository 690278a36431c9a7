"""Plugs that are painted into the CT alone, so that the network meets them before the links do."""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

from scipy.spatial import KDTree

from benchmarks.deep import DEEP
from benchmarks.links import judge, planted
from benchmarks.planting import Site
from repair.case import read_case
from repair.gaps.classifier import load_classifier
from repair.imaging.chest import Chest
from repair.imaging.volume import Volume
from repair.imaging.voxels import Voxels
from repair.pipeline import DEFAULTS, segment_airways
from repair.segment.catalog import BUILT_IN_FOLDER
from repair.segment.model import load_model
from training.data import SET_ASIDE_SCANS

SEEN_MM = 2.5  # with no mask this near one of its ends, the tree does not run through a plug
FATES = ("found", "joined", "missed")


def fates(ct: Volume, chest: Chest, mask: Volume, plugs: list[Site]) -> list[str]:
    points = Voxels.of(mask).points
    apart, nearest = KDTree(points).query([[plug.before, plug.beyond] for plug in plugs])
    sites = [
        Site(plug.kind, points[before], points[beyond], plug.axis, plug.radius)
        for plug, (before, beyond) in zip(plugs, nearest, strict=True)
    ]
    outcomes = judge(ct, chest, mask, sites, load_classifier())[0]
    return [
        "joined" if outcome.joined and seen else "found" if outcome.label == "obstruction" else "missed"
        for outcome, seen in zip(outcomes, apart.max(axis=1) < SEEN_MM, strict=True)
    ]


def main(cases: Path, rounds: int) -> None:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    model = load_model(BUILT_IN_FOLDER)
    for name in SET_ASIDE_SCANS:
        for ct, chest, _, sites in planted(name, read_case(cases / f"{name}-builtin").airways, rounds):
            for way, settings in (("usual", DEFAULTS), ("`--deep`", DEEP)):
                mask = segment_airways(ct, chest, model, settings)[0]
                counts[way].update(fates(ct, chest, mask, [site for site in sites if site.kind == "plug"]))
    print(f"| setting | plugs | {' | '.join(FATES)} |\n" + "|---" * 5 + "|")
    for way, own in counts.items():
        print(f"| {way} | {own.total()} |", *(f"{own[fate] / own.total():.0%} |" for fate in FATES))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="the output of benchmarks.accuracy")
    parser.add_argument("--rounds", type=int, default=3)
    main(**vars(parser.parse_args()))
