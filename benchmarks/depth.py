"""How deep a tree goes beside the peer's, and whether the CT bears out what it adds."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from repair.evaluation import evaluate
from repair.gaps.assembly import apply_links
from repair.gaps.corners import corner_links
from repair.gaps.pieces import Pieces
from repair.imaging.volume import Volume
from repair.imaging.voxels import Voxels, components
from repair.tree.airway_tree import AirwayTree
from repair.tree.centerlines import Centerlines
from repair.tree.skeleton import trace_tree
from training.walls import WALL_HU, tangents, tangled, wall_contrast

BEYOND_MM = 1.5  # how far from a mask a centreline must lie to count as outside it
LEAK_MM = 2.0  # an airway of this radius always shows its wall


@dataclass(frozen=True)
class Depth:
    """`walled`, `faintly_walled` and `leak_ml` describe what lies beyond the consensus. A leak can also be thin
    and walled, but is then a tangle.

    `lost_mm` is the largest joined part of the peer's centreline that the tree lacks.
    """

    length_mm: float
    branches: int
    length_gain: float
    branch_gain: float
    found: float
    dice: float
    walled: float
    faintly_walled: float
    leak_ml: float
    tangle_mm: float
    lost_mm: float


def largest_piece(mask: Volume) -> Volume:
    """Joined by corners too, as the peer keeps it, and welded there so that it can be traced."""
    pieces = Pieces(mask)
    return apply_links(pieces, *corner_links(pieces))[0]


def contrast_along(ct: Volume, tree: AirwayTree) -> np.ndarray:
    along = tangents(Centerlines(tree.points, tree.points, tree.parents, tree.radii))
    return wall_contrast(ct, tree.points, along, tree.radii)


def outside(mask: Volume, points: np.ndarray) -> np.ndarray:
    return KDTree(Voxels.of(mask).points).query(points)[0] > BEYOND_MM


def measure(ct: Volume, tree: Volume, consensus: Volume, single_pass: Volume) -> Depth:
    """Both trees are traced as `repair analyze` does it, so spurs add no length."""
    voxels = Voxels.of(tree)
    (own, owners), peer = trace_tree(voxels), trace_tree(Voxels.of(largest_piece(single_pass)))[0]
    contrast = contrast_along(ct, own)
    beyond = outside(consensus, own.points)
    leaking = beyond & (contrast <= WALL_HU) & (own.radii > LEAK_MM)

    missed = outside(tree, peer.points)
    child = np.flatnonzero(missed & missed[peer.parents] & (peer.parents >= 0))
    lost = np.bincount(components(len(missed), child, peer.parents[child]), peer.steps_mm * missed)
    scores = evaluate(tree, consensus)
    return Depth(
        length_mm=float(own.steps_mm.sum()),
        branches=len(own.starts),
        length_gain=float(own.steps_mm.sum() / peer.steps_mm.sum()),
        branch_gain=len(own.starts) / len(peer.starts),
        found=scores.tree_detected or 0,
        dice=scores.dice,
        walled=float(np.mean(contrast[beyond] > WALL_HU)),
        faintly_walled=float(np.mean(contrast[beyond] > WALL_HU / 2)),
        leak_ml=float(leaking[owners].sum() * tree.voxel_mm3 / 1000),
        tangle_mm=float(own.steps_mm[tangled(own.points, own.steps_mm)].sum()),
        lost_mm=float(lost.max()),
    )
