"""Run every real scan and every broken mask, score them against the consensus, and draw them."""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from skimage.morphology import skeletonize

from benchmarks.pictures import draw_links, draw_trees
from repair import pipeline
from repair.case import Case
from repair.evaluation import evaluate
from repair.gaps.link import LABELS
from repair.gaps.pieces import Pieces
from repair.imaging.volume import Volume
from repair.imaging.voxels import ALL_NEIGHBOURS, Voxels
from repair.tree.centerlines import trace_centerlines
from training.data import SET_ASIDE_SCANS, TRAINING_SCANS, load_mask, load_scan, mask_path, scan_path

SHEET_LINKS = 50


def length_mm(mask: Volume) -> float:
    """Centreline of the largest piece, joined by corners too, as the peer keeps it."""
    return float(trace_centerlines(Voxels.of(mask).largest_piece(ALL_NEIGHBOURS)).steps_mm.sum())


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


def main(output: Path) -> None:
    names, cases = SET_ASIDE_SCANS + TRAINING_SCANS, {}
    print(f"| scan | Dice | tree detected | branches detected | length / peer's | {' / '.join(LABELS)} | applied |")
    print("|---" * 7 + "|")
    for name in names:
        cases[name] = case = run_and_draw(name, None, output)
        scores, gain = (
            evaluate(case.airways, load_mask(name)),
            length_mm(case.airways) / length_mm(load_mask(name, "raw")),
        )
        figures = f"{scores.dice:.3f} | {scores.tree_detected:.3f} | {scores.branches_detected:.3f} | {gain:.1f}"
        print(f"| {name}{' (set aside)' * (name in SET_ASIDE_SCANS)} | {figures} | {link_counts(case)} |", flush=True)
    draw_trees(cases, output / "trees.png")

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
