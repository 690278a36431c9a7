"""What `--deep` adds to each real scan's tree, drawn in cross-section."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.accuracy import link_counts
from benchmarks.depth import contrast_along, measure, outside
from benchmarks.pictures import draw_sections, draw_trees
from repair import pipeline
from repair.case import Case, read_case
from repair.tree.airway_tree import AirwayTree
from training.data import SET_ASIDE_SCANS, TRAINING_SCANS, load_mask, load_scan, scan_path

DEEP = pipeline.Settings(deep=True)
_DRAWN_POINTS = 6  # a shorter stretch averages too little noise away


def tree_of(case: Case) -> AirwayTree:
    assert case.analysis
    return case.analysis.tree


def compare(name: str, cases: Path) -> Case:
    ct, usual = load_scan(name), read_case(cases / f"{name}-builtin")
    with scan_path(name) as scan:
        deep = pipeline.run(scan, cases / f"{name}-deep", settings=DEEP)
    tree, depth = tree_of(deep), measure(ct, deep.airways, load_mask(name), load_mask(name, "raw"))
    added = outside(usual.airways, tree.points)
    stretches = [
        tree.points[start:stop][added[start:stop]] for start, stop in zip(tree.starts, tree.stops, strict=True)
    ]
    if drawn := [stretch for stretch in stretches if len(stretch) >= _DRAWN_POINTS]:
        draw_sections(ct, drawn, cases / f"{name}-added.png")
    cells = [
        deep.provenance["settings"]["sharpening"],
        f"{depth.length_mm:,.0f} ({depth.length_gain:.2f}×)",
        f"{depth.length_mm / tree_of(usual).steps_mm.sum() - 1:+.0%}",
        f"{np.median(contrast_along(ct, tree)[added]):.0f}" if drawn else "",
        f"{depth.found:.1%} | {depth.walled:.0%} | {depth.leak_ml:.2f} | {depth.tangle_mm:.0f} | {link_counts(deep)}",
    ]
    print(f"| {name}", *cells, sep=" | ", end=" |\n", flush=True)
    return deep


def main(cases: Path) -> None:
    print("| scan | sharpening | length, mm | gain | added wall, HU | found | walled | leak, mL | tangle, mm ", end="")
    print("| airway / parenchyma / obstruction | applied |\n" + "|---" * 11 + "|")
    draw_trees({name: compare(name, cases) for name in SET_ASIDE_SCANS + TRAINING_SCANS}, cases / "deep.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="the output of benchmarks.accuracy, which takes these cases too")
    main(parser.parse_args().cases)
