"""Where no airway runs. Up close, tissue between two pockets of air looks the same as a plug in a bronchus."""

import numpy as np
from scipy import ndimage

from repair.gaps.pieces import Pieces
from repair.imaging.chest import Chest
from repair.imaging.voxels import components

_ABOVE_FORK_MM = 15  # the main bronchi have parted from the trachea's axis by this far above the carina
_HILUM_MM = 100  # from the carina; a lobe that is cut off from the tree still comes nearer than this
_AROUND_MM, _IN_LUNG = 6, 0.2  # of a lobe's airway: most of its volume can lie in the hilum
_SURELY_FALSE, _POCKET_MM = 0.95, 3.5  # such a candidate does not tie so wide a pocket of gas to the tree


def through_trachea_wall(ends: np.ndarray, chest: Chest) -> np.ndarray:
    """Which of (n, 2, 3) candidates leave the side of the trachea, as for the gullet or a bulla."""
    chord = ends[:, 1] - ends[:, 0]
    sideways = np.abs(chord[:, 2]) < np.linalg.norm(chord[:, :2], axis=1)
    high = ends[..., 2].mean(axis=1) > chest.fork[:, 2].mean() + _ABOVE_FORK_MM
    return (chest.trachea.at(ends).sum(axis=1) == 1) & sideways & high


def tying(joined: np.ndarray, parenchyma: np.ndarray, widest: np.ndarray, root_piece: int) -> np.ndarray:
    """Which candidates tie their (n, 2) `joined` pieces together. `widest` is each piece's largest radius."""
    pocket = (widest[joined] > _POCKET_MM) & (joined != root_piece)
    return (parenchyma <= _SURELY_FALSE) | ~pocket.any(axis=1)


def adrift(ends: np.ndarray, joined: np.ndarray, ties: np.ndarray, root_piece: int, chest: Chest) -> np.ndarray:
    """Which candidates lie in a far cluster that none of `ties` holds to the tree, as bowel gas does."""
    clusters = components(max(joined.max(initial=0), root_piece) + 1, *joined[ties].T)
    central = joined[np.linalg.norm(ends - chest.fork.mean(axis=0), axis=-1) < _HILUM_MM]
    return ~np.isin(clusters[joined[:, 0]], clusters[np.append(central, root_piece)])


def lying_in_lung(pieces: Pieces, chest: Chest) -> np.ndarray:
    """Which pieces have lung around them. A sheet of air in fat can pass for lung, but has none beside it."""
    lungs = chest.lungs
    around = ndimage.uniform_filter(lungs.array, 2 * np.rint(_AROUND_MM / lungs.spacing).astype(int) + 1, np.float32)
    return pieces.shares_in(lungs.with_array(around > 0.5)) > _IN_LUNG


def in_soft_tissue(joined: np.ndarray, ties: np.ndarray, in_lung: np.ndarray, root_piece: int) -> np.ndarray:
    """Which candidates join two pockets outside the lungs that none of `ties` holds to the tree, as under the skin."""
    clusters = components(len(in_lung), *joined[ties].T)
    return ~((clusters == clusters[root_piece]) | in_lung)[joined].any(axis=1)
