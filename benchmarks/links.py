"""Score the links on planted gaps, with the network's mask alone, with every link, and with the classified ones."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from benchmarks.depth import largest_piece
from benchmarks.planting import Site, plant
from repair.gaps.assembly import Assembler
from repair.gaps.classifier import WEIGHTS, GapNetwork, load_classifier
from repair.gaps.link import Link
from repair.gaps.pieces import Pieces
from repair.gaps.proposal import find_root, propose_links
from repair.imaging.chest import Chest, find_chest
from repair.imaging.files import read_mask
from repair.imaging.volume import Volume
from repair.imaging.voxels import Voxels, components
from repair.tree.skeleton import trace_tree
from training.data import SET_ASIDE_SCANS, load_mask, load_scan

TRUE_LABEL = {"open": "airway", "plug": "obstruction"}


@dataclass(frozen=True)
class Outcome:
    """`label` is that of the link across the site, if there is one. `joined` says whether the site's piece is joined
    to its parent by links in force, and `joined_by_all` whether it would be without the classifier.
    """

    kind: str
    label: str | None
    joined: bool
    joined_by_all: bool

    @property
    def right(self) -> bool:
        return self.joined == (self.kind == "open") and self.label == TRUE_LABEL.get(self.kind, self.label)


def every_link(links: list[Link]) -> list[Link]:
    return [replace(link, decision="accepted") for link in links if link.first_choice]


def spans(link: Link, site: Site) -> bool:
    """Whether the link keeps to the lumen that was cut. It may run on a little into the frayed ends."""
    apart = KDTree(site.axis).query(link.points)[0]
    return site.kind != "decoy" and np.median(apart) < site.radius + 1.5 and apart.max() < 2 * site.radius + 5


def judge(
    ct: Volume, chest: Chest, mask: Volume, sites: list[Site], network: GapNetwork
) -> tuple[list[Outcome], list[tuple[float, bool]]]:
    """Each site's outcome; and for each link, its confidence and whether its label is true."""
    pieces = Pieces(mask)
    root = find_root(pieces, chest)
    links = [link for link in propose_links(ct, pieces, chest, root, network) if link.first_choice]
    assembler = Assembler(pieces, root)
    groups, all_groups = (
        components(len(pieces.sizes), *np.array([assembler.ends(link) for link in chosen], int).reshape(-1, 2).T)
        for chosen in (assembler.forest(links), links)
    )
    outcomes = []
    for site in sites:
        own, parent = pieces.at(np.array([site.beyond, site.before])).tolist()
        # A site on a fork frees two pieces, which may be linked to each other, and so has several links.
        across = [link.label for link in links if spans(link, site)]
        label = min(across, key=lambda label: label != TRUE_LABEL[site.kind], default=None)
        others = [int(pieces.at(other.before)) for other in sites if other.kind != "decoy"]
        parents = [parent] if site.kind != "decoy" else [int(pieces.at(root)), *others]
        outcomes.append(Outcome(site.kind, label, *(bool(each[own] in each[parents]) for each in (groups, all_groups))))
    truths = [next((TRUE_LABEL[site.kind] for site in sites if spans(link, site)), "parenchyma") for link in links]
    return outcomes, [(link.confidence, link.label == truth) for link, truth in zip(links, truths, strict=True)]


def planted(name: str, tree: Volume, rounds: int) -> Iterator[tuple[Volume, Chest, Volume, list[Site]]]:
    ct = load_scan(name)
    chest, centreline = find_chest(ct), trace_tree(Voxels.of(tree))[0]
    airways = tree.with_array(tree.array | load_mask(name, "raw").array)
    for seed in range(rounds):
        changed, mask, sites = plant(ct, chest, tree, centreline, airways, np.random.default_rng(seed))
        yield changed, chest, mask, sites


def calibration_error(verdicts: list[tuple[float, bool]]) -> float:
    """The mean distance between confidence and accuracy, in ten bins of equal width."""
    confidence, right = np.array(verdicts).T
    return float(np.abs(np.bincount((confidence * 10).astype(int).clip(0, 9), confidence - right)).sum() / len(right))


def row(title: str, outcomes: list[Outcome], verdicts: list[tuple[float, bool]]) -> str:
    kinds = defaultdict(list)
    for outcome in outcomes:
        kinds[outcome.kind].append(outcome)
    cells = [f"{np.mean([each.right for each in kinds[kind]]):.1%} of {len(kinds[kind])}" for kind in TRUE_LABEL]
    cells.append(f"{np.mean([each.joined for each in kinds['decoy']]):.1%} of {len(kinds['decoy'])}")
    for way in ("joined", "joined_by_all"):
        cells.append(
            " / ".join(f"{np.mean([getattr(each, way) for each in kinds[kind]]):.1%}" for kind in sorted(kinds))
        )
    return f"| {title} | {' | '.join(cells[:3])} | {calibration_error(verdicts):.3f} | {' | '.join(cells[3:])} |"


def main(cases: Path | None, rounds: int, weights: Path) -> None:
    network, outcomes, verdicts = load_classifier(weights), list[Outcome](), list[tuple[float, bool]]()
    print("| scan | open cuts bridged | plugs labelled and open | decoys joined | calibration error ", end="")
    print("| decoys / cuts / plugs joined | the same with every link |\n" + "|---" * 7 + "|")
    for name in SET_ASIDE_SCANS:
        tree = read_mask(cases / f"{name}-builtin" / "airways.nii.gz") if cases else largest_piece(load_mask(name))
        judged = [judge(*each, network) for each in planted(name, tree, rounds)]
        own = [[item for each in column for item in each] for column in zip(*judged, strict=True)]
        print(row(name, *own), flush=True)
        outcomes, verdicts = outcomes + own[0], verdicts + own[1]
    print(row("all", outcomes, verdicts))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, help="plant in the trees of benchmarks.accuracy, not in the consensus")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--weights", type=Path, default=WEIGHTS)
    main(**vars(parser.parse_args()))
