"""Links for a mask with no CT. Most tools count voxels that meet at an edge or a corner as joined."""

from itertools import product

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from repair.gaps.link import LABELS, Link
from repair.gaps.pieces import Pieces

_THINNEST_MM = 0.01  # such a bridge is only the one or two voxels that join its ends by faces


def corner_links(pieces: Pieces) -> tuple[np.ndarray, list[Link]]:
    """A point of the trachea in the largest piece, and links to the pieces that touch it, or each other."""
    largest, voxels, count = pieces.sizes.argmax(), pieces.voxels, len(pieces.sizes)
    others = np.flatnonzero(pieces.labels != largest)
    beside = voxels.find(voxels.indices[others, None] + np.array(list(product((-1, 0, 1), repeat=3))))
    rows, columns = np.nonzero((beside >= 0) & (pieces.labels[beside] != pieces.labels[others, None]))
    pairs = np.column_stack([beside[rows, columns], others[rows]])
    contacts = {(near, far): pair for pair, (near, far) in zip(pairs, pieces.labels[pairs].tolist(), strict=True)}
    graph = sparse.csr_matrix((np.ones(len(pairs)), tuple(pieces.labels[pairs].T)), shape=(count, count))
    order, parents = breadth_first_order(graph, largest)
    certain = {label: float(label == "airway") for label in LABELS}
    links = [
        Link(number, voxels.points[contacts[parents[piece], piece]].round(3).tolist(), _THINNEST_MM, "airway", certain)
        for number, piece in enumerate(order[1:].tolist())
    ]
    # The trachea is the highest airway, so the middle of the piece's top fifth by volume lies in it.
    own = voxels.points[pieces.labels == largest]
    top = own[own[:, 2] >= np.percentile(own[:, 2], 80)]
    return top[np.linalg.norm(top - np.median(top, axis=0), axis=1).argmin()], links
