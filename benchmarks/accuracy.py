"""Run every real scan and every broken mask, score them against the consensus, and draw them."""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from skimage.morphology import skeletonize

from benchmarks.depth import Depth, measure
from benchmarks.links import every_link
from benchmarks.pictures import draw_links, draw_trees
from repair import pipeline
from repair.case import Case
from repair.gaps.assembly import apply_links
from repair.gaps.link import LABELS
from repair.gaps.pieces import Pieces
from repair.imaging.chest import find_chest
from repair.imaging.volume import Volume
from training.data import SET_ASIDE_SCANS, TRAINING_SCANS, load_mask, load_scan, mask_path, scan_path
from training.walls import WALL_HU, parenchyma_contrast

SHEET_LINKS = 50


def recovered_share(case: Case, consensus: Volume) -> float:
    """Of the thinned consensus that lies in the initial mask's fragments, the share that ends up in the tree."""
    pieces = Pieces(case.initial)
    skeleton = consensus.to_ras(np.argwhere(skeletonize(consensus.array)))
    held = skeleton[~np.isin(pieces.at(skeleton), [-1, int(pieces.at(case.root))])]
    return float(case.airways.at(held).mean())


def link_counts(case: Case) -> str:
    counts = Counter(link.label for link in case.links if link.alternative_to is None)
    return f"{' / '.join(str(counts[label]) for label in LABELS)} | {sum(link.applied for link in case.links)}"


def run_and_draw(name: str, kind: str | None, output: Path) -> Case:
    stem = f"{name}-{kind or 'builtin'}"
    with scan_path(name) as scan:
        case = pipeline.run(scan, output / stem, mask_path(name, kind) if kind else None)
    if len(Pieces(case.airways).sizes) != 1 or not case.airways.same_grid(load_mask(name)):
        raise RuntimeError(f"{stem} is not one face-connected tree on the scan's grid")
    shown = [link for link in case.links if link.alternative_to is None and (link.applied or link.label != "airway")]
    shown.sort(key=lambda link: (LABELS.index(link.label), -len(link.points)))
    draw_links(load_scan(name), case.initial, shown[:: -(-len(shown) // SHEET_LINKS)], output / f"{stem}-links.png")
    return case


def depth_row(title: str, depth: Depth) -> str:
    sizes = f"{depth.length_mm:,.0f} ({depth.length_gain:.2f}×) | {depth.branches} ({depth.branch_gain:.1f}×)"
    walls = f"{depth.walled:.0%} ({depth.faintly_walled:.0%})"
    faults = f"{depth.leak_ml:.2f} | {depth.tangle_mm:.0f} | {depth.lost_mm:.0f}"
    return f"| {title} | {sizes} | {depth.found:.1%} | {depth.dice:.3f} | {walls} | {faults} |"


def ablation(name: str, case: Case) -> dict[str, Depth]:
    """The tree by each way of using the links."""
    ct, pieces, masks = load_scan(name), Pieces(case.initial), (load_mask(name), load_mask(name, "raw"))
    ways = {"network alone": [], "every link": every_link(case.links), "classified links": case.links}
    return {way: measure(ct, apply_links(pieces, case.root, links)[0], *masks) for way, links in ways.items()}


def chance(name: str) -> str:
    """How often parenchyma passes for walled."""
    ct = load_scan(name)
    contrast = parenchyma_contrast(ct, find_chest(ct))
    return f"{np.mean(contrast > WALL_HU):.0%} ({np.mean(contrast > WALL_HU / 2):.0%})"


def main(output: Path) -> None:
    names = SET_ASIDE_SCANS + TRAINING_SCANS
    cases = {name: run_and_draw(name, None, output) for name in names}
    draw_trees(cases, output / "trees.png")
    depths = {name: ablation(name, case) for name, case in cases.items()}
    header = "| scan | length, mm | branches | found | Dice | walled | leak, mL | tangle, mm | lost, mm |"
    print(f"{header} parenchyma walled | {' / '.join(LABELS)} | applied |\n" + "|---" * 12 + "|")
    for name in names:
        print(depth_row(name, depths[name]["classified links"]), chance(name), "|", link_counts(cases[name]), "|")
    print(f"\n{header}\n" + "|---" * 9 + "|")
    for name in SET_ASIDE_SCANS:
        print(*(depth_row(f"{name}, {way}", depth) for way, depth in depths[name].items()), sep="\n")

    print(f"\n| broken mask | recovered | gap repair, s | {' / '.join(LABELS)} | applied |\n" + "|---" * 5 + "|")
    cases = {name: run_and_draw(name, "broken", output) for name in names if mask_path(name, "broken").exists()}
    for name, case in cases.items():
        share, seconds = recovered_share(case, load_mask(name)), case.provenance["seconds"]["repair"]
        print(f"| {name} | {share:.3f} | {seconds:.1f} | {link_counts(case)} |")
    draw_trees(cases, output / "broken.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a folder for the cases and the pictures")
    main(parser.parse_args().output)
