"""Check the labels against lobe maps, across teams' masks and under simulated disease; and draw every tree."""

import argparse
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from repair.gaps.assembly import apply_links
from repair.gaps.corners import corner_links
from repair.gaps.pieces import Pieces
from repair.imaging.files import read_labels, read_mask
from repair.imaging.volume import LPS, Volume
from repair.imaging.voxels import Voxels
from repair.tree.airway_tree import AirwayTree
from repair.tree.anatomy import COLOURS, LOBE_OF, LOBES, SEGMENTS
from repair.tree.labels import label_tree
from repair.tree.skeleton import trace_tree
from repair.treespace.encoding import LEAVES
from training.data import DATA

DEEP_BRANCHES = 100
MAP_AIRWAY = 512
MAP_LOBES = dict(zip(range(4, 9), LOBES, strict=True))


def traced(mask: Volume) -> AirwayTree:
    pieces = Pieces(mask.oriented(LPS))
    return trace_tree(Voxels.of(apply_links(pieces, *corner_links(pieces))[0]))[0]


def mask_trees(cases: list[Path]) -> dict[str, AirwayTree]:
    """Of every public mask, and of these cases."""
    paths = [*sorted(DATA.glob("trees/*")), *sorted(DATA.glob("masks/*_consensus*"))]
    trees = {path.name.removesuffix(".nii.gz"): traced(read_mask(path)) for path in paths}
    return trees | {case.name: traced(read_mask(case / "airways.nii.gz")) for case in cases}


def sides_of(labels: ArrayLike) -> np.ndarray:
    """For each label, "R", "L", or "T" for the trachea."""
    return np.strings.replace(np.asarray(labels).astype("U1"), "B", "R")


def sides_differ(before: ArrayLike, after: ArrayLike) -> bool:
    """Whether a tenth of all points were in a lung, and are no longer named for it."""
    before, after = sides_of(before), sides_of(after)
    return bool(np.mean((before != after) & (before != "T")) > 0.1)


def point_labels(tree: AirwayTree) -> np.ndarray:
    return np.array(label_tree(tree).labels)[tree.branch_of]


def lobe_map(path: Path) -> tuple[Volume, AirwayTree]:
    lobes = read_labels(path)
    return lobes, traced(lobes.with_array(lobes.array >= MAP_AIRWAY))


def lobes_agreeing(lobes: Volume, tree: AirwayTree) -> list[str]:
    """Those whose labelled airway, in its outer half, lies mostly in or nearest the map's lobe of that name."""
    coarse = lobes.array[::3, ::3, ::3] % MAP_AIRWAY
    inside = np.argwhere(np.isin(coarse, list(MAP_LOBES)))
    lookup, names = KDTree(lobes.to_ras(3 * inside)), np.array([LOBE_OF.get(name, "") for name in point_labels(tree)])
    agreeing = []
    for value, lobe in MAP_LOBES.items():
        points = tree.points[names == lobe]
        if len(points):
            reach = np.linalg.norm(points - points[0], axis=1)
            nearest = inside[lookup.query(points[reach >= np.median(reach)])[1]]
            agreeing += [lobe] * bool(np.mean(coarse[tuple(nearest.T)] == value) > 0.5)
    return agreeing


def overlap(first: np.ndarray, second: np.ndarray, name: str) -> bool:
    return bool(np.sum((first == name) & (second == name)) > 0.5 * np.sum((first == name) | (second == name)))


def segments_agreeing(first: AirwayTree, second: AirwayTree) -> dict[str, bool]:
    """For each segment that either tree has: whether, where both have airway, its two versions overlap by over half."""
    distances, nearest = KDTree(second.points).query(first.points)
    ours, theirs = point_labels(first), point_labels(second)
    names = [name for name in SEGMENTS if name in ours or name in theirs]
    ours, theirs = ours[distances < 1.5], theirs[nearest[distances < 1.5]]
    return {name: overlap(ours, theirs, name) for name in names}


def altered(tree: AirwayTree, rng: np.random.Generator) -> Iterator[tuple[str, AirwayTree, np.ndarray]]:
    """Each with the labels that the tree had before."""
    labels = point_labels(tree)
    lobes = np.array([LOBE_OF.get(name, "") for name in labels])
    removals = [("a lobe removed", lobes == lobe) for lobe in LOBES]
    removals += [("a segment removed", labels == name) for name in rng.choice(LEAVES, 4, replace=False)]
    removals += [("a lung removed", sides_of(labels) == side) for side in "RL"]
    for name, gone in removals:
        rest = tree.subset(~gone)
        yield name, rest, labels[KDTree(tree.points).query(rest.points)[1]]
    carina = tree.points[label_tree(tree).carina]
    for sides in ("R", "L", "RLT"):
        near = np.isin(labels.astype("U1"), list(sides)) & (np.linalg.norm(tree.points - carina, axis=1) < 20)
        narrowed = np.where(near, tree.radii.clip(max=1.2), tree.radii)
        yield "a tumour at the carina", replace(tree, radii=narrowed), labels
    for _ in range(3):
        turn = Rotation.from_rotvec(rng.normal(0, 7, 3), degrees=True).as_matrix() * rng.uniform(0.85, 1.15, 3)
        yield "turned and stretched", replace(tree, points=tree.points @ turn.T), labels


