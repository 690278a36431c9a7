"""A user's word on what a branch is."""

from dataclasses import dataclass

import numpy as np

from repair.tree.anatomy import LABELS


@dataclass(frozen=True)
class Correction:
    """The branch is known by an RAS point on it, since branch numbers change with every decision."""

    point: list[float]
    label: str

    def __post_init__(self) -> None:
        if self.label not in LABELS:
            raise ValueError(f"expected a label such as RUL or R1, got {self.label!r}")
        if not np.isfinite(np.array(self.point, float).reshape(3)).all():
            raise ValueError(f"expected a point of three numbers, got {self.point}")
