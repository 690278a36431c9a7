"""Air that a network joins to the tree, though it is no airway."""

import numpy as np

from repair.gaps.cavities import find_cavities
from repair.gaps.gullet import find_gullet
from repair.imaging.chest import Chest
from repair.imaging.volume import Volume
from repair.imaging.voxels import FACES, Voxels

_GULLET = "Air behind the airway, taken for the gullet, is left out of the tree. Look for a fistula at {}."
_CAVITY = "Air that is wider than a bronchus, taken for a cavity, is left out of the tree. It opens at {}."


def without_leaks(ct: Volume, mask: Voxels, chest: Chest) -> tuple[Voxels, list[str]]:
    """The rest of the mask, and a warning for each kind of leak that was joined to the trachea."""
    mask, about_gullet = _without(find_gullet(mask, chest), mask, chest, _GULLET)
    mask, about_cavities = _without(find_cavities(ct, mask, chest), mask, chest, _CAVITY)
    return mask, about_gullet + about_cavities


def _without(leak: np.ndarray, mask: Voxels, chest: Chest, warning: str) -> tuple[Voxels, list[str]]:
    if not leak.any():
        return mask, []
    rest, tree = mask.subset(~leak), np.zeros(len(mask), bool)
    pieces = rest.pieces()
    tree[~leak] = np.isin(pieces, pieces[chest.trachea.at(rest.points)])
    edges = np.column_stack(mask.edges(FACES))
    opening = edges[tree[edges].any(axis=1) & leak[edges].any(axis=1), 0]
    if not len(opening):
        return rest, []
    right, forwards, up = mask.points[opening[mask.depths()[opening].argmax()]]
    return rest, [warning.format(f"R {right:z.0f}, A {forwards:z.0f}, S {up:z.0f} mm")]
