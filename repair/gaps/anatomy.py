"""Where no airway runs. Up close, tissue between two pockets of air looks the same as a plug in a bronchus."""

import numpy as np

from repair.imaging.chest import Chest
from repair.imaging.voxels import components

_ABOVE_FORK_MM = 15  # the main bronchi have parted from the trachea's axis by this far above the carina
_HILUM_MM = 100  # from the carina; a lobe that is cut off from the tree still comes nearer than this
_SURELY_FALSE, _POCKET_MM = 0.95, 3.5  # such a candidate does not tie so wide a pocket of gas to the tree


def cannot_be_plugs(
    ends: np.ndarray, joined: np.ndarray, parenchyma: np.ndarray, widest: np.ndarray, root_piece: int, chest: Chest
) -> np.ndarray:
    """Which candidates leave the side of the trachea, or lie in a far cluster that none ties to the tree.

    The first lead to the gullet or a bulla, and the second are bowel gas. `ends` is (n, 2, 3), `joined` their pieces,
    `parenchyma` each candidate's probability of that, and `widest` the largest radius in each of those pieces.
    """
    carina = chest.fork.mean(axis=0)
    chord = ends[:, 1] - ends[:, 0]
    sideways = np.abs(chord[:, 2]) < np.linalg.norm(chord[:, :2], axis=1)
    high = ends[..., 2].mean(axis=1) > carina[2] + _ABOVE_FORK_MM
    through_wall = (chest.trachea.at(ends).sum(axis=1) == 1) & sideways & high

    stray = (parenchyma > _SURELY_FALSE) & ((widest > _POCKET_MM) & (joined != root_piece)).any(axis=1)
    clusters = components(max(joined.max(initial=0), root_piece) + 1, *joined[~stray].T)
    central = joined[np.linalg.norm(ends - carina, axis=-1) < _HILUM_MM]
    return through_wall | ~np.isin(clusters[joined[:, 0]], clusters[np.append(central, root_piece)])
