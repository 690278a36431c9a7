"""Finding the trachea on a chest's coarse grid, as a column of small, black, walled cross-sections."""

import numpy as np
from scipy import ndimage

from repair.errors import InputError
from repair.imaging.volume import Volume, label_sizes, voxel_indices
from repair.imaging.voxels import best_of_each, components

LUMEN_HU = -750  # low enough that a thin wall still parts the trachea from the lung beside it
MIN_TRACHEA_MM = 15
TRACHEA_AREA_MM2 = (15, 1200)
LONGEST_BREAK_MM = 48  # with its ragged ends
IN_SLICE = ndimage.generate_binary_structure(3, 1) & (np.arange(3) == 1)[:, None, None]

_STUMP_MM2, _RAGGED_MM = 60, 4  # the least area of the trachea beside a break, and how far its ends are uneven
_BELOW_APEX_MM = 130  # a gullet runs on past this, and a trachea does not
_ROUND = 0.75  # bronchi are, and air in the mediastinum is not
_FEEDING, _BRONCHI_MM = 3, 70  # what a column gains by bronchi that are joined to it, so far below its end
_BACKWARDS = 0.5  # the upper trachea's usual slope
_VEER, _VEERED_MM = 0.3, 5  # sideways for each millimetre down, a trachea moves less than this and a main bronchus more


