"""Naming every branch of an airway tree."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import expit

from repair.imaging.curves import unit
from repair.tree.airway_tree import AirwayTree
from repair.tree.anatomy import LABELS, LOBE_OF, LOBES, SEGMENTS, SIDES
from repair.tree.corrections import Correction
from repair.tree.lung_labels import Choice, LungSearch
from repair.tree.priors import LEFT, RIGHT, Lung

CORRECTION_REACH_MM = 3
_TEMPERATURE = 1.5  # the costs count a bronchus's place, heading and size as independent, which they are not
_MAIN_BRONCHUS_MM = {"R": 24, "L": 50}
_LONGER, _LONG_RIGHT_MM = 1.6, 35  # without its upper lobe, the right main bronchus is about as long as the left


@dataclass(frozen=True)
class Labelling:
    """`labels` has a name for each branch. `bronchi` gives the first branch of each name that was found."""

    labels: list[str]
    bronchi: dict[str, int]
    confidences: dict[str, float]
    carina: int
    warnings: list[str]

    @property
    def missing(self) -> list[str]:
        return [name for name in LABELS if name not in self.bronchi]


def label_tree(tree: AirwayTree, corrections: Sequence[Correction] = ()) -> Labelling:
    warnings: list[str] = []
    corrected = _corrected_branches(tree, corrections, warnings)
    carina, tops, certainty = _find_carina(tree, warnings)
    labels = np.full(len(tree.starts), "Trachea", object)
    confidences = {"Trachea": certainty}
    for lung in (RIGHT, LEFT):
        if not tops[lung.side]:
            continue
        inside = [tree.branches_from(top) for top in tops[lung.side]]
        required = {
            branch: _allowed(name, lung)
            for branch, name in corrected.items()
            if name[0] == lung.side and name in LOBE_OF and any(run.start <= branch < run.stop for run in inside)
        }
        search = LungSearch(tree, lung, tops[lung.side], tree.points[carina], required)
        choice = search.best()
        _name_branches(tree, lung, choice, labels, tops[lung.side][0] if certainty == 1 else None)
        for name in [name for name in LOBE_OF if name[0] == lung.side and name in labels]:
            first = next(branch for branch in choice.held if labels[branch] == name)
            confidences[name] = certainty * float(expit(search.margin(first, _allowed(name, lung)) / _TEMPERATURE))
    for branch, name in sorted(corrected.items()):
        if labels[branch] != name:
            labels[tree.branches_from(branch) if name in SEGMENTS else branch] = name
        confidences[name] = 1.0

    found = [name for name in LABELS if name in labels]
    bronchi = {name: int(np.where(labels == name, tree.subtree_sizes, -1).argmax()) for name in found}
    # The intermediate bronchus is whatever lies between the lobes, so it is as sure as they are.
    confidences.setdefault("BI", min(confidences.get(lobe, certainty) for lobe in ("RUL", "RML", "RLL")))
    if _seems_mirrored(tree, tops):
        warnings.append(
            "The right main bronchus is the longer one. Check that the header does not swap left and right."
        )
    return Labelling(
        labels.tolist(), bronchi, {name: confidences.get(name, certainty) for name in found}, carina, warnings
    )


def _seems_mirrored(tree: AirwayTree, tops: dict[str, list[int]]) -> bool:
    """By lengths alone, since the lobes of a mirrored tree are often not found. A stump's length says nothing."""
    if not all(own and tree.children[own[0]] for own in tops.values()):
        return False
    return _main_length(tree, tops["R"]) > max(_LONGER * _main_length(tree, tops["L"]), _LONG_RIGHT_MM)


def _main_length(tree: AirwayTree, tops: list[int]) -> float:
    """To the first side branch of a lobe's size."""
    branch, length = tops[0], 0.0
    while True:
        length += tree.branch_lengths_mm[branch]
        children = sorted(tree.children[branch], key=tree.subtree_sizes.__getitem__)
        if len(children) < 2 or tree.subtree_sizes[children[-2]] > 0.04 * tree.subtree_sizes[tops[0]]:
            return length
        branch = children[-1]


def _allowed(name: str, lung: Lung) -> int:
    return lung.lobes[name] if name in LOBES else 1 << int(name[1:]) - 1


def _name_branches(tree: AirwayTree, lung: Lung, choice: Choice, labels: np.ndarray, main: int | None) -> None:
    for branch, held in sorted(choice.held.items()):
        lobes = [lobe for lobe, segments in lung.lobes.items() if held & segments]
        if branch == main or (not held and labels[tree.branch_parents[branch]] == "Trachea" and main is None):
            name = f"{lung.side}MB"
        elif not held:
            name = labels[tree.branch_parents[branch]]
        elif branch in choice.ends and held.bit_count() == 1:
            name = f"{lung.side}{held.bit_length()}"
        elif len(lobes) == 1:
            name = lobes[0]
        else:
            name = "BI" if lobes == ["RML", "RLL"] else f"{lung.side}MB"
        labels[tree.branches_from(branch) if branch in choice.ends else branch] = name


