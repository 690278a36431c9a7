"""One proposed reconnection, as links.json stores it."""

import json
import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Literal

LABELS = ("airway", "parenchyma", "obstruction")
Decision = Literal["accepted", "rejected"] | None
DECISIONS = (None, "accepted", "rejected")


@dataclass(frozen=True)
class Link:
    """`points` run from proximal to distal in RAS millimetres; the first and last are voxels of the initial mask.

    Where the calibre varies along the link, `radii_mm` gives it at each point and `radius_mm` is its median.
    A runner-up names in `alternative_to` the link that won its place, and is applied only if a reviewer accepts it.
    A `drawn` link is a reviewer's own, with no probabilities. `decided_at` is when `decision` last changed.
    """

    id: int
    points: list[list[float]]
    radius_mm: float
    label: str
    probabilities: dict[str, float]
    radii_mm: list[float] | None = None
    alternative_to: int | None = None
    decision: Decision = None
    applied: bool = False
    decided_at: str | None = None
    drawn: bool = False

    @cached_property
    def as_json(self) -> str:
        return json.dumps({field.name: getattr(self, field.name) for field in fields(self)}, allow_nan=False)

    @cached_property
    def key(self) -> tuple[float, ...]:
        """Tells links apart where ids cannot: two copies of a case may each give the next id to another drawn link."""
        return (-1 if self.drawn else self.id, *self.points[0], *self.points[-1])

    @cached_property
    def length_mm(self) -> float:
        return sum(map(math.dist, self.points, self.points[1:]))

    @property
    def first_choice(self) -> bool:
        return self.alternative_to is None and not self.drawn

    @property
    def automatic(self) -> bool:
        """Whether the classifier's word alone puts the link in force."""
        return self.decision is None and self.label == "airway" and self.first_choice

    @property
    def confidence(self) -> float:
        """The probability of the classifier's own label; a drawn link is certain."""
        return self.probabilities.get(self.label, 1.0)
