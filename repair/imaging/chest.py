"""Finding the lungs and the trachea in a CT, by density and shape, on a grid of about 2 mm."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

from repair.errors import InputError
from repair.imaging.bowel import bowel_gas
from repair.imaging.columns import IN_SLICE, LUMEN_HU
from repair.imaging.morphology import dilated
from repair.imaging.pleura import pleural_air
from repair.imaging.posture import check_posture
from repair.imaging.trachea import central_airway, forks
from repair.imaging.volume import LPS, Volume, label_sizes, voxel_indices

GRID_MM = 2.0
PADDING_HU = -1020
AERATED_HU = -400
MIN_LUNG_ML = 200
ABOVE_APEX_MM = 40  # about where the larynx begins
ABOVE_CARINA_MM = 110  # it begins no lower, though the upper lobes hold no air

_HEART_VIEW_MM = 240  # a wider view holds room air, in which a blanket can pass for vessels
_VESSEL_HU, _VESSELS = 100, 0.04  # above the cells around, and the least share of such cells
_ADULT_MM = np.array([210, 155, 230])  # the lungs' height, depth and width
_SMALL, _GROWN_TO = 0.65, 0.8  # of those
_AROUND_CARINA_MM = np.array([12, 35, 55])

type _Function = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Chest:
    """Boolean masks on one coarse grid. `region` holds the other two and whatever else may hold an airway.

    `cut_cm2` is the area over which the lungs run out of the scan. `pleural_ml` is the air of a pneumothorax.
    """

    lungs: Volume
    trachea: Volume
    region: Volume
    cut_cm2: float
    pleural_ml: float

    @property
    def fork(self) -> np.ndarray:
        """The RAS points of the trachea's lowest cross-section."""
        cells = voxel_indices(self.trachea.array)
        return self.trachea.to_ras(cells[cells[:, 0] == cells[0, 0]])

    def means(self, ct: Volume, of: _Function = np.asarray) -> Volume:
        """The scan on this grid; or `of` a function of its voxels, if one is given."""
        return _block_means(ct.oriented(LPS), self.lungs.spacing, of)

    def lungs_missed_by(self, airways: Volume) -> list[str]:
        """Which of "right" and "left" has aerated lung well to that side of the trachea, but no airway there."""
        lungs, trachea, tree = (
            mask.to_ras(voxel_indices(mask.array))[:, 0] for mask in (self.lungs, self.trachea, airways)
        )
        lungs, tree = lungs - trachea.mean(), tree - trachea.mean()
        return [
            side
            for side, sign in (("right", 1), ("left", -1))
            if np.mean(sign * lungs > 0) > 0.2 and (sign * tree).max() < np.percentile(sign * lungs, 99) / 3
        ]

    def carina(self, ct: Volume) -> np.ndarray:
        """The RAS middle of the trachea's widest cross-section near its fork.

        It is taken on the scan's own voxels: the coarse grid shifts with the scan's extent, and this point must not.
        """
        ct, lowest = ct.oriented(LPS), self.fork
        middle, reach = ct.to_index(lowest.mean(axis=0)), _AROUND_CARINA_MM / ct.spacing
        near = ct.crop(tuple(map(slice, np.maximum(middle - reach, 0).astype(int), (middle + reach).astype(int) + 1)))
        sections, _ = ndimage.label(ndimage.uniform_filter(near.array, (1, 3, 3)) < LUMEN_HU, IN_SLICE)
        columns = np.rint(near.to_index(lowest)[:, 1:]).astype(int).clip(0, np.subtract(near.shape[1:], 1))
        areas = label_sizes(sections) * (label_sizes(sections, np.s_[:, columns[:, 0], columns[:, 1]]) > 0)
        areas[sections[:, [0, -1]]] = areas[sections[:, :, [0, -1]]] = 0  # these open into the lung
        return near.to_ras(voxel_indices(sections == areas.argmax()).mean(axis=0))


