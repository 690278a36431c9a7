"""Measurements of each branch, and of the whole tree."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from repair.imaging.curves import arc_lengths, unit
from repair.tree.airway_tree import AirwayTree
from repair.tree.labels import Labelling

GENERATIONS = range(1, 11)
PI10_PERIMETERS_MM = (6, 20)
PI10_MIN_BRANCHES = 5
_DIRECTION_MM = 10  # an angle is between this much of a branch and of its parent
_SECTION_REACH_MM = 1.5


@dataclass(frozen=True)
class Branch:
    """One row of branches.csv. `None` is what cannot be measured; the RAS point is the branch's middle."""

    branch: int
    parent: int | None
    label: str
    confidence: float
    generation: int
    length_mm: float
    diameter_mm: float
    diameter_from: str
    taper_mm_per_mm: float | None
    tortuosity: float | None
    angle_deg: float | None
    wall_thickness_mm: float | None
    wall_area_percent: float | None
    r_mm: float
    a_mm: float
    s_mm: float


def measure_branches(tree: AirwayTree, labelling: Labelling, sections: np.ndarray) -> list[Branch]:
    """`sections` are as in `CtMeasures`, and may be none."""
    distances, nearest = KDTree(tree.points).query(sections[:, :3])
    sections, nearest = sections[distances < _SECTION_REACH_MM], nearest[distances < _SECTION_REACH_MM]
    to_carina = set(tree.lineage(int(tree.branch_of[labelling.carina])))
    rows: list[Branch] = []
    for branch, parent in enumerate(tree.branch_parents.tolist()):
        path = tree.path(branch)
        points, radii = tree.points[path], tree.radii[path]
        arc = arc_lengths(points)
        # At either end, the lumen is shared with other branches or closes.
        clearance = np.minimum(arc - radii[0], arc[-1] - arc - radii[-1])
        own = clearance >= min(0, clearance.max())
        measured = sections[np.isin(nearest, path[own]), 3:]
        walled = measured[np.isfinite(measured[:, 1])]
        diameter = np.median(measured[:, 0]) if len(measured) else 2 * np.sqrt(np.mean(radii[own] ** 2))
        wall = np.median(walled[:, 1]) if 2 * len(walled) >= len(measured) > 0 else None
        chord, angle = np.linalg.norm(points[-1] - points[0]), None
        if branch:
            above = tree.points[tree.path(parent)][::-1]
            angle = np.degrees(np.arccos(np.clip(-_direction(above) @ _direction(points), -1, 1)))
        label, (r, a, s) = labelling.labels[branch], points[len(points) // 2].round(2).tolist()
        rows.append(
            Branch(
                branch=branch,
                parent=parent if branch else None,
                label=label,
                confidence=round(labelling.confidences[label], 3),
                generation=0 if branch in to_carina else rows[parent].generation + 1,
                length_mm=round(float(arc[-1]), 2),
                diameter_mm=round(float(diameter), 2),
                diameter_from="ct" if len(measured) else "mask",
                taper_mm_per_mm=_rounded(-2 * np.polyfit(arc[own], radii[own], 1)[0] if own.sum() >= 4 else None, 4),
                tortuosity=_rounded(arc[-1] / chord if chord else None, 4),
                angle_deg=_rounded(angle, 1),
                wall_thickness_mm=_rounded(wall, 2),
                wall_area_percent=_rounded(wall and 100 * (1 - (diameter / (diameter + 2 * wall)) ** 2), 1),
                r_mm=r,
                a_mm=a,
                s_mm=s,
            )
        )
    return rows


def tree_metrics(tree: AirwayTree, unrepaired: AirwayTree, branches: list[Branch]) -> dict[str, float | None]:
    generations = np.array([branch.generation for branch in branches])
    return {
        "tree_length_mm": _rounded(tree.steps_mm.sum(), 2),
        "branch_count": len(branches),
        "branch_point_count": sum(map(bool, tree.children)),
        "tree_length_before_repair_mm": _rounded(unrepaired.steps_mm.sum(), 2),
        "branch_count_before_repair": len(unrepaired.starts),
        **{
            f"tree_length_from_generation_{first}_mm": _rounded(tree.branch_lengths_mm[generations >= first].sum(), 2)
            for first in GENERATIONS
        },
        "pi10_mm": _rounded(pi10(branches), 3),
    }


def pi10(branches: list[Branch]) -> float | None:
    """The root of the wall area of an airway of 10 mm inner perimeter, from a line through the measured branches."""
    walled = np.array([(b.diameter_mm, b.wall_thickness_mm) for b in branches if b.wall_thickness_mm]).reshape(-1, 2)
    perimeters, roots = np.pi * walled[:, 0], np.sqrt(np.pi * walled[:, 1] * walled.sum(axis=1))
    used = (perimeters >= PI10_PERIMETERS_MM[0]) & (perimeters <= PI10_PERIMETERS_MM[1])
    if used.sum() < PI10_MIN_BRANCHES or np.ptp(perimeters[used]) < 2:
        return None
    return float(np.polyval(np.polyfit(perimeters[used], roots[used], 1), 10))


def _direction(points: np.ndarray) -> np.ndarray:
    return unit(points[np.searchsorted(arc_lengths(points)[:-1], _DIRECTION_MM)] - points[0])


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(float(value), digits)
