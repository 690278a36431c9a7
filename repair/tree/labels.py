"""Naming every branch of an airway tree."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from repair.tree.airway_tree import AirwayTree
from repair.tree.anatomy import LABELS, LOBE_OF, SEGMENTS
from repair.tree.carina import find_division
from repair.tree.corrections import Correction
from repair.tree.fit import cost_of, fit_lungs
from repair.tree.lung_labels import Choice
from repair.tree.orientation import orientation_warnings
from repair.tree.priors import Lung

CORRECTION_REACH_MM = 3
_TEMPERATURE = 1.5  # the costs count a bronchus's place, heading and size as independent, which they are not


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
    division = find_division(tree)
    fits, certainty = fit_lungs(tree, division, corrected), division.certainty
    labels, confidences = np.full(len(tree.starts), "Trachea", object), {"Trachea": certainty}
    for lung, search, choice in fits:
        _name_branches(tree, lung, choice, labels, division.tops[lung.side][0] if certainty == 1 else None)
        for name in [name for name in LOBE_OF if name[0] == lung.side and name in labels]:
            first = next(branch for branch in choice.held if labels[branch] == name)
            confidences[name] = certainty * float(expit(search.margin(first, lung.segments_of(name)) / _TEMPERATURE))
    for branch, name in sorted(corrected.items()):
        if labels[branch] != name:
            labels[tree.branches_from(branch) if name in SEGMENTS else branch] = name
        confidences[name] = 1.0

    found = [name for name in LABELS if name in labels]
    bronchi = {name: int(np.where(labels == name, tree.subtree_sizes, -1).argmax()) for name in found}
    # The intermediate bronchus is whatever lies between the lobes, so it is as sure as they are.
    confidences.setdefault("BI", min(confidences.get(lobe, certainty) for lobe in ("RUL", "RML", "RLL")))
    # Corrections raise the cost, which says nothing against the header.
    uncorrected = fit_lungs(tree, division, {}) if corrected and cost_of(fits) > 0 else fits
    warnings += [*division.warnings, *orientation_warnings(tree, division, uncorrected)]
    return Labelling(
        labels.tolist(), bronchi, {name: confidences.get(name, certainty) for name in found}, division.carina, warnings
    )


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
