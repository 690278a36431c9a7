"""Air beside the lung that is no part of it, and air in the lung that is: `python -m benchmarks.pleura PICTURES`."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage

from repair.imaging.chest import find_chest
from repair.imaging.files import AIR_HU
from repair.imaging.morphology import closed, dilated, eroded
from repair.imaging.volume import LPS, Volume, bounding_box, voxel_indices
from repair.phantom import Tube, paint
from training.data import SET_ASIDE_SCANS, TRAINING_SCANS, load_mask, load_scan

Painted = tuple[Volume, np.ndarray]  # with the voxels that are pleural air


class Lung:
    """The right or the left lung of a scan in LPS. Each public method paints a condition into a copy."""

    def __init__(self, ct: Volume, lumen: Volume, left: bool, rng: np.random.Generator) -> None:
        chest = find_chest(ct)
        own = chest.lungs.with_array(_one_side(chest.lungs.array, left).astype(np.float32))
        whole = own.with_array(ndimage.gaussian_filter(own.array, 0.7)).resampled_like(ct).array > 0.3
        self._ct, self._box, self._left, self._rng = ct, bounding_box(whole), left, rng
        self._hu, self._own = ct.array[self._box].astype(np.float32), whole[self._box]
        self._smooth = ndimage.gaussian_filter(self._hu, 0.8 / ct.spacing)
        self._airway = dilated(lumen.array[self._box], np.rint(1.4 / ct.spacing).astype(int))
        air = ct.array[chest.trachea.with_array(ndimage.binary_erosion(chest.trachea.array)).resampled_like(ct).array]
        grain = ndimage.gaussian_filter(rng.standard_normal(self._hu.shape, np.float32), (0, 0.8, 0.8))
        # Scatter greys the air, but not past that in the trachea or the blackest lung.
        blackest = np.percentile(ndimage.uniform_filter(chest.means(ct).array, 3)[chest.lungs.array], 0.5)
        self._air = rng.uniform(*sorted([-1000, min(air.mean(), blackest)])) + grain * air.std() / grain.std()

    def collapsed(self, scales: tuple[float, float, float], drain: bool = False) -> Painted:
        """It shrinks towards the spine and the diaphragm, by these factors in height, depth and width."""
        places = 30 * (scales[1] < 1), 90, 10 if self._left else 90
        anchor = np.percentile(voxel_indices(self._own), places, axis=0).diagonal()
        moved = partial(ndimage.affine_transform, matrix=1 / np.array(scales), offset=anchor - anchor / scales, order=1)
        lung = moved(self._own.astype(np.float32))
        usual = np.median(self._smooth[self._own])
        inner = eroded(self._own, np.rint(3 / self._ct.spacing).astype(int))
        hu = moved(np.where(inner | (self._smooth < usual), self._hu, usual))  # the chest wall's blur stays behind
        denser = np.minimum(hu + (usual + 1000) * (1 / np.prod(scales) - 1), np.maximum(hu, 30))
        ct, air = (
            self._painted(self._own, self._air + lung * (denser - self._air)),
            self._whole(self._own & (lung < 0.5)),
        )
        if drain:
            depths = ndimage.uniform_filter(air, np.rint(20 / ct.spacing).astype(int), np.float32)
            middle = ct.to_ras(np.array(np.unravel_index(depths.argmax(), air.shape)))
            paint(ct, Tube(middle - [0, 0, 80], middle + np.array([0, 0, 40]), 4), 100)
        return ct, air

    def emphysema(self, share: float, size_mm: float, vessels: float) -> Painted:
        """Holes of that size take `share` of the lung, most at its top, and leave so much of the vessels' contrast."""
        clouds = ndimage.gaussian_filter(self._rng.standard_normal(self._hu.shape, "f4"), size_mm / self._ct.spacing)
        clouds = clouds / clouds.std() + np.linspace(-2, 2, len(clouds))[:, None, None]
        holes = self._own & ~self._airway & (clouds > np.quantile(clouds[self._own], 1 - share))
        left = np.maximum(self._smooth - np.quantile(self._smooth[self._own], 0.6), 0)
        return self._painted(holes, self._air + vessels * left), self._whole(False)

    def bullae(self, count: int, radius_mm: float) -> Painted:
        """Under the pleura of the upper half, with walls too thin to see."""
        rim = voxel_indices(self._own & ~ndimage.binary_erosion(self._own))
        lines = np.ix_(*map(np.arange, self._own.shape))
        inside = np.zeros_like(self._own)
        for centre in self._rng.choice(rim[rim[:, 0] > len(self._own) / 2], count):
            offsets = zip(lines, centre, self._ct.spacing, strict=True)
            inside |= sum(((line - at) * step) ** 2 for line, at, step in offsets) < radius_mm**2
        return self._painted(inside & self._own, self._air), self._whole(False)

    def _painted(self, where: np.ndarray, hu: np.ndarray) -> Volume:
        array = self._ct.array.copy()
        array[self._box][where] = hu[where].clip(AIR_HU)
        return self._ct.with_array(array)

    def _whole(self, mask: np.ndarray | bool) -> np.ndarray:
        whole = np.zeros(self._ct.shape, bool)
        whole[self._box] = mask
        return whole