def _corrected_branches(tree: AirwayTree, corrections: Sequence[Correction], warnings: list[str]) -> dict[int, str]:
    corrected = {}
    for correction in corrections:
        distances = np.linalg.norm(tree.points - correction.point, axis=1)
        if distances.min() <= CORRECTION_REACH_MM:
            corrected[int(tree.branch_of[distances.argmin()])] = correction.label
        else:
            warnings.append(f"A branch that was corrected to {correction.label} is not in the tree now.")
    return corrected


def _find_carina(tree: AirwayTree, warnings: list[str]) -> tuple[int, dict[str, list[int]], float]:
    """The carina's point; each lung's branches off the trachea, the main bronchus first; and how sure that is."""
    weights = tree.steps_mm * tree.radii**2
    volumes = tree.subtree_sums(weights)
    centres = tree.subtree_sums(weights[:, None] * tree.points) / np.maximum(volumes, 1e-9)[:, None]
    trunk = [0]
    while tree.children[trunk[-1]]:
        trunk.append(max(tree.children[trunk[-1]], key=volumes.__getitem__))
    spine = np.concatenate([np.arange(tree.starts[branch], tree.stops[branch]) for branch in trunk])
    widest = np.percentile(tree.radii[spine[:80]], 80)
    splits = [branch for branch, onwards in pairwise(trunk) if not _only_a_pouch(tree, branch, onwards, spine, widest)]

    forks = []
    for branch in splits:
        fork = int(tree.stops[branch] - 1)
        before = spine[spine <= fork][-30:]
        arriving = unit((tree.points[fork] - tree.points[before[0]]) * [1, 0, 1])
        children = np.array(tree.children[branch])
        sideways = unit(centres[children] - tree.points[fork])[:, 0]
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
        wide = calibre > (0.22 if passed < 0.03 * volumes[0] else 0.45) * widest
        if apart and wide and arriving[2] <= 0 and abs(arriving[0]) < 0.65:
            merit = min(volumes[right], volumes[left]) * max(tree.radii[fork], calibre) ** 4
            forks.append((merit, branch, int(right), int(left)))
    if forks:
        _, last, right, left = max(forks)
        tops, carina = {"R": [right], "L": [left]}, int(tree.stops[last] - 1)
        for branch in trunk[: trunk.index(last) + 1]:
            for child in set(tree.children[branch]) - {right, left, *trunk}:  # such as a tracheal bronchus
                tops["R" if centres[child, 0] > tree.points[tree.stops[branch] - 1, 0] else "L"].append(child)
        return carina, tops, 1.0

    if not splits:
        warnings.append("The airway never divides, so nothing but the trachea is labelled.")
        return int(spine[-1]), {"R": [], "L": []}, 0.5
    return _lone_lung(tree, splits[0], centres[trunk[trunk.index(splits[0]) + 1]], spine, warnings)


def _lone_lung(
    tree: AirwayTree, split: int, centre: np.ndarray, spine: np.ndarray, warnings: list[str]
) -> tuple[int, dict[str, list[int]], float]:
    """As `_find_carina`, for one lung around `centre`, whose lobes begin at the end of the branch `split`."""
    above = spine[spine < tree.stops[split]]
    side = "R" if centre[0] > tree.points[above[: len(above) // 2 + 1], 0].mean() else "L"
    warnings.append(
        f"No carina was found. "
        f"The tree is labelled as a {SIDES[side]} lung alone, and its main bronchus counts as trachea."
    )
    carina = int(above[max(len(above) - 1 - _MAIN_BRONCHUS_MM[side], 0)])
    return carina, {"R": [], "L": [], side: tree.children[split]}, 0.7


def _only_a_pouch(tree: AirwayTree, branch: int, onwards: int, spine: np.ndarray, trachea_mm: float) -> bool:
    """Whether just a stub leaves at the end of `branch`, as at the larynx. Past a bronchus's stump, the way narrows."""
    stubs = [child for child in tree.children[branch] if child != onwards]
    below = tree.radii[spine[spine >= tree.stops[branch]][:45]]
    short = all(not tree.children[stub] and tree.branch_lengths_mm[stub] < 2.5 * trachea_mm for stub in stubs)
    return short and bool(np.median(below) > 0.9 * trachea_mm)
