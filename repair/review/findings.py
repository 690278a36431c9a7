"""Obstructions as findings: candidate mucus plugs, with their place and density."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from repair.gaps.link import Link
from repair.imaging.volume import Volume
from repair.review.evidence import blockage
from repair.review.session import Review
from repair.tables import rows_of, write_csv


@dataclass(frozen=True)
class Finding:
    link: int
    place: str
    r_mm: float
    a_mm: float
    s_mm: float
    length_mm: float
    diameter_mm: float
    mean_hu: int
    airway_beyond_mm: float
    confidence: float
    decision: str
    decided_at: str


def is_finding(link: Link) -> bool:
    return link.label == "obstruction" and (link.first_choice or link.decision == "accepted")


def list_findings(review: Review, ct: Volume) -> list[Finding]:
    """Those with the most airway beyond them first."""
    found = []
    for link in review.links:
        if is_finding(link):
            centre, length_mm, mean_hu = blockage(link, ct)
            found.append(
                Finding(
                    link.id,
                    place(centre - review.root),
                    r_mm=round(float(centre[0]), 1),
                    a_mm=round(float(centre[1]), 1),
                    s_mm=round(float(centre[2]), 1),
                    length_mm=round(length_mm, 1),
                    diameter_mm=round(2 * link.radius_mm, 1),
                    mean_hu=round(mean_hu),
                    airway_beyond_mm=round(review.stakes_mm[link.id], 1),
                    confidence=round(link.confidence, 3),
                    decision=link.decision or "undecided",
                    decided_at=(link.decision and link.decided_at) or "",
                )
            )
    return sorted(found, key=lambda finding: -finding.airway_beyond_mm)


def place(offset: np.ndarray) -> str:
    """Where a point lies from the middle of the trachea, in millimetres.

    >>> place(np.array([-41.2, 8.0, -90.0]))
    '41 left, 8 anterior, 90 below'
    """
    words = (("left", "right"), ("posterior", "anterior"), ("below", "above"))
    return ", ".join(f"{abs(mm):.0f} {pair[mm > 0]}" for mm, pair in zip(offset.tolist(), words, strict=True))


def write_findings(findings: list[Finding], path: Path) -> None:
    write_csv(rows_of(Finding, findings), path)
