"""From a broken mask to classified links: every candidate is classified first, and the forest chosen afterwards."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from repair.errors import InputError
from repair.gaps.anatomy import adrift, in_soft_tissue, lying_in_lung, through_trachea_wall, tying
from repair.gaps.calibre import fit_to_lumen
from repair.gaps.candidates import Candidates, find_candidates
from repair.gaps.channels import through_channels
from repair.gaps.classifier import GapNetwork, classify, obstruction_as
from repair.gaps.clutter import among_strays
from repair.gaps.link import LABELS, Link
from repair.gaps.orphans import branch_lengths, for_orphans
from repair.gaps.pieces import Pieces
from repair.gaps.sampler import CtSampler
from repair.imaging.chest import Chest
from repair.imaging.curves import evenly_spaced, lengths
from repair.imaging.volume import Volume
from repair.parallel import mapped
from repair.tree.centerlines import Centerlines, trace_centerlines

RUNNERS_UP = 2
SAME_ROUTE_MM = 2
CRUMB_MM3, PLAIN_PLUG = 5, 0.8  # a fragment this small is worth a reviewer's look only beyond so probable a plug
POINT_SPACING_MM = 0.75
_PLUG_COST = 0.15  # plugs are rare, so an open link wins unless it is clearly the more doubtful


def find_root(pieces: Pieces, chest: Chest) -> np.ndarray:
    """A voxel of the piece that holds the trachea.

    When the trachea is broken the lower part wins, so that one rejected link cannot cost both lungs.
    """
    inside = np.flatnonzero(chest.trachea.at(pieces.voxels.points))
    if len(inside) * pieces.voxels.grid.voxel_mm3 < 100:
        raise InputError("the airway mask does not include the trachea that the CT shows")
    points, labels = pieces.voxels.points[inside], pieces.labels[inside]
    weight = np.exp((points[:, 2].min() - points[:, 2]) / 30)
    own = points[labels == np.bincount(labels, weight).argmax()]
    return own[np.linalg.norm(own - own.mean(axis=0), axis=1).argmin()]


def propose_links(ct: Volume, pieces: Pieces, chest: Chest, root: np.ndarray, network: GapNetwork) -> list[Link]:
    """One link for each fragment that has a candidate, each followed by its runners-up. None is applied yet."""
    noise = pieces.specks | pieces.swarming
    linkable = (pieces.shares_in(chest.region) > 0.5) & ~noise
    linkable[pieces.at(root)] = True
    lines = trace_centerlines(pieces.voxels.subset(linkable[pieces.labels]))
    sampler = CtSampler(ct, lines.points)
    candidates = find_candidates(lines, sampler)
    if not len(candidates):
        return []
    candidates = candidates[_keep_clear(candidates, lines, pieces, noise)]
    piece_of, root_piece = pieces.at(lines.anchors), int(pieces.at(root))
    joined = piece_of[candidates.nodes]
    probabilities = classify(candidates, sampler, network)
    widest = np.zeros(len(pieces.sizes))
    np.maximum.at(widest, piece_of, lines.radii)
    ends = lines.points[candidates.nodes]
    ties = tying(joined, probabilities[:, LABELS.index("parenchyma")], widest, root_piece)
    barred = through_trachea_wall(ends, chest) | adrift(ends, joined, ties, root_piece, chest)
    probabilities[barred] = obstruction_as("parenchyma", probabilities[barred])
    in_lung = lying_in_lung(pieces, chest)
    branch_mm = branch_lengths(lines, piece_of, pieces.volumes_mm3) * in_lung
    probabilities = for_orphans(probabilities, joined, branch_mm, root_piece)
    candidates, probabilities, narrowest = through_channels(candidates, probabilities, joined, sampler)
    probabilities = among_strays(probabilities, joined, pieces.volumes_mm3)
    ties = probabilities.argmax(axis=1) != LABELS.index("parenchyma")
    barred = in_soft_tissue(joined, ties, in_lung, root_piece)
    probabilities[barred] = obstruction_as("parenchyma", probabilities[barred])

    order = by_merit(candidates, probabilities, widest[joined])
    starts = [root_piece, *np.argsort(-widest, kind="stable")[: linkable.sum()].tolist()]
    listed = _worth_listing(list(_forest(joined, order, starts)), candidates, probabilities, joined, pieces)

    def link(place: int) -> Link:
        child, index, winner = listed[place]
        points = _points(candidates.routes[index], lines.anchors[candidates.nodes[index]])
        # A broken-off top of the trachea hangs from the root, but lies proximal to it.
        upstream = bool(chest.trachea.at(points).mean() > 0.5 and points[:, 2].mean() > root[2])
        label, radii = LABELS[probabilities[index].argmax()], np.full(len(points), narrowest[index])
        if label == "airway":
            points, radii = fit_to_lumen(sampler, points, radii[0], lines, candidates.nodes[index])
        if (joined[index, 0] == child) != upstream:
            points, radii = points[::-1], radii[::-1]
        return Link(
            id=place,
            points=points.round(3).tolist(),
            radius_mm=round(float(np.median(radii)), 2),
            label=label,
            probabilities=dict(zip(LABELS, probabilities[index].round(6).tolist(), strict=True)),
            radii_mm=radii.round(2).tolist() if np.ptp(radii) else None,
            alternative_to=None if place == winner else winner,
        )

    return mapped(link, range(len(listed)))


def _keep_clear(candidates: Candidates, lines: Centerlines, pieces: Pieces, noise: np.ndarray) -> np.ndarray:
    """Whether each route stays out of third pieces, and meets its own two only near its ends. Others close loops."""
    count = 64
    met = pieces.at(evenly_spaced(candidates.routes, count))
    own = pieces.at(lines.anchors[candidates.nodes])
    travelled = lengths(candidates.routes)[:, None] * np.linspace(0, 1, count)
    slack = 2 * candidates.calibres + 3
    leaving = (met == own[:, :1]) & (travelled < slack[:, :1])
    arriving = (met == own[:, 1:]) & (travelled[:, ::-1] < slack[:, 1:])
    return ((met < 0) | noise[met] | leaving | arriving).all(axis=1)


def by_merit(candidates: Candidates, probabilities: np.ndarray, widest: np.ndarray) -> np.ndarray:
    """Parenchyma comes last, so that a short false link cannot take the place of a longer true one.

    Airway and obstruction compete, or any twig that meets the airway beyond a plug would bypass it.
    """
    labels = np.array(LABELS)[probabilities.argmax(axis=1)]
    plugged = labels == "obstruction"
    continuous = np.delete(probabilities, LABELS.index("parenchyma"), axis=1).max(axis=1)
    # Two wide pieces belong together by their trunks, not by two twigs that happen to meet.
    bottleneck = np.log(widest.min(axis=1) / candidates.calibres.min(axis=1))
    cost = -np.log(continuous + 1e-6) + 0.02 * lengths(candidates.routes) + 0.5 * np.maximum(bottleneck - 0.3, 0)
    return np.lexsort((cost + _PLUG_COST * plugged, labels == "parenchyma"))


def _forest(joined: np.ndarray, order: np.ndarray, starts: list[int]) -> Iterator[tuple[int, list[int]]]:
    """Kruskal's forest, walked out from `starts`: each piece with the candidate that hangs it, then the runners-up."""
    sets = DisjointSet(starts)
    chosen: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    spare: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for index, (first, second) in zip(order.tolist(), joined[order].tolist(), strict=True):
        neighbours = chosen if sets.merge(first, second) else spare
        neighbours[first].append((second, index))
        neighbours[second].append((first, index))

    parents: dict[int, int | None] = {}

    def hangs_from(piece: int | None, ancestor: int) -> bool:
        while piece is not None and piece != ancestor:
            piece = parents[piece]
        return piece == ancestor

    hung = []
    for start in starts:
        queue = [] if start in parents else [start]
        parents.setdefault(start, None)
        for piece in queue:
            for other, index in chosen[piece]:
                if other not in parents:
                    parents[other] = piece
                    queue.append(other)
                    hung.append((other, index))
    for child, index in hung:
        yield child, [index, *[spared for other, spared in spare[child] if not hangs_from(other, child)]]


