"""Whole runs on scans with air painted where no airway is, or a tube where one is."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import ndimage

from benchmarks.dense_lung import verdict
from benchmarks.trials import Trial, main
from benchmarks.variants import intubated
from repair.case import Case
from repair.imaging.chest import AERATED_HU, find_chest
from repair.imaging.files import AIR_HU
from repair.imaging.morphology import dilated
from repair.imaging.volume import Volume, voxel_indices
from repair.imaging.voxels import Voxels
from repair.phantom import Tube, paint
from repair.review.findings import is_finding

WALL_MM, WALL_HU = 1.5, 30  # the tissue that is left around the lumen and the lungs


class Patient:
    """One scan, whose axes lie along the patient's. Each public method paints a condition into a copy."""

    def __init__(self, ct: Volume, lumen: Volume) -> None:
        self._ct, self._lumen, self._chest = ct, lumen.array, find_chest(ct)
        self._smooth = ndimage.gaussian_filter(ct.array, 0.8 / ct.spacing, output=np.float32)
        self._trachea = self._chest.trachea.to_ras(voxel_indices(self._chest.trachea.array))
        self._carina, self._airway = self._chest.fork.mean(axis=0), self._grown(lumen.array, WALL_MM)
        voxels = Voxels.of(lumen)
        depths = voxels.depths()
        self._wide = self._airway & self._grown(voxels.subset(depths > 2.5).to_mask().array, 4)
        self._bronchi = voxels.points[depths > 1.4]
        self._lung = self._grown(self._chest.lungs.resampled_like(ct).array, 2) & (self._smooth < AERATED_HU)
        first = ct.to_ras(np.zeros(3)) - self._carina
        lines = [first[axis] + ct.affine[axis, axis] * np.arange(ct.shape[2 - axis]) for axis in (2, 1, 0)]
        self._up, self._forwards, self._right = np.ix_(*lines)

    def pneumothorax(self) -> Volume:
        region = self._chest.region
        depths = region.with_array(ndimage.distance_transform_edt(region.array, region.spacing).astype(np.float32))
        rim = (depths.resampled_like(self._ct).array < 25) & (self._right > 25) & ~self._airway
        return self._painted(rim & ndimage.binary_closing(self._lung, iterations=2))

    def bulla(self) -> Volume:
        ball = self._tube([self._level(up) + np.array([35, 0, 0]) for up in (30, 55)], 30)
        return self._painted(ball & self._grown(self._lung, 0.7) & ~self._airway)

    def pneumomediastinum(self) -> Volume:
        fat = (self._smooth < -20) & (self._smooth > -200) & ~self._grown(self._lung, WALL_MM) & ~self._airway
        return self._painted(fat & (np.hypot(self._right, 0.7 * (self._forwards - 10)) < 38) & (self._up > -60))

    def subcutaneous_emphysema(self) -> Volume:
        outside = ~self._chest.region.resampled_like(self._ct).array | (self._up > 50)
        return self._painted((self._smooth < -60) & ~self._grown(self._smooth < AERATED_HU, 3) & outside)

    def gullet(self, radius: float, right_mm: float, wall_mm: float = 3, fistula_mm: float = 0) -> Volume:
        """It lies against the back of the trachea or its side, and takes the place of all but the wide airways."""
        offset = np.array([right_mm, -np.sqrt((radius + 7 + wall_mm) ** 2 - right_mm**2), 0])
        axis = [self._level(up) + offset for up in range(-160, 130, 20)]
        air = self._tube(axis, radius) & ~self._grown(self._wide & self._lumen, wall_mm)
        if fistula_mm:
            air |= self._tube([self._level(35), self._level(35) + offset], fistula_mm / 2)
        return self._painted(air, self._tube(axis, radius + 2.5) & ~air & ~self._wide)

    def collapse(self, fistula_mm: float = 0) -> Volume:
        """The back of the trachea bulges forwards, as in tracheomalacia, and the gullet holds air."""
        radius = np.sqrt(np.median(np.unique(self._trachea[:, 2], return_counts=True)[1]) / np.pi)
        radius *= self._chest.trachea.spacing[1]
        bulge = self._tube([self._level(up) - np.array([0, 0.8 * radius, 0]) for up in range(20, 120, 10)], radius)
        fistula = self._tube([self._level(35), self._level(35) - np.array([0, 20, 0])], fistula_mm / 2)
        change = self._painted(wall=bulge & self._airway & ~fistula).array - self._ct.array
        return self._ct.with_array(np.maximum(self.gullet(9, -4, fistula_mm=fistula_mm).array + change, AIR_HU))

    def cavity(self, radius: float) -> Volume:
        """With a wall of 3 mm, and drained by a bronchus of the right upper lobe."""
        bronchi, outwards = self._bronchi - self._carina, np.array([0.9, 0, 0.4])
        bronchi = bronchi[(bronchi[:, 0] > 30) & (bronchi[:, 2] > -25)]
        start = self._carina + bronchi[np.argmax(bronchi @ outwards)]
        centre = start + (radius + 4) * outwards
        air, whole = (self._tube([centre, centre + 0.1], radius + wall) for wall in (0, 3))
        air |= self._tube([start, centre], 2)
        return self._painted(air, whole & ~air)

    def tracheostomy(self) -> Volume:
        start = self._level(min(75, self._trachea[:, 2].max() - self._carina[2] - 10))
        return self._painted(self._tube([start, start + np.array([0, 150, 20])], 5))

    def tube(self) -> Volume:
        return intubated(self._ct)

    def _painted(self, air: np.ndarray | None = None, wall: np.ndarray | None = None) -> Volume:
        hu, grain = self._ct.array.astype(np.float32), 0.5 * (self._ct.array - self._smooth).clip(-100, 100)
        for voxels, density in ((air, -1000), (wall, WALL_HU)):
            if voxels is not None:
                share = ndimage.gaussian_filter(voxels, 0.5 / self._ct.spacing, output=np.float32)
                hu += share * (density + grain - self._ct.array)
        return self._ct.with_array(hu.clip(AIR_HU).astype(np.int16))

    def _grown(self, mask: np.ndarray, millimetres: float) -> np.ndarray:
        return dilated(mask, np.rint(millimetres / self._ct.spacing).astype(int))

    def _tube(self, axis: list[np.ndarray], radius: float) -> np.ndarray:
        tube = self._ct.with_array(np.zeros(self._ct.shape, bool))
        for start, end in pairwise(axis):
            paint(tube, Tube(start, end, radius), True)
        return tube.array

    def _level(self, up_mm: float) -> np.ndarray:
        """The middle of the trachea that far above the carina, or the point straight on from its nearer end."""
        height = self._carina[2] + up_mm
        apart = np.abs(self._trachea[:, 2] - height)
        return np.array([*self._trachea[apart < apart.min() + 3, :2].mean(axis=0), height])


