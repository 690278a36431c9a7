"""Tests between groups, and correlations. Each kind is corrected as one family, by Benjamini and Hochberg."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np
from scipy import stats

from repair.cohort.members import Member
from repair.cohort.naming import Phase
from repair.report.wording import MEASURES

MIN_FOR_TEST, MIN_FOR_CORRELATION = 5, 8
LEVEL = 0.05
PER_HEIGHT = tuple(key for key in MEASURES if key != "emphysema_share")
Samples = Mapping[Phase, list[Member]]


@dataclass(frozen=True)
class GroupTest:
    """The two-sided two-sample Kolmogorov-Smirnov test."""

    phase: Phase
    measure: str
    per_height: bool
    first: str
    second: str
    first_count: int
    second_count: int
    statistic: float
    p: float
    corrected_p: float = 1


@dataclass(frozen=True)
class Correlation:
    """Pearson's."""

    phase: Phase
    measure: str
    column: str
    count: int
    r: float
    p: float
    corrected_p: float = 1


def groups_of(members: Sequence[Member]) -> list[str]:
    return sorted({member.group for member in members if member.group}, key=str.casefold)


def values_of(members: Sequence[Member], key: str, per_height: bool = False) -> np.ndarray:
    return np.array([value for member in members if (value := member.measure(key, per_height)) is not None])


def by_group(members: Sequence[Member], key: str, per_height: bool) -> dict[str, np.ndarray]:
    return {group: values_of([m for m in members if m.group == group], key, per_height) for group in groups_of(members)}


def pairs_of(members: Sequence[Member], key: str, column: str) -> np.ndarray:
    """(n, 2): the column's number and the measure, of those that have both."""
    table = np.array([(member.number(column), member.measure(key)) for member in members], float).reshape(-1, 2)
    return table[np.isfinite(table).all(axis=1)]


def pearson(pairs: np.ndarray) -> tuple[float, float] | None:
    """r and p, unless the pairs are too few or one side never varies."""
    if len(pairs) < MIN_FOR_CORRELATION or not np.ptp(pairs, axis=0).all():
        return None
    result = stats.pearsonr(*pairs.T)
    return float(result.statistic), float(result.pvalue)


def group_tests(samples: Samples) -> list[GroupTest]:
    tests = []
    for (phase, members), per_height in product(samples.items(), (False, True)):
        for key in PER_HEIGHT if per_height else MEASURES:
            groups = by_group(members, key, per_height)
            for pair in combinations([group for group in groups if len(groups[group]) >= MIN_FOR_TEST], 2):
                first, second = (groups[group] for group in pair)
                with warnings.catch_warnings():  # SciPy's own choice for large groups, and as good there
                    warnings.filterwarnings("ignore", "ks_2samp: Exact calculation unsuccessful")
                    result = stats.ks_2samp(first, second)
                figures = len(first), len(second), float(result.statistic), float(result.pvalue)
                tests.append(GroupTest(phase, key, per_height, pair[0], pair[1], *figures))
    return _corrected(tests)


def correlations(samples: Samples, columns: Sequence[str]) -> list[Correlation]:
    found = []
    for (phase, members), key, column in product(samples.items(), MEASURES, columns):
        if result := pearson(pairs := pairs_of(members, key, column)):
            found.append(Correlation(phase, key, column, len(pairs), *result))
    return _corrected(found)


def _corrected[Result: (GroupTest, Correlation)](results: list[Result]) -> list[Result]:
    corrected = stats.false_discovery_control([result.p for result in results]) if results else []
    return [replace(result, corrected_p=float(p)) for result, p in zip(results, corrected, strict=True)]
