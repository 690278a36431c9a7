"""The `repair` command: its options and its exit status."""

import argparse
import atexit
import gc
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from repair import __version__, commands
from repair.errors import InputError
from repair.progress import print_event
from repair.segment import catalog


def main(argv: Sequence[str] | None = None) -> int:
    """0 on success, 2 for refused input, 1 when the machine fails us, 130 when interrupted."""
    arguments = _parser().parse_args(argv)
    atexit.register(gc.freeze)  # or Python spends most of a second sweeping torch's objects on its way out
    try:
        arguments.command(arguments)
    except (InputError, OSError, MemoryError) as error:
        message = f"the machine ran out of memory. {error}" if isinstance(error, MemoryError) else str(error)
        if arguments.progress == "json":
            print_event("error", message=message)
        print(f"repair: {message}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="repair", description="Segment the airways in a chest CT and repair their gaps."
    )
    parser.add_argument("--version", action="version", version=__version__)
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: Callable[[argparse.Namespace], None], summary: str) -> argparse.ArgumentParser:
        added = subcommands.add_parser(name, help=summary, description=summary)
        added.set_defaults(command=function, progress="text")
        return added

    run = command("run", commands.run, "turn a chest CT into a repaired airway tree")
    run.add_argument("scan", type=Path, metavar="SCAN", help="a DICOM folder or zip, or a NIfTI, NRRD or MHA file")
    run.add_argument("--mask", type=Path, help="repair this segmentation instead of running a network")
    demo = command("demo", commands.run, "do the whole job on a generated chest phantom")
    demo.set_defaults(scan=None)
    for job in (run, demo):
        job.add_argument("-o", "--output", type=Path, required=True, metavar="CASE", help="the case folder to write")

    batch = command("batch", commands.batch, "make a case of every CT or mask under a folder; run it again to resume")
    batch.add_argument("scans", type=Path, metavar="SCANS")
    batch.add_argument("-o", "--output", type=Path, required=True, metavar="CASES", help="the folder for the cases")
    batch.add_argument("--workers", type=int, metavar="N", help="local processes (default: one for 4 cores, up to 4)")
    batch.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, which must share the files")
    batch.set_defaults(lobes=None)
    for job in (run, demo, batch):
        job.add_argument("--model", default=catalog.BUILT_IN, metavar="NAME|FOLDER", help="see `repair models`")
        job.add_argument("--deep", action="store_true", help="follow fainter branches, in a scan with little noise")
        job.add_argument("--step", type=float, help="share of a window between windows (default: by the model)")
        job.add_argument("--mirror", action="store_true", help="average mirrored windows; up to 8 times slower")
        job.add_argument("--lumen", metavar="LABEL", help="the model's lumen label, if its name does not tell")

    analyze = command(
        "analyze", commands.analyze, "label, measure and describe the tree of a case, or of any airway mask"
    )
    analyze.add_argument("source", type=Path, metavar="CASE|MASK")
    analyze.add_argument("-o", "--output", type=Path, metavar="CASE", help="the case folder to write for a mask")
    analyze.add_argument("--ct", type=Path, metavar="SCAN", help="measure the walls and the lungs on this scan")
    export = command("export", commands.export, "write a case's surface and centreline, and a DICOM segmentation")
    export.add_argument("case", type=Path, metavar="CASE")
    export.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER")
    export.add_argument("--dicom", type=Path, metavar="SCAN", help="also write a DICOM SEG of this, the case's scan")
    for job in (run, analyze, export):
        job.add_argument("--series", type=int, metavar="NUMBER", help="which DICOM series, if there are several")
    for job in (run, demo, analyze):
        job.add_argument("--lobes", type=Path, metavar="FILE", help="a lobe map, for the cavity barcode")
    for job in (run, demo, analyze, batch):
        job.add_argument("--atlas", type=Path, metavar="FILE", help="place the tree in this atlas, not the starter one")
        job.add_argument(
            "--cavity", default="approximate", choices=["approximate", "exact", "none"], help="exact can take minutes"
        )

    cohort = command("cohort", commands.cohort, "make an atlas, tables and a report of the statistics of many cases")
    cohort.add_argument("cases", type=Path, nargs="+", metavar="CASES", help="cases, or folders that hold them")
    cohort.add_argument("-o", "--output", type=Path, required=True, metavar="ATLAS", help="the folder to write")
    cohort.add_argument("--name", help="what the atlas is called (default: its folder's name)")
    cohort.add_argument("--clinical", type=Path, metavar="TABLE", help="a CSV or xlsx file with a row for each subject")
    for role in ("id", "group", "height", "phase"):
        cohort.add_argument(
            f"--{role}", metavar="COLUMN", help=f"the table's {role} column, if its title does not tell"
        )

    compare = command("compare", commands.compare, "give the distances between two cases' barcodes, as JSON")
    compare.add_argument("cases", type=Path, nargs=2, metavar="CASE")

    evaluate = command(
        "evaluate", commands.evaluate, "score a mask against a reference, as JSON; or two folders, as a table"
    )
    evaluate.add_argument("prediction", type=Path, metavar="PREDICTION")
    evaluate.add_argument("reference", type=Path, metavar="REFERENCE")

    train = command(
        "train", commands.train, "train the paper's nnU-Net and the gap classifier on labelled scans; resumes"
    )
    train.add_argument("scans", type=Path, metavar="SCANS")
    train.add_argument("masks", type=Path, metavar="MASKS", help="masks or cases, named after the scans")
    train.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL", help="a new folder, for --model")
    train.add_argument("--reviewed", type=Path, metavar="CASES", help="also learn from these cases' decisions")
    train.add_argument("--steps", type=int, help="of the network (default: 250000); 0 keeps the built-in one")
    train.add_argument("--gpu-gb", type=float, help="the memory that nnU-Net plans its patches for (default: 8)")
    train.add_argument("--link-samples", type=int, metavar="N", help="for the gap classifier (default: 60000)")
    for job in (run, demo, batch, train):
        job.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda", "mps"])

    models = command("models", commands.list_models, "list the models, or download one")
    download = models.add_subparsers(metavar="download").add_parser("download", help="fetch a model from its makers")
    download.add_argument("name", choices=list(catalog.DOWNLOADS))
    download.set_defaults(command=commands.download)

    info = command("info", commands.info, "check that the engine loads, and list the devices that it can use")

    for reporting in (run, demo, batch, analyze, cohort, export, download, info, compare):
        reporting.add_argument(
            "--progress", choices=list(commands.LISTENERS), default="text", help="json: one event a line on stdout"
        )
    return parser
