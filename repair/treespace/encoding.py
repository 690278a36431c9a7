"""An airway tree as a point of tree space, and the way back to curves."""

from collections.abc import Iterable

import numpy as np

from repair.imaging.curves import arc_lengths, evenly_spaced
from repair.tree.airway_tree import AirwayTree
from repair.tree.anatomy import OFTEN_ABSENT, SEGMENTS
from repair.tree.labels import Labelling
from repair.treespace.tree import Edge, Tree

LEAVES = tuple(name for name in SEGMENTS if name not in OFTEN_ABSENT)
LANDMARKS = 5
LEAF_MM = (12, 20)


def encode(tree: AirwayTree, labelling: Labelling) -> Tree | None:
    """The tree from the carina to the end of each segment's first branch, on those of `LEAVES` that it has.

    An edge's landmarks are taken from its own start. They then shrink to nothing with the edge, so that a
    trifurcation lies close to the trees that split it either way. `None` if there are under two leaves.
    """
    ends = {name: labelling.bronchi[name] for name in LEAVES if name in labelling.bronchi}
    lineages = {name: tree.lineage(branch) for name, branch in ends.items()}
    below: dict[int, set[str]] = {}
    for name, lineage in lineages.items():
        if not set(lineage[:-1]) & set(ends.values()):  # corrections may have put one segment below another
            for branch in lineage:
                below.setdefault(branch, set()).add(name)
    if len(below.get(0, ())) < 2:
        return None
    paths: dict[Edge, list[np.ndarray]] = {}
    for branch, leaves in sorted(below.items()):
        if leaves != below[0]:
            paths.setdefault(frozenset(leaves), []).append(tree.points[tree.path(branch)])
    for name in below[0]:
        paths[frozenset([name])][-1] = _leaf(tree, ends[name])
    curves = {edge: evenly_spaced(np.concatenate(parts)[None], LANDMARKS + 1)[0] for edge, parts in paths.items()}
    return Tree({edge: (curve[1:] - curve[0]).round(4).ravel() for edge, curve in curves.items()})


def _leaf(tree: AirwayTree, branch: int) -> np.ndarray:
    """A segment's first branch, kept within `LEAF_MM`: beyond that, its length says more of the mask's depth."""
    points = tree.points[tree.path(branch)]
    wanted = np.clip(arc_lengths(points)[-1], *LEAF_MM)
    while arc_lengths(points)[-1] < wanted and tree.children[branch]:
        branch = max(tree.children[branch], key=tree.subtree_sizes.__getitem__)
        points = np.vstack([points, tree.points[tree.path(branch)[1:]]])
    return points[: np.searchsorted(arc_lengths(points), wanted - 1e-6) + 1]


def curves_of(tree: Tree) -> dict[Edge, np.ndarray]:
    """Each edge's start and its landmarks, in mm from the carina."""
    curves: dict[Edge, np.ndarray] = {}
    for edge in sorted(tree.edges, key=len, reverse=True):
        parent = min((other for other in curves if other > edge), key=len, default=None)
        start = np.zeros(3) if parent is None else curves[parent][-1]
        curves[edge] = np.vstack([start, start + tree.edges[edge].reshape(-1, 3)])
    return curves


def restricted(tree: Tree, leaves: Iterable[str]) -> Tree:
    """What `encode` would give if only these leaves were there: edges that no longer fork run together."""
    kept, paths = frozenset(leaves) & set(tree.leaves), dict[Edge, list[np.ndarray]]()
    for edge, curve in curves_of(tree).items():
        if frozenset() < edge & kept < kept:
            paths.setdefault(edge & kept, []).append(curve)
    joined = {
        edge: parts[0] if len(parts) == 1 else evenly_spaced(np.concatenate(parts)[None], LANDMARKS + 1)[0]
        for edge, parts in paths.items()
    }
    return Tree({edge: (curve[1:] - curve[0]).ravel() for edge, curve in joined.items()})
