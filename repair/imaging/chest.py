"""Finding the lungs and the trachea in a CT, by density and shape, on a grid of about 2 mm."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

from repair.errors import InputError
from repair.imaging.posture import check_posture
from repair.imaging.volume import LPS, Volume, voxel_indices
from repair.imaging.voxels import best_of_each, components

GRID_MM = 2.0
PADDING_HU = -1020
AERATED_HU = -400
LUMEN_HU = -750  # low enough that a thin wall still parts the trachea from the lung beside it
MIN_LUNG_ML = 200
MIN_TRACHEA_MM = 15
TRACHEA_AREA_MM2 = (20, 1200)
ABOVE_APEX_MM = 40  # about where the larynx begins

_AROUND_CARINA_MM = np.array([12, 35, 55])
_IN_SLICE = ndimage.generate_binary_structure(3, 1) & (np.arange(3) == 1)[:, None, None]


@dataclass(frozen=True)
class Chest:
    """Boolean masks on one coarse grid. `region` holds the other two and whatever else may hold an airway."""

    lungs: Volume
    trachea: Volume
    region: Volume

    @property
    def fork(self) -> np.ndarray:
        """The RAS points of the trachea's lowest cross-section."""
        cells = voxel_indices(self.trachea.array)
        return self.trachea.to_ras(cells[cells[:, 0] == cells[0, 0]])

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
        sections, _ = ndimage.label(ndimage.uniform_filter(near.array, (1, 3, 3)) < LUMEN_HU, _IN_SLICE)
        columns = np.rint(near.to_index(lowest)[:, 1:]).astype(int).clip(0, np.subtract(near.shape[1:], 1))
        areas = _sizes(sections) * (_sizes(sections, np.s_[:, columns[:, 0], columns[:, 1]]) > 0)
        areas[sections[:, [0, -1]]] = areas[sections[:, :, [0, -1]]] = 0  # these open into the lung
        return near.to_ras(voxel_indices(sections == areas.argmax()).mean(axis=0))


def find_chest(ct: Volume) -> Chest:
    """Raises `InputError` when the scan shows no lungs or no trachea, or contradicts its header."""
    coarse = block_means(ct.oriented(LPS))
    air = _air_in_body(coarse)
    pockets, _ = ndimage.label(air)
    pocket_ml = _sizes(pockets) * coarse.voxel_mm3 / 1000
    lungs = _lungs(coarse, pockets, pocket_ml)
    trachea, central = _central_airway(coarse, air, lungs)
    check_posture(coarse, lungs, trachea)

    # Air bronchograms in a consolidated lobe are small pockets near the aerated lung.
    bronchograms = air & (pocket_ml < 20)[pockets] & _grown(lungs, coarse, 30)
    lungs &= ~_grown(central, coarse, 2)
    region = ~_grown(~_grown(lungs | central | bronchograms, coarse, 14), coarse, 10)
    larynx = _apex(lungs, coarse) + round(ABOVE_APEX_MM / coarse.spacing[0]) + 1
    region[larynx:] = trachea[larynx:] = lungs[larynx:] = False
    return Chest(*map(coarse.with_array, (lungs, trachea, region)))


