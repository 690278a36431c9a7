"""Checking a header's directions against the tree. A mask that was saved from a bare array often has wrong ones."""

from dataclasses import replace

import numpy as np

from repair.tree.airway_tree import AirwayTree
from repair.tree.carina import LEFT_MAIN_MM, Division, find_division, main_length
from repair.tree.fit import LungFit, cost_of, fit_lungs
from repair.tree.priors import LEFT, RIGHT

_LONGER = 1.6  # without its upper lobe, the right main bronchus is about as long as the left
_WIDEST_MM = 8  # so that a cyst does not outweigh the trachea
_UPRIGHT, _APART_MM = 0.3, 25  # a cosine; and the distance under which it says nothing
_FAR_BETTER = 12  # in nats
_OTHER_WAYS = np.array(
    [[[1, 0, 0], [0, -1, 0], [0, 0, 1]], [[0, 1, 0], [-1, 0, 0], [0, 0, 1]], [[0, -1, 0], [1, 0, 0], [0, 0, 1]]]
)


def orientation_warnings(tree: AirwayTree, division: Division, fits: list[LungFit]) -> list[str]:
    if _trachea_astray(tree):
        return ["The trachea does not lead upwards. Check that the header says correctly which way the head lies."]
    if _seems_mirrored(tree, division.tops):
        return ["The right main bronchus is the longer one. Check that the header does not swap left and right."]
    if cost_of(fits) > 0 and _fits_another_way(tree, fits):
        return ["The bronchi fit their names far better turned round. Check where the header puts the patient's front."]
    return []


def _trachea_astray(tree: AirwayTree) -> bool:
    """By where the wide airways lie among all, since such a tree is rooted in the wrong place."""
    bulk = tree.steps_mm * tree.radii.clip(max=_WIDEST_MM) ** 4
    way = np.average(tree.points, 0, bulk) - np.average(tree.points, 0, tree.steps_mm)
    apart = np.linalg.norm(way)
    return bool(apart > _APART_MM and way[2] < _UPRIGHT * apart)


def _seems_mirrored(tree: AirwayTree, tops: dict[str, list[int]]) -> bool:
    """By lengths alone, since the lobes of a mirrored tree are often not found. A stump's length says nothing."""
    if not all(own and tree.children[own[0]] for own in tops.values()):
        return False
    return main_length(tree, tops["R"][0]) > max(_LONGER * main_length(tree, tops["L"][0]), LEFT_MAIN_MM)


def _fits_another_way(tree: AirwayTree, fits: list[LungFit]) -> bool:
    """Back to front, or on either side."""
    turned = (replace(tree, points=tree.points @ way) for way in _OTHER_WAYS)
    return any(_misfit(fit_lungs(own, find_division(own), {})) < _misfit(fits) - _FAR_BETTER for own in turned)


def _misfit(fits: list[LungFit]) -> float:
    """With the cost of each lung that is missing."""
    return cost_of(fits) + sum(lung.absence_costs[-1] for lung in {RIGHT, LEFT} - {fit.lung for fit in fits})
