"""Labelled samples for the gap classifier: cut real trees, let the real proposer search, and judge what it finds."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from repair.gaps.candidates import find_candidates
from repair.gaps.classifier import CHANNELS, POSITIONS, profiles
from repair.gaps.corners import welded
from repair.gaps.link import LABELS
from repair.gaps.pieces import Pieces
from repair.gaps.routes import OPEN_HU, peak_hu
from repair.gaps.sampler import CtSampler
from repair.imaging.chest import Chest
from repair.imaging.curves import evenly_spaced, lengths, unit
from repair.imaging.volume import Volume
from repair.imaging.voxels import Voxels
from repair.tree.centerlines import Centerlines, distance_to_root, trace_centerlines

AIRWAY, PARENCHYMA, OBSTRUCTION = range(len(LABELS))
UNSURE = -1
_FALSE, _UNKNOWN = -1, -2  # for a point that is not on the trusted tree
NO_SAMPLES = np.zeros((0, CHANNELS, POSITIONS)), np.zeros(0, int)


@dataclass(frozen=True)
class Subject:
    """`owner` gives the centreline point nearest each voxel of `lumen`.

    `possible` looks up all that may be airway, and `decoy_sites` are air that is not.
    """

    ct: Volume
    lines: Centerlines
    lumen: Voxels
    owner: np.ndarray
    possible: KDTree
    decoy_sites: np.ndarray


def prepare(ct: Volume, chest: Chest, tree: Volume, possible_airway: Volume) -> Subject:
    """`tree` is trusted; no decoy is planted near anything in `possible_airway`."""
    lumen = welded(Pieces(tree)).largest_piece()
    lines = trace_centerlines(lumen)

    air = Voxels.from_flat(ct, 17 * np.flatnonzero(ct.array.flat[::17] < -700)).points  # all would take gigabytes
    air = air[chest.region.at(air)]
    known = KDTree(Voxels.of(tree.with_array(tree.array | possible_airway.array)).points)
    clear = np.isinf(known.query(air, distance_upper_bound=2.5)[0])
    near_tree = KDTree(lines.points).query(air, distance_upper_bound=16)[0]
    beside_lung = ~chest.lungs.with_array(ndimage.maximum_filter(chest.lungs.array, 3)).at(air)  # gullet and stomach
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
    return Subject(ct, lines, lumen, KDTree(lines.points).query(lumen.points)[1], known, sites)


def planted_samples(subject: Subject, sampler: CtSampler, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Profiles and their labels, from one random set of cuts, plugs and decoys."""
    truth = subject.lines
    cuts = _cuts(truth, rng)
    kept = np.ones(len(truth.points), bool)
    kept[np.concatenate(cuts)] = False
    plugs = []
    for cut in cuts:
        if len(cut) >= 3 and rng.random() < (0.7 if truth.radii[cut[0]] < 2.5 else 0.35):
            plugs.append(_stretch_of(cut, rng))
        elif len(cut) >= 8 and rng.random() < 0.4:
            kept[rng.choice(cut[2:-2], 2)] = True  # crumbs adrift in the gap
    lines = _roughened(_with_decoys(truth.subset(kept), subject.decoy_sites, len(cuts), rng), sampler.volume, rng)
    original = np.append(np.flatnonzero(kept), np.full(len(lines.points) - kept.sum(), _FALSE))

    with _plugged(sampler.volume, subject, plugs, rng):
        plug_hu = np.full(len(kept), -np.inf)
        for plug in plugs:
            plug_hu[plug] = peak_hu(sampler, truth.points[None, plug])
        return _judged(truth, lines, original, plug_hu, sampler, rng)


