"""The `repair` command. Each subcommand imports the engine itself, so that `--help` answers at once."""

from __future__ import annotations

import argparse
import atexit
import gc
import json
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from repair import __version__
from repair.errors import InputError
from repair.progress import Steps, Tally, as_json_lines, on_terminal, print_event
from repair.segment import catalog

if TYPE_CHECKING:
    from repair.analysis.job import AnalysisOptions
    from repair.case import Case
    from repair.pipeline import Settings

_LISTENERS = {"text": on_terminal, "json": as_json_lines, "none": None}


def main(argv: Sequence[str] | None = None) -> int:
    """0 on success, 2 for refused input, 1 when the machine fails us, 130 when interrupted."""
    arguments = _parser().parse_args(argv)
    atexit.register(gc.freeze)  # or Python spends most of a second sweeping torch's objects on its way out
    try:
        arguments.command(arguments)
    except (InputError, OSError) as error:
        if arguments.progress == "json":
            print_event("error", message=str(error))
        print(f"repair: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="repair", description="Segment the airways in a chest CT and repair their gaps."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: Callable[[argparse.Namespace], None], summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.set_defaults(command=function, progress="text")
        return added

    run = command("run", _run, "turn a chest CT into a repaired airway tree")
    run.add_argument("scan", type=Path, metavar="SCAN", help="a DICOM folder, or a NIfTI, NRRD or MHA file")
    run.add_argument("--mask", type=Path, help="repair this segmentation instead of running a network")
    demo = command("demo", _run, "do the whole job on a generated chest phantom")
    demo.set_defaults(scan=None)
    for job in (run, demo):
        job.add_argument("-o", "--output", type=Path, required=True, metavar="CASE", help="the case folder to write")

    batch = command("batch", _batch, "make a case of every CT or mask under a folder; run it again to resume")
    batch.add_argument("scans", type=Path, metavar="SCANS")
    batch.add_argument("-o", "--output", type=Path, required=True, metavar="CASES", help="the folder for the cases")
    batch.add_argument("--workers", type=int, metavar="N", help="local processes (default: one for 4 cores, up to 4)")
    batch.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, which must share the files")
    batch.set_defaults(lobes=None)
    for job in (run, demo, batch):
        job.add_argument("--model", default=catalog.BUILT_IN, metavar="NAME|FOLDER", help="see `repair models`")
        job.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda", "mps"])
        job.add_argument("--step", type=float, help="share of a window between windows (default: by the model)")
        job.add_argument("--mirror", action="store_true", help="average mirrored windows; up to 8 times slower")
        job.add_argument("--lumen", metavar="LABEL", help="the model's lumen label, if its name does not tell")

    analyze = command("analyze", _analyze, "label, measure and describe the tree of a case, or of any airway mask")
    analyze.add_argument("source", type=Path, metavar="CASE|MASK")
    analyze.add_argument("-o", "--output", type=Path, metavar="CASE", help="the case folder to write for a mask")
    analyze.add_argument("--ct", type=Path, metavar="SCAN", help="measure the walls and the lungs on this scan")
    for job in (run, demo, analyze):
        job.add_argument("--lobes", type=Path, metavar="FILE", help="a lobe map, for the cavity barcode")
    for job in (run, demo, analyze, batch):
        job.add_argument("--atlas", type=Path, metavar="FILE", help="place the tree in this atlas, not the starter one")
        job.add_argument(
            "--cavity", default="approximate", choices=["approximate", "exact", "none"], help="exact can take minutes"
        )

    cohort = command("cohort", _cohort, "make an atlas, tables and a report of the statistics of many cases")
    cohort.add_argument("cases", type=Path, nargs="+", metavar="CASES", help="cases, or folders that hold them")
    cohort.add_argument("-o", "--output", type=Path, required=True, metavar="ATLAS", help="the folder to write")
    cohort.add_argument("--name", help="what the atlas is called (default: its folder's name)")
    cohort.add_argument("--clinical", type=Path, metavar="TABLE", help="a CSV or xlsx file with a row for each subject")
    for role in ("id", "group", "height", "phase"):
        cohort.add_argument(
            f"--{role}", metavar="COLUMN", help=f"the table's {role} column, if its title does not tell"
        )

    compare = command("compare", _compare, "give the distances between two cases' barcodes, as JSON")
    compare.add_argument("cases", type=Path, nargs=2, metavar="CASE")

    evaluate = command("evaluate", _evaluate, "score a mask against a reference, as JSON")
    evaluate.add_argument("prediction", type=Path, metavar="PREDICTION")
    evaluate.add_argument("reference", type=Path, metavar="REFERENCE")

    models = command("models", _list_models, "list the models, or download one")
    download = models.add_subparsers(metavar="download").add_parser("download", help="fetch a model from its makers")
    download.add_argument("name", choices=list(catalog.DOWNLOADS))
    download.set_defaults(command=_download)

    info = command("info", _info, "check that the engine loads, and list the devices that it can use")

    for reporting in (run, demo, batch, analyze, cohort, download, info, compare):
        reporting.add_argument(
            "--progress", choices=list(_LISTENERS), default="text", help="json: one event a line on stdout"
        )
    return parser


def _run(arguments: argparse.Namespace) -> None:
    from repair import pipeline

    settings, listener, options = _settings(arguments), _LISTENERS[arguments.progress], _analysis_options(arguments)
    if arguments.scan is None:
        _summarise(pipeline.demo(arguments.output, settings, listener, options), arguments)
    else:
        _summarise(
            pipeline.run(arguments.scan, arguments.output, arguments.mask, settings, listener, options), arguments
        )


def _analyze(arguments: argparse.Namespace) -> None:
    from repair import pipeline

    listener, options = _LISTENERS[arguments.progress], _analysis_options(arguments)
    _summarise(pipeline.analyze(arguments.source, arguments.output, arguments.ct, listener, options), arguments)


def _batch(arguments: argparse.Namespace) -> None:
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


def _cohort(arguments: argparse.Namespace) -> None:
    from repair.cohort.clinical import Titles
    from repair.cohort.job import run_cohort

    titles = Titles(arguments.id, arguments.group, arguments.height, arguments.phase)
    listener = _LISTENERS[arguments.progress]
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

    return Settings(arguments.model, arguments.device, arguments.step, arguments.mirror, arguments.lumen)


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


def _compare(arguments: argparse.Namespace) -> None:
    from repair.topology.comparison import compare

    distances = compare(*arguments.cases)
    if arguments.progress == "json":
        print_event("done", distances=distances)
    else:
        print(json.dumps(distances, indent=2))


def _evaluate(arguments: argparse.Namespace) -> None:
    from repair.evaluation import evaluate
    from repair.imaging.files import read_mask

    print(json.dumps(asdict(evaluate(read_mask(arguments.prediction), read_mask(arguments.reference))), indent=2))


def _list_models(arguments: argparse.Namespace) -> None:
    print(f"{catalog.BUILT_IN:<18}{'installed':<22}RepAir's compact nnU-Net, the default; needs no GPU")
    for name, source in catalog.DOWNLOADS.items():
        state = "installed" if catalog.is_installed(name) else f"{source.size / 1e6:.0f} MB to download"
        print(f"{name:<18}{state:<22}{source.description}")
    print("\nFetch one with `repair models download NAME`. --model also takes any nnU-Net v2 model folder.")


def _info(arguments: argparse.Namespace) -> None:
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


def _download(arguments: argparse.Namespace) -> None:
    with Steps(_LISTENERS[arguments.progress]).step("download") as advance:
        catalog.download(arguments.name, advance)
    if arguments.progress == "json":
        print_event("done")
    else:
        print(f"Installed. Use it with --model {arguments.name}.")
