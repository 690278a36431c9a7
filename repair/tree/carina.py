"""Where a tree parts into its lungs, and which of them is the right one."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from repair.imaging.curves import unit
from repair.tree.airway_tree import AirwayTree
from repair.tree.anatomy import SIDES

_MAIN_BRONCHUS_MM = {"R": 24, "L": 50}
LEFT_MAIN_MM = 35  # an adult's left main bronchus runs further undivided, and no other does
_TRACHEA_POINTS = 90
_WIDE = 0.45  # of the trachea's radius: a main bronchus has more, unless disease narrows it
_ABOVE_TIPS_MM = 120  # from about the height of the carina, to the larynx


@dataclass(frozen=True)
class Division:
    """The carina's point; each lung's branches off the trachea, the main bronchus first; and how sure that is."""

    carina: int
    tops: dict[str, list[int]]
    certainty: float = 1.0
    warnings: tuple[str, ...] = ()


def find_division(tree: AirwayTree) -> Division:
    in_chest = _below_larynx(tree)
    weights = tree.steps_mm * tree.radii**2 * in_chest
    volumes = tree.subtree_sums(weights)
    centres = tree.subtree_sums(weights[:, None] * tree.points) / np.maximum(volumes, 1e-9)[:, None]
    trunk = [0]
    while tree.children[trunk[-1]]:
        trunk.append(max(tree.children[trunk[-1]], key=volumes.__getitem__))
    spine = np.concatenate([np.arange(tree.starts[branch], tree.stops[branch]) for branch in trunk])
    spine, trunk = spine[in_chest[spine]], [branch for branch in trunk if in_chest[tree.stops[branch] - 1]]
    widest = np.percentile(tree.radii[spine[:80]], 80)
    splits = [branch for branch, onwards in pairwise(trunk) if not _only_a_pouch(tree, branch, onwards, spine, widest)]

    forks = []
    for branch in splits:
        fork = int(tree.stops[branch] - 1)
        before = spine[spine <= fork]
        arriving = unit((tree.points[fork] - tree.points[before[-30:][0]]) * [1, 0, 1])
        children = np.array(tree.children[branch])
        ways = unit(centres[children] - tree.points[fork])
        # In a chest that leans, one main bronchus can run straight down. The two still straddle the trachea's line.
        down = unit((tree.points[fork] - tree.points[before[-_TRACHEA_POINTS:][0]]) * [1, 0, 1])
        across = ways @ [-down[2], 0, down[0]]
        straddling = min(across.max(), -across.min()) > 0.2 and _like_left_main(tree, children[across.argmin()], widest)
        sideways = across if straddling else ways[:, 0]
        right, left = (children[np.where(sign * sideways > 0.15, volumes[children], 0).argmax()] for sign in (1, -1))
        # A bronchus is as wide as its widest stretch, which a tumour at its origin leaves as it was.
        calibre = min(np.median(np.sort(tree.radii[tree.points_from(child)])[-12:]) for child in (right, left))
        apart = sideways.max() > 0.15 and sideways.min() < -0.15
        # After a large side branch, only two wide bronchi make a carina: a lobe's own forks also go left and right.
        passed = sum(
            volumes[child]
            for above in trunk[: trunk.index(branch)]
            for child in tree.children[above]
            if child not in trunk
        )
        wide = calibre > (0.22 if passed < 0.03 * volumes[0] else _WIDE) * widest
        if apart and wide and arriving[2] <= 0 and (straddling or abs(arriving[0]) < 0.65):
            merit = min(volumes[right], volumes[left]) * max(tree.radii[fork], calibre) ** 4
            forks.append((merit, branch, int(right), int(left)))
    if forks:
        _, last, right, left = max(forks)
        tops, carina = {"R": [right], "L": [left]}, int(tree.stops[last] - 1)
        for branch in trunk[: trunk.index(last) + 1]:
            for child in set(tree.children[branch]) - {right, left, *trunk}:  # such as a tracheal bronchus
                tops["R" if centres[child, 0] > tree.points[tree.stops[branch] - 1, 0] else "L"].append(child)
        return Division(carina, tops)

    if not splits:
        warning = "The airway never divides, so nothing but the trachea is labelled."
        return Division(int(spine[-1]), {"R": [], "L": []}, 0.5, (warning,))
    return _lone_lung(tree, splits[0], spine)


def _below_larynx(tree: AirwayTree) -> np.ndarray:
    """A mask may hold the pharynx, which is wider than the trachea and also forks to left and right."""
    tips = tree.stops[[not children for children in tree.children]] - 1
    return tree.points[:, 2] < np.percentile(tree.points[tips, 2], 75) + _ABOVE_TIPS_MM


def _like_left_main(tree: AirwayTree, top: int, trachea_mm: float) -> bool:
    """Long, and wide all the way. Without a lower lobe, the intermediate bronchus runs on as far, but as a thin one."""
    own = tree.points_from(top)
    wide_mm = tree.steps_mm[own][tree.radii[own] > _WIDE * trachea_mm].sum()
    return bool(min(main_length(tree, top), wide_mm) > LEFT_MAIN_MM)


def _lone_lung(tree: AirwayTree, split: int, spine: np.ndarray) -> Division:
    """For one lung whose lobes begin at the end of the branch `split`.

    A lung spreads outwards from its hilum. Where it lies from the trachea says less, since a chest can lean.
    """
    above = spine[spine < tree.stops[split]]
    lung = tree.points[tree.stops[split] : tree.points_from(split).stop]
    side = "R" if unit(lung - tree.points[above[-6:][0]])[:, 0].mean() > 0 else "L"
    warning = (
        f"No carina was found. "
        f"The tree is labelled as a {SIDES[side]} lung alone, and its main bronchus counts as trachea."
    )
    carina = int(above[max(len(above) - 1 - _MAIN_BRONCHUS_MM[side], 0)])
    return Division(carina, {"R": [], "L": [], side: tree.children[split]}, 0.7, (warning,))


def _only_a_pouch(tree: AirwayTree, branch: int, onwards: int, spine: np.ndarray, trachea_mm: float) -> bool:
    """Whether just a stub leaves at the end of `branch`, as at the larynx. Past a bronchus's stump, the way narrows."""
    stubs = [child for child in tree.children[branch] if child != onwards]
    below = tree.radii[spine[spine >= tree.stops[branch]][:45]]
    short = all(not tree.children[stub] and tree.branch_lengths_mm[stub] < 2.5 * trachea_mm for stub in stubs)
    return short and bool(np.median(below) > 0.9 * trachea_mm)


def main_length(tree: AirwayTree, top: int) -> float:
    """To the first side branch of a lobe's size."""
    branch, length = top, 0.0
    while True:
        length += tree.branch_lengths_mm[branch]
        children = sorted(tree.children[branch], key=tree.subtree_sizes.__getitem__)
        if len(children) < 2 or tree.subtree_sizes[children[-2]] > 0.04 * tree.subtree_sizes[top]:
            return length
        branch = children[-1]
