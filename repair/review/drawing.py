"""A link from two clicks."""

import numpy as np

from repair.errors import InputError
from repair.gaps.assembly import Assembler, Assembly
from repair.gaps.link import Link
from repair.tree.centerlines import Centerlines

REACH_MM = 4
MAX_LENGTH_MM = 60


def snap(point: np.ndarray, assembler: Assembler, lines: Centerlines) -> tuple[np.ndarray, int, float]:
    """The centreline voxel nearest a click, on the piece nearest it; that piece; and the lumen's radius there."""
    voxels = assembler.pieces.voxels
    offsets = voxels.points - point
    nearest = np.einsum("ij,ij->i", offsets, offsets).argmin()
    if np.linalg.norm(offsets[nearest]) > REACH_MM:
        raise InputError(f"there is no airway or fragment within {REACH_MM} mm of that point")
    piece = int(assembler.pieces.labels[nearest])
    own = np.flatnonzero(assembler.pieces.at(lines.anchors) == piece)
    if not len(own):  # a speck has no centreline
        return voxels.points[nearest], piece, float(voxels.grid.spacing.min())
    distances = np.linalg.norm(lines.anchors[own] - point, axis=1)
    # A piece tapers where it broke off, so its calibre is read a little further in.
    radius = lines.radii[own[distances < distances.min() + 3]].max()
    return lines.anchors[own[distances.argmin()]], piece, float(radius)


def draw_link(
    number: int, first: np.ndarray, second: np.ndarray, assembler: Assembler, assembly: Assembly, lines: Centerlines
) -> Link:
    """A straight, undecided link. Its proximal end is the one in the tree, or else the one on the larger piece."""
    clicked = [snap(point, assembler, lines) for point in (first, second)]
    (end, far, far_radius), (start, near, near_radius) = sorted(
        clicked, key=lambda click: (assembly.joined[click[1]], assembler.pieces.sizes[click[1]])
    )
    if near == far:
        raise InputError("both points are on the same piece, so the link would close a loop")
    length = float(np.linalg.norm(end - start))
    if length > MAX_LENGTH_MM:
        raise InputError(f"the points are {length:.0f} mm apart, over the limit of {MAX_LENGTH_MM} mm")
    points = np.linspace(start, end, int(length) + 2).round(3).tolist()
    link = Link(number, points, round(min(near_radius, far_radius), 2), "airway", {}, drawn=True)
    if not all(piece in (near, far) or assembler.pieces.specks[piece] for piece in assembler.entered(link)):
        raise InputError("the link would run through another piece; link to that one instead")
    return link
