"""Checking a header's directions against the tree. A mask that was saved from a bare array often has wrong ones."""

from dataclasses import replace

import numpy as np

from repair.tree.airway_tree import AirwayTree
from repair.tree.carina import LEFT_MAIN_MM, find_carina, main_length
from repair.tree.lung_labels import LungSearch
from repair.tree.pose import likely_poses
from repair.tree.priors import LEFT, RIGHT

_LONGER = 1.6  # without its upper lobe, the right main bronchus is about as long as the left
_WIDEST_MM = 8  # so that a cyst does not outweigh the trachea
_UPRIGHT, _APART_MM = 0.3, 25  # a cosine; and the distance under which it says nothing
_FAR_BETTER = 12  # in nats
_OTHER_WAYS = np.array(
    [[[1, 0, 0], [0, -1, 0], [0, 0, 1]], [[0, 1, 0], [-1, 0, 0], [0, 0, 1]], [[0, -1, 0], [1, 0, 0], [0, 0, 1]]]
)


def orientation_warnings(tree: AirwayTree, tops: dict[str, list[int]], misfit: float) -> list[str]:
    """`misfit` is the cost of the tree's labels, which is below 0 for a usual tree."""
    if _trachea_astray(tree):
        return ["The trachea does not lead upwards. Check that the header says correctly which way the head lies."]
    if _seems_mirrored(tree, tops):
        return ["The right main bronchus is the longer one. Check that the header does not swap left and right."]
    if misfit > 0 and _fits_another_way(tree):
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


def _fits_another_way(tree: AirwayTree) -> bool:
    """Back to front, or on either side."""
    own = _misfit(tree)
    return any(_misfit(replace(tree, points=tree.points @ way)) < own - _FAR_BETTER for way in _OTHER_WAYS)


def _misfit(tree: AirwayTree) -> float:
    carina, tops, _ = find_carina(tree, [])
    poses = likely_poses(tree, carina, tops)
    return sum(
        LungSearch(tree, lung, tops[lung.side], tree.points[carina], poses, {}).best().cost
        if tops[lung.side]
        else lung.absence_costs[-1]
        for lung in (RIGHT, LEFT)
    )
