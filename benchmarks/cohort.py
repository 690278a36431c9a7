"""`repair cohort` on generated cohorts: its barcode distances against GUDHI, its error rates, and its cost.

CASES holds real cases, some of them made from a CT, such as `repair batch` makes of the public data.
"""

import argparse
import json
import resource
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import combinations
from pathlib import Path

import gudhi
import gudhi.hera
import numpy as np

from benchmarks.generated import GROUPS, PLANTED, drawn_barcodes, drawn_metrics, write_cohort
from benchmarks.process import time_module
from repair.cohort.clinical import HEIGHT, Record
from repair.cohort.finding import find_cases
from repair.cohort.members import Member
from repair.cohort.shapes import MAPS
from repair.cohort.statistics import LEVEL, group_tests
from repair.results import Summary
from repair.topology.distances import distance_matrix

SUBJECTS, LARGE, REPEATS = 64, 2781, 100
PLAIN: dict[str, Callable] = {
    "bottleneck": gudhi.bottleneck_distance,
    "wasserstein": partial(gudhi.hera.wasserstein_distance, order=2, internal_p=np.inf, delta=1e-4),
}


def barcodes(real: list[Path]) -> None:
    """Both sides run on one core, and are timed in CPU seconds."""
    rng, stored = np.random.default_rng(0), [json.loads((case / "barcodes.json").read_bytes()) for case in real]
    subjects = [drawn_barcodes(stored, rng) for _ in range(SUBJECTS)]
    print(
        "| barcode | bars | distance | GUDHI, s | RepAir, s | ratio | largest relative difference |\n"
        + "|---" * 7
        + "|"
    )
    for kind, metric in MAPS:
        bars = [np.nan_to_num(subject[kind], nan=np.inf) for subject in subjects]
        distance_matrix(bars[:2], metric)  # loads the compiled code
        started = time.process_time()
        ours = distance_matrix(bars, metric, workers=1)[np.triu_indices(SUBJECTS, 1)]
        between = time.process_time()
        theirs = np.array([PLAIN[metric](*pair) for pair in combinations(bars, 2)])
        fast, plain = between - started, time.process_time() - between
        print(
            f"| {kind} | {min(map(len, bars)):,} to {max(map(len, bars)):,} | {metric} | {plain:.2f} | {fast:.3f} "
            f"| {plain / fast:.0f}× | {np.abs(ours / theirs - 1).max():.0e} |",
            flush=True,
        )


def errors(real: list[Path]) -> None:
    rng, usual = np.random.default_rng(0), json.loads((real[0] / "metrics.json").read_bytes())

    def member(number: int, effect: float) -> Member:
        record = Record(number, "", GROUPS[number % len(GROUPS)], None, {HEIGHT: rng.normal(1.71, 0.08)})
        metrics = drawn_metrics(usual, effect * (record.group == GROUPS[-1]), rng)
        return Member("", "", Summary(metrics, {}, None, None, [], []), record)

    for effect in (0, 2):
        cohorts = ([member(number, effect) for number in range(SUBJECTS)] for _ in range(REPEATS))
        tests = [group_tests({"inspiration": members}) for members in cohorts]
        found = [{test.measure for test in own if test.corrected_p < LEVEL} for own in tests]
        print(
            f"Of {REPEATS} cohorts of {SUBJECTS} with an effect of {effect} SD: {sum(map(bool, found))} show a "
            f"difference, and {sum(own >= set(PLANTED) for own in found)} show both planted measures. "
            f"Uncorrected, {sum(any(test.p < LEVEL for test in own) for own in tests)} show one."
        )


def large(real: list[Path]) -> None:
    """The cases go beside the real ones, whose files they link to."""
    with tempfile.TemporaryDirectory(prefix=".generated-", dir=real[0].parent) as temporary:
        folder = Path(temporary)
        write_cohort(real, folder, LARGE, 0.3)
        timing = time_module(
            "repair", "cohort", folder / "cases", "-o", folder / "atlas", "--clinical", folder / "clinical.csv"
        )
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{LARGE} cases: {timing.seconds:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} CPU s, {timing.peak_gb:.2f} GB"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (barcodes, errors, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=list(parts))
    parser.add_argument("cases", type=Path, metavar="CASES")
    arguments = parser.parse_args()
    # The largest case of a CT comes first, since it lends the files that are not drawn afresh.
    parts[arguments.part](
        sorted(
            find_cases([arguments.cases]).values(),
            key=lambda case: (not (case / "ct.json").exists(), -(case / "centerline.json").stat().st_size),
        )
    )
