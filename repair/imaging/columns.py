"""Tubes of air on a chest's coarse grid, as columns of small, black, walled cross-sections."""

import numpy as np
from scipy import ndimage

from repair.imaging.volume import Volume, label_sizes, voxel_indices
from repair.imaging.voxels import best_of_each, components

LUMEN_HU = -750  # low enough that a thin wall still parts the trachea from the lung beside it
WIDE_MM2 = 60  # the least area of a trachea that nothing narrows
LONGEST_BREAK_MM = 48  # with its ragged ends
IN_SLICE = ndimage.generate_binary_structure(3, 1) & (np.arange(3) == 1)[:, None, None]

_AREA_MM2 = (15, 1200)
_BLACK_HU = -820  # scatter can lift the air in a trachea to -880
_RAGGED_MM = 4  # how far the ends of a break are uneven
_BACKWARDS = 0.5  # the upper trachea's usual slope


def find_sections(coarse: Volume, air: np.ndarray) -> np.ndarray:
    """Label the small, black, walled cross-sections. The wall of a tube in the trachea is thinner than a cell."""
    sections, _ = ndimage.label(air & (coarse.array < LUMEN_HU), IN_SLICE)
    voxels, brightest = label_sizes(sections), ndimage.maximum_filter(coarse.array, (1, 5, 5))
    area = voxels * coarse.spacing[1:].prod()
    black = label_sizes(sections, coarse.array < _BLACK_HU) > 0.3 * voxels
    wall_hu = np.where(area < WIDE_MM2, np.float32(-500), np.float32(-250))
    walled = label_sizes(sections, brightest > wall_hu[sections]) > 0.25 * voxels
    return sections * ((area > _AREA_MM2[0]) & (area < _AREA_MM2[1]) & black & walled)[sections]


def find_columns(sections: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Label runs of cross-sections that follow on from each other. A run ends where it forks to left and right."""
    stacked = (sections[1:] > 0) & (sections[:-1] > 0)
    (upper, lower), overlap = np.unique([sections[1:][stacked], sections[:-1][stacked]], axis=1, return_counts=True)
    sizes, centres = label_sizes(sections), _centres(sections)

    downwards = best_of_each(upper, -overlap)
    main = np.zeros(len(sizes), int)
    main[upper[downwards]] = lower[downwards]
    apart = np.abs(centres[lower] - centres[main[upper]])
    forking = upper[(apart[:, 2] > apart[:, 1]) & (sizes[lower] > 0.3 * sizes[main[upper]])]
    # Above the tip of a tube, its bore is followed and not the air around it.
    upwards = best_of_each(lower, -overlap * roundness(sections, spacing)[upper] ** 3)
    follows = np.intersect1d(downwards, upwards)
    follows = follows[~np.isin(upper[follows], forking)]
    return components(len(sizes), upper[follows], lower[follows])[sections]


def continued(sections: np.ndarray, spacing: np.ndarray, resumes: np.ndarray) -> np.ndarray:
    """With each wide column drawn on through a stenosis or a tumour to the one in line below it, in `resumes`."""
    columns = find_columns(sections * (label_sizes(sections) * spacing[1:].prod() >= WIDE_MM2)[sections], spacing)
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


def roundness(sections: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """1 for a disc, 0.8 for an oval twice as long as wide, and less for a crescent or a ring."""
    sizes, labels = label_sizes(sections), sections[sections > 0]
    offsets = (voxel_indices(sections) - _centres(sections)[labels]) * spacing
    inertia = np.bincount(labels, (offsets**2).sum(axis=1), len(sizes))
    least = sizes**2 * spacing[1:].prod() / (2 * np.pi)
    return least / np.maximum(np.maximum(inertia, least), 1e-6)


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


def _centres(sections: np.ndarray) -> np.ndarray:
    sizes, labels = np.maximum(label_sizes(sections), 1), sections[sections > 0]
    return np.column_stack([np.bincount(labels, line, len(sizes)) / sizes for line in voxel_indices(sections).T])
