"""Labelled samples for the gap classifier: break trusted trees, let the real proposer search, and judge its links."""

import numpy as np
from scipy.spatial import KDTree

from repair.gaps.candidates import Candidates, find_candidates
from repair.gaps.classifier import CHANNELS, POSITIONS, profiles
from repair.gaps.link import LABELS
from repair.gaps.pieces import Pieces
from repair.gaps.routes import OPEN_HU, peak_hu
from repair.gaps.sampler import CtSampler
from repair.imaging.curves import evenly_spaced, lengths
from repair.imaging.voxels import Voxels
from repair.train.damage import plug_densities, plugged, random_cuts, roughened, stretch_of, with_decoys
from repair.train.subject import Subject
from repair.tree.centerlines import Centerlines, distance_to_root, trace_centerlines

AIRWAY, PARENCHYMA, OBSTRUCTION = range(len(LABELS))
UNSURE = -1
_FALSE, _UNKNOWN = -1, -2  # for a point that is not on the trusted tree
_ON_AXIS_MM = 1.1
NO_SAMPLES = np.zeros((0, CHANNELS, POSITIONS)), np.zeros(0, int)


def planted_samples(
    subject: Subject, sampler: CtSampler, seen: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Profiles and their labels, from one random set of cuts, plugs and decoys in the `seen` part of the tree."""
    truth, kept, plugs = subject.lines, seen.copy(), []
    cuts = random_cuts(truth, seen, rng)
    for cut in cuts:
        kept[cut] = False
        if len(cut) >= 3 and rng.random() < (0.55 if truth.radii[cut[0]] < 2.5 else 0.35):
            plugs.append(stretch_of(cut, rng))
        elif len(cut) >= 8 and rng.random() < 0.4:
            kept[rng.choice(cut[2:-2], 2)] = True  # crumbs adrift in the gap
    lines = roughened(with_decoys(truth.subset(kept), subject.decoy_sites, len(cuts), rng), sampler.volume, rng)
    original = np.append(np.flatnonzero(kept), np.full(len(lines.points) - kept.sum(), _FALSE))
    with plugged(sampler.volume, subject, plugs, rng):
        return _judged(truth, lines, original, plug_densities(subject, plugs, sampler), sampler, rng)


def real_samples(
    subject: Subject, sampler: CtSampler, mask: Voxels, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Profiles and their labels, from the gaps and the false specks that a network left in a worse copy of the scan."""
    pieces = Pieces(mask)
    lines = trace_centerlines(pieces.voxels.subset(~(pieces.specks | pieces.swarming)[pieces.labels]))
    return _judged(subject.lines, lines, originals(subject, lines), subject.plug_hu, sampler, rng)


def originals(subject: Subject, lines: Centerlines) -> np.ndarray:
    """For each point of a network's `lines`, that of the trusted tree; else whether it is false or unknown."""
    apart, nearest = KDTree(subject.lines.points).query(lines.points)
    doubted = np.bincount(lines.pieces, subject.possible.query(lines.points)[0] < 2) > 0
    elsewhere = np.where(doubted[lines.pieces], _UNKNOWN, _FALSE)
    return np.where(apart < subject.lines.radii[nearest] + 0.8, nearest, elsewhere)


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
    labels = true_labels(truth, candidates, original, plug_hu, sampler)
    # False links are plentiful; favour the short ones, which are the ones that pass for airway.
    wanted = (labels != PARENCHYMA) | (rng.random(len(labels)) < 0.1 + 3 / lengths(candidates.routes) ** 1.5)
    chosen = wanted & (labels != UNSURE)
    return (profiles(candidates[chosen], sampler), labels[chosen]) if chosen.any() else NO_SAMPLES


def true_labels(
    truth: Centerlines, candidates: Candidates, original: np.ndarray, plug_hu: np.ndarray, sampler: CtSampler
) -> np.ndarray:
    """Each candidate's place in `LABELS`, or `UNSURE`."""
    depth = distance_to_root(truth.points, truth.parents)
    routes = evenly_spaced(candidates.routes, 24)
    ends = original[candidates.nodes]
    labels = np.array([_judge(truth, depth, plug_hu, *pair) for pair in zip(ends.tolist(), routes, strict=True)])
    peak = peak_hu(sampler, routes)
    # With no plug in the way, a route that meets tissue has cut through a wall or a vessel, unless it keeps to the
    # axis of a lumen that blur has filled in.
    on_axis = (labels == AIRWAY) & (KDTree(truth.points).query(routes)[0].max(axis=1) < _ON_AXIS_MM)
    labels[np.isin(labels, (AIRWAY, UNSURE)) & (ends >= 0).all(axis=1) & (peak > -150) & ~on_axis] = PARENCHYMA
    labels[((labels == AIRWAY) & (peak > -300)) | ((labels == OBSTRUCTION) & (peak < -650))] = UNSURE
    return labels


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
