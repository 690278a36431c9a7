"""From cases and a clinical table to a folder with an atlas, tables and a report."""

import json
from collections.abc import Iterable
from pathlib import Path

from repair import __version__
from repair.atlas import atlas as atlases
from repair.atlas.building import MAX_TREES
from repair.case import finish_update, is_empty, update
from repair.cohort import manifest
from repair.cohort.clinical import Titles, read_clinical
from repair.cohort.finding import find_cases
from repair.cohort.members import read_members
from repair.cohort.page import report
from repair.cohort.study import Study, make_study
from repair.cohort.tables import NAMES, tables_of
from repair.errors import InputError
from repair.progress import Listener, Steps
from repair.tables import write_csv

FORMAT, FILE = 1, "cohort.json"
USUAL_TITLES = Titles()


def run_cohort(
    cases: Iterable[str | Path],
    output: str | Path,
    clinical: str | Path | None = None,
    titles: Titles = USUAL_TITLES,
    name: str | None = None,
    listener: Listener | None = None,
) -> Study:
    """Each of `cases` is a case, or a folder with cases anywhere below it. `output` is written whole or not at all."""
    roots, output, steps = list(map(Path, cases)), Path(output), Steps(listener)
    finish_update(output)
    if output.is_file() or not (is_empty(output) or (output / FILE).exists()):
        raise InputError(f"{output} is neither an empty folder nor one that `repair cohort` wrote; choose another")
    if titles != USUAL_TITLES and not clinical:
        raise InputError("a column was named, but no table: add --clinical TABLE")
    found = find_cases(roots)
    if len(found) > MAX_TREES:
        raise InputError(f"there are {len(found):,} cases, over the limit of {MAX_TREES:,}")
    table = read_clinical(Path(clinical), found, titles) if clinical else None
    with steps.step("read") as advance:
        members, unread = read_members(found, table.records if table else {}, advance)
    if not members:
        raise InputError(f"no case could be read. The first: {next(iter(unread.values()))}")
    for root in roots:
        if (root / manifest.FILE).exists():
            unread |= {case: cause for case, cause in manifest.read_manifest(root).causes.items() if case not in found}
    study = make_study(name or output.resolve().name, members, unread, table, steps)

    with steps.step("write"), update(output, [atlases.FILE, *(f"{table}.csv" for table in NAMES)]) as staging:
        if study.shapes:
            atlases.write_atlas(study.shapes.atlas, staging / atlases.FILE)
        for title, rows in tables_of(study):
            write_csv(rows, staging / f"{title}.csv")
        (staging / "report.html").write_text(report(study), encoding="utf-8", errors="backslashreplace")
        about = {"format": FORMAT, "repair": __version__, "cases": len(members), "warnings": study.warnings}
        (staging / FILE).write_text(json.dumps(about, indent=2) + "\n", encoding="utf-8")
    return study