def _worth_listing(
    forest: list[tuple[int, list[int]]], candidates: Candidates, chances: np.ndarray, joined: np.ndarray, pieces: Pieces
) -> list[tuple[int, int, int]]:
    """For each link to be: the fragment, its candidate, and the place of its first choice in this list."""
    links_of = np.bincount(joined[[choices[0] for _, choices in forest]].ravel(), minlength=len(pieces.sizes))
    crumbs = (links_of == 1) & (pieces.volumes_mm3 < CRUMB_MM3)
    telling = chances.argmax(axis=1) == LABELS.index("airway")
    telling |= chances[:, LABELS.index("obstruction")] >= PLAIN_PLUG
    listed: list[tuple[int, int, int]] = []
    for child, choices in forest:
        if not crumbs[child] or telling[choices[0]]:
            listed += [(child, index, len(listed)) for index in _distinct(candidates.routes, choices)]
    return listed


def _distinct(routes: np.ndarray, choices: list[int]) -> list[int]:
    """The first choice and the best runners-up, less those that only repeat a better one's route."""
    kept: list[int] = []
    for index in choices:
        apart = np.linalg.norm(routes[kept][:, :, None] - routes[index], axis=-1)
        if np.all(apart.min(axis=2).max(axis=1) > SAME_ROUTE_MM):
            kept.append(index)
        if len(kept) > RUNNERS_UP:
            break
    return kept


def _points(route: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """The route eased over to end on the two mask voxels."""
    share = np.linspace(0, 1, len(route))[:, None]
    route = route + (1 - share) * (anchors[0] - route[0]) + share * (anchors[1] - route[-1])
    return evenly_spaced(route[None], int(np.ceil(lengths(route) / POINT_SPACING_MM)) + 1)[0]
