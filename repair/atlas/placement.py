"""Where one tree lies in an atlas, and the form in which a case stores that. It needs only NumPy."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from typing import Any

from repair.tree.anatomy import SEGMENTS
from repair.treespace.tree import Edge, Geodesic, Tree


@dataclass(frozen=True)
class Placement:
    """Clusters are numbered from 1. Where `refusal` says why the tree has no place, the fields after it are empty.

    `percentile` is the share of the nearest cluster's members that are closer to its centroid, from 0 to 100.
    `branches` pairs a name with its share of the squared distance to that centroid, the largest first.
    `embedding` has 2D points for the `members` (with their `clusters`), the `centroids` and the `patient`.
    `percentiles` has a `percentile` and the number of `subjects` for each measure that both have, whatever the shape.
    """

    atlas: str
    atlas_note: str
    cluster_sizes: list[int]
    missing_leaves: list[str]
    percentiles: dict[str, dict[str, float]] = field(default_factory=dict)
    refusal: str | None = None
    distances: list[float] = field(default_factory=list)
    nearest: int | None = None
    margin: float | None = None
    percentile: float | None = None
    outlier: bool | None = None
    branches: list[tuple[str, float]] = field(default_factory=list)
    embedding: dict[str, list] = field(default_factory=dict)
    geodesics: list[Geodesic] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        paths = [
            {
                "tree": path.start.to_records(),
                "centroid": path.end.to_records(),
                "ratios": [[sorted(edge), ratio] for edge, ratio in path.ratios.items()],
            }
            for path in self.geodesics
        ]
        return {own.name: getattr(self, own.name) for own in fields(self)} | {"geodesics": paths}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Placement:
        paths = [
            Geodesic(
                Tree.from_records(path["tree"]),
                Tree.from_records(path["centroid"]),
                {frozenset(edge): ratio for edge, ratio in path["ratios"]},
            )
            for path in content["geodesics"]
        ]
        return replace(cls(**content), geodesics=paths)

    def about_atlas(self) -> str:
        count = len(self.cluster_sizes)
        size = f"{sum(self.cluster_sizes):,} subjects in {count} cluster{'s' * (count > 1)}"
        return f"{self.atlas}: {size}. {self.atlas_note}".strip()

    def verdict(self) -> str:
        if self.nearest is None:
            return f"This tree has no place in the atlas: {self.refusal}."
        lead = "" if self.margin is None else f", by {self.margin:.1f} mm"
        sentences = [
            f"Nearest to cluster {self.nearest}{lead}; "
            f"{self.percentile:.0f}% of its members are closer to its centroid.",
            "An outlier: farther from every member than the members are from their own nearest." * bool(self.outlier),
            f"It lacks {', '.join(self.missing_leaves)}, and is compared on the other leaves."
            * bool(self.missing_leaves),
        ]
        return " ".join(filter(None, sentences))

    def about_branches(self) -> str:
        largest = ", ".join(f"{name} ({share:.0%})" for name, share in self.branches[:5])
        return f"The branches that differ most from cluster {self.nearest}: {largest}."


def edge_name(edge: Edge) -> str:
    """
    >>> edge_name(frozenset({"R10", "R9"})), edge_name(frozenset({"L2"}))
    ('R9+10', 'L2')
    """
    first, *rest = sorted(edge, key=SEGMENTS.index)
    return "+".join([first, *(name.removeprefix(first[0]) for name in rest)])
