"""What is done to a trusted tree to give it gaps: cuts, frayed ends, decoys, plugs and thick walls."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from repair.gaps.routes import peak_hu
from repair.gaps.sampler import CtSampler
from repair.imaging.curves import unit
from repair.imaging.morphology import dilated
from repair.imaging.volume import Volume, voxel_indices
from repair.train.subject import Subject
from repair.tree.centerlines import Centerlines


def random_cuts(lines: Centerlines, kept: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Runs of the `kept` points to remove, each from a point up towards the trachea, none touching another."""
    taken = np.zeros(len(lines.points) + 1, bool)
    taken[-1] = True
    cuts = []
    odds = kept * lines.radii ** rng.uniform(0, 2)  # wide airways are few, and the most costly to lose
    for start in rng.choice(len(odds), kept.sum() // 12, p=odds / odds.sum()).tolist():
        longest = min(22 + 6 * lines.radii[start], 48)
        length, run = longest * rng.random() ** (2.5 if lines.radii[start] < 2.5 else 1.2), [start]
        while lines.steps_mm[run].sum() < length and lines.parents[run[-1]] >= 0:
            run.append(int(lines.parents[run[-1]]))
        guard = [*run, *lines.walk(start, 2), *np.flatnonzero(lines.parents == start), lines.parents[run[-1]]]
        if not taken[guard].any():
            taken[guard] = True
            cuts.append(np.array(run))
    return cuts


def stretch_of(cut: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    count = max(3, round(len(cut) * min(rng.uniform(0.3, 1.5), 1)))
    return cut[rng.integers(len(cut) - count + 1) :][:count]


def with_decoys(lines: Centerlines, sites: np.ndarray, count: int, rng: np.random.Generator) -> Centerlines:
    """Add short straight fragments off the airways. Half of them aim at the tree, as a real branch would."""
    points, parents, radii = [lines.points], [lines.parents], [lines.radii]
    lookup, total = KDTree(lines.points), len(lines.points)
    placed = []
    for site in rng.choice(sites, count):
        away = unit(site - lines.points[lookup.query(site)[1]])
        direction = unit(away * rng.choice([0.7, 3]) + rng.normal(size=3))
        placed.append((site, direction))
        if rng.random() < 0.3:  # a second one in line with it
            behind = site - direction * rng.uniform(3, 20)
            placed.append((sites[np.linalg.norm(sites - behind, axis=1).argmin()], -direction))
    for site, direction in placed:
        size = int(rng.integers(1, rng.choice([12, 30], p=[0.7, 0.3])))
        points.append(site + 0.8 * np.arange(size)[:, None] * direction)
        parents.append(np.append(-1, total + np.arange(size - 1)))
        radii.append(np.full(size, 0.5 + rng.exponential(rng.choice([0.35, 1.5], p=[0.85, 0.15]))))
        total += size
    joined = np.concatenate(points)
    return Centerlines(joined, joined, np.concatenate(parents), np.concatenate(radii))


def roughened(lines: Centerlines, grid: Volume, rng: np.random.Generator) -> Centerlines:
    """Real fragments end off the axis, are often thinner than their lumen, and in a wide one fray along a wall."""
    spread = np.where(lines.degrees <= 1, 0.2, 0.05)[:, None]  # in radii, and again in voxels
    wander = rng.normal(size=lines.points.shape) * (spread * lines.radii[:, None])
    wander += rng.normal(size=wander.shape) * spread @ grid.affine[:3, :3].T
    radii = lines.radii * np.minimum(rng.uniform(0.45, 1.5, lines.pieces.max() + 1), 1)[lines.pieces]
    for tip in np.flatnonzero((lines.degrees <= 1) & (lines.radii > 1.8) & (rng.random(len(radii)) < 0.6)).tolist():
        stretch = lines.walk(tip, rng.uniform(1, 4) * lines.radii[tip])
        share = np.linspace(rng.uniform(0.4, 1), 0, len(stretch))
        wander[stretch] = 0.9 * (share * lines.radii[stretch])[:, None] * unit(rng.normal(size=3))
        radii[stretch] *= 1 - share
    return Centerlines(lines.points + wander, lines.anchors, lines.parents, np.maximum(radii, 0.45))


@contextmanager
def plugged(ct: Volume, subject: Subject, plugs: list[np.ndarray], rng: np.random.Generator) -> Iterator[None]:
    """Fill stretches of lumen with mucus, blurred as a scanner would, and restore the CT afterwards."""
    saved = []
    for plug in plugs:
        inside = subject.lumen[np.isin(subject.owner, plug)]
        indices = ct.nearest_index(np.concatenate([inside, subject.lines.points[plug]]))
        low = np.maximum(indices.min(axis=0) - 3, 0)
        block = ct.array[tuple(map(slice, low, indices.max(axis=0) + 4))]
        saved.append((block, block.copy()))
        share = np.zeros(block.shape, np.float32)
        share[tuple((indices - low).T)] = 1
        share = np.minimum(
            rng.choice([rng.uniform(0.2, 0.7), rng.uniform(1.0, 2.0)], p=[0.15, 0.85])
            * ndimage.gaussian_filter(share, rng.uniform(0.1, 0.7) / ct.spacing),
            1,
        )
        mucus = rng.uniform(-150, 60) + rng.normal(0, rng.uniform(5, 40), block.shape)
        block[:] = block + share * np.maximum(mucus - block, 0)
    yield
    for block, values in saved[::-1]:
        block[:] = values


def with_thick_walls(ct: Volume, lines: Centerlines, rng: np.random.Generator) -> Volume:
    """Stretches of thin airway whose wall swells both ways, as in bronchitis. Blur then greys a lumen that is open."""
    waves = np.sin(lines.points @ rng.normal(0, 0.15, (3, 8)) + rng.uniform(0, 2 * np.pi, 8)).sum(axis=1) / 2
    severity = np.clip(rng.uniform(-0.1, 0.45) + 0.4 * waves, 0, 1) * np.clip(3 - lines.radii, 0, 1)
    inner = np.maximum(lines.radii * (1 - rng.uniform(0.1, 0.5) * severity), 0.6)
    outer = lines.radii + rng.uniform(0.4, 1.2) * severity

    near = np.zeros(ct.shape, bool)
    near[tuple(ct.nearest_index(lines.points).T)] = True
    indices = voxel_indices(dilated(near, np.ceil(3 / ct.spacing).astype(int)))
    apart, nearest = KDTree(lines.points).query(ct.to_ras(indices))
    edge_mm = ct.spacing.min()
    beyond_inner, beyond_outer = (np.clip((apart - radii[nearest]) / edge_mm + 0.5, 0, 1) for radii in (inner, outer))
    share = np.zeros(ct.shape, np.float32)
    share[tuple(indices.T)] = beyond_inner - beyond_outer
    share = ndimage.gaussian_filter(share, rng.uniform(0.25, 0.45) / ct.spacing, truncate=2.5)
    return ct.with_array(ct.array + share * np.maximum(rng.uniform(-50, 60) - ct.array, 0))


def plug_densities(subject: Subject, plugs: list[np.ndarray], sampler: CtSampler) -> np.ndarray:
    """The subject's `plug_hu`, with each of `plugs` as dense as `sampler` shows it."""
    plug_hu = subject.plug_hu.copy()
    for plug in plugs:
        plug_hu[plug] = peak_hu(sampler, subject.lines.points[None, plug])
    return plug_hu
