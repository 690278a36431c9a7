"""Parting sets of segments between two holders, each with a cost for every set. A toll is due where both get some."""

import numpy as np

from repair.tree.priors import SETS

# Every way to part a set in two, grouped by the set.
_WHOLE, _PART = np.nonzero(SETS[None] & ~SETS[:, None] == 0)
_REST, _FIRSTS = _WHOLE ^ _PART, np.searchsorted(_WHOLE, SETS)


def least_partings(first: np.ndarray, second: np.ndarray, tolls: np.ndarray) -> np.ndarray:
    """For each set, the least cost of giving some of it to `second` and the rest to `first`."""
    sums = np.append(np.inf, first[1:])[_REST]
    sums += np.append(np.inf, second[1:])[_PART]
    return np.min([np.minimum.reduceat(sums, _FIRSTS) + tolls, first + second[0], first[0] + second], axis=0)


def best_part(first: np.ndarray, second: np.ndarray, toll: float, whole: int) -> int:
    """What `second` gets in the cheapest parting of one set."""
    parts = SETS[SETS & ~whole == 0]
    return int(parts[np.argmin(first[whole ^ parts] + second[parts] + toll * ((parts != 0) & (parts != whole)))])