def _one_side(lungs: np.ndarray, left: bool) -> np.ndarray:
    """With its vessels. The lungs meet in front, so each takes what is nearer to its core."""
    filled = ndimage.binary_fill_holes(closed(lungs, 2))
    aside = (np.arange(lungs.shape[2]) - voxel_indices(lungs)[:, 2].mean()) * (1 if left else -1)
    cores = eroded(filled, 3)
    own, other = (ndimage.distance_transform_edt(~(cores & side)) for side in (aside > 8, aside < -8))
    return filled & (own < other)


CONDITIONS: dict[str, Callable[[Lung], Painted]] = {
    "pneumothorax at the apex": partial(Lung.collapsed, scales=(0.88, 1, 1)),
    "pneumothorax in front": partial(Lung.collapsed, scales=(0.99, 0.85, 0.99)),
    "lung at 70% of its volume": partial(Lung.collapsed, scales=(0.92, 0.85, 0.9)),
    "the same with a drain": partial(Lung.collapsed, scales=(0.92, 0.85, 0.9), drain=True),
    "lung at 35%": partial(Lung.collapsed, scales=(0.75, 0.65, 0.72)),
    "lung at 10%": partial(Lung.collapsed, scales=(0.55, 0.45, 0.4)),
    "emphysema, 30% in small holes": partial(Lung.emphysema, share=0.3, size_mm=3, vessels=0),
    "emphysema, 30% confluent": partial(Lung.emphysema, share=0.3, size_mm=10, vessels=0.5),
    "emphysema, 70% confluent": partial(Lung.emphysema, share=0.7, size_mm=10, vessels=0.5),
    "a bulla, 60 mm wide": partial(Lung.bullae, count=1, radius_mm=30),
    "a bulla, 140 mm wide": partial(Lung.bullae, count=1, radius_mm=70),
    "twelve bullae, 40 mm wide": partial(Lung.bullae, count=12, radius_mm=20),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.pictures.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(arguments.seed)
    millilitres: dict[str, list[list[float]]] = {title: [] for title in CONDITIONS}
    for name in (*SET_ASIDE_SCANS, *TRAINING_SCANS):
        ct = load_scan(name).oriented(LPS)
        lung = Lung(ct, load_mask(name).oriented(LPS), bool(rng.integers(2)), rng)
        figure = Figure((20, 12), layout="constrained")
        for (title, condition), axes in zip(CONDITIONS.items(), figure.subplots(3, 4).flat, strict=True):
            painted, air = condition(lung)
            chest = find_chest(painted)
            millilitres[title].append([air.sum() * ct.voxel_mm3 / 1000, chest.pleural_ml])
            coarse = chest.means(painted).array
            column = np.s_[..., np.abs(coarse - chest.means(ct).array).sum(axis=(0, 1)).argmax()]
            axes.imshow(coarse[column], "gray", vmin=AIR_HU, vmax=-300, origin="lower")
            axes.contour(chest.lungs.array[column], [0.5], colors="red", linewidths=0.7)
            axes.set_title(title)
        figure.savefig(arguments.pictures / f"{name}.png", dpi=70)
    print("| painted | pleural air, mL | scans in which some is found | found, mL |\n|---|---|---|---|")
    for title, pairs in millilitres.items():
        true, found = np.transpose(pairs)
        print(f"| {title} | {true.mean():.0f} | {np.count_nonzero(found)} of {len(found)} | {found.mean():.0f} |")


if __name__ == "__main__":
    main()