def find_chest(ct: Volume) -> Chest:
    """Raises `InputError` when the scan shows no lungs or no trachea, or contradicts its header."""
    coarse = _block_means(ct.oriented(LPS), GRID_MM)
    padding, edge = _beyond_view(coarse)
    air = _air_in_body(coarse, padding, edge)
    pockets, _ = ndimage.label(air)
    pocket_ml = label_sizes(pockets) * coarse.voxel_mm3 / 1000
    lungs = _lungs(coarse, pockets, pocket_ml)
    if (size := _relative_size(lungs, coarse)) < _SMALL:
        return _as_if_larger(ct, _GROWN_TO / size)
    trachea, central = central_airway(coarse, air, lungs)
    check_posture(coarse, lungs, trachea, forks(trachea, central, coarse.spacing))

    # Air bronchograms in a consolidated lobe are small pockets near the aerated lung.
    bronchograms = air & (pocket_ml < 20)[pockets] & _grown(lungs, coarse, 30)
    lungs &= ~_grown(central, coarse, 2)
    region = ~_grown(~_grown(lungs | central | bronchograms, coarse, 14), coarse, 10)
    below = np.array([_apex(lungs, coarse), trachea.any(axis=(1, 2)).argmax()])
    larynx = 1 + int((below + np.rint([ABOVE_APEX_MM, ABOVE_CARINA_MM] / coarse.spacing[0])).max())
    region[larynx:] = trachea[larynx:] = lungs[larynx:] = False
    lungs &= ~bowel_gas(coarse, lungs, trachea)  # the region keeps it, so that a mistake here costs no airway
    pleural = pleural_air(coarse, lungs)
    lungs &= ~pleural
    thick, high, wide = coarse.spacing / 10
    cut_cm2 = float(high * (wide * lungs[[0, -1]].sum() + thick * lungs[edge].sum()))
    pleural_ml = float(pleural.sum() * coarse.voxel_mm3 / 1000)
    return Chest(coarse.with_array(lungs), coarse.with_array(trachea), coarse.with_array(region), cut_cm2, pleural_ml)


def _relative_size(lungs: np.ndarray, coarse: Volume) -> float:
    """By the extent that is nearest an adult's, since disease and a short scan leave at least one as it was."""
    low, high = np.percentile(voxel_indices(lungs), [1, 99], axis=0)
    return float(((high - low) * coarse.spacing / _ADULT_MM).max())


def _as_if_larger(ct: Volume, factor: float) -> Chest:
    """An infant's trachea is only two or three cells wide, and every length here is an adult's."""
    chest = find_chest(ct.magnified(factor))
    lungs, trachea, region = (mask.magnified(1 / factor) for mask in (chest.lungs, chest.trachea, chest.region))
    return Chest(lungs, trachea, region, chest.cut_cm2 / factor**2, chest.pleural_ml / factor**3)


