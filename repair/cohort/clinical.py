"""A clinical table, matched to cases by their names."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from repair.cohort.naming import Key, Phase, key_of, keys_in, phase_in
from repair.cohort.spreadsheet import Cell, Sheet, decimal_mark, numbers_of, read_sheets
from repair.errors import InputError

MAX_GROUPS = 8
HEIGHTS_M = (0.9, 2.5)
HEIGHT = "Height, m"
_USUAL_TITLES = {
    "id": r"(case|subject|patient|participant|scan|study|record|pat) ?(id|identifier|no|nr|number|code)"
    r"|id|identifier|case|subject|patient|participant|scan|name|file ?(name)?|mrn",
    "group": r"(.* )?(group|gruppe|groupe|grupo)|diagnosis|gold( stage| grade)?|severity|cohort|arm|status",
    "height": r"(body |standing )?(height|größe|groesse|körpergröße|taille|altura)( .*)?",
    "phase": r"((breath|breathing|respiratory|scan) )?phase",
}


@dataclass(frozen=True)
class Titles:
    """The columns with a special meaning. One that is `None` is looked for under its usual titles."""

    id: str | None = None
    group: str | None = None
    height: str | None = None
    phase: str | None = None


@dataclass(frozen=True)
class Record:
    """One row. `numbers` has its values in the numeric columns, and its height under `HEIGHT`."""

    line: int = field(compare=False)
    identifier: str = field(compare=False)
    group: str | None
    phase: Phase | None
    numbers: dict[str, float]


@dataclass(frozen=True)
class Clinical:
    """`records` are by the name of a case. `unmatched` has the line, the identifier and the reason of other rows."""

    titles: Titles
    columns: list[str]
    records: dict[str, Record]
    unmatched: list[tuple[int, str, str]]
    warnings: list[str]


def read_clinical(path: Path, cases: Collection[str], asked: Titles) -> Clinical:
    keys = {key for name in cases for key in keys_in(name) if not _is_usual("id", " ".join(key))}
    sheet = max(read_sheets(path), key=lambda sheet: max(_matches(sheet, keys).values(), default=0))
    if not any((matches := _matches(sheet, keys)).values()):
        raise InputError(
            f"nothing in {path} is the name of a case, such as {next(iter(cases))}. Leading zeros count, and a "
            "spreadsheet drops them unless their column is formatted as text"
        )
    likeliest = max(matches, key=matches.__getitem__)
    header, lines, columns = _columns(sheet, likeliest, keys)
    titles = _chosen(asked, header, matches, likeliest)
    if not asked.id and titles.id and titles.id != header[0] and not _is_usual("id", titles.id):
        _check_not_chance(columns[titles.id], titles.id)
    warnings: list[str] = []
    numbers = _numeric_columns(columns, lines, titles, sheet.decimal, warnings)
    groups = _groups(columns[titles.group]) if titles.group else [None] * len(lines)
    phases = [_phase(cell) for cell in columns[titles.phase]] if titles.phase else [None] * len(lines)
    records = [
        Record(line, cell.text, group, phase, {t: x for t, own in numbers.items() if (x := own[row]) is not None})
        for row, (line, cell, group, phase) in enumerate(
            zip(lines, columns[titles.id or ""], groups, phases, strict=True)
        )
    ]
    matched, unmatched = _matched(records, cases)
    if not matched:
        raise InputError(f"nothing in the column {titles.id} is the name of a case, such as {next(iter(cases))}")
    if (count := len({record.group for record in matched.values()} - {None})) > MAX_GROUPS:
        if asked.group:
            raise InputError(f"the column {titles.group} has {count} groups, over the limit of {MAX_GROUPS}")
        warnings.append(
            f"The column {titles.group} has {count} values, too many for groups; name another with --group."
        )
        titles = replace(titles, group=None)
        matched = {name: replace(record, group=None) for name, record in matched.items()}
    return Clinical(titles, list(numbers), matched, unmatched, warnings)


def _words(title: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", title.lower()))


def _is_usual(role: str, title: str) -> bool:
    return bool(re.fullmatch(_USUAL_TITLES[role], _words(title)))


def _matches(sheet: Sheet, keys: set[Key]) -> dict[int, int]:
    """How many different identifiers of cases each column holds."""
    found: dict[int, set[Key]] = {}
    for row in sheet.rows.values():
        for column, cell in enumerate(row):
            if (key := key_of(cell.text)) in keys:
                found.setdefault(column, set()).add(key)
    return {column: len(found[column]) for column in sorted(found)}


def _columns(sheet: Sheet, likeliest: int, keys: set[Key]) -> tuple[list[str], list[int], dict[str, list[Cell]]]:
    """The titles, the lines below them, and each title's cells. The header is one of the rows above the first case."""

    def cell(line: int, column: int) -> Cell:
        return sheet.rows[line][column] if column < len(sheet.rows[line]) else Cell()

    def likeness(line: int) -> tuple[bool, bool, int]:
        texts = [cell.text for cell in sheet.rows[line] if cell.text]
        worded = all(re.search(r"[^\W\d]", text) for text in texts)
        return len(texts) > 1 and any(_is_usual("id", text) for text in texts), worded, len(texts)

    first = next(line for line in sheet.rows if key_of(cell(line, likeliest).text) in keys)
    top = max((line for line in sheet.rows if line < first), key=likeness, default=None)
    if top is None:
        raise InputError("the clinical table has no row of column titles above its first case")
    header: list[str] = []
    for column in range(max(len(sheet.rows[top]), likeliest + 1)):
        title = cell(top, column).text
        header.append(f"{title} (column {column + 1})".strip() if not title or title in header else title)
    lines = [line for line in sheet.rows if line > top]
    for line in lines:
        if any(own.text.isdigit() for own in sheet.rows[line][len(header) :]) and sheet.decimal:
            raise InputError(
                f"line {line} of the clinical table has more cells than its header: are decimal commas splitting "
                "them? Save it with semicolons, or as xlsx"
            )
    return header, lines, {title: [cell(line, column) for line in lines] for column, title in enumerate(header)}


