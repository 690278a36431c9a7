"""From one face-connected mask to a centreline that is rooted, free of spurs, smooth and evenly sampled.

Every threshold is in millimetres or in radii, so that the result depends on the airway and not on its grid.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order
from scipy.sparse.linalg import splu
from scipy.spatial.distance import cdist

from repair.errors import InputError
from repair.imaging.balls import best_balls
from repair.imaging.curves import unit
from repair.imaging.voxels import Voxels
from repair.tree.airway_tree import AirwayTree
from repair.tree.centerlines import Centerlines, trace_centerlines

STEP_MM = 1.0
SMOOTHING_MM = 2.0
SPUR_MM = 3.5
MIN_LENGTH_MM = 20
_REACH = 1.7  # radii from the axis: a lumen is not round, and a corner lies further out than the inscribed ball
_WIDE_MM = 2.5
_TRACHEA_MM = 50


def trace_tree(voxels: Voxels) -> tuple[AirwayTree, np.ndarray]:
    """The centreline, and for each voxel the point of it that the voxel belongs to."""
    tree = _rooted(trace_centerlines(voxels))
    if tree.steps_mm.sum() < MIN_LENGTH_MM:
        raise InputError(f"the mask is no airway tree: its centreline is under {MIN_LENGTH_MM} mm long")
    tree = without_spurs(_with_forks_where_paths_part(without_spurs(tree))).resampled(STEP_MM)
    tree = replace(tree, points=_smoothed(tree, tree.points, np.ones(len(tree.points))))
    owners = best_balls(tree.points, tree.radii, voxels.points)
    centred = _centred(tree, voxels, owners)
    final = centred.resampled(STEP_MM)
    # Each old point hands its voxels to the new point at the same share of the same branch.
    share = (np.arange(len(tree.points)) - tree.starts[tree.branch_of] + 0.5) / (tree.stops - tree.starts)[
        tree.branch_of
    ]
    heirs = final.starts[tree.branch_of] + (share * (final.stops - final.starts)[tree.branch_of]).astype(int)
    return AirwayTree(final.points.round(4), final.parents, final.radii.round(3)), heirs[owners]


def _rooted(lines: Centerlines) -> AirwayTree:
    """The trachea is the highest of the wide airways. Where the mask or the scan ends, paths bend into the corners
    of the cut, so the root is the last point at which the lumen still stands clear, and those paths are dropped.
    In a scan of the heart, that point can be the carina.
    """
    wide = np.flatnonzero(lines.radii > 0.5 * _trachea_mm(lines))
    high = _hung_from(lines, int(wide[lines.points[wide, 2].argmax()]))
    near = np.linalg.norm(high.points - high.points[0], axis=1) < 4 * high.radii[0]
    trachea = (near | (high.points[:, 2] > high.points[0, 2])) & (high.radii > 0.4 * high.radii[0])
    tree = _hung_from(high, int(np.where(trachea, high.points[:, 2] + 2.5 * high.radii, -np.inf).argmax()))
    if tree.stops[0] > 1:
        return tree
    leads_on = tree.subtree_sums(np.linalg.norm(tree.points - tree.points[0], axis=1) > 4 * tree.radii[0]) > 0
    largest = max(tree.children[0], key=tree.subtree_sums(tree.steps_mm * tree.radii**2).__getitem__, default=0)
    kept = np.ones(len(tree.points), bool)
    kept[tree.starts[[child for child in tree.children[0] if child != largest and not leads_on[child]]]] = False
    tree = tree.subset(kept)
    return _with_stem(tree) if tree.children[0] and tree.stops[0] == 1 else tree


def _trachea_mm(lines: Centerlines) -> float:
    """The largest radius, unless that is a bulla's, which is much wider than any stretch as long as a trachea."""
    order = np.argsort(-lines.radii)
    stretch = order[lines.steps_mm[order].cumsum() <= _TRACHEA_MM]
    return float(min(lines.radii.max(), 1.3 * lines.radii[stretch].min(initial=np.inf)))


def _with_stem(tree: AirwayTree) -> AirwayTree:
    """A trachea for a tree that forks at its root, as long as the lumen there has room for."""
    top = tree.points[0] + [0, 0, 0.5 * tree.radii[0]]
    return AirwayTree(
        np.vstack([top, tree.points]), np.append(-1, tree.parents + 1), tree.radii[np.r_[0, : len(tree.radii)]]
    )


def _hung_from(lines: Centerlines | AirwayTree, root: int) -> AirwayTree:
    child, count = np.flatnonzero(lines.parents >= 0), len(lines.points)
    graph = sparse.csr_matrix((np.ones(len(child)), (child, lines.parents[child])), shape=(count, count))
    parents = np.maximum(breadth_first_order(graph, root, directed=False)[1], -2)
    parents[root] = -1
    return AirwayTree.ordered(lines.points, parents, lines.radii)


