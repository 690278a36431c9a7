"""Whether a lobe or a segment that is blocked at its origin is listed, with and without the rule for orphans."""

import argparse
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.central import painted, run_of
from benchmarks.links import Outcome, judge
from benchmarks.stenoses import Cutter
from repair.case import read_case
from repair.gaps import orphans
from repair.gaps.classifier import load_classifier
from repair.imaging.chest import find_chest
from repair.imaging.voxels import Voxels
from repair.tree.anatomy import LOBE_OF, LOBES
from training.data import SET_ASIDE_SCANS, load_scan

START_MM, LENGTH_MM = (1, 6), (5, 10)
DENSITIES = {"mucus": 30, "an enhancing tumour": 120, "calcium": 800}
BRANCH_MM = {"each link alone": np.inf, "as shipped": orphans.BRANCH_MM}


def main(cases: Path, rounds: int) -> None:
    network, outcomes = load_classifier(), defaultdict[tuple[str, str], list[Outcome]](list)
    for name in SET_ASIDE_SCANS:
        ct, case = load_scan(name), read_case(cases / f"{name}-builtin")
        assert case.analysis
        chest, lumen = find_chest(ct), Voxels.of(case.airways)
        tree, bronchi = case.analysis.tree, case.analysis.labelling.bronchi
        for seed in range(rounds):
            rng, cutter = np.random.default_rng(seed), Cutter(lumen, tree)
            level = LOBE_OF.keys() - LOBES if seed % 2 else LOBES
            chosen = [branch for label, branch in bronchi.items() if label in level]
            runs = [run_of(tree, branch, rng.uniform(*START_MM), rng.uniform(*LENGTH_MM)) for branch in chosen]
            cuts = [(run, site) for run in runs if len(run) and (site := cutter.cut("plug", run[::-1]))]
            filled, sites = np.concatenate([run for run, _ in cuts]), [site for _, site in cuts]
            for stuff, density in DENSITIES.items():
                changed = painted(ct, lumen, tree, filled, 0, density=density)
                for way, branch_mm in BRANCH_MM.items():
                    with patch.object(orphans, "BRANCH_MM", branch_mm):
                        outcomes[stuff, way] += judge(changed, chest, cutter.left.to_mask(), sites, network)[0]
    print(f"| blocked by | sites | listed, {' | '.join(BRANCH_MM)} | joined |\n" + "|---" * 5 + "|")
    for stuff, density in DENSITIES.items():
        shipped = outcomes[stuff, "as shipped"]
        listed = (f"{np.mean([each.right for each in outcomes[stuff, way]]):.1%} |" for way in BRANCH_MM)
        print(
            f"| {stuff}, {density} HU | {len(shipped)} |",
            *listed,
            f"{np.mean([each.joined for each in shipped]):.1%} |",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="the output of benchmarks.accuracy")
    parser.add_argument("--rounds", type=int, default=8, help="lobes and segments take turns")
    main(**vars(parser.parse_args()))