def draw(trees: Mapping[str, AirwayTree], path: Path) -> None:
    """From the front, and each lung from its side; an uncertain segment has a question mark."""
    rows = -(-len(trees) // 2)
    figure = Figure((22, 6.6 * rows), layout="constrained")
    panels = figure.subplots(rows, 6, width_ratios=[3, 2, 2] * 2, squeeze=False).reshape(-1, 3)
    for (name, tree), views in zip(trees.items(), panels, strict=False):
        labelling = label_tree(tree)
        labels = np.array(labelling.labels)[tree.branch_of]
        for axes, (axis, sign, sides, title) in zip(
            views,
            ((0, -1, "RBL", f"R   {name}   L"), (1, 1, "RB", "right lung   A"), (1, -1, "L", "A   left lung")),
            strict=True,
        ):
            flat = tree.points[:, [axis, 2]] * [sign, 1]
            shown = [point for point in range(1, len(labels)) if labels[point][0] in f"T{sides}"]
            colours = [
                COLOURS[label] if label in SEGMENTS else "k" if label in LOBES else ".6" for label in labels[shown]
            ]
            lines = np.stack([flat[shown], flat[tree.parents[shown]]], axis=1)
            axes.add_collection(
                LineCollection(list(lines), colors=colours, linewidths=1.1 * tree.radii[shown], capstyle="round")
            )
            for segment in [s for s in labelling.bronchi if s in SEGMENTS and s[0] in sides and axis]:
                x, y = flat[labels == segment].mean(axis=0)
                axes.text(x, y, segment[1:] + "?" * (labelling.confidences[segment] < 0.7), size=15, weight="bold")
            axes.set(aspect=1, title=title)
            axes.autoscale()
            axes.axis("off")
    figure.savefig(path, dpi=72)


def main(pictures: Path, cases: list[Path]) -> None:
    trees = mask_trees(cases)
    deep = {name: tree for name, tree in trees.items() if len(tree.starts) >= DEEP_BRANCHES}
    lacking = {name: [leaf for leaf in LEAVES if leaf in label_tree(tree).missing] for name, tree in deep.items()}
    print(f"All 18 leaves: {sum(not leaves for leaves in lacking.values())} of {len(deep)} deep trees")
    print({name: leaves for name, leaves in lacking.items() if leaves})

    for scan in ("ATM-224", "ATM-384"):
        pairs = combinations([tree for name, tree in trees.items() if name.startswith(scan)], 2)
        verdicts = [verdict for pair in pairs for verdict in segments_agreeing(*pair).items()]
        print(
            f"{scan}: teams agree on {np.mean([same for _, same in verdicts]):.1%} of segments, not always on",
            sorted({name for name, same in verdicts if not same}),
        )

    rng, kept = np.random.default_rng(0), dict[str, list[tuple[str, bool]]]()
    for tree in [tree for name, tree in deep.items() if not name.startswith("ATM") or "YangLab" in name]:
        for change, changed, before in altered(tree, rng):
            after = point_labels(changed)
            names = [name for name in SEGMENTS if name in before or name in after]
            kept.setdefault(change, []).extend((name, overlap(before, after, name)) for name in names)
    for change, verdicts in kept.items():
        lost = Counter(name for name, same in verdicts if not same)
        print(
            f"With {change}, {1 - lost.total() / len(verdicts):.1%} of segments keep their label; "
            f"not {lost.most_common(5)}"
        )

    wrong, absent = list[str](), list[str]()
    for path in sorted(DATA.glob("lobes/*")):
        lobes, trees[path.stem] = lobe_map(path)
        missing = label_tree(trees[path.stem]).missing
        for lobe in sorted(set(LOBES) - set(lobes_agreeing(lobes, trees[path.stem]))):
            (absent if lobe in missing else wrong).append(f"{path.stem} {lobe}")
    print(
        f"Of {5 * len(list(DATA.glob('lobes/*')))} lobes, these disagree: {wrong}; these are reported missing: {absent}"
    )

    pictures.mkdir(parents=True, exist_ok=True)
    for first in range(0, len(trees), 6):
        draw(dict(list(trees.items())[first : first + 6]), pictures / f"labels-{first // 6}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path, help="the folder for the pictures")
    parser.add_argument("cases", type=Path, nargs="*", help="cases whose trees to include")
    main(**vars(parser.parse_args()))
