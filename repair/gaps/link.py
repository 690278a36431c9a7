"""One proposed reconnection, as links.json stores it."""

from dataclasses import dataclass
from typing import Literal

LABELS = ("airway", "parenchyma", "obstruction")
DECISIONS = (None, "accepted", "rejected")


@dataclass(frozen=True)
class Link:
    """`points` run from proximal to distal in RAS millimetres; the first and last are voxels of the initial mask.

    Where the calibre varies along the link, `radii_mm` gives it at each point and `radius_mm` is its median.
    A runner-up names in `alternative_to` the link that won its place, and is applied only if a reviewer accepts it.
    """

    id: int
    points: list[list[float]]
    radius_mm: float
    label: str
    probabilities: dict[str, float]
    radii_mm: list[float] | None = None
    alternative_to: int | None = None
    decision: Literal["accepted", "rejected"] | None = None
    applied: bool = False
