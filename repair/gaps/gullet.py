"""A network takes a gullet full of air for an airway, and joins the two through a thin wall or a fistula."""

import numpy as np
from skimage.segmentation import watershed

from repair.imaging.chest import Chest
from repair.imaging.voxels import ALL_NEIGHBOURS, FACES, Voxels, best_of_each, components

_TALL_MM = 30  # a diverticulum of the trachea is shorter
_THINNEST_MM, _WIDEST_MM = 2, 3.5  # a gullet's radius where it is recognised, and somewhere
_CENTRAL_MM = 3  # a main bronchus has a larger radius, and a collapsing trachea has in places
_WAIST = 0.7  # of the lesser radius: two lumens that meet more broadly are one
_WALLS_MM, _ASIDE_MM = 12, 20  # between the two lumens, and from their walls to the midline
_BELOW_MM = 40  # the carina; lower down, a widened bronchus can lie behind another
_ALONG_MM = 4  # of height, over which the one lies behind the other
_FISTULA_MM = 20  # the tallest that the trachea is carried past
_AHEAD = 0.4  # the cosine of the angle from straight forwards
_TWIG_MM, _FEW_TWIGS = 15, 0.02  # so far out from its wall, a gullet has under this share of its volume
_TRACHEA = 0.6  # of a body in the coarse trachea, which takes in a gullet behind a thin wall
_IN_SLICE = ALL_NEIGHBOURS[ALL_NEIGHBOURS[:, 0] == 0]


def find_gullet(mask: Voxels, chest: Chest) -> np.ndarray:
    """Which voxels are in a tall body without twigs, behind the trachea or a main bronchus. Slices are axial."""
    depths, gullet = mask.depths(), np.zeros(len(mask), bool)
    behind, ahead = _one_behind_another(mask, depths, chest.fork.mean(axis=0))
    if len(behind) * mask.grid.spacing[0] < _ALONG_MM:
        return gullet
    flooded = _basin(mask, depths, behind, _drawn_out(mask, ahead))
    bodies = mask.subset(flooded).pieces()
    for body in np.unique(bodies):
        own = flooded[bodies == body]
        if chest.trachea.at(mask.points[own]).mean() < _TRACHEA:
            gullet[own] = _bare_column(mask.subset(own), depths[own])
    return gullet


def _one_behind_another(mask: Voxels, depths: np.ndarray, carina: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The middles of the lumens that lie behind a central airway of the tree in their slice, and of that airway."""
    across, _, up = (mask.points - carina).T
    wide = np.flatnonzero((depths > _THINNEST_MM) & (up > -_BELOW_MM))
    if not len(wide):
        return wide, wide
    middles = wide[_lumen_middles(mask.subset(wide), depths[wide])]
    pieces = mask.pieces()
    tree = pieces == max(np.unique(pieces[middles]), key=lambda piece: np.ptp(across[pieces == piece]))
    middles = middles[np.abs(across[middles]) < _ASIDE_MM + depths[middles]]
    central = middles[tree[middles] & (depths[middles] > _CENTRAL_MM)]

    rows, columns = np.nonzero(mask.indices[middles, :1] == mask.indices[central, 0])
    behind, ahead = middles[rows], central[columns]
    offsets = mask.points[ahead] - mask.points[behind]
    apart = np.linalg.norm(offsets, axis=1)
    paired = (offsets[:, 1] > _AHEAD * apart) & (apart < depths[behind] + depths[ahead] + _WALLS_MM)
    return behind[paired], ahead[paired]


def _lumen_middles(mask: Voxels, depths: np.ndarray) -> np.ndarray:
    """The deepest voxel of each cross-section, or of each part of one that has a waist."""
    first, second = mask.edges(_IN_SLICE)
    lower, higher = np.where(depths[first] < depths[second], [first, second], [second, first])
    uphill = best_of_each(lower, -depths[higher])
    hills = components(len(mask), lower[uphill], higher[uphill])
    peaks = depths[best_of_each(hills, -depths)][hills]
    broad = depths[lower] > _WAIST * np.minimum(peaks[lower], peaks[higher])
    return best_of_each(components(hills.max() + 1, hills[lower[broad]], hills[higher[broad]])[hills], -depths)


def _drawn_out(mask: Voxels, middles: np.ndarray) -> np.ndarray:
    """With the voxels straight above and below. A wide fistula leaves the trachea no middle of its own."""
    reach = round(_FISTULA_MM / 2 / mask.grid.spacing[0])
    found = mask.find(mask.indices[middles, None] + np.arange(-reach, reach + 1)[:, None] * FACES[0])
    return found[found >= 0]


def _basin(mask: Voxels, depths: np.ndarray, own: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The voxels that have a wider way to `own` than to the `others`."""
    places = mask.indices - mask.indices.min(axis=0)
    relief, seeds = (np.zeros(places.max(axis=0) + 1, kind) for kind in (np.float32, np.int8))
    relief[*places.T], seeds[*places[own].T], seeds[*places[others].T] = -depths, 1, 2
    return np.flatnonzero(watershed(relief, seeds, mask=relief < 0)[*places.T] == 1)


def _bare_column(body: Voxels, depths: np.ndarray) -> np.ndarray:
    """If the body is a column with next to no twigs, all but those, which a link may join to the tree again."""
    slices = np.unique(body.indices[:, 0], return_inverse=True)[1]
    axis = best_of_each(slices, -depths)[slices]
    twigs = np.linalg.norm(body.points - body.points[axis], axis=1) > depths[axis] + _TWIG_MM
    return ~twigs & (twigs.mean() < _FEW_TWIGS and np.ptp(body.points[:, 2]) >= _TALL_MM and depths.max() > _WIDEST_MM)
