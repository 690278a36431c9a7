"""A smooth, closed surface around a set of voxels, in time that grows with the surface and not with the scan."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from repair.imaging.voxels import FACES, Voxels

_SMOOTHING_PASSES = 10
_LEEWAY = 0.38  # of a voxel: a vertex that moved half of one would flatten an airway one voxel thick


@dataclass(frozen=True)
class Surface:
    """`triangles` index `points` (RAS mm), anticlockwise from outside; `normals` point outwards."""

    points: np.ndarray
    triangles: np.ndarray
    normals: np.ndarray


def surface_of(voxels: Voxels) -> Surface:
    """The voxels' exposed faces, with each corner relaxed within its own cell (Gibson's surface nets)."""
    lattice = np.add(voxels.grid.shape, 1)
    strides = np.array([lattice[1] * lattice[2], lattice[2], 1])
    origins = voxels.indices @ strides
    faces = []
    for axis, step in enumerate(FACES):
        first, second = strides[(axis + 1) % 3], strides[(axis + 2) % 3]
        square = np.array([0, first, first + second, second])
        faces.append(origins[voxels.neighbours(step) < 0, None] + strides[axis] + square)
        faces.append(origins[voxels.neighbours(-step) < 0, None] + square[::-1])
    corners, quads = np.unique(np.concatenate(faces), return_inverse=True)
    quads = quads.reshape(-1, 4)
    if np.linalg.det(voxels.grid.affine[:3, 2::-1]) < 0:
        quads = quads[:, ::-1]

    count, ones = len(corners), np.ones(quads.size, np.float32)
    adjacency = sparse.csr_matrix((ones, (quads.ravel(), np.roll(quads, 1, axis=1).ravel())), shape=(count, count))
    degrees = np.bincount(quads.ravel(), minlength=count).astype(np.float32)[:, None]
    start = np.column_stack(np.unravel_index(corners, lattice)).astype(np.float32) - 0.5
    moved, low, high = start, start - _LEEWAY, start + _LEEWAY
    for weight in (0.75, -0.68) * _SMOOTHING_PASSES:  # the backward steps undo most of the shrinking
        moved = moved + weight * (adjacency @ moved / degrees - moved)
    points = voxels.grid.to_ras(np.clip(moved, low, high)).astype(np.float32)

    areas = np.cross(points[quads[:, 2]] - points[quads[:, 0]], points[quads[:, 3]] - points[quads[:, 1]])
    owners = sparse.csc_matrix((ones, quads.ravel(), np.arange(0, quads.size + 1, 4)), shape=(count, len(quads)))
    normals = adjacency @ (adjacency @ (owners @ areas))
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-9)
    return Surface(points, quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3), normals)
