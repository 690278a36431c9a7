"""Whole runs on scans whose lower lobes' bronchi are painted wider, with thick walls."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from benchmarks.deep import tree_of
from benchmarks.depth import outside
from benchmarks.trials import Trial, main
from repair.case import Case
from repair.imaging.balls import best_balls
from repair.imaging.morphology import dilated
from repair.imaging.volume import Volume, voxel_indices
from repair.train.scanners import noise
from repair.tree.centerlines import distance_to_root

WALL_MM, WALL_HU = 1.1, 0
# The radius at each distance in millimetres from the top of the trachea.
FORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "cylindrical, 4 mm": lambda along: np.full(len(along), 2.0),
    "cylindrical, 7 mm": lambda along: np.full(len(along), 3.5),
    "varicose, 3 to 8 mm": lambda along: 2.75 + 1.25 * np.sin(along / 2),
    "cystic, 2 to 14 mm": lambda along: 1 + 6 * np.sin(along / 10).clip(0) ** 2,
}


def widened(clean: Case, form: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The points and radii of ways through the lower lobes, which keep apart once they have parted."""
    assert clean.analysis
    tree, labels = tree_of(clean), np.array(clean.analysis.labelling.labels)
    along = distance_to_root(tree.points, tree.parents)
    wanted, chosen = form(along), np.zeros(len(along), bool)
    lower = np.isin(labels, [f"{side}{number}" for side in "RL" for number in range(6, 11)])[tree.branch_of]
    for tip in sorted((tree.stops - 1)[lower[tree.stops - 1]], key=lambda tip: -along[tip]):
        way = np.sort(tree.route(0, tip))
        own = way[lower[way] & ~chosen[way]]
        apart = KDTree(tree.points[chosen]).query(tree.points[own[15:]])[0]
        chosen[own] = len(own) > 25 and apart.min(initial=np.inf) > 2 * wanted.mean() + 3
    return tree.points[chosen], np.maximum(wanted, tree.radii)[chosen]


def painted(ct: Volume, clean: Case, points: np.ndarray, radii: np.ndarray) -> tuple[Volume, Volume]:
    """The CT and its lumen."""
    near = ct.with_array(np.zeros(ct.shape, bool))
    near.array[*ct.nearest_index(points).T] = True
    indices = voxel_indices(dilated(near.array, ((radii.max() + 3) // ct.spacing).astype(int) + 1))
    ball = best_balls(points, radii, ct.to_ras(indices))
    depth = np.full(ct.shape, -np.inf, np.float32)
    depth[*indices.T] = radii[ball] - np.linalg.norm(ct.to_ras(indices) - points[ball], axis=1)
    lumen = clean.airways.array | (depth > 0)
    share, wall = (
        ndimage.gaussian_filter(each, 0.5 / ct.spacing, output=np.float32)
        for each in (depth > -WALL_MM, (depth > -WALL_MM) & ~lumen)
    )
    grain = ct.at(tree_of(clean).points[10:60]).std()  # in the trachea
    air = -1000 + noise(ct.shape, grain, False, np.random.default_rng(0))
    hu = (1 - share) * ct.array + share * air + wall * (WALL_HU + 1000)
    return ct.with_array(hu.clip(-1024).astype(np.int16)), ct.with_array(lumen)


def verdict(clean: Case, lumen: Volume, points: np.ndarray, case: Case) -> str:
    """The shares of the widened centreline, and of the lumen that was added, that are in the tree."""
    added = lumen.array & ~clean.airways.array
    return f"{np.mean(~outside(case.airways, points)):.0%}, {case.airways.array[added].mean():.0%}"


def trials(ct: Volume, clean: Case) -> Iterator[Trial]:
    for title, form in FORMS.items():
        points, radii = widened(clean, form)
        changed, lumen = painted(ct, clean, points, radii)
        yield Trial(title, changed, partial(verdict, clean, lumen, points))


if __name__ == "__main__":
    main(__doc__, trials)