def without_spurs(tree: AirwayTree) -> AirwayTree:
    """A spur is a last branch that hardly leaves the lumen it springs from. Of a frayed end, the longest stays."""
    while True:
        # How far each point stands clear of the wide airways, other than its own branch.
        wide = np.flatnonzero(tree.radii > _WIDE_MM)[::2]
        gaps = cdist(tree.points, tree.points[wide]) - _REACH * tree.radii[wide]
        gaps[tree.branch_of[:, None] == tree.branch_of[wide]] = np.inf
        clear = np.maximum.reduceat(gaps.min(axis=1, initial=np.inf), tree.starts)
        kept = np.ones(len(tree.points), bool)
        for children in filter(None, tree.children):
            fork = tree.parents[tree.starts[children[0]]]
            lengths = np.linalg.norm(tree.points[tree.stops[children] - 1] - tree.points[fork], axis=1)
            lengths[[bool(tree.children[child]) for child in children]] = np.inf
            for place in np.argsort(lengths)[:-1]:
                reach = min(lengths[place] - _REACH * tree.radii[fork], clear[children[place]])
                # A wide stump, as of a blocked or resected bronchus, is short but no spur.
                tip_mm = tree.radii[tree.stops[children[place]] - 1]
                cap_mm = tip_mm if tip_mm > max(_WIDE_MM, 0.4 * tree.radii[fork]) else 0
                kept[tree.starts[children[place]]] = lengths[place] == np.inf or reach + 1.5 * cap_mm > SPUR_MM
        if kept.all():
            return tree
        tree = tree.subset(kept)


def _with_forks_where_paths_part(tree: AirwayTree) -> AirwayTree:
    """Two shortest paths can run side by side down one lumen; the lesser is made to start where it turns away."""
    volumes, parents = tree.subtree_sums(tree.steps_mm * tree.radii**2), tree.parents.copy()
    placed, waiting = np.zeros(len(parents), bool), [(0.0, 0)]
    while waiting:
        waiting.sort()
        chain = [waiting.pop()[1]]
        while children := sorted(tree.children[chain[-1]], key=volumes.__getitem__):
            waiting += [(volumes[child], child) for child in children[:-1]]
            chain.append(children[-1])
        path = np.concatenate([np.arange(tree.starts[branch], tree.stops[branch]) for branch in chain])
        if chain[0]:
            fork = tree.parents[path[0]]
            offsets = tree.points - tree.points[fork]
            near = np.flatnonzero(placed & (np.einsum("ij,ij->i", offsets, offsets) < (3 * tree.radii[fork] + 4) ** 2))
            gaps = np.linalg.norm(tree.points[path[:40], None] - tree.points[near], axis=-1)
            if len(near):
                apart = (gaps > 0.35 * tree.radii[near] + 0.3).all(axis=1)
                first = int(np.append(apart[:-1], True).argmax())
                # The path sets off from beside its last point in the shared lumen.
                if first or not placed[fork]:
                    parents[path[first]] = near[gaps[max(first - 1, 0)].argmin()]
                    path = path[first:]
        placed[path] = True
    return AirwayTree.ordered(tree.points, np.where(placed, parents, -2), tree.radii)


def _smoothed(tree: AirwayTree, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A smoothing spline on the tree: it penalises bending, so it does not shorten, and at forks only weakly."""
    last = np.flatnonzero(tree.parents > 0)
    middle, count = tree.parents[last], len(tree.points)
    stiffness = (np.maximum(SMOOTHING_MM, 0.8 * tree.radii[middle]) / STEP_MM) ** 2
    stiffness = stiffness * np.where(tree.branch_of[last] == tree.branch_of[middle], 1, 0.15)
    bending = sparse.csr_matrix(
        (
            np.outer(stiffness, [1, -2, 1]).ravel(),
            np.column_stack([last, middle, tree.parents[middle]]).ravel(),
            3 * np.arange(len(last) + 1),
        ),
        shape=(len(last), count),
    )
    return splu((sparse.diags(weights) + bending.T @ bending).tocsc()).solve(weights[:, None] * values)


def _centred(tree: AirwayTree, voxels: Voxels, owners: np.ndarray) -> AirwayTree:
    """Each point moves sideways to the middle of its own voxels, and takes the radius of a circle of their area."""
    count = len(tree.points)
    sizes = np.bincount(owners, minlength=count)
    offsets = voxels.points - tree.points[owners]
    shifts = np.column_stack([np.bincount(owners, axis, count) for axis in offsets.T]) / np.maximum(sizes, 1)[:, None]
    along = unit(tree.points - tree.points[tree.parents])
    along[0] = along[1]
    shifts -= along * np.einsum("ij,ij->i", shifts, along)[:, None]

    # Around a fork the lumen is shared, and a tip's voxels include its cap: there, the inscribed ball is all we know.
    forks = tree.points[tree.parents[tree.starts]][tree.branch_of], tree.points[tree.stops - 1][tree.branch_of]
    margin = np.minimum(np.linalg.norm(tree.points - forks[0], axis=1), np.linalg.norm(tree.points - forks[1], axis=1))
    margin[: tree.stops[0]] = np.minimum(margin, np.linalg.norm(tree.points - tree.points[0], axis=1))[: tree.stops[0]]
    trust = np.clip(margin / tree.radii - 0.3, 0, 1)
    areas = sizes * voxels.grid.voxel_mm3 / np.maximum(tree.steps_mm, 0.3)
    ball = np.pi * tree.radii**2
    areas = _smoothed(tree, (trust * areas + (1 - trust) * ball)[:, None], 0.25 + 0.75 * trust)[:, 0]
    radii = np.sqrt(np.clip(areas, 0.5 * ball, 4 * ball) / np.pi)
    weights = np.clip(sizes * voxels.grid.voxel_mm3 / (ball * STEP_MM), 0.05, 1.5)
    return AirwayTree(_smoothed(tree, tree.points + trust[:, None] * shifts, weights), tree.parents, radii)
