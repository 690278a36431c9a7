"""Finding the lungs and the trachea in a CT, by density and shape, on a grid of about 2 mm."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from repair.errors import InputError
from repair.imaging.volume import LPS, Volume, voxel_indices

GRID_MM = 2.0
AERATED_HU = -400
LUMEN_HU = -750  # low enough that a thin wall still parts the trachea from the lung beside it
MIN_LUNG_ML = 200
MIN_TRACHEA_MM = 15
TRACHEA_AREA_MM2 = (20, 1200)
ABOVE_APEX_MM = 40  # about where the larynx begins

_IN_SLICE = ndimage.generate_binary_structure(3, 1) & (np.arange(3) == 1)[:, None, None]


@dataclass(frozen=True)
class Chest:
    """Boolean masks on one coarse grid. `region` holds the other two and whatever else may hold an airway."""

    lungs: Volume
    trachea: Volume
    region: Volume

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


def find_chest(ct: Volume) -> Chest:
    """Raises `InputError` when the scan shows no lungs or no trachea."""
    coarse = _block_means(ct.oriented(LPS))
    air = _air_in_body(coarse)
    pockets, _ = ndimage.label(air)
    pocket_ml = _sizes(pockets) * coarse.voxel_mm3 / 1000
    lungs = _lungs(coarse, pockets, pocket_ml)
    central = _central_airway(coarse, air, lungs)

    # Air bronchograms in a consolidated lobe are small pockets near the aerated lung.
    bronchograms = air & (pocket_ml < 20)[pockets] & _grown(lungs, coarse, 30)
    trachea = _above_carina(central, coarse)
    lungs &= ~_grown(central, coarse, 2)
    region = ~_grown(~_grown(lungs | central | bronchograms, coarse, 14), coarse, 10)
    larynx = _apex(lungs, coarse) + round(ABOVE_APEX_MM / coarse.spacing[0]) + 1
    region[larynx:] = trachea[larynx:] = lungs[larynx:] = False
    return Chest(*map(coarse.with_array, (lungs, trachea, region)))


def _block_means(ct: Volume) -> Volume:
    factors = np.maximum(np.rint(GRID_MM / ct.spacing), 1).astype(int)
    array = ct.array
    for axis, factor in enumerate(factors):
        rows = np.moveaxis(array, axis, 0)
        total = np.zeros_like(rows[: len(rows) // factor], np.float32)
        for offset in range(factor):
            total += rows[offset::factor][: len(total)]
        array = np.moveaxis(total, 0, axis)
    return ct.rescaled(np.ascontiguousarray(array / np.float32(factors.prod())), factors)


def _sizes(labels: np.ndarray, within: np.ndarray | None = None) -> np.ndarray:
    """Voxels of each label, with none for the background."""
    sizes = np.bincount(labels.ravel() if within is None else labels[within], minlength=labels.max() + 1)
    sizes[0] = 0
    return sizes


def _grown(mask: np.ndarray, grid: Volume, millimetres: float) -> np.ndarray:
    return ndimage.maximum_filter(mask, 2 * np.ceil(millimetres / grid.spacing - 0.25).astype(int) + 1)


def _air_in_body(coarse: Volume) -> np.ndarray:
    """A tight field of view cuts the lungs open, so touching the edge does not by itself make air room air."""
    edge = np.ones(coarse.shape, bool)
    edge[:, 1:-1, 1:-1] = False
    flat, _ = ndimage.label(coarse.array < -1020, _IN_SLICE)
    padding = (_sizes(flat, edge) > 0)[flat]
    edge |= ndimage.maximum_filter(padding, (1, 3, 3))

    tissue = coarse.array >= AERATED_HU
    sides = np.zeros(coarse.shape, np.uint8)
    for axis in (1, 2):
        sides += np.logical_or.accumulate(tissue, axis)
        sides += np.flip(np.logical_or.accumulate(np.flip(tissue, axis), axis), axis)
    patches, _ = ndimage.label(~tissue & ~padding, _IN_SLICE)
    area = _sizes(patches)
    like_lung = (_sizes(patches, sides >= 3) > 0.7 * area) & (_sizes(patches, coarse.array > -960) > 0.5 * area)
    return ((area > 0) & ((_sizes(patches, edge) == 0) | like_lung))[patches]


def _lungs(coarse: Volume, pockets: np.ndarray, pocket_ml: np.ndarray) -> np.ndarray:
    """The largest pocket of air in thick tissue, which the table's hollow is not, and its like at the same height."""
    lungs = np.zeros(coarse.shape, bool)
    for label in np.argsort(-pocket_ml)[:6]:
        if pocket_ml[label] < MIN_LUNG_ML / 2:
            break
        pocket = pockets == label
        surroundings = coarse.array[_grown(pocket, coarse, 8) & ~_grown(pocket, coarse, 4)]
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


def _central_airway(coarse: Volume, air: np.ndarray, lungs: np.ndarray) -> np.ndarray:
    """The trachea and main bronchi: the largest stack of small, black cross-sections that leads into the lungs."""
    sections, _ = ndimage.label(air & (coarse.array < LUMEN_HU), _IN_SLICE)
    voxels = _sizes(sections)
    area = voxels * coarse.spacing[1:].prod()
    black = _sizes(sections, coarse.array < -880) > 0.3 * voxels
    walled = _sizes(sections, ndimage.maximum_filter(coarse.array, (1, 5, 5)) > -250) > 0.25 * voxels
    stacks, _ = ndimage.label(((area > TRACHEA_AREA_MM2[0]) & (area < TRACHEA_AREA_MM2[1]) & black & walled)[sections])

    heights, _, across = np.nonzero(lungs)
    left, right = np.percentile(across, [1, 99])
    one_lung = (right - left) * coarse.spacing[2] < 170
    inset = (-0.25 if one_lung else 0.25) * (right - left)
    expected = np.zeros(coarse.shape, bool)
    expected[int(np.median(heights)) :, :, max(int(left + inset), 0) : int(right - inset) + 1] = True
    # Gas in the oesophagus looks the same, but does not open into the lungs.
    score = _sizes(stacks, expected) + 3 * _sizes(stacks, expected & lungs)
    central = (stacks == score.argmax()) & (score.max() > 0)
    if (central & expected).any(axis=(1, 2)).sum() * coarse.spacing[0] < MIN_TRACHEA_MM:
        raise InputError(
            f"no trachea found between the upper lungs: the scan must show at least {MIN_TRACHEA_MM} mm of it, "
            "and its header must say correctly which way the head lies"
        )
    return central


def _above_carina(central: np.ndarray, coarse: Volume) -> np.ndarray:
    """The longest run of slices in which the central airway has one cross-section."""
    sections, _ = ndimage.label(central, _IN_SLICE)
    counts = np.bincount([box[0].start for box in ndimage.find_objects(sections)], minlength=len(central))
    # A single slice in which a bubble lies beside the trachea does not end the run.
    runs, _ = ndimage.label(ndimage.median_filter(counts, 5) == 1)
    return central & (runs == _sizes(runs, None).argmax())[:, None, None] if runs.any() else central.copy()


def _apex(lungs: np.ndarray, coarse: Volume) -> int:
    """The top slice of the lungs; the pharynx may be joined to them, but not without a narrow neck."""
    area = lungs.sum(axis=(1, 2)) * coarse.spacing[1:].prod()
    widest = int(area.argmax())
    return widest + int(np.argmax(np.append(area[widest:], 0) < 100))
