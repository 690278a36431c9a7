"""A folder of scans to a folder of cases. The cases are the only record of what is done, so any stop is safe."""

import functools
import itertools
import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from repair import pipeline
from repair.analysis.job import AnalysisOptions
from repair.atlas.atlas import STARTER, read_atlas
from repair.case import is_case, is_reviewed, read_description, read_links, read_summary
from repair.cohort import manifest as manifests
from repair.cohort.finding import Found, find_scans, is_mask
from repair.cohort.manifest import Manifest
from repair.cohort.workers import in_processes, on_cluster
from repair.errors import InputError
from repair.parallel import cores
from repair.replacing import replacing
from repair.report.wording import MEASURES
from repair.review.findings import is_finding
from repair.segment.catalog import BUILT_IN, DOWNLOADS, find_model
from repair.tables import write_csv

SUMMARY = "summary.csv"
COLUMNS = (
    *("case", "status", "cause", "links", "links_applied", "links_decided", "obstructions"),
    *MEASURES,
    *("bronchi_missing", "warnings", "scan"),
)
Row = dict[str, Any]
Progress = Callable[[Row | None, int, int], None]
"""Takes the row of a scan that has just ended, or `None` at the start; how many have ended; and how many are to run."""


def run_batch(
    scans: str | Path,
    output: str | Path,
    settings: pipeline.Settings = pipeline.DEFAULTS,
    options: AnalysisOptions = pipeline.USUAL_ANALYSIS,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = lambda row, ended, total: None,
) -> list[Row]:
    """Make a case of each CT or mask under `scans` that has none yet, and give the rows of the summary."""
    output, found = Path(output).absolute(), find_scans(Path(scans))
    if workers is not None and (workers < 1 or scheduler):
        raise InputError("expected 1 or more workers, and none with a scheduler, which has its own")
    settings, changes = _checked(settings, options, local=not scheduler)
    if output.is_file() or is_case(output):
        raise InputError(f"{output} is a file or a case; a batch needs a folder for its cases")
    if (output / SUMMARY).exists() and not (output / manifests.FILE).exists():
        raise InputError(f"{output} has a {SUMMARY} that no batch wrote; choose another folder")
    output.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(output / ".batch.lock").acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"another batch is writing to {output}") from error
    with lock:
        _sweep(output)
        manifest = _opened(output, asdict(settings) | {"cavity": options.cavity})
        jobs = {}
        for name, scan in _named(found, manifest, output).items():
            manifest.causes.pop(name, None)
            if scan.refusal:
                manifest.causes[name] = scan.refusal
            elif _is_due(output / name, scan.path):
                jobs[name] = functools.partial(make_case, scan.path, output / name, settings, changes)
        rows = {name: _row(name, manifest, output, due=name in jobs) for name in sorted(manifest.scans)}
        _save(manifest, rows, output)
        progress(None, 0, len(jobs))
        count = workers or _usual_workers(settings)
        with closing(on_cluster(jobs, scheduler) if scheduler else in_processes(jobs, count)) as outcomes:
            for ended, (name, cause) in enumerate(outcomes, 1):
                # A job that the scheduler repeats may fail on the case that its first try made.
                if not is_case(output / name) or (cause and _is_due(output / name, Path(manifest.scans[name]))):
                    manifest.causes[name] = cause or f"its worker does not share {output} with this machine"
                rows[name] = _row(name, manifest, output)
                _save(manifest, rows, output)
                progress(rows[name], ended, len(jobs))
        _sweep(output)
    return list(rows.values())


def make_case(scan: Path, folder: Path, settings: pipeline.Settings, changes: dict[str, Any]) -> str:
    """Runs in a worker. Gives the cause of a failure, since no scan may stop the others."""
    try:
        options = AnalysisOptions(**changes)
        if scan.is_file() and is_mask(scan):
            pipeline.analyze(scan, folder, options=options)
        else:
            pipeline.run(scan, folder, settings=settings, options=options)
    except (InputError, OSError) as error:
        return str(error)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""


