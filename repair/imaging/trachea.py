"""Which of the columns of air on a chest's coarse grid is the trachea, and where it ends."""

import numpy as np
from scipy import ndimage

from repair.errors import InputError
from repair.imaging.columns import WIDE_MM2, continued, find_columns, find_sections, roundness
from repair.imaging.volume import Volume, label_sizes, voxel_indices

MIN_TRACHEA_MM = 15

_GREY_HU = -870  # the trachea is black enough to be found until scatter lifts all air to about this
_BELOW_APEX_MM = 130  # a gullet runs on past this, and a trachea does not
_ROUND = 0.75  # bronchi are, and air in the mediastinum is not
_FEEDING, _BRONCHI_MM = 3, 70  # what a column gains by bronchi that are joined to it, so far below its end
_NEARLY = 0.6
_GULLET_MM = 28  # from its axis forwards to the trachea's, at most
_FORKED_MM = 20  # each main bronchus reaches further to its side
_VEER, _VEERED_MM = 0.3, 5  # sideways for each millimetre down, a trachea moves less than this and a main bronchus more


def central_airway(coarse: Volume, air: np.ndarray, lungs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The trachea down to the carina, and the trachea with all the small, black cross-sections joined to it."""
    heights, _, across = voxel_indices(lungs).T
    apex = np.percentile(heights, 97)
    left, right = np.percentile(across, [1, 99])
    one_lung = (right - left) * coarse.spacing[2] < 170
    inset = (-0.25 if one_lung else 0.25) * (right - left)
    expected = np.zeros(coarse.shape, bool)
    expected[int(np.median(heights)) :, :, max(int(left + inset), 0) : int(right - inset) + 1] = True
    below_larynx = np.arange(len(lungs))[:, None, None] < apex + 25 / coarse.spacing[0]
    # The trachea below a break holds the lungs' own air, and the gullet does not.
    sections = continued(find_sections(coarse, air), coarse.spacing, expected & lungs & below_larynx)
    columns, (stacks, _) = find_columns(sections, coarse.spacing), ndimage.label(sections)
    reaches_apex = label_sizes(stacks, np.arange(len(stacks)) >= apex) > 0
    # Bowel gas in a scan that is upside down neither opens into the lungs nor comes near their middle.
    near_middle = np.arange(len(stacks)) < np.median(heights) + 40 / coarse.spacing[0]
    reaches_hila = (label_sizes(stacks, lungs) > 0) | (label_sizes(stacks, near_middle) > 0)
    too_low = np.arange(len(lungs))[:, None, None] < apex - _BELOW_APEX_MM / coarse.spacing[0]
    credit = (expected & (reaches_apex & reaches_hila)[stacks]).astype(np.int8) - too_low
    trachea = _likeliest(sections, columns, stacks, credit, coarse.spacing)
    central = np.isin(stacks, stacks[trachea][:1])
    length = trachea.any(axis=(1, 2)).sum() * coarse.spacing[0]
    # In a scan that is upside down, the tip of a lung's base is a short column too.
    if length < MIN_TRACHEA_MM or (length < 2 * MIN_TRACHEA_MM and not forks(trachea, central, coarse.spacing)):
        if (darkest := np.percentile(coarse.array[air], 0.1)) > _GREY_HU:
            raise InputError(f"no trachea found: air should be near -1000 HU, but in this chest it is {darkest:.0f}")
        raise InputError(
            f"no trachea found between the upper lungs: the scan must show at least {MIN_TRACHEA_MM} mm of it, "
            "and its header must say correctly which way the head lies"
        )
    trachea[: _lowest_slice(trachea, coarse.spacing)] = False
    return trachea, central


def forks(trachea: np.ndarray, central: np.ndarray, spacing: np.ndarray) -> bool:
    """Whether the central airways below the trachea's end reach out to both sides of it."""
    lowest = trachea.any(axis=(1, 2)).argmax()
    aside = (np.nonzero(central[:lowest])[2] - np.nonzero(trachea[lowest])[1].mean()) * spacing[2]
    return bool(min(aside.max(initial=0), -aside.min(initial=0)) > _FORKED_MM)


def _likeliest(
    sections: np.ndarray, columns: np.ndarray, stacks: np.ndarray, credit: np.ndarray, spacing: np.ndarray
) -> np.ndarray:
    """The column that is longest by `credit`, or one nearly as long in front of it. One that feeds bronchi counts more.

    Width and shape say little: a gullet can be the wider tube, and a trachea that collapses is a thin crescent.
    """
    cells, inside, sizes = voxel_indices(sections), sections > 0, np.maximum(label_sizes(sections), 1)
    labels, own = sections[inside], columns[inside]
    shares = np.minimum(spacing[1:].prod() / WIDE_MM2, 1 / sizes)  # of a slice, which a thin column gets in part
    merits = spacing[0] * np.bincount(own, shares[labels] * credit[inside], minlength=1)
    places, stack_of, rounded = cells * spacing, stacks[inside], (roundness(sections, spacing) > _ROUND)[labels]
    for label in np.flatnonzero(merits > _NEARLY * merits.max() / (1 + _FEEDING)):  # no other could catch up
        mine = own == label
        merits[label] *= 1 + _FEEDING * _fed(places[mine], places[rounded & ~mine & (stack_of == stack_of[mine][0])])

    trachea = (columns == merits.argmax()) & (merits.max() > 0)
    for rival in np.flatnonzero(merits > _NEARLY * merits.max()):
        column = columns == rival
        shared = column.any(axis=(1, 2)) & trachea.any(axis=(1, 2))
        if shared.sum() * spacing[0] >= MIN_TRACHEA_MM:
            offset = voxel_indices(column[shared]).mean(axis=0) - voxel_indices(trachea[shared]).mean(axis=0)
            _, back, aside = offset * spacing
            trachea = column if 0.3 * abs(aside) < -back < _GULLET_MM else trachea
    return trachea


def _fed(column: np.ndarray, joined: np.ndarray) -> float:
    """From 0 to 1, how far the `joined` tubes run down to the left and right of a column's end. Both are in mm."""
    drop, aside = column[0, 0] - joined[:, 0], joined[:, 2] - np.median(column[:, 2])
    below = (drop > 0) & (drop < _BRONCHI_MM)
    reach = [np.ptp(run) if len(run := drop[below & (side * aside > 8)]) else 0 for side in (1, -1)]
    return float(np.minimum(np.divide(reach, _BRONCHI_MM / 2), 1).mean())


def _lowest_slice(column: np.ndarray, spacing: np.ndarray) -> int:
    """Where one main bronchus is closed or resected, the column never forks: it veers off into the other.

    A trachea that is pushed aside veers too, but it does not narrow.
    """
    height, _, across = voxel_indices(column).T
    areas = np.bincount(height - height[0])
    middles = np.bincount(height - height[0], across) / areas * spacing[2]
    veered = np.abs(middles - np.median(middles[:3])) - _VEER * spacing[0] * np.arange(len(areas))
    bend = veered.argmax()
    if not bend or veered[bend] < _VEERED_MM or len(areas[bend:]) * spacing[0] < MIN_TRACHEA_MM:
        return 0
    above = max(np.median(areas[bend:]), np.median(areas[bend:][: round(MIN_TRACHEA_MM / spacing[0])]))
    return int(height[0] + bend) if np.median(areas[:bend]) < 0.9 * above else 0
