"""Scoring a mask against a reference: the RepAir paper's six metrics, with precision and branches as in ATM'22."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import shortest_path
from scipy.spatial import KDTree
from skimage.morphology import skeletonize

from repair.errors import InputError
from repair.imaging.volume import Volume, voxel_indices
from repair.imaging.voxels import ALL_NEIGHBOURS, FACES, Voxels, components

MIN_BRANCH_VOXELS = 5
BRANCH_FOUND_SHARE = 0.8


@dataclass(frozen=True)
class Scores:
    """Shares from 0 to 1. `None` stands for a score that an empty prediction or a branchless reference lacks."""

    dice: float
    tpr: float
    fpr: float
    jaccard: float
    precision: float | None
    hausdorff_mm: float | None
    tree_detected: float | None
    branches_detected: float | None
    reference_branches: int


def evaluate(prediction: Volume, reference: Volume) -> Scores:
    """Both are boolean masks on one grid, in any axis order. The prediction is scored as given, fragments included."""
    prediction = prediction.oriented(reference.affine)
    if not prediction.same_grid(reference):
        raise InputError(f"the masks lie on different grids: {_describe(prediction)} against {_describe(reference)}")
    predicted, true = Voxels.of(prediction), Voxels.of(reference)
    if not len(true):
        raise InputError("the reference mask is empty")
    both = int(prediction.array[tuple(true.indices.T)].sum())

    tree, skeleton = _thinned(true)
    found = prediction.array[tuple(skeleton.indices.T)]
    branches = _branches(tree, skeleton)
    shares = np.bincount(branches, found) / np.bincount(branches)
    return Scores(
        dice=2 * both / (len(predicted) + len(true)),
        tpr=both / len(true),
        fpr=(len(predicted) - both) / max(reference.array.size - len(true), 1),
        jaccard=both / (len(predicted) + len(true) - both),
        precision=both / len(predicted) if len(predicted) else None,
        hausdorff_mm=_hausdorff(predicted, true) if len(predicted) else None,
        tree_detected=float(found.mean()) if len(found) else None,
        branches_detected=float(np.mean(shares >= BRANCH_FOUND_SHARE)) if len(shares) else None,
        reference_branches=len(shares),
    )


def _thinned(mask: Voxels) -> tuple[Voxels, Voxels]:
    """The largest face-connected piece with its holes filled, and that piece thinned."""
    largest = mask.largest_piece().indices
    corner = largest.min(axis=0) - 1
    outside = np.ones(largest.max(axis=0) - corner + 2, bool)
    outside[tuple((largest - corner).T)] = False
    filled = ndimage.label(outside)[0] != 1
    tree, skeleton = (Voxels(mask.grid, voxel_indices(each) + corner) for each in (filled, skeletonize(filled)))
    return tree, skeleton


def _branches(tree: Voxels, skeleton: Voxels) -> np.ndarray:
    """The branch of each skeleton voxel, numbered from 0; empty when no stretch is long enough to be one."""
    neighbours = np.bincount(np.concatenate(skeleton.edges(ALL_NEIGHBOURS)), minlength=len(skeleton))
    stretches = skeleton.subset(neighbours <= 2)
    labels = stretches.pieces(ALL_NEIGHBOURS)
    long_enough = np.bincount(labels)[labels] >= MIN_BRANCH_VOXELS
    if not long_enough.any():
        return np.zeros(0, int)
    # The challenge uses SciPy's distance transform, in voxels; the nudge breaks ties as that does.
    nearest = KDTree(stretches.indices[long_enough]).query(tree.indices - [1e-10, 1e-7, 1e-4], workers=-1)[1]
    regions = np.unique(labels[long_enough], return_inverse=True)[1][nearest]

    first, second = tree.edges(FACES)
    while True:
        borders = regions[first] != regions[second]
        first, second = first[borders], second[borders]
        merged = _merged(np.bincount(regions), regions[first], regions[second])
        if merged.max() == regions.max():
            return regions[tree.find(skeleton.indices)]
        regions = merged[regions]


def _merged(sizes: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One round of merging, walking out from the largest region: a child's several parents, and any only child."""
    count = len(sizes)
    touching = sparse.csr_matrix(
        (np.ones(2 * len(first)), (np.r_[first, second], np.r_[second, first])), (count, count)
    )
    generation = shortest_path(touching, unweighted=True, indices=sizes.argmax())
    child, parent = touching.nonzero()
    child, parent = (side[generation[child] == generation[parent] + 1] for side in (child, parent))

    eldest = parent[np.searchsorted(child, child)]
    absorbed = set(parent[parent != eldest].tolist())
    pairs = list(zip(parent, eldest, strict=True))
    for only in np.flatnonzero(np.bincount(parent) == 1).tolist():
        heir = int(child[parent == only][0])
        if absorbed.isdisjoint((only, heir)):
            absorbed.add(heir)
            pairs.append((only, heir))
    return components(count, *np.array(pairs, int).reshape(-1, 2).T)


def _hausdorff(first: Voxels, second: Voxels) -> float:
    surfaces = [voxels.points[voxels.exposed()] for voxels in (first, second)]
    return max(float(KDTree(to).query(start, workers=-1)[0].max()) for start, to in (surfaces, surfaces[::-1]))


def _describe(mask: Volume) -> str:
    spacing, origin = mask.spacing[::-1].round(3).tolist(), mask.affine[:3, 3].round(1).tolist()
    return f"{list(mask.shape[::-1])} voxels of {spacing} mm at {origin}"
