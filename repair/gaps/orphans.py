"""A whole branch that is apart from the tree is airway beyond doubt, so something cuts it off.

The classifier sees one link and not the branch, and can take a plug among the vessels at a hilum for one of those.
"""

import numpy as np

from repair.gaps.link import LABELS
from repair.imaging.voxels import best_of_each, components
from repair.tree.centerlines import Centerlines

BRANCH_MM = 50  # false fragments are seldom so long
SLENDER_MM2 = 8  # a gullet or a sheet of air in the mediastinum is long too, but has a larger mean cross-section
_PARENCHYMA, _OBSTRUCTION = map(LABELS.index, ("parenchyma", "obstruction"))


def branch_lengths(lines: Centerlines, piece_of: np.ndarray, volumes_mm3: np.ndarray) -> np.ndarray:
    """Each piece's millimetres of centreline, or 0 if it is no slender branch. `piece_of` follows `lines`."""
    lengths = np.bincount(piece_of, lines.steps_mm, len(volumes_mm3))
    return lengths * (volumes_mm3 < SLENDER_MM2 * lengths)


def for_orphans(probabilities: np.ndarray, joined: np.ndarray, length_mm: np.ndarray, root_piece: int) -> np.ndarray:
    """(n, 3) `probabilities`, with the odds of obstruction raised on the best way from each such branch to the tree.

    `joined` (n, 2) are each candidate's pieces, and index `length_mm`. Nothing becomes airway by this.
    """
    clusters = components(len(length_mm), *joined[probabilities.argmax(axis=1) != _PARENCHYMA].T)
    apart = clusters[joined] != clusters[root_piece]
    ways = np.flatnonzero(apart.sum(axis=1) == 1)
    orphans = joined[ways][apart[ways]]
    best = best_of_each(clusters[orphans], probabilities[ways, _PARENCHYMA])
    raised = probabilities.copy()
    raised[ways[best], _OBSTRUCTION] *= np.maximum(length_mm[orphans[best]] / BRANCH_MM, 1) ** 2
    return raised / raised.sum(axis=1, keepdims=True)
