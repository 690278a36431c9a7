"""A scan whose tree is trusted, so that a link in it can be judged."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from repair.gaps.corners import welded
from repair.gaps.pieces import Pieces
from repair.gaps.sampler import part_near
from repair.imaging.chest import Chest
from repair.imaging.morphology import dilated
from repair.imaging.volume import Volume
from repair.imaging.voxels import Voxels
from repair.tree.centerlines import Centerlines, trace_centerlines, worth_keeping

_THINNEST_MM = 0.7  # blur draws a thinner lumen out to this radius


@dataclass(frozen=True)
class Subject:
    """`ct` is the scan around the chest's `region`. `plug_hu` is minus infinity at each open point of `lines`.

    `owner` gives the centreline point nearest each of the `lumen`'s points. `possible` looks up all that may be
    airway, and `decoy_sites` are air that is not.
    """

    ct: Volume
    region: Volume
    lines: Centerlines
    plug_hu: np.ndarray
    lumen: np.ndarray
    owner: np.ndarray
    possible: KDTree
    decoy_sites: np.ndarray

    def shrunk(self, factor: float) -> Subject:
        """The same voxels, in a patient `factor` times smaller."""
        scaling, lines = np.diag([1 / factor] * 3 + [1]), self.lines
        radii = np.maximum(lines.radii / factor, np.minimum(lines.radii, _THINNEST_MM))
        return replace(
            self,
            ct=Volume(self.ct.array, scaling @ self.ct.affine),
            region=Volume(self.region.array, scaling @ self.region.affine),
            lines=Centerlines(lines.points / factor, lines.anchors / factor, lines.parents, radii),
            lumen=self.lumen / factor,
            possible=KDTree(self.possible.data / factor),
            decoy_sites=self.decoy_sites / factor,
        )

    def seen_in(self, mask: Voxels) -> np.ndarray:
        """The part of the centreline that `mask` has, with its gaps filled."""
        return worth_keeping(self.lines, np.where(KDTree(mask.points).query(self.lines.points)[0] < 1.2, 1, -1))


def prepare(ct: Volume, chest: Chest, tree: Volume, possible_airway: Volume) -> Subject:
    """`tree` is trusted; no decoy is planted near anything in `possible_airway`."""
    lumen = welded(Pieces(tree)).largest_piece()
    lines = trace_centerlines(lumen)

    air = Voxels.from_flat(ct, 17 * np.flatnonzero(ct.array.flat[::17] < -700)).points  # all would take gigabytes
    air = air[chest.region.at(air)]
    known = KDTree(Voxels.of(tree.with_array(tree.array | possible_airway.array)).points)
    clear = np.isinf(known.query(air, distance_upper_bound=2.5)[0])
    near_tree = KDTree(lines.points).query(air, distance_upper_bound=16)[0]
    beside_lung = ~chest.lungs.with_array(dilated(chest.lungs.array, 1)).at(air)  # gullet and stomach
    # Where a network sees airways that are not there: dark specks among vessels.
    hemmed_in = ct.with_array(ndimage.uniform_filter(ct.array, 5)).at(air) > -620
    pools = [
        (hemmed_in & (near_tree < 16), 6000),
        (near_tree < 6, 9000),
        (near_tree < 16, 4000),
        (clear, 2000),
        (beside_lung, 1500),
    ]
    rng = np.random.default_rng(0)
    sites = np.concatenate([rng.choice(air[clear & pool], count) for pool, count in pools if (clear & pool).any()])
    part = part_near(ct, chest.region.to_ras(np.argwhere(chest.region.array)))
    around = part.with_array(part.array.astype(np.float32))
    owner, unplugged = KDTree(lines.points).query(lumen.points)[1], np.full(len(lines.points), -np.inf)
    return Subject(around, chest.region, lines, unplugged, lumen.points, owner, known, sites)


def in_lungs(mask: Volume, chest: Chest) -> Volume:
    """What a network finds there may be airway although the labels lack it. Elsewhere it is not."""
    voxels = Voxels.of(mask)
    return voxels.subset(chest.lungs.at(voxels.points)).to_mask()