def _block_means(ct: Volume, grid_mm: np.ndarray | float, of: _Function = np.asarray) -> Volume:
    factors = np.maximum(np.rint(grid_mm / ct.spacing), 1).astype(int)
    sums = np.zeros(ct.shape // factors, np.float32)
    thick, high, wide = factors.tolist()
    whole = ct.array[:, : sums.shape[1] * high, : sums.shape[2] * wide]
    for number, total in enumerate(sums):  # a slab at a time stays in the cache
        plane = of(whole[number * thick :][:thick]).sum(axis=0, dtype=np.float32)
        rows = plane.reshape(-1, high, plane.shape[1]).sum(axis=1)
        for offset in range(wide):
            total += rows[:, offset::wide]
    return ct.rescaled(sums / np.float32(factors.prod()), factors)


def _grown(mask: np.ndarray, grid: Volume, millimetres: float) -> np.ndarray:
    return dilated(mask, np.ceil(millimetres / grid.spacing - 0.25).astype(int))


def _beyond_view(coarse: Volume) -> tuple[np.ndarray, np.ndarray]:
    """The padding around a round field of view; and that with the rim of each slice's view."""
    edge = np.ones(coarse.shape, bool)
    edge[:, 1:-1, 1:-1] = False
    flat, _ = ndimage.label(coarse.array < PADDING_HU, IN_SLICE)
    padding = (label_sizes(flat, edge) > 0)[flat]
    return padding, edge | dilated(padding, (0, 1, 1))


def _air_in_body(coarse: Volume, padding: np.ndarray, edge: np.ndarray) -> np.ndarray:
    """A tight field of view cuts the lungs open, so touching the edge does not by itself make air room air."""
    tissue = coarse.array >= AERATED_HU
    sides = np.zeros(coarse.shape, np.uint8)
    for axis in (1, 2):
        sides += np.logical_or.accumulate(tissue, axis)
        sides += np.flip(np.logical_or.accumulate(np.flip(tissue, axis), axis), axis)
    patches, _ = ndimage.label(~tissue & ~padding, IN_SLICE)
    area = label_sizes(patches)
    denser_than_air = label_sizes(patches, coarse.array > -960) > 0.5 * area
    enclosed = label_sizes(patches, sides >= 3) > 0.7 * area
    inside = (area > 0) & ((label_sizes(patches, edge) == 0) | (denser_than_air & enclosed))
    # Around the heart, hardly any wall is in view. Lung still has vessels, and lies at mid-depth as no mattress does.
    if coarse.shape[2] * coarse.spacing[2] < _HEART_VIEW_MM:
        doubtful = denser_than_air & (label_sizes(patches, np.s_[:, coarse.shape[1] // 2]) > 0)
        vessels = ndimage.white_tophat(coarse.array, (1, 3, 3)) > _VESSEL_HU
        inside |= doubtful & (label_sizes(patches, vessels) > _VESSELS * area)
    # Lung that is cut open on several sides still continues the lung of the next slice.
    for sweep in (patches, patches[::-1]):
        for known, following in pairwise(sweep):
            inside |= denser_than_air & (np.bincount(following[inside[known]], minlength=len(area)) > 0.6 * area)
    return inside[patches]


def _lungs(coarse: Volume, pockets: np.ndarray, pocket_ml: np.ndarray) -> np.ndarray:
    """The largest pocket of air in thick tissue, which the table's hollow is not, and its like at the same height."""
    lungs = np.zeros(coarse.shape, bool)
    for label in np.argsort(-pocket_ml)[:6]:
        if pocket_ml[label] < MIN_LUNG_ML / 2:
            break
        pocket = pockets == label
        surroundings = coarse.array[
            _grown(pocket, coarse, 8) & ~_grown(pocket, coarse, 4) & (coarse.array >= PADDING_HU)
        ]
        if _beside(lungs, pocket, coarse) and (surroundings > AERATED_HU).sum() > 0.6 * surroundings.size:
            lungs |= pocket
    found_ml = lungs.sum() * coarse.voxel_mm3 / 1000
    if found_ml < MIN_LUNG_ML:
        raise InputError(
            f"no lungs found: expected a chest CT with at least {MIN_LUNG_ML} mL of aerated lung inside the body, "
            f"found {found_ml:.0f} mL"
        )
    return lungs


def _beside(lungs: np.ndarray, pocket: np.ndarray, coarse: Volume) -> bool:
    """Whether the pocket is at their height and, from the side, overlaps them, as a pillow under the neck does not."""
    if not lungs.any():
        return True
    shadow = _grown(lungs.any(axis=2, keepdims=True), coarse, 20)[..., 0]
    level, overlap = pocket[lungs.any(axis=(1, 2))].sum(), pocket[shadow].sum()
    return bool(level > 0.6 * pocket.sum() and overlap > 0.4 * pocket.sum())


def _apex(lungs: np.ndarray, coarse: Volume) -> int:
    """The top slice of the lungs; the pharynx may be joined to them, but not without a narrow neck."""
    area = lungs.sum(axis=(1, 2)) * coarse.spacing[1:].prod()
    widest = int(area.argmax())
    return widest + int(np.argmax(np.append(area[widest:], 0) < 100))
