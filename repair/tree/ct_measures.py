"""All that the analysis needs of the CT, taken once, since a case does not keep its scan."""

from dataclasses import dataclass

import numpy as np

from repair.imaging.volume import Volume
from repair.tree.airway_tree import AirwayTree
from repair.tree.centerlines import Centerlines
from repair.tree.walls import SMALLEST_LUMEN_MM, measure_sections

SECTION_SPACING_MM = 2


@dataclass(frozen=True, eq=False)
class CtMeasures:
    """`sections` is (n, 5): an RAS point, the lumen's diameter there, and the wall's thickness or NaN.

    `blockages` gives the length and the mean HU of each link labelled obstruction, by its id.
    """

    lung_volume_ml: float
    emphysema_share: float
    sections: np.ndarray
    blockages: dict[str, tuple[float, int]]


def sections_along(ct: Volume, lines: AirwayTree | Centerlines) -> np.ndarray:
    """`CtMeasures.sections` along a centreline."""
    before = np.where(lines.parents >= 0, lines.parents, np.arange(len(lines.parents)))
    due = np.diff(lines.steps_mm.cumsum() // SECTION_SPACING_MM, prepend=0) > 0
    chosen = np.flatnonzero(due & (lines.radii > 0.35 * SMALLEST_LUMEN_MM) & (before != before[before]))
    middle = before[chosen]
    tangents = lines.points[chosen] - lines.points[before[middle]]
    measured = measure_sections(ct, lines.points[middle], tangents, lines.radii[middle])
    return np.column_stack([lines.points[middle], measured])[np.isfinite(measured[:, 0])].round(3)