def _checked(
    settings: pipeline.Settings, options: AnalysisOptions, local: bool
) -> tuple[pipeline.Settings, dict[str, Any]]:
    """Refuses once what every scan would fail on, and gives the settings and the options in a form for workers.

    Those may start in another folder, and have the built-in files in another place.
    """
    if options.lobes:
        raise InputError("a lobe map belongs to one scan: add it to that case with `repair analyze CASE --lobes`")
    named = settings.model in (BUILT_IN, *DOWNLOADS)
    if local or not named:
        find_model(settings.model)
    if local and settings.device not in ("auto", "cpu"):
        from repair.segment.hardware import choose_hardware

        choose_hardware(settings.device)
    changes: dict[str, Any] = {"cavity": options.cavity}
    if options.atlas != STARTER:
        changes["atlas"] = options.atlas and Path(options.atlas).absolute()
        if options.atlas:
            read_atlas(Path(options.atlas))
    return settings if named else replace(settings, model=str(Path(settings.model).absolute())), changes


def _usual_workers(settings: pipeline.Settings) -> int:
    """Other models than the built-in one can fill a GPU alone."""
    return min(max(cores() // 4, 1), 4) if settings.model == BUILT_IN else 1


def _sweep(output: Path) -> None:
    """Remove the cases that a death left half made. Each is renamed first, so that no late worker can commit it."""
    for staging in output.glob(".repair-*"):
        with suppress(OSError):
            shutil.rmtree(staging.rename(staging.with_suffix(".stale")))


def _opened(output: Path, options: dict[str, Any]) -> Manifest:
    """Cases made in different ways would pass for one cohort."""
    del options["device"]
    if not (output / manifests.FILE).exists():
        return Manifest(options)
    manifest = manifests.read_manifest(output)
    changed = [f"{key} {value}" for key, value in manifest.options.items() if options.get(key) != value]
    if changed and any(is_case(output / name) for name in manifest.scans):
        raise InputError(f"{output} was begun with {', '.join(changed)}; use that again, or another folder")
    return replace(manifest, options=options)


def _named(found: list[Found], manifest: Manifest, output: Path) -> dict[str, Found]:
    """Enters the scans in the manifest. One that has a case keeps its name, and one that has moved takes it along."""
    paths = {str(scan.path) for scan in found}
    for name, path in list(manifest.scans.items()):
        if not is_case(output / name) and (path in paths or not Path(path).exists()):
            del manifest.scans[name]
            manifest.causes.pop(name, None)
    known = {path: name for name, path in manifest.scans.items() if Path(path).exists()}
    taken, named = {name.casefold() for name in (*known.values(), SUMMARY, manifests.FILE)}, {}
    for scan in found:
        numbered = (f"{scan.name}_{number}" for number in itertools.count(2))
        free = (name for name in itertools.chain([scan.name], numbered) if name.casefold() not in taken)
        name = known.get(str(scan.path)) or next(free)
        taken.add(name.casefold())
        named[name], manifest.scans[name] = scan, str(scan.path)
    return named


def _is_due(case: Path, scan: Path) -> bool:
    """There is no case yet, or an unreviewed one that is older than its scan."""
    try:
        if not is_case(case):
            return True
        return scan.stat().st_mtime > (case / "initial.nii.gz").stat().st_mtime and not is_reviewed(case)
    except (InputError, OSError):
        return False  # a damaged case may hold decisions; its row names the damage


def _row(name: str, manifest: Manifest, output: Path, due: bool = False) -> Row:
    row, case = {"case": name, "scan": manifest.scans[name]}, output / name
    if name in manifest.causes:
        return row | {"status": "failed", "cause": manifest.causes[name]}
    if due or not is_case(case):
        return row | {"status": "waiting"}
    try:
        (_, _, warnings), links, analysis = read_description(case), read_links(case), read_summary(case)
        status = "reviewed" if is_reviewed(case, links) else "done"
    except (InputError, OSError) as error:
        return row | {"status": "failed", "cause": str(error)}
    return {
        **row,
        **({key: analysis.metrics[key] for key in MEASURES} if analysis else {}),
        "status": status,
        "links": sum(link.first_choice for link in links),
        "links_applied": sum(link.applied for link in links),
        "links_decided": sum(link.decision is not None for link in links),
        "obstructions": sum(map(is_finding, links)),
        "bronchi_missing": " ".join(analysis.missing) if analysis else None,
        "warnings": " ".join(warnings + (analysis.warnings if analysis else [])),
    }


def _save(manifest: Manifest, rows: dict[str, Row], output: Path) -> None:
    with replacing(output / manifests.FILE) as path:
        path.write_text(manifest.encode(), encoding="utf-8")
    try:
        with replacing(output / SUMMARY) as path:
            write_csv([COLUMNS, *([row.get(column) for column in COLUMNS] for row in rows.values())], path)
    except PermissionError:  # on Windows, a spreadsheet locks the file that it shows
        if all(row["status"] != "waiting" for row in rows.values()):
            raise
