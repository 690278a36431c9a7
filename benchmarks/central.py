"""Whole runs on scans with a tumour painted into one of the central airways, which it closes or narrows."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from benchmarks.links import spans
from benchmarks.planting import Site
from benchmarks.trials import Trial, main
from repair.case import Case
from repair.imaging.balls import best_balls
from repair.imaging.curves import arc_lengths
from repair.imaging.morphology import dilated
from repair.imaging.volume import Volume, bounding_box
from repair.imaging.voxels import Voxels
from repair.tree.airway_tree import AirwayTree

TUMOUR_MM, TUMOUR_HU = 15, 35


class Lesion(NamedTuple):
    """It starts `start_mm` below where each of `bronchi` does, and leaves a lumen `open_mm` wide."""

    bronchi: tuple[str, ...]
    start_mm: float
    open_mm: float


LESIONS = {
    "upper trachea, 4 mm": Lesion(("RMB",), -80, 4),
    "lower trachea, 4 mm": Lesion(("RMB",), -50, 4),
    "trachea, closed": Lesion(("RMB",), -60, 0),
    "carina, 4 mm": Lesion(("RMB", "LMB"), 3, 4),
    "left main, 3 mm": Lesion(("LMB",), 20, 3),
    "right main, closed": Lesion(("RMB",), 10, 0),
    "left main, closed at its origin": Lesion(("LMB",), 10, 0),
    "left main, closed further on": Lesion(("LMB",), 30, 0),
    "intermediate, closed": Lesion(("BI",), 8, 0),
    "left lower lobe, closed": Lesion(("LLL",), 5, 0),
}


def run_of(tree: AirwayTree, bronchus: int, start_mm: float, length_mm: float = TUMOUR_MM) -> np.ndarray:
    """The points that a tumour covers, on the way from the trachea through `bronchus` and its largest branches."""
    last = bronchus
    while tree.children[last]:
        last = max(tree.children[last], key=tree.subtree_sizes.__getitem__)
    way = np.sort(tree.route(0, tree.stops[last] - 1))
    arc = arc_lengths(tree.points[way])
    arc -= arc[way == tree.starts[bronchus]] + start_mm
    return way[(arc >= 0) & (arc <= length_mm)]


def painted(
    ct: Volume,
    lumen: Voxels,
    tree: AirwayTree,
    run: np.ndarray,
    open_mm: float,
    aside: np.ndarray | float = 0,
    density: float = TUMOUR_HU,
) -> Volume:
    """With a tumour over those points of the tree. The lumen that it leaves lies `aside` from the centreline."""
    inside = lumen.subset(np.isin(best_balls(tree.points, tree.radii, lumen.points), run)).to_mask().array
    box = bounding_box(inside, np.ceil(8 / ct.spacing))
    part = ct.crop(box)
    share = dilated(inside[box], 1).astype(np.float32)
    apart = KDTree(tree.points + aside).query(part.to_ras(np.argwhere(share)))[0]
    share[share > 0] = np.clip(apart - open_mm / 2 + 0.5, 0, 1) if open_mm else 1
    share = ndimage.gaussian_filter(share, 0.5 / ct.spacing)
    smooth = ndimage.gaussian_filter(part.array.astype(np.float32), 1 / ct.spacing)
    hu = ct.array.copy()
    hu[box] += (share * (np.maximum(density - part.array, 0) + 0.3 * (part.array - smooth))).astype(hu.dtype)
    return ct.with_array(hu)


def verdict(tree: AirwayTree, run: np.ndarray, lesion: Lesion, case: Case) -> str:
    """Past a closed airway nothing is to be joined, and past a narrow one everything."""
    below = np.arange(run[-1] + 1, tree.points_from(tree.branch_of[run[-1]]).stop)
    reached = np.average(case.airways.at(tree.points[below]), weights=tree.radii[below] ** 2)
    site = Site("plug", tree.points[run[0]], tree.points[run[-1]], tree.points[run], tree.radii[run].max())
    listed = any(link.first_choice and link.label == "obstruction" and spans(link, site) for link in case.links)
    through = reached * case.airways.at(tree.points[run[0] - 10])
    if lesion.open_mm:
        return "right" if through > 0.8 else "called closed" if listed else "cut"
    return "joined" if through > 0.2 else "right" if listed else "not listed"


def trials(ct: Volume, clean: Case) -> Iterator[Trial]:
    assert clean.analysis
    lumen, tree, bronchi = Voxels.of(clean.airways), clean.analysis.tree, clean.analysis.labelling.bronchi
    for title, lesion in LESIONS.items():
        runs = [run_of(tree, bronchi[bronchus], lesion.start_mm) for bronchus in lesion.bronchi]
        changed = painted(ct, lumen, tree, np.concatenate(runs), lesion.open_mm)
        yield Trial(title, changed, partial(verdict, tree, runs[0], lesion))


if __name__ == "__main__":
    main(__doc__, trials)
