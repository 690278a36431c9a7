"""Generated cohorts: real cases whose shapes, measures and barcodes are drawn afresh. They are no population."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.atlas import permuted, perturbed, real_trees
from repair.case import ANALYSIS
from repair.tables import write_csv

GROUPS = ("Healthy", "Smoker", "Mild", "Moderate")
PLANTED = ("tree_length_mm", "upwards_complexity")
SPREAD = 0.15


def drawn_metrics(usual: dict[str, float | None], severity: float, rng: np.random.Generator) -> dict[str, float | None]:
    """Each varies by `SPREAD` on its own. Those of `PLANTED` fall by `severity` standard deviations."""
    factors = {key: np.exp(SPREAD * (rng.normal() - severity * (key in PLANTED))) for key in usual}
    return {key: value and type(value)(round(value * factors[key], 5)) for key, value in usual.items()}


def drawn_bars(bars: Sequence[Sequence[float | None]], rng: np.random.Generator) -> np.ndarray:
    """A lung of another size, in which a tenth of the bars are gone and the others have moved."""
    table = np.array(bars, float).reshape(-1, 2)
    finite = table[np.isfinite(table[:, 1]) & (rng.random(len(table)) < 0.9)] * rng.normal(1, 0.08)
    births = finite[:, 0] * rng.lognormal(0, 0.03, len(finite))
    deaths = births + np.diff(finite)[:, 0] * rng.lognormal(0, 0.2, len(finite))
    return np.vstack([table[~np.isfinite(table[:, 1])], np.column_stack([births, deaths])])


def drawn_barcodes(real: Sequence[dict], rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Each kind from a real case that has more than a few such bars: GUDHI's Hera can crash where there are none."""
    pools = {kind: [case[kind] for case in real if len(case[kind]) > 5] for kind in real[0]}
    return {kind: drawn_bars(pool[rng.integers(len(pool))], rng) for kind, pool in pools.items()}


def write_cohort(real: Sequence[Path], folder: Path, count: int, effect: float, expiring: int = 0) -> None:
    """`folder`/cases and `folder`/clinical.csv. The last group is `effect` standard deviations from the others.

    The first `expiring` subjects also have a scan at expiration. The first of `real` must have been made from a CT.
    """
    # The measures have a generator of their own, so that other real cases leave their statistics as they are.
    rng, for_shapes, shapes = np.random.default_rng(0), np.random.default_rng(1), real_trees()
    trees = permuted(perturbed(shapes, shapes[:1], count, 0, 0.7, for_shapes)[0], for_shapes)[0]
    barcodes = [json.loads((case / "barcodes.json").read_bytes()) for case in real]
    usual, analysis = (json.loads((real[0] / name).read_bytes()) for name in ("metrics.json", "analysis.json"))
    rows: list[tuple] = [("ID", "Group", "Height (cm)", "FEV1 % predicted", "Age")]
    for number, tree in enumerate(trees):
        group = GROUPS[number % len(GROUPS)]
        severity = effect * (group == GROUPS[-1])
        fev1 = round(95 + 10 * (rng.normal() - severity), 1)
        rows.append((f"{number:04}", group, round(rng.normal(171, 8), 1), fev1, int(rng.integers(45, 85))))
        for suffix, size in [("", 1.0), ("_exp", 0.6)][: 1 + (number < expiring)]:
            (case := folder / "cases" / f"{number:04}{suffix}").mkdir(parents=True)
            bars = {kind: size * own for kind, own in drawn_barcodes(barcodes, for_shapes).items()}
            places = {kind: [[-123.45, -123.45, -123.45]] * len(own) for kind, own in bars.items()}
            files = {
                "metrics.json": drawn_metrics(usual, severity, rng),
                "barcodes.json": {kind: _as_stored(own) for kind, own in bars.items()},
                "analysis.json": analysis | {"encoding": tree.to_records(), "bar_places": places, "bar_ends": {}},
            }
            for name in ("case.json", *ANALYSIS):
                if name in files:
                    (case / name).write_text(json.dumps(files[name]), encoding="utf-8")
                else:
                    os.link(real[0] / name, case / name)
    write_csv(rows, folder / "clinical.csv")


def _as_stored(bars: np.ndarray) -> list[list[float | None]]:
    return [[birth, death if death < np.inf else None] for birth, death in bars.tolist()]
