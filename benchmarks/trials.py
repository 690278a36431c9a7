"""Whole runs on the scans set aside, with something painted into each."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from benchmarks.deep import tree_of
from benchmarks.labels import sides_differ
from benchmarks.pictures import draw_trees
from repair import pipeline
from repair.case import Case, read_case
from repair.errors import InputError
from repair.imaging.files import write_volume
from repair.imaging.volume import Volume
from training.data import SET_ASIDE_SCANS, load_scan


class Trial(NamedTuple):
    title: str
    ct: Volume
    verdict: Callable[[Case], str]
    size: float = 1  # of the scan as it was


def misnamed(case: Case, clean: Case, size: float) -> bool:
    truth = _point_labels(clean)[KDTree(tree_of(clean).points * size).query(tree_of(case).points)[1]]
    return sides_differ(truth, _point_labels(case))


def _point_labels(case: Case) -> np.ndarray:
    assert case.analysis
    return np.array(case.analysis.labelling.labels)[tree_of(case).branch_of]


def main(description: str | None, trials: Callable[[Volume, Case], Iterator[Trial]]) -> None:
    """Draw the trees and print the verdicts. `trials` takes a scan as it is, and its case."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", type=Path, help="the output of benchmarks.accuracy")
    parser.add_argument("output", type=Path, help="a folder for the cases and the pictures")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    rows: dict[str, list[str]] = {}
    for name in SET_ASIDE_SCANS:
        clean, cases = read_case(arguments.cases / f"{name}-builtin"), {}
        for number, (title, ct, verdict, size) in enumerate(trials(load_scan(name), clean)):
            write_volume(ct, scan := arguments.output / "ct.nii")
            try:
                cases[title] = case = pipeline.run(scan, arguments.output / f"{name}-{number}")
            except InputError:
                rows.setdefault(title, []).append("refused")
            else:
                rows.setdefault(title, []).append(verdict(case) + ", misnamed" * misnamed(case, clean, size))
        draw_trees(cases, arguments.output / f"{name}.png", 4)
    print(f"| painted | {' | '.join(SET_ASIDE_SCANS)} |\n" + "|---" * 4 + "|")
    for title, verdicts in rows.items():
        print("|", " | ".join([title, *verdicts]), "|")
