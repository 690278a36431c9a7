"""Whole runs on scans with much of the lung painted airless."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from benchmarks.deep import tree_of
from benchmarks.depth import outside
from benchmarks.trials import Trial, main
from repair.case import Case
from repair.imaging.chest import Chest, find_chest
from repair.imaging.morphology import dilated
from repair.imaging.volume import Volume, voxel_indices
from repair.imaging.voxels import Voxels

DENSE_HU, PLAIN_MM = 30, 1.3  # an airway of this radius is plain to see in dense lung


class Disease(NamedTuple):
    """`where` chooses among RAS points, scaled so that the lungs span -1 to 1 and the carina is at x = 0."""

    where: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    bronchograms: bool


DISEASES = {
    "right lung collapsed": Disease(lambda x, y, z: x > 0.05, False),
    "left lung collapsed": Disease(lambda x, y, z: x < -0.05, False),
    "right lung consolidated": Disease(lambda x, y, z: x > 0, True),
    "left lung consolidated": Disease(lambda x, y, z: x < 0, True),
    "upper halves consolidated": Disease(lambda x, y, z: z > 0.2, True),
    "lower halves consolidated": Disease(lambda x, y, z: z < 0.1, True),
    "backs consolidated": Disease(lambda x, y, z: y < 0.1, True),
}


def painted(ct: Volume, smooth: np.ndarray, chest: Chest, clean: Case, disease: Disease) -> tuple[Volume, Volume]:
    """The CT, and the lumen that is left open in it."""
    lungs, carina = chest.lungs.to_ras(voxel_indices(chest.lungs.array)), chest.fork.mean(axis=0)
    low, high = np.percentile(lungs, [1, 99], axis=0)
    middle = np.array([carina[0], *(low + high)[1:] / 2])
    cells = chest.region.to_ras(np.moveaxis(np.indices(chest.region.shape), 0, -1))
    chosen = disease.where(*np.moveaxis(2 * (cells - middle) / (high - low), -1, 0))
    chosen &= dilated(chest.region.array, 1) & ~dilated(chest.trachea.array, 2)
    dense = chest.region.with_array(chosen).resampled_like(ct).array
    lumen = clean.airways.with_array(clean.airways.array & (~dense | disease.bronchograms))
    spared = ndimage.gaussian_filter(lumen.array.astype(np.float32), 0.4 / ct.spacing)
    share = ndimage.gaussian_filter(dense.astype(np.float32), 0.6 / ct.spacing) * (1 - np.minimum(1.3 * spared, 1))
    hu = ct.array + share * (np.maximum(DENSE_HU - smooth, 0) - 0.6 * (ct.array - smooth) * (smooth < DENSE_HU))
    return ct.with_array(hu.astype(np.int16)), lumen


def verdict(clean: Case, lumen: Volume, case: Case) -> str:
    """The share of the plain, open centreline that is found, and the millilitres outside the clean scan's tree."""
    tree = tree_of(clean)
    plain = tree.points[(tree.radii > PLAIN_MM) & lumen.at(tree.points)]
    added = outside(clean.airways, Voxels.of(case.airways).points).sum() * lumen.voxel_mm3 / 1000
    return f"{np.mean(~outside(case.airways, plain)):.0%}, {added:.1f} mL"


def trials(ct: Volume, clean: Case) -> Iterator[Trial]:
    chest, smooth = find_chest(ct), ndimage.gaussian_filter(ct.array, 0.6 / ct.spacing, output=np.float32)
    for title, disease in DISEASES.items():
        changed, lumen = painted(ct, smooth, chest, clean, disease)
        yield Trial(title, changed, partial(verdict, clean, lumen))


if __name__ == "__main__":
    main(__doc__, trials)
