"""What each subcommand does. Each imports the engine itself, so that `--help` answers at once."""

from __future__ import annotations

import argparse
import json
import sys
from collections import Counter
from dataclasses import asdict, fields
from typing import TYPE_CHECKING

from repair import __version__
from repair.errors import InputError
from repair.progress import Steps, Tally, as_json_lines, on_terminal, print_event
from repair.segment import catalog

if TYPE_CHECKING:
    from repair.analysis.job import AnalysisOptions
    from repair.case import Case
    from repair.pipeline import Settings

LISTENERS = {"text": on_terminal, "json": as_json_lines, "none": None}


def run(arguments: argparse.Namespace) -> None:
    from repair import pipeline

    settings, listener, options = _settings(arguments), LISTENERS[arguments.progress], _analysis_options(arguments)
    if arguments.scan is None:
        _summarise(pipeline.demo(arguments.output, settings, listener, options), arguments)
    else:
        case = pipeline.run(
            arguments.scan, arguments.output, arguments.mask, settings, listener, options, arguments.series
        )
        _summarise(case, arguments)


def analyze(arguments: argparse.Namespace) -> None:
    from repair import pipeline

    listener, options = LISTENERS[arguments.progress], _analysis_options(arguments)
    case = pipeline.analyze(arguments.source, arguments.output, arguments.ct, listener, options, arguments.series)
    _summarise(case, arguments)


def batch(arguments: argparse.Namespace) -> None:
    from repair.cohort.batch import SUMMARY, run_batch

    settings, options, tally = _settings(arguments), _analysis_options(arguments), Tally(arguments.progress)
    rows = run_batch(
        arguments.scans, arguments.output, settings, options, arguments.workers, arguments.scheduler, tally
    )
    counts, summary = Counter(row["status"] for row in rows), arguments.output / SUMMARY
    if counts["failed"] == len(rows):
        raise InputError(f"no scan gave a case; {summary} has each cause. The first: {rows[0]['cause']}")
    if arguments.progress == "json":
        print_event("done", scans=counts)
    else:
        print(f"Scans: {', '.join(f'{count} {status}' for status, count in sorted(counts.items()))}. See {summary}.")


def cohort(arguments: argparse.Namespace) -> None:
    from repair.cohort.clinical import Titles
    from repair.cohort.job import run_cohort

    titles = Titles(arguments.id, arguments.group, arguments.height, arguments.phase)
    listener = LISTENERS[arguments.progress]
    study = run_cohort(arguments.cases, arguments.output, arguments.clinical, titles, arguments.name, listener)
    if arguments.progress == "json":
        print_event("done", cases=len(study.members), warnings=study.warnings)
    else:
        _warn(study.warnings)
        print(f"Cases: {len(study.members)}. See {arguments.output / 'report.html'}.")


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)


def _settings(arguments: argparse.Namespace) -> Settings:
    from repair.pipeline import Settings

    return Settings(**{field.name: getattr(arguments, field.name) for field in fields(Settings)})


def _analysis_options(arguments: argparse.Namespace) -> AnalysisOptions:
    from repair.analysis.job import AnalysisOptions

    return AnalysisOptions(arguments.lobes, arguments.cavity, arguments.atlas or AnalysisOptions.atlas)


def _summarise(case: Case, arguments: argparse.Namespace) -> None:
    labels = Counter(link.label for link in case.links if link.first_choice)
    assert case.analysis
    applied, warnings = sum(link.applied for link in case.links), case.warnings + case.analysis.warnings
    if arguments.progress == "json":
        print_event("done", links=labels, applied=applied, warnings=warnings)
        return
    _warn(warnings)
    proposed = ", ".join(f"{count} {label}" for label, count in sorted(labels.items())) or "none"
    print(f"Links proposed: {proposed}. Applied: {applied}. The case folder has airways.nii.gz and report.html.")
    metrics, missing = case.analysis.metrics, ", ".join(case.analysis.labelling.missing) or "none"
    print(f"{metrics['branch_count']} branches, {metrics['tree_length_mm']:.0f} mm. Bronchi not found: {missing}.")


def compare(arguments: argparse.Namespace) -> None:
    from repair.analysis import comparison

    distances = comparison.compare(*arguments.cases)
    if arguments.progress == "json":
        print_event("done", distances=distances)
    else:
        print(json.dumps(distances, indent=2))


def export(arguments: argparse.Namespace) -> None:
    from repair.export import job

    files = job.export(arguments.case, arguments.output, arguments.dicom, arguments.series)
    if arguments.progress == "json":
        print_event("done", files=files)
    else:
        print(f"Wrote {', '.join(files)}.")


def train(arguments: argparse.Namespace) -> None:
    from repair.train import job

    given = {field.name: value for field in fields(job.Plan) if (value := getattr(arguments, field.name)) is not None}
    trained = job.train(
        arguments.scans, arguments.masks, arguments.output, arguments.reviewed, job.Plan(**given), on_terminal, _warn
    )
    print(f"Scans: {trained.scans}. Decisions: {trained.decisions}. Use it with --model {arguments.output}")


def evaluate(arguments: argparse.Namespace) -> None:
    if arguments.prediction.is_dir() and arguments.reference.is_dir():
        from repair.cohort.scores import evaluate_folders, table

        scores, unpaired = evaluate_folders(arguments.prediction, arguments.reference)
        _warn([f"{name} has no partner, and is left out." for name in unpaired])
        print(table(scores))
        return

    from repair import evaluation
    from repair.imaging.files import read_mask

    print(
        json.dumps(
            asdict(evaluation.evaluate(read_mask(arguments.prediction), read_mask(arguments.reference))), indent=2
        )
    )


def list_models(arguments: argparse.Namespace) -> None:
    print(f"{catalog.BUILT_IN:<18}{'installed':<22}RepAir's compact nnU-Net, the default; needs no GPU")
    for name, source in catalog.DOWNLOADS.items():
        state = "installed" if catalog.is_installed(name) else f"{source.size / 1e6:.0f} MB to download"
        print(f"{name:<18}{state:<22}{source.description}")
    print("\nFetch one with `repair models download NAME`. --model also takes any nnU-Net v2 model folder.")


def info(arguments: argparse.Namespace) -> None:
    import repair.pipeline
    import repair.segment.runner  # noqa: F401
    from repair.segment.hardware import describe_device, present_devices

    devices = {name: describe_device(name) for name in present_devices()}
    if arguments.progress == "json":
        to_download = {
            name: 0 if catalog.is_installed(name) else source.size for name, source in catalog.DOWNLOADS.items()
        }
        print_event("done", version=__version__, devices=devices, models={catalog.BUILT_IN: 0, **to_download})
    else:
        print(f"RepAir {__version__} can run on:", *(f"{name:<6}{text}" for name, text in devices.items()), sep="\n")


def download(arguments: argparse.Namespace) -> None:
    with Steps(LISTENERS[arguments.progress]).step("download") as advance:
        catalog.download(arguments.name, advance)
    if arguments.progress == "json":
        print_event("done")
    else:
        print(f"Installed. Use it with --model {arguments.name}.")
