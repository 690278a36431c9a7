"""Check the links against model-labelled verdicts on real gaps, those that the peer's single pass leaves."""

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from repair.gaps.classifier import WEIGHTS, GapNetwork, load_classifier
from repair.gaps.link import LABELS, Link
from repair.gaps.pieces import Pieces
from repair.gaps.proposal import find_root, propose_links
from repair.imaging.chest import find_chest
from training.data import load_mask, load_scan

VERDICTS = Path(__file__).with_suffix(".json")
SAME_GAP_MM = 1.5


def links_of(name: str, network: GapNetwork) -> list[Link]:
    ct, pieces = load_scan(name), Pieces(load_mask(name, "raw"))
    chest = find_chest(ct)
    return [link for link in propose_links(ct, pieces, chest, find_root(pieces, chest), network) if link.first_choice]


def confusion(name: str, network: GapNetwork) -> Counter[tuple[str, str]]:
    """Counts by verdict and label. A gap that no first choice crosses is left open, as if labelled parenchyma."""
    links, counts = links_of(name, network), Counter[tuple[str, str]]()
    for gap in json.loads(VERDICTS.read_bytes())[name]:
        apart = [cdist(gap["points"], link.points).min(axis=1).max() for link in links]
        counts[gap["verdict"], links[np.argmin(apart)].label if min(apart) < SAME_GAP_MM else "parenchyma"] += 1
    return counts


def main(weights: Path) -> None:
    network = load_classifier(weights)
    print(f"| scan | {' | '.join(f'verdict {label}' for label in LABELS)} |\n" + "|---" * 4 + "|")
    for name in json.loads(VERDICTS.read_bytes()):
        counts = confusion(name, network)
        cells = [" / ".join(str(counts[verdict, label]) for label in LABELS) for verdict in LABELS]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, default=WEIGHTS)
    main(parser.parse_args().weights)
