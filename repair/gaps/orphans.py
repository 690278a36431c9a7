"""A whole branch that is apart from the tree is airway beyond doubt, so something cuts it off.

The classifier sees one link and not the branch, and can take a plug among the vessels at a hilum for one of those.
"""

import numpy as np

from repair.gaps.link import LABELS
from repair.imaging.voxels import best_of_each, components
from repair.tree.centerlines import Centerlines

BRANCH_MM = 50  # false fragments seldom have this much thin centreline
THIN_MM = 2  # of radius: a gullet or a loop of bowel is long too, but wide
_PARENCHYMA, _OBSTRUCTION = map(LABELS.index, ("parenchyma", "obstruction"))


def thin_lengths_mm(lines: Centerlines, piece_of: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` pieces. `piece_of` has one entry for each point of `lines`."""
    return np.bincount(piece_of, lines.steps_mm * (lines.radii < THIN_MM), count)


def for_orphans(probabilities: np.ndarray, joined: np.ndarray, thin_mm: np.ndarray, root_piece: int) -> np.ndarray:
    """(n, 3) `probabilities`, with the odds of obstruction raised on the best way from each such branch to the tree.

    `joined` (n, 2) are each candidate's pieces, and index `thin_mm`. Nothing becomes airway by this.
    """
    clusters = components(len(thin_mm), *joined[probabilities.argmax(axis=1) != _PARENCHYMA].T)
    apart = clusters[joined] != clusters[root_piece]
    ways = np.flatnonzero(apart.sum(axis=1) == 1)
    orphans = joined[ways][apart[ways]]
    best = best_of_each(clusters[orphans], probabilities[ways, _PARENCHYMA])
    raised = probabilities.copy()
    raised[ways[best], _OBSTRUCTION] *= np.maximum(thin_mm[orphans[best]] / BRANCH_MM, 1) ** 2
    return raised / raised.sum(axis=1, keepdims=True)
