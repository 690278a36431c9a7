"""Whole runs on scans that are shrunk to a child's size. Only the size is a child's."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from benchmarks.deep import tree_of
from benchmarks.trials import Trial, main
from benchmarks.variants import as_child
from repair.case import Case
from repair.imaging.volume import Volume
from repair.tree.anatomy import LOBES

SIZES = 0.75, 0.5, 0.42
APART_MM = 2


def _verdict(clean: Case, size: float, case: Case) -> str:
    """The length that the adult's tree bears out and the rest, as shares of that tree; and the lobes."""
    assert case.analysis
    whole, own = tree_of(clean), tree_of(case)
    new = KDTree(whole.points * size).query(own.points)[0] > APART_MM
    shares = np.bincount(new, own.steps_mm, 2) / (size * whole.steps_mm.sum())
    return f"{shares[0]:.0%} ({shares[1]:.0%}), {len(LOBES.keys() - case.analysis.labelling.missing)}"


def trials(ct: Volume, clean: Case) -> Iterator[Trial]:
    for size in SIZES:
        yield Trial(f"{size:.0%}", as_child(ct, size), partial(_verdict, clean, size), size)


if __name__ == "__main__":
    main(__doc__, trials)
