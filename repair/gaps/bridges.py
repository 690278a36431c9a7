"""Applying links and reviewers' decisions to a mask. It needs only NumPy and SciPy, so it can run inside Slicer."""

from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from repair.errors import InputError
from repair.gaps.curves import arc_lengths
from repair.gaps.link import Link
from repair.gaps.pieces import Pieces
from repair.imaging.volume import Volume
from repair.imaging.voxels import FACES, Voxels, face_steps


def apply_links(pieces: Pieces, root: np.ndarray, links: list[Link]) -> tuple[Volume, list[Link]]:
    """The face-connected tree that holds `root`, and the links with `applied` saying which are part of it.

    Accepted links come first, then undecided first choices labelled airway. A link that would close a cycle, or
    that nothing joins to the root, is not applied.
    """
    accepted = [link for link in links if link.decision == "accepted"]
    automatic = [
        link for link in links if link.decision is None and link.label == "airway" and link.alternative_to is None
    ]
    sets = DisjointSet(range(len(pieces.sizes)))
    forest = [link for link in accepted + automatic if sets.merge(*_ends(link, pieces))]
    rooted = sets.subset(int(pieces.at(root)))
    applied = [link for link in forest if _ends(link, pieces)[0] in rooted]

    bridges = [bridge(link, pieces) for link in applied]
    # Specks come along when a bridge touches them.
    kept = pieces.specks.copy()
    kept[list(rooted)] = True
    union = Voxels(pieces.voxels.grid, np.concatenate([pieces.voxels.indices[kept[pieces.labels]], *bridges]))
    labels = union.pieces()
    tree = union.subset(labels == labels[union.find_points(root)])
    ids = {link.id for link in applied}
    return tree.to_mask(), [replace(link, applied=link.id in ids) for link in links]


def bridge(link: Link, pieces: Pieces) -> np.ndarray:
    """The (n, 3) voxels of a link's tube: face-connected however thin, and clear of third pieces."""
    grid, points = pieces.voxels.grid, np.array(link.points)
    radii = np.array(link.radii_mm or [link.radius_mm] * len(points))
    arc = arc_lengths(points)
    along = np.linspace(0, arc[-1], int(4 * arc[-1] / grid.spacing.min()) + 2)
    *path, widths = (np.interp(along, arc, column) for column in (*points.T, radii))
    centres = np.column_stack(path)
    steps = np.rint(grid.to_index(centres)).astype(int)
    spine = np.concatenate([steps, face_steps(steps[:-1], steps[1:])])

    reach = np.ceil(widths.max() / grid.spacing).astype(int)
    low, high = spine.min(axis=0) - reach, spine.max(axis=0) + reach + 1
    box = np.indices(high - low).reshape(3, -1).T + low
    # Lifted into a fourth dimension by how much thinner they are, balls of any radius become balls of the widest.
    lifted = KDTree(np.column_stack([centres, np.sqrt(widths.max() ** 2 - widths**2)]))
    distances = lifted.query(np.pad(grid.to_ras(box), ((0, 0), (0, 1))), distance_upper_bound=widths.max())[0]
    tube = box[np.isfinite(distances)]
    touched = pieces.of(pieces.voxels.find(tube[:, None] + np.vstack([FACES, -FACES, [0, 0, 0]])))
    clear = (np.isin(touched, [-1, *_ends(link, pieces)]) | pieces.specks[touched]).all(axis=1)
    return np.concatenate([spine, tube[clear]]).clip(0, np.subtract(grid.shape, 1))


def _ends(link: Link, pieces: Pieces) -> list[int]:
    ends: list[int] = pieces.at(np.array([link.points[0], link.points[-1]])).tolist()
    if min(ends) < 0:
        raise InputError(f"link {link.id} does not start and end inside the initial mask")
    return ends
