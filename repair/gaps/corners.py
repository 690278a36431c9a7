"""Pieces that meet at an edge or a corner, which most tools count as joined."""

from itertools import product

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from repair.gaps.link import LABELS, Link
from repair.gaps.pieces import Pieces
from repair.imaging.voxels import Voxels, face_steps

_THINNEST_MM = 0.01  # such a bridge is only the one or two voxels that join its ends by faces


def welded(pieces: Pieces, up_to_mm3: float = np.inf) -> Voxels:
    """The mask, with a voxel or two added to give each piece up to that size a face with each that it touches.

    Pieces in a swarm stay apart.
    """
    pairs, indices = _contacts(pieces, pieces.volumes_mm3 <= up_to_mm3), pieces.voxels.indices
    pairs = pairs[~pieces.swarming[pieces.labels[pairs]].any(axis=1)]
    near, far = pairs[np.unique(np.sort(pieces.labels[pairs]), axis=0, return_index=True)[1]].T
    return Voxels(pieces.voxels.grid, np.concatenate([indices, face_steps(indices[near], indices[far])]))


def corner_links(pieces: Pieces) -> tuple[np.ndarray, list[Link]]:
    """For a mask with no CT: a point of the trachea in the largest piece, and links between pieces that touch."""
    largest, voxels, count = pieces.sizes.argmax(), pieces.voxels, len(pieces.sizes)
    pairs = _contacts(pieces, np.arange(count) != largest)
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


def _contacts(pieces: Pieces, chosen: np.ndarray) -> np.ndarray:
    """(n, 2) positions of voxels that touch: one of any piece, and one of another piece that is `chosen`."""
    own = np.flatnonzero(chosen[pieces.labels])
    beside = pieces.voxels.find(pieces.voxels.indices[own, None] + np.array(list(product((-1, 0, 1), repeat=3))))
    rows, columns = np.nonzero((beside >= 0) & (pieces.labels[beside] != pieces.labels[own, None]))
    return np.column_stack([beside[rows, columns], own[rows]])
