"""Pairing the files of two folders by name, such as scans with masks, or predictions with references."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from repair.cohort.finding import find_cases, find_scans
from repair.cohort.naming import Key, key_of
from repair.errors import InputError


def scans_in(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for scan in find_scans(folder):
        if scan.refusal:
            raise InputError(f"cannot use {scan.path}: {scan.refusal}")
        if found.setdefault(scan.name, scan.path) != scan.path:
            raise InputError(f"{found[scan.name]} and {scan.path} have the same name; keep one of them")
    return found


def masks_in(folder: Path) -> dict[str, Path]:
    """The final masks of the cases under `folder` if it has any, and otherwise its files."""
    with suppress(InputError):
        return {name: case / "airways.nii.gz" for name, case in find_cases([folder]).items()}
    return scans_in(folder)


def pair(first: Mapping[str, Path], second: Mapping[str, Path]) -> tuple[dict[str, tuple[Path, Path]], list[str]]:
    """The pairs, by the first one's name; and the names on either side that have no partner."""
    one, other = _by_subject(first), _by_subject(second)
    pairs = {name: (first[name], second[other[key]]) for key, name in one.items() if key in other}
    if not pairs:
        raise InputError(f"no name is on both sides: one has {min(first)!r}, and the other {min(second)!r}")
    return pairs, sorted(
        name for own, rest in ((one, other), (other, one)) for key, name in own.items() if key not in rest
    )


def _by_subject(names: Mapping[str, Path]) -> dict[Key, str]:
    """Words that every name starts or ends with say what the files are, as does nnU-Net's `_0000`, not whose.

    >>> list(_by_subject(dict.fromkeys(["ATM_001_0000", "ATM_002_0000"]))), list(_by_subject({"ct-7_raw": ...}))
    ([('001',), ('002',)], [('7',)])
    """
    keys = [key_of(name) for name in names]
    for end, rest in ((-1, slice(-1)), (0, slice(1, None))):
        while all(len(key) > 1 and key[end] == keys[0][end] for key in keys):
            if re.search(r"\d", keys[0][end]) and (end, keys[0][end]) != (-1, "0000"):
                break
            keys = [key[rest] for key in keys]
    subjects: dict[Key, str] = {}
    for key, name in zip(keys, names, strict=True):
        if subjects.setdefault(key, name) != name:
            raise InputError(f"cannot tell {subjects[key]!r} from {name!r}; rename one of them")
    return subjects
