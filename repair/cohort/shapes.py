"""The cohort's trees in tree space, and its barcodes laid out in the plane."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform
from sklearn.manifold import TSNE

from repair.atlas.atlas import STARTER, Atlas, read_atlas
from repair.atlas.building import MIN_FOR_CLUSTERS, MIN_TREES, survey
from repair.atlas.clustering import OUTLIER_SHARE
from repair.atlas.registration import plausible, registration
from repair.atlas.scaling import choose_anchors, classical_scaling
from repair.cohort.members import Member
from repair.cohort.statistics import values_of
from repair.errors import InputError
from repair.report.wording import MEASURES
from repair.topology.distances import Metric, distance_matrix
from repair.treespace.encoding import LEAVES

MAPS: tuple[tuple[str, Metric], ...] = (("upwards", "wasserstein"), ("upwards", "bottleneck"), ("cavity", "bottleneck"))
MIN_FOR_MAP, MOST_FOR_ALL_PAIRS, LANDMARKS = 5, 1000, 300


@dataclass(frozen=True, eq=False)
class Shapes:
    """`names`, `distances` and `tsne` have a row for each member of the atlas; `order` is theirs by average linkage."""

    atlas: Atlas
    names: list[str]
    distances: np.ndarray
    order: np.ndarray
    tsne: np.ndarray | None


@dataclass(frozen=True, eq=False)
class BarcodeMap:
    """`distances` are from each of `members` to those at `anchors`; `points` are their classical scaling."""

    members: list[Member]
    anchors: np.ndarray
    distances: np.ndarray
    points: np.ndarray


def study_shapes(members: Sequence[Member], name: str, note: str) -> tuple[Shapes | None, dict[str, str]]:
    """`None` if too few trees are whole. Also says why each tree that is not in the atlas was left out."""
    usual, trees, left_out = read_atlas(STARTER).mean, {}, {}
    for member in members:
        tree = member.summary.encoding
        missing = [leaf for leaf in LEAVES if not tree or leaf not in tree.leaves]
        try:
            if missing or not tree:
                raise InputError(f"it lacks {', '.join(missing)}")
            plausible(registration(tree, usual))  # or building would turn a mirrored tree the right way
            trees[member.name] = tree
        except InputError as error:
            left_out[member.name] = str(error)
    if len(trees) < MIN_TREES:
        return None, left_out
    measures = {key: values_of(members, key) for key in MEASURES}
    built, names = survey(list(trees.values()), name, note, measures), list(trees)
    outlier = f"it is among the {OUTLIER_SHARE:.0%} of trees that lie farthest from their nearest neighbour"
    left_out |= {names[index]: outlier for index in np.flatnonzero(built.clusters < 0)}
    order, tsne = leaves_list(linkage(squareform(built.distances, checks=False), "average")), None
    if len(order) >= MIN_FOR_CLUSTERS and built.distances.any():
        start = 1e-4 * built.atlas.embedding / built.atlas.embedding[:, 0].std()
        perplexity = min(30, len(order) / 4)
        tsne = TSNE(metric="precomputed", init=start, perplexity=perplexity, random_state=0).fit_transform(
            built.distances
        )
    return Shapes(built.atlas, [names[index] for index in built.members], built.distances, order, tsne), left_out


def map_barcodes(
    members: list[Member], kind: str, metric: Metric, progress: Callable[[float], None]
) -> BarcodeMap | None:
    """`None` if too few have the barcode. Cavities compare only on one kind of surface, so the commonest is taken."""
    if kind == "cavity":
        commonest = dict(Counter(filter(None, (member.summary.cavity_surface for member in members))).most_common(1))
        members = [member for member in members if member.summary.cavity_surface in commonest]
    if len(members) < MIN_FOR_MAP:
        return None
    anchors = choose_anchors(len(members), LANDMARKS if len(members) > MOST_FOR_ALL_PAIRS else len(members))
    distances = distance_matrix([member.summary.bars[kind] for member in members], metric, anchors, progress=progress)
    return BarcodeMap(members, anchors, distances, classical_scaling(distances, anchors)[0])