def real_samples(
    subject: Subject, sampler: CtSampler, mask: Volume, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Profiles and their labels, from the gaps and the false specks that a network left in a worse copy of the scan."""
    pieces = Pieces(mask)
    lines = trace_centerlines(pieces.voxels.subset(~pieces.specks[pieces.labels]))
    apart, nearest = KDTree(subject.lines.points).query(lines.points)
    doubted = np.bincount(lines.pieces, subject.possible.query(lines.points)[0] < 2) > 0
    elsewhere = np.where(doubted[lines.pieces], _UNKNOWN, _FALSE)
    original = np.where(apart < subject.lines.radii[nearest] + 0.8, nearest, elsewhere)
    return _judged(subject.lines, lines, original, np.full(len(subject.lines.points), -np.inf), sampler, rng)


def _judged(
    truth: Centerlines,
    lines: Centerlines,
    original: np.ndarray,
    plug_hu: np.ndarray,
    sampler: CtSampler,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The proposer's candidates among `lines`, whose points are the `original` ones of the truth."""
    candidates = find_candidates(lines, sampler)
    if not len(candidates):
        return NO_SAMPLES
    depth = distance_to_root(truth.points, truth.parents)
    routes = evenly_spaced(candidates.routes, 24)
    ends = original[candidates.nodes]
    labels = np.array([_judge(truth, depth, plug_hu, *pair) for pair in zip(ends.tolist(), routes, strict=True)])
    peak = peak_hu(sampler, routes)
    # With no plug in the way, a route that meets tissue has cut through a wall or a vessel.
    labels[np.isin(labels, (AIRWAY, UNSURE)) & (ends >= 0).all(axis=1) & (peak > -150)] = PARENCHYMA
    labels[((labels == AIRWAY) & (peak > -300)) | ((labels == OBSTRUCTION) & (peak < -650))] = UNSURE
    # False links are plentiful; favour the short ones, which are the ones that pass for airway.
    wanted = (labels != PARENCHYMA) | (rng.random(len(labels)) < 0.1 + 3 / lengths(routes) ** 1.5)
    chosen = wanted & (labels != UNSURE)
    return (profiles(candidates[chosen], sampler), labels[chosen]) if chosen.any() else NO_SAMPLES


def _cuts(lines: Centerlines, rng: np.random.Generator) -> list[np.ndarray]:
    """Runs of centreline points to remove, each from a point up towards the trachea, none touching another."""
    taken = np.zeros(len(lines.points) + 1, bool)
    taken[-1] = True
    cuts = []
    odds = lines.radii ** rng.uniform(0, 2)  # wide airways are few, and the most costly to lose
    for start in rng.choice(len(odds), len(odds) // 12, p=odds / odds.sum()).tolist():
        longest = min(22 + 6 * lines.radii[start], 48)
        length, run = longest * rng.random() ** (2.5 if lines.radii[start] < 2.5 else 1.2), [start]
        while lines.steps_mm[run].sum() < length and lines.parents[run[-1]] >= 0:
            run.append(int(lines.parents[run[-1]]))
        guard = [*run, *lines.walk(start, 2), *np.flatnonzero(lines.parents == start), lines.parents[run[-1]]]
        if not taken[guard].any():
            taken[guard] = True
            cuts.append(np.array(run))
    return cuts


def _stretch_of(cut: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    count = max(3, round(len(cut) * min(rng.uniform(0.3, 1.5), 1)))
    return cut[rng.integers(len(cut) - count + 1) :][:count]


def _with_decoys(lines: Centerlines, sites: np.ndarray, count: int, rng: np.random.Generator) -> Centerlines:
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


def _roughened(lines: Centerlines, grid: Volume, rng: np.random.Generator) -> Centerlines:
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
def _plugged(ct: Volume, subject: Subject, plugs: list[np.ndarray], rng: np.random.Generator) -> Iterator[None]:
    """Fill stretches of lumen with mucus, blurred as a scanner would, and restore the CT afterwards."""
    saved = []
    for plug in plugs:
        inside = subject.lumen.points[np.isin(subject.owner, plug)]
        indices = np.rint(ct.to_index(np.concatenate([inside, subject.lines.points[plug]]))).astype(int)
        indices = indices.clip(0, np.subtract(ct.shape, 1))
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
        block += share * np.maximum(mucus - block, 0)
    yield
    for block, values in saved[::-1]:
        block[:] = values


def _judge(truth: Centerlines, depth: np.ndarray, plug_hu: np.ndarray, ends: list[int], route: np.ndarray) -> int:
    """A link is true when it stays in the lumen that really joins its two ends."""
    if min(ends) < 0:
        return PARENCHYMA if _FALSE in ends else UNSURE
    sides, limit = ([ends[0]], [ends[1]]), 2.2 * lengths(route) + 8
    while sides[0][-1] != sides[1][-1]:
        deeper = max(sides, key=lambda side: depth[side[-1]])
        deeper.append(int(truth.parents[deeper[-1]]))
        if sum(depth[side[0]] - depth[side[-1]] for side in sides) > limit + 2 * truth.radii[deeper[-1]]:
            return PARENCHYMA
    way = np.array(sides[0] + sides[1])
    apart = np.linalg.norm(route[:, None] - truth.points[way], axis=-1)
    strays = (apart - truth.radii[way]).min(axis=1).max()
    if strays > 1.5:
        return PARENCHYMA
    if plug_hu[way[apart.argmin(axis=1)]].max() > OPEN_HU:
        return OBSTRUCTION  # even if the route squeezes past it
    # Thin airways blur half shut wherever they narrow, which is where networks break them. That is not yet a plug.
    return AIRWAY if strays < 0.6 and plug_hu[way].max() < -500 else UNSURE
