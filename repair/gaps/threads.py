"""Breaks of a voxel or two in thin branches, most of which come from resampling. They are not worth a review."""

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse.csgraph import dijkstra

from repair.gaps.corners import welded
from repair.gaps.pieces import Pieces
from repair.gaps.plugs import cut_at_plugs
from repair.imaging.volume import Volume
from repair.imaging.voxels import FACES, Voxels, face_steps

LENIENCE = 1.0  # of the network's logit, which is a probability of 0.27
LONGEST_MM = 3.5  # in noise, longer threads add about as much false airway as true
CLEAR_HU = -600  # blur dims a plug in a thin twig to far below the density of mucus
LARGEST_MM3 = 100  # larger pieces are for a reviewer to join


def mended(ct: Volume, mask: Volume, likely: Voxels) -> Voxels:
    """A network's mask, threaded, welded and cut at plugs. `likely` is its lumen with `LENIENCE`, on its own grid."""
    in_air = likely.subset(ct.interpolated(likely.points, 0) < CLEAR_HU)
    return cut_at_plugs(ct, welded(Pieces(threaded(Pieces(mask), in_air)), LARGEST_MM3))


def threaded(pieces: Pieces, ways: Voxels) -> Voxels:
    """The mask, with a thread of voxels wherever a short way through `ways` joins a small piece to another.

    Threads close no loop, and pieces in a swarm stay apart.
    """
    grid = pieces.voxels.grid
    start, stop = grid.to_index(ways.points[_thread_steps(pieces, ways).T])
    paths = np.rint(np.linspace(start, stop, 2 + int(np.abs(stop - start).max(initial=0)))).astype(int)
    paths = paths.clip(0, np.subtract(grid.shape, 1))
    between = face_steps(paths[:-1].reshape(-1, 3), paths[1:].reshape(-1, 3))
    return Voxels(grid, np.concatenate([pieces.voxels.indices, paths.reshape(-1, 3), between]))


def _thread_steps(pieces: Pieces, ways: Voxels) -> np.ndarray:
    """(n, 2) neighbours in `ways`. All pieces spread through it at once, and a thread is where two of them meet."""
    owners, edges = pieces.at(ways.points), np.column_stack(ways.edges(FACES))
    edges = edges[(owners[edges[:, 0]] != owners[edges[:, 1]]) | (owners[edges[:, 0]] < 0)]
    steps = np.linalg.norm(ways.points[edges[:, 0]] - ways.points[edges[:, 1]], axis=1)
    graph = sparse.csr_matrix((steps, tuple(edges.T)), shape=(len(ways),) * 2)
    distances, back, sources = dijkstra(graph, False, np.flatnonzero(owners >= 0), True, min_only=True)

    lengths = steps + distances[edges].sum(axis=1)
    edges = edges[np.argsort(lengths, kind="stable")[: np.sum(lengths < LONGEST_MM)]]
    met = owners[sources[edges]]
    allowed = (pieces.volumes_mm3[met].min(axis=1) <= LARGEST_MM3) & ~pieces.swarming[met].any(axis=1)
    sets, taken = DisjointSet(range(len(pieces.sizes))), []
    for edge, pair in zip(edges[allowed].tolist(), met[allowed].tolist(), strict=True):
        if sets.merge(*pair):
            taken.append(edge)
            for voxel in edge:
                while back[voxel] >= 0:
                    taken.append([voxel, back[voxel]])
                    voxel = back[voxel]
    return np.array(taken, int).reshape(-1, 2)
