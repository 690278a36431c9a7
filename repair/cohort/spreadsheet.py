"""The cells of a CSV or xlsx file, and the numbers that they spell."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import charset_normalizer
import openpyxl

from repair.errors import InputError

MAX_BYTES = 100 * 10**6
_MISSING = {"", "-", "--", "–", "—", ".", "?", "na", "n/a", "n.a.", "#n/a", "nan", "null", "missing", "unknown"}
_NUMBER = re.compile(r"([-+]?[\d.,]*\d(?:e[-+]?\d+)?)(%|[a-z][a-z/2]*)?")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Cell:
    """`number` is set where the file itself stores one."""

    text: str = ""
    number: float | None = None

    @property
    def missing(self) -> bool:
        return self.text.casefold() in _MISSING


@dataclass(frozen=True)
class Sheet:
    """The rows that hold anything, by their number in the file. `decimal` is the mark that its format implies."""

    rows: dict[int, list[Cell]]
    decimal: str | None = None


def read_sheets(path: Path) -> list[Sheet]:
    """Each sheet of a workbook, or a text file split at each usual delimiter. The caller knows which makes sense."""
    if not path.is_file():
        raise InputError(f"the clinical table {path} does not exist")
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers", ".sav", ".dta"):
        raise InputError(f"cannot read a {path.suffix} file: save {path.name} as xlsx or CSV")
    try:
        if zipfile.is_zipfile(path) or path.suffix.lower() == ".xlsx":
            return _read_workbook(path)
        _check_size(path.stat().st_size, path)
        text = charset_normalizer.from_path(path, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
        if text is None:
            raise InputError(f"cannot read {path} as text: save it as CSV UTF-8, or as xlsx")
        return [
            _sheet(
                (
                    [Cell(_tidy(cell)) for cell in row]
                    for row in csv.reader(io.StringIO(str(text), newline=""), delimiter=mark, skipinitialspace=True)
                ),
                "." if mark == "," else None,
            )
            for mark in "\t;,|"
        ]
    except (zipfile.BadZipFile, KeyError, ParseError, csv.Error, OSError) as error:
        raise InputError(f"cannot read {path} as CSV or xlsx ({error})") from error


def decimal_mark(cells: Iterable[Cell]) -> str | None:
    """The one that most of the numbers show beyond doubt."""
    marks: Counter[str] = Counter()
    for digits, _ in filter(None, (_spelt(cell) for cell in cells if cell.number is None)):
        found = re.findall("[.,]", digits)
        if found and found.count(found[-1]) == 1 and not _EITHER_WAY.fullmatch(digits):
            marks[found[-1]] += 1
    return marks.most_common(1)[0][0] if marks else None


def numbers_of(cells: Sequence[Cell], decimal: str | None, title: str) -> list[float | None]:
    """`None` for what is no number in the column's usual unit. `decimal` settles what its own cells leave in doubt.

    >>> numbers_of([Cell(text) for text in ("2,5 L", "1.250", "1 000,5", "3 mL", "n/a")], None, "FEV1")
    [2.5, 1250.0, 1000.5, None, None]
    """
    decimal, spelt = decimal_mark(cells) or decimal, list(map(_spelt, cells))
    usual = Counter(found[1] for found in spelt if found and found[1]).most_common(1)

    def number(cell: Cell, found: tuple[str, str] | None) -> float | None:
        if cell.number is not None or found is None or (found[1] and found[1] != usual[0][0]):
            return cell.number
        mark = decimal if _EITHER_WAY.fullmatch(found[0]) else decimal_mark([cell]) or ""
        if mark is None:
            raise InputError(
                f"{cell.text} in the column {title} may have a decimal mark or a thousands mark, and nothing in the "
                "table tells which: save it as xlsx, or write that number with a fourth decimal or without the mark"
            )
        whole, _, fraction = found[0].partition(mark) if mark else (found[0], "", "")
        if not re.fullmatch(r"[-+]?(\d*(e[-+]?\d+)?|\d{1,3}([.,]\d{3})+)", whole):
            return None  # a date, say
        return float(re.sub("[.,]", "", whole) + f".{fraction}" * bool(fraction))

    return list(map(number, cells, spelt))


def _spelt(cell: Cell) -> tuple[str, str] | None:
    """The digits with their marks, and the unit."""
    found = _NUMBER.fullmatch(re.sub(r"[\s'’]", "", cell.text.casefold()).replace("−", "-"))
    return (found[1], found[2] or "") if found else None


def _read_workbook(path: Path) -> list[Sheet]:
    with zipfile.ZipFile(path) as archive:
        _check_size(sum(entry.file_size for entry in archive.infolist()), path)
    sheets = []
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some programs write wrong ones
            sheets.append(_sheet([_stored(cell) for cell in row] for row in sheet.iter_rows()))
    return sheets


def _stored(cell: Any) -> Cell:
    """As the spreadsheet shows it: a format such as 000 holds an identifier's zeros."""
    if cell.value is None:
        return Cell()
    if type(cell.value) not in (int, float):
        return Cell(_tidy(str(cell.value)))
    number = float(cell.value) * (100 if cell.number_format.endswith("0%") else 1)
    width = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
    return Cell(str(int(number)).zfill(width) if number.is_integer() else f"{number:.12g}", number)


def _sheet(rows: Iterable[list[Cell]], decimal: str | None = None) -> Sheet:
    return Sheet({line: row for line, row in enumerate(rows, 1) if any(cell.text for cell in row)}, decimal)


def _tidy(text: str) -> str:
    """Exports write ="007" to keep the zeros."""
    return re.sub(r'^="([^"]*)"$', r"\1", " ".join(unicodedata.normalize("NFKC", text).split()))


def _check_size(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds {size:,} bytes, over the limit of {MAX_BYTES:,}")