def block_means(ct: Volume, of: Callable[[np.ndarray], np.ndarray] = np.asarray) -> Volume:
    """On the grid of a `Chest`; `of` a function of the voxels, if one is given."""
    factors = np.maximum(np.rint(GRID_MM / ct.spacing), 1).astype(int)
    sums = np.zeros(ct.shape // factors, np.float32)
    thick, high, wide = factors.tolist()
    whole = ct.array[:, : sums.shape[1] * high, : sums.shape[2] * wide]
    for number, total in enumerate(sums):  # a slab at a time stays in the cache
        plane = of(whole[number * thick :][:thick]).sum(axis=0, dtype=np.float32)
        rows = plane.reshape(-1, high, plane.shape[1]).sum(axis=1)
        for offset in range(wide):
            total += rows[:, offset::wide]
    return ct.rescaled(sums / np.float32(factors.prod()), factors)


def _sizes(labels: np.ndarray, within: np.ndarray | tuple | None = None) -> np.ndarray:
    """Voxels of each label, with none for the background."""
    sizes = np.bincount(labels.ravel() if within is None else labels[within].ravel(), minlength=labels.max() + 1)
    sizes[0] = 0
    return sizes


def _grown(mask: np.ndarray, grid: Volume, millimetres: float) -> np.ndarray:
    return ndimage.maximum_filter(mask, 2 * np.ceil(millimetres / grid.spacing - 0.25).astype(int) + 1)


def _air_in_body(coarse: Volume) -> np.ndarray:
    """A tight field of view cuts the lungs open, so touching the edge does not by itself make air room air."""
    edge = np.ones(coarse.shape, bool)
    edge[:, 1:-1, 1:-1] = False
    flat, _ = ndimage.label(coarse.array < PADDING_HU, _IN_SLICE)
    padding = (_sizes(flat, edge) > 0)[flat]
    edge |= ndimage.maximum_filter(padding, (1, 3, 3))

    tissue = coarse.array >= AERATED_HU
    sides = np.zeros(coarse.shape, np.uint8)
    for axis in (1, 2):
        sides += np.logical_or.accumulate(tissue, axis)
        sides += np.flip(np.logical_or.accumulate(np.flip(tissue, axis), axis), axis)
    patches, _ = ndimage.label(~tissue & ~padding, _IN_SLICE)
    area = _sizes(patches)
    denser_than_air = _sizes(patches, coarse.array > -960) > 0.5 * area
    enclosed = _sizes(patches, sides >= 3) > 0.7 * area
    inside = (area > 0) & ((_sizes(patches, edge) == 0) | (denser_than_air & enclosed))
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
        beside_lung = not lungs.any() or pocket[lungs.any(axis=(1, 2))].sum() > 0.6 * pocket.sum()
        if beside_lung and (surroundings > AERATED_HU).sum() > 0.6 * surroundings.size:
            lungs |= pocket
    found_ml = lungs.sum() * coarse.voxel_mm3 / 1000
    if found_ml < MIN_LUNG_ML:
        raise InputError(
            f"no lungs found: expected a chest CT with at least {MIN_LUNG_ML} mL of aerated lung inside the body, "
            f"found {found_ml:.0f} mL"
        )
    return lungs


def _central_airway(coarse: Volume, air: np.ndarray, lungs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The trachea down to the carina, and the trachea with all the small, black cross-sections joined to it."""
    sections, _ = ndimage.label(air & (coarse.array < LUMEN_HU), _IN_SLICE)
    voxels = _sizes(sections)
    area = voxels * coarse.spacing[1:].prod()
    black = _sizes(sections, coarse.array < -880) > 0.3 * voxels
    walled = _sizes(sections, ndimage.maximum_filter(coarse.array, (1, 5, 5)) > -250) > 0.25 * voxels
    sections *= ((area > TRACHEA_AREA_MM2[0]) & (area < TRACHEA_AREA_MM2[1]) & black & walled)[sections]
    columns = _columns(sections)

    heights, _, across = np.nonzero(lungs)
    left, right = np.percentile(across, [1, 99])
    one_lung = (right - left) * coarse.spacing[2] < 170
    inset = (-0.25 if one_lung else 0.25) * (right - left)
    expected = np.zeros(coarse.shape, bool)
    expected[int(np.median(heights)) :, :, max(int(left + inset), 0) : int(right - inset) + 1] = True
    stacks, _ = ndimage.label(sections)
    reaches_apex = _sizes(stacks, np.arange(len(stacks)) >= np.percentile(heights, 97)) > 0
    # Bowel gas in a scan that is upside down neither opens into the lungs nor comes near their middle.
    near_middle = np.arange(len(stacks)) < np.median(heights) + 40 / coarse.spacing[0]
    reaches_hila = (_sizes(stacks, lungs) > 0) | (_sizes(stacks, near_middle) > 0)
    volumes = _sizes(columns, expected & (reaches_apex & reaches_hila)[stacks])

    trachea = (columns == volumes.argmax()) & (volumes.max() > 0)
    # A gullet full of air can be the larger tube, but at the same height it is the one behind.
    for rival in np.flatnonzero(volumes > 0.3 * volumes.max()):
        column = columns == rival
        shared = column.any(axis=(1, 2)) & trachea.any(axis=(1, 2))
        if shared.sum() * coarse.spacing[0] >= MIN_TRACHEA_MM:
            offset = voxel_indices(column[shared]).mean(axis=0) - voxel_indices(trachea[shared]).mean(axis=0)
            trachea = column if -offset[1] > 0.5 * abs(offset[2]) else trachea
    if trachea.any(axis=(1, 2)).sum() * coarse.spacing[0] < MIN_TRACHEA_MM:
        raise InputError(
            f"no trachea found between the upper lungs: the scan must show at least {MIN_TRACHEA_MM} mm of it, "
            "and its header must say correctly which way the head lies"
        )
    return trachea, stacks == stacks[trachea][0]


def _columns(sections: np.ndarray) -> np.ndarray:
    """Label runs of cross-sections that follow on from each other. A run ends where it forks to left and right."""
    stacked = (sections[1:] > 0) & (sections[:-1] > 0)
    (upper, lower), overlap = np.unique([sections[1:][stacked], sections[:-1][stacked]], axis=1, return_counts=True)
    sizes, where = _sizes(sections), voxel_indices(sections)
    centres = np.column_stack([np.bincount(sections[sections > 0], line, len(sizes)) for line in where.T])
    centres = centres / np.maximum(sizes, 1)[:, None]

    downwards = best_of_each(upper, -overlap)
    main = np.zeros(len(sizes), int)
    main[upper[downwards]] = lower[downwards]
    apart = np.abs(centres[lower] - centres[main[upper]])
    forks = upper[(apart[:, 2] > apart[:, 1]) & (sizes[lower] > 0.3 * sizes[main[upper]])]
    follows = np.intersect1d(downwards, best_of_each(lower, -overlap))
    follows = follows[~np.isin(upper[follows], forks)]
    return components(len(sizes), upper[follows], lower[follows])[sections]


def _apex(lungs: np.ndarray, coarse: Volume) -> int:
    """The top slice of the lungs; the pharynx may be joined to them, but not without a narrow neck."""
    area = lungs.sum(axis=(1, 2)) * coarse.spacing[1:].prod()
    widest = int(area.argmax())
    return widest + int(np.argmax(np.append(area[widest:], 0) < 100))
