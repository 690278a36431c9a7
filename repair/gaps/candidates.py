"""Searching from each end of the centrelines for places that it might continue to."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from repair.gaps.link import Link
from repair.gaps.routes import OPEN_HU, STATIONS, follow_lumen, lumen_cost, peak_hu
from repair.gaps.sampler import CtSampler
from repair.gaps.tracking import track_lumen
from repair.imaging.curves import evenly_spaced, hermite, lengths, unit
from repair.imaging.voxels import best_of_each
from repair.parallel import in_batches
from repair.tree.centerlines import Centerlines

MAX_GAP_MM = 55
FAR_MM = 14
MAX_TURN_DEGREES = 70
NEAR_MM = 3  # closer than this, the direction of a ragged end means nothing
CONTEXT_MM = 5
CONTEXT_POINTS = 11
PER_CONTEST = 2
_TISSUE_COST = 350  # the `lumen_cost` of -300 HU with no wall
_BATCH = 2000


@dataclass(frozen=True)
class Candidates:
    """Parallel arrays. Along the axis of length 2, the searching end comes first and the place it reaches second.

    `nodes` (n, 2) index the centrelines, `calibres` (n, 2) are the radii there, `routes` (n, STATIONS, 3) join them,
    and `contexts` (n, 2, CONTEXT_POINTS, 3) lead from each node away from the gap.
    """

    nodes: np.ndarray
    calibres: np.ndarray
    routes: np.ndarray
    contexts: np.ndarray

    def __len__(self) -> int:
        return len(self.nodes)

    def __getitem__(self, chosen: np.ndarray | slice) -> Candidates:
        return Candidates(*(getattr(self, field.name)[chosen] for field in fields(self)))


def find_candidates(lines: Centerlines, sampler: CtSampler) -> Candidates:
    """A few likely continuations of every end, each routed through the CT. Pieces are not yet chosen among."""
    ends, outward, calibre = _ends(lines)
    directed = outward[ends].any(axis=1)
    # The shorter a piece, the weaker the evidence that an airway runs a long way to it.
    evidence = FAR_MM + 3 * calibre[ends] + 1.5 * directed * lines.piece_lengths_mm[ends]
    reach = np.minimum(np.minimum(28 + 6 * calibre[ends], evidence), MAX_GAP_MM)

    nodes, detour = _within_reach(lines, ends, outward, reach)
    if not len(nodes):
        return Candidates(nodes, np.zeros((0, 2)), np.zeros((0, STATIONS, 3)), np.zeros((0, 2, CONTEXT_POINTS, 3)))
    darkness = in_batches(
        lambda pairs, radii: lumen_cost(sampler, _curves(lines, pairs, outward, 8), radii, np.zeros((1, 1, 2))),
        _BATCH,
        nodes,
        calibre[nodes].min(axis=1),
    )[..., 0]
    likely = _shortlist(lines, nodes, detour, darkness)
    filled, nodes = nodes[np.setdiff1d(_most_filled(nodes, detour, darkness), likely)], nodes[likely]
    curves = _curves(lines, nodes, outward, STATIONS)

    starts = ends[directed]
    reached, tracks = track_lumen(lines, sampler, starts, outward[starts], calibre[starts], reach[directed])
    nodes, curves = np.concatenate([nodes, reached]), np.concatenate([curves, tracks])
    routes = in_batches(partial(follow_lumen, sampler), _BATCH, curves, calibre[nodes].min(axis=1))
    # A route slips round a plug if it can, so a curve that meets tissue also stands as it is.
    is_open = peak_hu(sampler, routes) <= OPEN_HU
    curves = np.concatenate([curves, _curves(lines, filled, outward, STATIONS)])
    direct = (peak_hu(sampler, curves) > OPEN_HU) | np.pad(~is_open, (0, len(filled)))
    nodes = np.concatenate([nodes[is_open], np.concatenate([nodes, filled])[direct]])
    routes = np.concatenate([routes[is_open], curves[direct]])
    return Candidates(nodes, calibre[nodes], routes, _contexts(lines, nodes, routes))


def candidates_along(lines: Centerlines, links: list[Link]) -> Candidates:
    """Given links, such as reviewed ones, as if the search had found them."""
    routes = np.concatenate([evenly_spaced(np.array([link.points]), STATIONS) for link in links])
    nodes = KDTree(lines.points).query(routes[:, [0, -1]])[1]
    return Candidates(nodes, _ends(lines)[2][nodes], routes, _contexts(lines, nodes, routes))


def _ends(lines: Centerlines) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points to search from; and for every point, the direction out of its piece, if it has one, and its radius."""
    tips = np.flatnonzero(lines.degrees <= 1)
    outward, calibre = np.zeros_like(lines.points), lines.radii.copy()
    for tip in tips.tolist():
        stretch = lines.walk(tip, 6 + 2 * lines.radii[tip])
        calibre[tip] = np.sort(lines.radii[stretch])[3 * len(stretch) // 4]  # ends taper where a network loses them
        chord = lines.points[tip] - lines.points[lines.walk(tip, 3 + 1.5 * calibre[tip])[-1]]
        outward[tip] = unit(chord) * (np.linalg.norm(chord) > max(1.8, calibre[tip]))

    # A piece that broke off right at a fork has no tip there, only the point of a V: its widest sharp bend.
    bend = lines.points - lines.smoothed_points(40)
    sharpness = np.linalg.norm(bend, axis=1)
    corners = best_of_each(lines.pieces, -sharpness * lines.radii**2)
    corners = corners[sharpness[corners] > 0.7]
    outward[corners] = unit(bend[corners])
    return np.concatenate([tips, corners]), outward, calibre


def _within_reach(
    lines: Centerlines, ends: np.ndarray, outward: np.ndarray, reach: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(n, 2) pairs of an end and a point of another piece ahead of it, and their gap lengthened by its turns."""
    # Every point is a target: with every other one, a voxel more or less anywhere would change links all over.
    nearby = KDTree(lines.points).query_ball_point(lines.points[ends], reach)
    source, target = np.repeat(ends, [len(found) for found in nearby]), np.concatenate(nearby).astype(int)
    apart = lines.pieces[source] != lines.pieces[target]
    source, target = source[apart], target[apart]

    chord = lines.points[target] - lines.points[source]
    distance, heading = np.linalg.norm(chord, axis=1), unit(chord)
    # An end without a direction, and the side of a branch, count as a mild turn.
    leaving, arriving = (
        np.where(outward.any(axis=1)[side], sign * np.vecdot(outward[side], heading), 0.75)
        for side, sign in ((source, 1), (target, -1))
    )
    gap = np.maximum(distance - lines.radii[target], 0.5 * distance)
    ahead = (leaving > np.cos(np.radians(MAX_TURN_DEGREES))) | (gap < NEAR_MM + lines.radii[source])
    ahead &= gap < FAR_MM + 1.5 * lines.piece_lengths_mm[target]
    detour = gap * (1 + 2 * (1 - leaving) + (1 - arriving))
    return np.column_stack([source, target])[ahead], detour[ahead]


def _curves(lines: Centerlines, nodes: np.ndarray, outward: np.ndarray, count: int) -> np.ndarray:
    start, end = lines.points[nodes.T]
    chord = unit(end - start)
    # An end's own direction is noisy, so it shares the tangent with the chord, and yields when it points away.
    leaving, arriving = (
        unit(0.5 * chord + own * np.maximum((own * chord).sum(axis=1, keepdims=True), 0))
        for own in (outward[nodes[:, 0]], -outward[nodes[:, 1]])
    )
    return hermite(start, leaving, end, arriving, count)


def _shortlist(lines: Centerlines, nodes: np.ndarray, detour: np.ndarray, darkness: np.ndarray) -> np.ndarray:
    """For each end, the pairs that look most like lumen, and the straightest, which a plug would hide from the CT."""
    source, target = nodes.T
    cost = darkness.mean(axis=1) + 0.5 * darkness.max(axis=1) + 110 * np.log(detour + 2)
    # Far pairs compete among themselves: their true route strays most from the curve that was scored.
    far = np.linalg.norm(lines.points[target] - lines.points[source], axis=1) > FAR_MM + 2 * lines.radii[target]
    # So do near ends: a curve that overshoots one runs on through lumen, and would outscore it.
    contest = 3 * source + np.where(far, 2, lines.degrees[target] <= 1)
    chosen = np.arange(len(nodes))
    for kind, count in ((lines.branches, 1), (np.zeros_like(lines.branches), PER_CONTEST)):
        groups = contest[chosen] * len(lines.points) + kind[target[chosen]]
        chosen = chosen[best_of_each(groups, cost[chosen], count)]
    chosen = np.union1d(chosen, best_of_each(source, detour))
    # Two ends that face each other find the same pair.
    return chosen[np.unique(np.sort(nodes[chosen], axis=1), axis=0, return_index=True)[1]]


def _most_filled(nodes: np.ndarray, detour: np.ndarray, darkness: np.ndarray) -> np.ndarray:
    """For each end, the pairs that look least like lumen.

    A plug at a fork leaves no stump to aim for, and the straightest way to the parent cuts the corner beside it.
    """
    dense = np.flatnonzero(darkness.max(axis=1) > _TISSUE_COST)
    cost = 150 * np.log(detour[dense] + 2) - darkness[dense].mean(axis=1)
    return dense[best_of_each(nodes[dense, 0], cost, PER_CONTEST)]


def _contexts(lines: Centerlines, nodes: np.ndarray, routes: np.ndarray) -> np.ndarray:
    """The airway on each side of the gap. Past the end of a short piece, the line carries straight on."""
    distinct, inverse = np.unique(nodes, return_inverse=True)
    walks = [lines.walk(node, CONTEXT_MM) for node in distinct.tolist()]
    longest = max(map(len, walks))
    walked = lines.points[np.array([walk + walk[-1:] * (longest - len(walk)) for walk in walks])][inverse.ravel()]

    inside_gap = routes[:, [STATIONS // 2, STATIONS // 2 - 1]].reshape(-1, 3)
    short = np.maximum(CONTEXT_MM - lengths(walked), 0)
    beyond = walked[:, -1] + unit(walked[:, -1] - inside_gap) * short[:, None]
    return evenly_spaced(np.concatenate([walked, beyond[:, None]], axis=1), CONTEXT_POINTS).reshape(
        len(nodes), 2, -1, 3
    )