CONDITIONS: dict[str, Callable[[Patient], Volume]] = {
    "pneumothorax": Patient.pneumothorax,
    "bulla beside the trachea": Patient.bulla,
    "pneumomediastinum": Patient.pneumomediastinum,
    "subcutaneous emphysema": Patient.subcutaneous_emphysema,
    "gullet, 20 mm wide": partial(Patient.gullet, radius=10, right_mm=-6),
    "gullet, 34 mm wide": partial(Patient.gullet, radius=17, right_mm=15),
    "gullet behind a wall of 1 mm": partial(Patient.gullet, radius=10, right_mm=-5, wall_mm=1),
    "fistula, 6 mm wide": partial(Patient.gullet, radius=8, right_mm=-4, fistula_mm=6),
    "fistula, 14 mm wide": partial(Patient.gullet, radius=12, right_mm=0, fistula_mm=14),
    "cavity, 28 mm wide": partial(Patient.cavity, radius=14),
    "cavity, 44 mm wide": partial(Patient.cavity, radius=22),
    "collapsing trachea": Patient.collapse,
    "collapsing trachea with a fistula": partial(Patient.collapse, fistula_mm=6),
    "tracheostomy": Patient.tracheostomy,
    "tracheal tube": Patient.tube,
}


def _verdict(clean: Case, lumen: Volume, case: Case) -> str:
    """With how many more obstructions are listed than in the scan as it was."""
    now, before = (sum(map(is_finding, run.links)) for run in (case, clean))
    return f"{verdict(clean, lumen, case)}, {now - before:+}"


def trials(ct: Volume, clean: Case) -> Iterator[Trial]:
    patient = Patient(ct, clean.airways)
    for title, condition in CONDITIONS.items():
        changed = condition(patient)
        lumen = ct.with_array(clean.airways.array & (changed.array - ct.array < 300))
        yield Trial(title, changed, partial(_verdict, clean, lumen))


if __name__ == "__main__":
    main(__doc__, trials)