def central_airway(coarse: Volume, air: np.ndarray, lungs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The trachea down to the carina, and the trachea with all the small, black cross-sections joined to it."""
    heights, _, across = np.nonzero(lungs)
    apex = np.percentile(heights, 97)
    left, right = np.percentile(across, [1, 99])
    one_lung = (right - left) * coarse.spacing[2] < 170
    inset = (-0.25 if one_lung else 0.25) * (right - left)
    expected = np.zeros(coarse.shape, bool)
    expected[int(np.median(heights)) :, :, max(int(left + inset), 0) : int(right - inset) + 1] = True
    below_larynx = np.arange(len(lungs))[:, None, None] < apex + 25 / coarse.spacing[0]
    # The trachea below a break holds the lungs' own air, and the gullet does not.
    sections = _continued(_sections(coarse, air), coarse.spacing, expected & lungs & below_larynx)
    columns, (stacks, _) = _columns(sections, coarse.spacing), ndimage.label(sections)
    reaches_apex = label_sizes(stacks, np.arange(len(stacks)) >= apex) > 0
    # Bowel gas in a scan that is upside down neither opens into the lungs nor comes near their middle.
    near_middle = np.arange(len(stacks)) < np.median(heights) + 40 / coarse.spacing[0]
    reaches_hila = (label_sizes(stacks, lungs) > 0) | (label_sizes(stacks, near_middle) > 0)
    too_low = np.arange(len(lungs))[:, None, None] < apex - _BELOW_APEX_MM / coarse.spacing[0]
    credit = (expected & (reaches_apex & reaches_hila)[stacks]).astype(np.int8) - too_low
    trachea = _likeliest(sections, columns, stacks, credit, coarse.spacing)
    if trachea.any(axis=(1, 2)).sum() * coarse.spacing[0] < MIN_TRACHEA_MM:
        raise InputError(
            f"no trachea found between the upper lungs: the scan must show at least {MIN_TRACHEA_MM} mm of it, "
            "and its header must say correctly which way the head lies"
        )
    trachea[: _lowest_slice(trachea, coarse.spacing)] = False
    return trachea, stacks == stacks[trachea][0]


def _sections(coarse: Volume, air: np.ndarray) -> np.ndarray:
    """Label the small, black, walled cross-sections. The wall of a tube in the trachea is thinner than a cell."""
    sections, _ = ndimage.label(air & (coarse.array < LUMEN_HU), IN_SLICE)
    voxels, brightest = label_sizes(sections), ndimage.maximum_filter(coarse.array, (1, 5, 5))
    area = voxels * coarse.spacing[1:].prod()
    black = label_sizes(sections, coarse.array < -880) > 0.3 * voxels
    wall_hu = np.where(area < _STUMP_MM2, np.float32(-500), np.float32(-250))
    walled = label_sizes(sections, brightest > wall_hu[sections]) > 0.25 * voxels
    return sections * ((area > TRACHEA_AREA_MM2[0]) & (area < TRACHEA_AREA_MM2[1]) & black & walled)[sections]


def _likeliest(
    sections: np.ndarray, columns: np.ndarray, stacks: np.ndarray, credit: np.ndarray, spacing: np.ndarray
) -> np.ndarray:
    """The column that is longest by `credit`, or one nearly as long in front of it. One that feeds bronchi counts more.

    Width and shape say little: a gullet can be the wider tube, and a trachea that collapses is a thin crescent.
    """
    cells, inside, sizes = voxel_indices(sections), sections > 0, np.maximum(label_sizes(sections), 1)
    labels, own = sections[inside], columns[inside]
    shares = np.minimum(spacing[1:].prod() / _STUMP_MM2, 1 / sizes)  # of a slice, which a thin column gets in part
    merits = spacing[0] * np.bincount(own, shares[labels] * credit[inside], minlength=1)
    places, stack_of, rounded = cells * spacing, stacks[inside], (_roundness(sections, spacing) > _ROUND)[labels]
    for label in np.flatnonzero(merits > merits.max() / (1 + _FEEDING) / 4):
        mine = own == label
        merits[label] *= 1 + _FEEDING * _fed(places[mine], places[rounded & ~mine & (stack_of == stack_of[mine][0])])

    trachea = (columns == merits.argmax()) & (merits.max() > 0)
    for rival in np.flatnonzero(merits > 0.4 * merits.max()):
        column = columns == rival
        shared = column.any(axis=(1, 2)) & trachea.any(axis=(1, 2))
        if shared.sum() * spacing[0] >= MIN_TRACHEA_MM:
            offset = voxel_indices(column[shared]).mean(axis=0) - voxel_indices(trachea[shared]).mean(axis=0)
            trachea = column if -offset[1] > 0.3 * abs(offset[2]) else trachea
    return trachea


def _fed(column: np.ndarray, joined: np.ndarray) -> float:
    """From 0 to 1, how far the `joined` tubes run down to the left and right of a column's end. Both are in mm."""
    drop, aside = column[0, 0] - joined[:, 0], joined[:, 2] - np.median(column[:, 2])
    below = (drop > 0) & (drop < _BRONCHI_MM)
    reach = [np.ptp(run) if len(run := drop[below & (side * aside > 8)]) else 0 for side in (1, -1)]
    return float(np.minimum(np.divide(reach, _BRONCHI_MM / 2), 1).mean())


def _continued(sections: np.ndarray, spacing: np.ndarray, resumes: np.ndarray) -> np.ndarray:
    """With each wide column drawn on through a stenosis or a tumour to the one in line below it, in `resumes`."""
    columns = _columns(sections * (label_sizes(sections) * spacing[1:].prod() >= _STUMP_MM2)[sections], spacing)
    bottoms, tops = _stumps(columns, spacing)
    tops = [top for top in tops if resumes[tuple(top.T)].all()]
    below, sizes = np.reshape([top.mean(axis=0) for top in tops], (-1, 3)), np.array([len(top) for top in tops])
    filled = sections > 0
    for bottom in bottoms:
        offsets = below - bottom.mean(axis=0)
        rise, back, aside = (offsets * spacing).T
        astray = np.hypot(back + _BACKWARDS * rise, 1.5 * aside)  # sideways lies a main bronchus
        in_line = (rise < 0) & (-rise <= LONGEST_BREAK_MM) & (astray < 8 - 0.4 * rise) & (sizes > 0.5 * len(bottom))
        if in_line.any():
            offset = offsets[np.where(in_line, astray, np.inf).argmin()]
            drawn = np.rint(bottom + np.linspace(0, offset, 1 - round(offset[0]))[:, None]).astype(int)
            filled[tuple(drawn.clip(0, np.subtract(sections.shape, 1)).T)] = True
    return ndimage.label(filled, IN_SLICE)[0]


def _stumps(columns: np.ndarray, spacing: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Of the columns that end blindly downwards, and those that do upwards, a cross-section inside the ragged end."""
    inset, bottoms, tops = round(_RAGGED_MM / spacing[0]), list[np.ndarray](), list[np.ndarray]()
    for label, box in enumerate(ndimage.find_objects(columns), 1):
        if box and box[0].stop - box[0].start > inset + 1:
            cells = voxel_indices(columns[box] == label) + [side.start for side in box]
            for found, end, up in ((bottoms, box[0].start, -1), (tops, box[0].stop - 1, 1)):
                if 0 <= end + up < len(columns) and not columns[end + up][*cells[cells[:, 0] == end, 1:].T].any():
                    found.append(cells[cells[:, 0] == end - up * inset])
    return bottoms, tops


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


def _centres(sections: np.ndarray) -> np.ndarray:
    sizes, labels = np.maximum(label_sizes(sections), 1), sections[sections > 0]
    return np.column_stack([np.bincount(labels, line, len(sizes)) / sizes for line in voxel_indices(sections).T])


def _roundness(sections: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """1 for a disc, 0.8 for an oval twice as long as wide, and less for a crescent or a ring."""
    sizes, labels = label_sizes(sections), sections[sections > 0]
    offsets = (voxel_indices(sections) - _centres(sections)[labels]) * spacing
    inertia = np.bincount(labels, (offsets**2).sum(axis=1), len(sizes))
    least = sizes**2 * spacing[1:].prod() / (2 * np.pi)
    return least / np.maximum(np.maximum(inertia, least), 1e-6)


def _columns(sections: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Label runs of cross-sections that follow on from each other. A run ends where it forks to left and right."""
    stacked = (sections[1:] > 0) & (sections[:-1] > 0)
    (upper, lower), overlap = np.unique([sections[1:][stacked], sections[:-1][stacked]], axis=1, return_counts=True)
    sizes, centres = label_sizes(sections), _centres(sections)

    downwards = best_of_each(upper, -overlap)
    main = np.zeros(len(sizes), int)
    main[upper[downwards]] = lower[downwards]
    apart = np.abs(centres[lower] - centres[main[upper]])
    forks = upper[(apart[:, 2] > apart[:, 1]) & (sizes[lower] > 0.3 * sizes[main[upper]])]
    # Above the tip of a tube, its bore is followed and not the air around it.
    upwards = best_of_each(lower, -overlap * _roundness(sections, spacing)[upper] ** 3)
    follows = np.intersect1d(downwards, upwards)
    follows = follows[~np.isin(upper[follows], forks)]
    return components(len(sizes), upper[follows], lower[follows])[sections]
