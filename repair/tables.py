"""Writing tables as CSV. It needs only the standard library."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def rows_of(kind: type, records: Iterable[Any]) -> list[Sequence]:
    """Instances of the dataclass `kind`, under the names of its fields."""
    return [[field.name for field in fields(kind)], *map(astuple, records)]


def write_csv(rows: Iterable[Sequence], path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it. `None` is an empty cell."""
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        csv.writer(file).writerows(
            [f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell for cell in row]
            for row in rows
        )