def _chosen(asked: Titles, header: list[str], matches: dict[int, int], likeliest: int) -> Titles:
    """Of several columns whose titles would do for identifiers, that which names the most cases."""
    chosen: dict[str, str | None] = {}
    by_matches = [header[column] for column in sorted(matches, key=lambda c: -matches[c]) if column < len(header)]
    for role in (own.name for own in fields(Titles)):
        if wanted := getattr(asked, role):
            chosen[role] = next((title for title in header if _words(title) == _words(wanted)), None)
            if chosen[role] is None:
                raise InputError(f"the clinical table has no column {wanted}; it has {', '.join(header)}")
        elif role == "id":
            chosen[role] = next((title for title in by_matches if _is_usual(role, title)), header[likeliest])
        else:
            usual = [title for title in header if _is_usual(role, title) and title not in chosen.values()]
            chosen[role] = min(usual, key=lambda title: _words(title) != role, default=None)
    return Titles(**chosen)


def _check_not_chance(cells: list[Cell], title: str) -> None:
    """Ages or volumes can equal the names of numbered cases."""
    if not any(re.search(r"^0\d|[^\W\d]", cell.text) for cell in cells if not cell.missing):
        raise InputError(
            f"only the numbers in the column {title} look like the names of cases. If those are the identifiers, "
            "say so with --id; if not, check that the identifiers have kept their leading zeros"
        )


def _numeric_columns(
    columns: dict[str, list[Cell]], lines: list[int], titles: Titles, decimal: str | None, warnings: list[str]
) -> dict[str, list[float | None]]:
    """Those in which most of what is filled in is a number."""
    others = {title: cells for title, cells in columns.items() if title not in (titles.id, titles.phase)}
    decimal, numeric = decimal_mark(cell for cells in others.values() for cell in cells) or decimal, {}
    for title, cells in others.items():
        values = numbers_of(cells, decimal, title)
        if title == titles.height:
            values = [_metres(value or 0, f"{title} {cell.text}") for value, cell in zip(values, cells, strict=True)]
        odd = [
            f"{cell.text} (line {line})"
            for line, cell, value in zip(lines, cells, values, strict=True)
            if value is None and not cell.missing
        ]
        if title == titles.height or sum(value is not None for value in values) > len(odd):
            numeric[HEIGHT if title == titles.height else title] = values
            if odd:
                kind = f"no height of {HEIGHTS_M[0]} to {HEIGHTS_M[1]} m" if title == titles.height else "no number"
                more = f" and {len(odd) - 5} more" * (len(odd) > 5)
                warnings.append(f"In the column {title}, this is {kind} and is left out: {', '.join(odd[:5])}{more}.")
    return numeric


def _metres(height: float, wording: str) -> float | None:
    inches = re.search(r"\b(in|inch|inches)\b(?! (c?m|centimet|met))", _words(wording))
    metres = height * 0.0254 if inches else height if height < 3 else height / 100
    return round(metres, 6) if HEIGHTS_M[0] <= metres <= HEIGHTS_M[1] else None


def _groups(cells: list[Cell]) -> list[str | None]:
    """Each in the spelling that comes first."""
    spellings: dict[str, str] = {}
    return [None if c.missing else spellings.setdefault(c.text.casefold().rstrip("."), c.text) for c in cells]


def _phase(cell: Cell) -> Phase | None:
    return phase_in({"i": "in", "e": "ex"}.get(cell.text.casefold(), cell.text))


def _matched(records: Sequence[Record], cases: Collection[str]) -> tuple[dict[str, Record], list[tuple[int, str, str]]]:
    by_key: dict[Key, list[Record]] = {}
    for record in records:
        by_key.setdefault(key_of(record.identifier), []).append(record)
    matched, reasons = {}, dict[int, str]()
    for name in cases:
        own, phase = next((by_key[key] for key in keys_in(name) if key in by_key), []), phase_in(name)
        fitting = [record for record in own if phase is None or record.phase in (None, phase)]
        reasons |= {record.line: "its cases are of the other phase" for record in own if record.line not in reasons}
        if differing := [record for record in fitting if record != fitting[0]]:
            raise InputError(
                f"lines {fitting[0].line} and {differing[0].line} of the clinical table both fit the case {name}, and "
                "differ: keep one row for each subject, or one for each case under its whole name"
            )
        if fitting:
            matched[name] = fitting[0]
            reasons |= {record.line: f"it repeats line {fitting[0].line}" for record in fitting[1:]}
    unpadded = {_unpadded(key): name for name in cases if name not in matched for key in keys_in(name)}

    def reason(record: Record) -> str:
        if not (key := key_of(record.identifier)):
            return "it has no identifier"
        if record.line not in reasons and _unpadded(key) in unpadded:
            return f"no case has this name; {unpadded[_unpadded(key)]} differs in its leading zeros"
        return reasons.get(record.line, "no case has this name")

    used = {record.line for record in matched.values()}
    return matched, [(record.line, record.identifier, reason(record)) for record in records if record.line not in used]


def _unpadded(key: Key) -> Key:
    return tuple(re.sub(r"(?<!\d)0+(?=\d)", "", word) for word in key)
