"""What is usual in each lung: where each segmental bronchus starts, where it heads, and how the segments group.

Vectors are (lateral, anterior, superior), so they read the same for both lungs. Costs are in nats. The
figures are textbook anatomy, moved towards the model-labelled trees of AeroPath and the built-in model's public scans.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

SETS = np.arange(1 << 10)  # bit n - 1 stands for segment n


def bits(segments: str) -> int:
    """One character a segment, with 0 for the tenth.

    >>> bin(bits("120"))
    '0b1000000011'
    """
    return sum(1 << (int(digit) - 1) % 10 for digit in segments)


MEMBERS = (SETS[:, None] >> np.arange(10)) & 1


@dataclass(frozen=True, eq=False)
class Lung:
    """`segments` has a row for each: its start in mm from the carina, its heading, its share of the lung's airway,
    and the cost of its being absent. `trunks` are the sets of segments that share a bronchus, each with its cost.
    """

    side: str
    lobes: dict[str, int]
    segments: np.ndarray
    trunks: dict[str, float]

    @property
    def mirror(self) -> np.ndarray:
        return np.array([1.0 if self.side == "R" else -1.0, 1, 1])

    def segments_of(self, name: str) -> int:
        """The set that a lobe's name, or a segment's, stands for."""
        return self.lobes[name] if name in self.lobes else 1 << int(name[1:]) - 1

    @cached_property
    def absence_costs(self) -> np.ndarray:
        """For each set of segments. A lobe, or a trunk of two, is lost as one event."""
        costs = MEMBERS * self.segments[:, 7]
        for pair in [bits(trunk) for trunk, cost in self.trunks.items() if len(trunk) == 2 and cost == 0]:
            costs[SETS & pair == pair] *= np.where(MEMBERS[pair], 0.6, 1)
        return np.minimum(costs @ MEMBERS[[*self.lobes.values()]].T, 7).sum(axis=1)

    @cached_property
    def trunk_costs(self) -> np.ndarray:
        """For each set: a known trunk's cost, and a little more for each of that trunk's segments that it lacks."""
        lacking = MEMBERS @ np.where(np.arange(10) == 6, 0, 1.5)
        options = [
            np.where(SETS & ~bits(trunk), np.inf, cost + lacking[bits(trunk) & ~SETS])
            for trunk, cost in self.trunks.items()
        ]
        # Any other trunk holds whole lobes, or else takes a segment from its lobe, which is rare.
        lobes = np.array(list(self.lobes.values()))[:, None]
        parted = ((SETS & lobes != 0) * np.minimum(lacking[lobes & ~SETS], 4)).sum(axis=0)
        options.append(2 * parted + 3 * (SETS & lobes == 0).sum(axis=0))
        return np.min(options, axis=0)


_BASAL_TRUNKS = {"67890": 0, "7890": 0, "90": 0, "89": 0.8, "80": 3.5, "690": 5, "60": 5}
RIGHT = Lung(
    "R",
    {"RUL": bits("123"), "RML": bits("45"), "RLL": bits("67890")},
    np.array(
        [
            [33, -1, -17, 0.21, 0.06, 0.97, 0.080, 3.9],
            [33, -2, -17, 0.59, -0.61, 0.52, 0.075, 3.9],
            [33, -1, -18, 0.50, 0.85, 0.08, 0.090, 3.9],
            [35, 8, -55, 0.84, 0.45, -0.28, 0.045, 3.2],
            [35, 8, -55, 0.28, 0.86, -0.42, 0.060, 3.2],
            [29, -9, -50, 0.41, -0.91, 0.03, 0.070, 4.5],
            [32, -9, -59, -0.07, 0.08, -0.99, 0.045, 2.0],
            [39, -10, -70, 0.71, 0.23, -0.66, 0.080, 3.2],
            [42, -12, -78, 0.63, -0.30, -0.72, 0.060, 3.2],
            [42, -12, -78, 0.15, -0.51, -0.85, 0.105, 3.2],
        ]
    ),
    {
        **{"4567890": 0, "123": 0, "45": 0, "12": 0.3, "13": 0.5, "23": 0.5},
        **{"457890": 2.5, "456": 4, "78": 2.5, "70": 2.5, "790": 2},
        **_BASAL_TRUNKS,
    },
)
LEFT = Lung(
    "L",
    {"LUL": bits("12345"), "LLL": bits("67890")},
    np.array(
        [
            [55, -2, -18, 0.05, 0.00, 1.00, 0.080, 3.2],
            [55, -2, -18, 0.59, -0.50, 0.63, 0.040, 2.6],
            [53, 1, -27, 0.38, 0.80, 0.47, 0.095, 3.9],
            [60, 8, -43, 0.71, 0.68, -0.16, 0.050, 3.2],
            [60, 8, -43, 0.50, 0.46, -0.73, 0.045, 3.2],
            [45, -12, -45, 0.35, -0.93, 0.02, 0.090, 4.5],
            [49, -14, -55, 0.20, 0.40, -0.89, 0.040, -1.5],
            [53, -14, -60, 0.64, 0.25, -0.73, 0.095, 3.2],
            [57, -19, -70, 0.62, -0.18, -0.76, 0.075, 3.2],
            [57, -19, -70, 0.13, -0.51, -0.85, 0.115, 3.2],
        ]
    ),
    {
        **{"12345": 0, "123": 0, "12": 0, "45": 0, "345": 2, "13": 2.5, "23": 3, "34": 4},
        **{"78": 4, "70": 3, "790": 3},
        **_BASAL_TRUNKS,
    },
)
# A trunk may also end before it divides, in a shallow mask or at an obstruction.
UNDIVIDED = {
    "R": ("123", "45", "67890", "7890", "90", "12", "13", "23", "4567890"),
    "L": ("12345", "123", "12", "45", "67890", "7890", "90"),
}
# The heading of the commonest accessory bronchus, which leaves the basal trunk below segment 6 and is no segment.
SUBSUPERIOR = np.array([0.45, -0.8, -0.4])
