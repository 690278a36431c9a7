"""Whole runs on scans made as for another purpose: in thick slices, or of the heart alone."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from benchmarks.deep import tree_of
from benchmarks.dense_lung import PLAIN_MM
from benchmarks.trials import Trial, main
from benchmarks.variants import heart_only, thick_slices
from repair.case import Case
from repair.imaging.files import AIR_HU
from repair.imaging.volume import Volume
from repair.imaging.voxels import Voxels
from repair.tree.anatomy import LOBES

SLICES_MM = 3.75, 5, 7
APART_MM = 3  # a thick slice can move a centreline by nearly this


def _verdict(clean: Case, ct: Volume, case: Case) -> str:
    """Of the plain centreline in view, the share found; the length, and how much of it is new; and the lobes."""
    assert case.analysis
    whole, own = tree_of(clean), tree_of(case)
    view = ct.with_array(np.broadcast_to((ct.array > AIR_HU).any(axis=0), ct.shape))
    plain = whole.points[(whole.radii > PLAIN_MM) & view.at(whole.points)]
    found = np.mean(KDTree(own.points).query(plain)[0] < APART_MM)
    new = KDTree(Voxels.of(clean.initial).points).query(own.points)[0] > APART_MM
    lobes = len(LOBES.keys() - case.analysis.labelling.missing)
    return f"{found:.0%}, {own.steps_mm.sum():,.0f} ({own.steps_mm[new].sum():.0f}), {lobes}"


def trials(ct: Volume, clean: Case) -> Iterator[Trial]:
    scans = {f"slices of {mm} mm": thick_slices(ct, mm) for mm in SLICES_MM}
    scans |= {"the heart alone": heart_only(ct), "… in a view of 180 mm": heart_only(ct, 180)}
    for title, changed in scans.items():
        yield Trial(title, changed, partial(_verdict, clean, changed))


if __name__ == "__main__":
    main(__doc__, trials)
