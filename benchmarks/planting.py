"""Gaps with known answers, planted in a real scan and its mask. It shares no code with the classifier's training."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from repair.imaging.balls import best_balls
from repair.imaging.chest import Chest
from repair.imaging.curves import unit
from repair.imaging.volume import Volume
from repair.imaging.voxels import Voxels
from repair.tree.airway_tree import AirwayTree

GAP_MM = (3, 10)
APART_MM = 18  # between sites, so that each has one answer
STUB_MM = 4  # the least that is left beyond a cut


@dataclass(frozen=True)
class Site:
    """`kind` is "open", "plug" or "decoy". `beyond` lies in the piece that the site made, and `before` in its parent.

    `axis` is the centreline that a cut took away, with a little more at each end, and `radius` the lumen's there.
    """

    kind: str
    before: np.ndarray
    beyond: np.ndarray
    axis: np.ndarray
    radius: float


def plant(
    ct: Volume, chest: Chest, mask: Volume, tree: AirwayTree, airways: Volume, rng: np.random.Generator
) -> tuple[Volume, Volume, list[Site]]:
    """A copy of the CT and of the mask, whose centreline is `tree`, with sites all over. Decoys avoid `airways`."""
    ct, voxels = ct.with_array(ct.array.copy()), Voxels.of(mask)
    owners, kept = best_balls(tree.points, tree.radii, voxels.points), np.ones(len(voxels), bool)
    near_airway, decoys, sites = KDTree(Voxels.of(airways).points), [], list[Site]()
    for point in rng.permutation(len(tree.points)).tolist():
        if any(np.linalg.norm(site.beyond - tree.points[point]) < APART_MM + 2 * site.radius for site in sites):
            continue
        kind = str(rng.choice(["open", "plug", "decoy"], p=[0.38, 0.37, 0.25]))
        if kind == "decoy":
            axis = _decoy_axis(tree, point, rng)
            in_parenchyma = chest.lungs.at(axis).all() and ct.interpolated(axis, 0).max() < -700
            if in_parenchyma and near_airway.query(axis)[0].min() > 2.5:
                decoys.append(_tube(ct, axis, rng.uniform(0.7, 1.4)))
                sites.append(Site(kind, tree.points[point], ct.to_ras(decoys[-1][len(decoys[-1]) // 2]), axis, 1))
            continue

        run = upwards(tree, point, rng.uniform(*GAP_MM))
        below = tree.steps_mm[point + 1 : tree.points_from(tree.branch_of[point]).stop].sum()
        if below < STUB_MM + 2 or tree.branch_of[point] == 0:
            continue
        removed = np.isin(owners, run)
        ends = [upwards(tree, tree.parents[run[-1]], 2)[-1], min(point + 2, len(tree.points) - 1)]
        left = voxels.subset(kept & ~removed)
        before, beyond = (KDTree(left.points).query(tree.points[ends])[1]).tolist()
        pieces = left.pieces()
        if pieces[before] == pieces[beyond] or np.sum(pieces == pieces[beyond]) * ct.voxel_mm3 < 3:
            continue  # a neighbour touches the branch, or only a speck is left
        kept &= ~removed
        if kind == "plug":
            _fill(ct, np.concatenate([voxels.indices[removed], _tube(ct, tree.points[run], 0.5)]), rng)
        axis = tree.points[[ends[1], *run, ends[0]]]
        sites.append(Site(kind, left.points[before], left.points[beyond], axis, float(tree.radii[run].max())))
    return ct, Voxels(mask, np.concatenate([voxels.indices[kept], *decoys])).to_mask(), sites


def upwards(tree: AirwayTree, point: int, length_mm: float) -> list[int]:
    run = [point]
    while tree.steps_mm[run].sum() < length_mm and tree.parents[run[-1]] > 0:
        run.append(tree.parents[run[-1]])
    return run


def _decoy_axis(tree: AirwayTree, point: int, rng: np.random.Generator) -> np.ndarray:
    """A stick that starts 3 to 8 mm from the branch's wall, and leads away from it or runs beside it."""
    along = unit(tree.points[point] - tree.points[tree.parents[point]])
    away = unit(np.cross(along, rng.normal(size=3)))
    start = tree.points[point] + away * (tree.radii[point] + rng.uniform(3, 8))
    return start + np.arange(0, rng.uniform(4, 12), 0.5)[:, None] * unit(along + rng.uniform(0, 2) * away)


def _tube(grid: Volume, axis: np.ndarray, radius: float) -> np.ndarray:
    """The voxels that a fine cloud of points around the axis falls in."""
    ball = (np.indices((7, 7, 7)).reshape(3, -1).T - 3) / 3
    cloud = axis[:, None] + radius * 0.75 * ball[np.linalg.norm(ball, axis=1) <= 1]
    indices = np.rint(grid.to_index(cloud.reshape(-1, 3))).astype(int).clip(0, np.subtract(grid.shape, 1))
    return Voxels(grid, indices).largest_piece().indices


def _fill(ct: Volume, lumen: np.ndarray, rng: np.random.Generator) -> None:
    """Mucus of 0 to 40 HU takes the place of air, blurred by half a millimetre. The scan keeps half its noise."""
    low = np.maximum(lumen.min(axis=0) - 3, 0)
    block = ct.array[tuple(map(slice, low, lumen.max(axis=0) + 4))]
    inside = np.zeros(block.shape, np.float32)
    inside[tuple((lumen - low).T)] = 1
    smooth = ndimage.gaussian_filter(block.astype(np.float32), 0.5 / ct.spacing)
    share = np.maximum(inside * 0.85, ndimage.gaussian_filter(inside, 0.5 / ct.spacing))
    block += (share * (np.maximum(rng.uniform(0, 40) - smooth, 0) - 0.5 * (block - smooth))).astype(block.dtype)
