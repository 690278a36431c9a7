"""Fitting both lungs' segments to a tree."""

from collections.abc import Mapping
from typing import NamedTuple

from repair.tree.airway_tree import AirwayTree
from repair.tree.anatomy import LOBE_OF
from repair.tree.carina import Division
from repair.tree.lung_labels import Choice, LungSearch
from repair.tree.pose import likely_poses
from repair.tree.priors import LEFT, RIGHT, Lung


class LungFit(NamedTuple):
    lung: Lung
    search: LungSearch
    choice: Choice


def fit_lungs(tree: AirwayTree, division: Division, corrected: Mapping[int, str]) -> list[LungFit]:
    """For each lung that the division has. `corrected` gives the names that some branches must have."""
    poses, fits = likely_poses(tree, division), []
    for lung in (RIGHT, LEFT):
        if tops := division.tops[lung.side]:
            inside = [tree.branches_from(top) for top in tops]
            required = {
                branch: lung.segments_of(name)
                for branch, name in corrected.items()
                if name[0] == lung.side and name in LOBE_OF and any(run.start <= branch < run.stop for run in inside)
            }
            search = LungSearch(tree, lung, tops, tree.points[division.carina], poses, required)
            fits.append(LungFit(lung, search, search.best()))
    return fits


def cost_of(fits: list[LungFit]) -> float:
    """In nats. It is below 0 for a usual tree."""
    return sum(fit.choice.cost for fit in fits)
