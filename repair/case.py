"""The case folder and its format. It needs only what Slicer bundles."""

import gc
import io
import json
import math
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from repair.errors import InputError
from repair.gaps.edits import Edits
from repair.gaps.link import DECISIONS, LABELS, Link
from repair.imaging.files import read_mask, write_volume
from repair.imaging.lungs import Boundary
from repair.imaging.volume import Volume
from repair.results import SUMMARY_FILES, Analysis, Summary, parse_analysis, parse_summary
from repair.tree.corrections import Correction
from repair.tree.ct_measures import CtMeasures

FORMAT = 1
MAX_LINK_RADIUS_MM = 25
OPTIONAL = ("edits.json", "corrections.json", "ct.json", "boundary.npz")
SOURCES = ("case.json", "initial.nii.gz", "links.json", *OPTIONAL)  # all else follows from these
ANALYSIS = (
    "centerline.json",
    "segments.seg.nrrd",
    "branches.csv",
    "metrics.json",
    "barcodes.json",
    "analysis.json",
    "placement.json",
    "report.html",
)
_PENDING = ".pending"  # a complete update whose files are being moved into place
_REMOVAL = ".remove"  # in an update, an empty file with this suffix takes away the file of its name


@dataclass(frozen=True)
class Case:
    """The masks are boolean, on the scan's own grid. `root` is a RAS point of the trachea, inside both."""

    initial: Volume
    airways: Volume
    links: list[Link]
    root: np.ndarray
    provenance: dict[str, Any]
    warnings: list[str]
    edits: Edits = field(default_factory=Edits)
    corrections: list[Correction] = field(default_factory=list)
    ct_measures: CtMeasures | None = None
    boundary: Boundary | None = None
    analysis: Analysis | None = None

    @property
    def searched_for_gaps(self) -> bool:
        return searched_for_gaps(self.provenance)


def searched_for_gaps(provenance: Mapping[str, Any]) -> bool:
    """False for a case that was made from a mask alone."""
    return "gap_classifier_sha256" in provenance


def read_case(folder: Path) -> Case:
    return replace(read_inputs(folder), airways=read_mask(folder / "airways.nii.gz"), analysis=read_analysis(folder))


def read_inputs(folder: Path) -> Case:
    """From the source files alone, with the initial mask standing in for the final one."""
    finish_update(folder)
    root, provenance, warnings = read_description(folder)
    links, initial = read_links(folder), read_mask(folder / "initial.nii.gz")
    optional = (
        read_edits(folder, initial.shape),
        read_corrections(folder),
        _read_ct_measures(folder),
        _read_boundary(folder),
    )
    return Case(initial, initial, links, root, provenance, warnings, *optional)


def read_results(folder: Path, names: Iterable[str] = ANALYSIS) -> dict[str, bytes]:
    """The analysis's files, but for the segmentation."""
    return {name: (folder / name).read_bytes() for name in names if not name.endswith(".nrrd")}


def read_analysis(folder: Path) -> Analysis | None:
    """`None` if the case has none, as after a decision in Slicer."""
    return _parsed(parse_analysis, folder, ANALYSIS)


def read_summary(folder: Path) -> Summary | None:
    return _parsed(parse_summary, folder, SUMMARY_FILES)


def _parsed[Parsed](
    parse: Callable[[Mapping[str, bytes]], Parsed], folder: Path, names: Iterable[str]
) -> Parsed | None:
    finish_update(folder)
    collecting = gc.isenabled()
    gc.disable()  # JSON makes a list of every point and bar, and searching those for cycles takes most of the time
    try:
        return parse(read_results(folder, names))
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise InputError(f"the analysis in {folder} is damaged; `repair analyze` makes it anew") from error
    finally:
        if collecting:
            gc.enable()


def read_sources(folder: Path) -> dict[str, bytes]:
    finish_update(folder)
    return {name: (folder / name).read_bytes() for name in SOURCES if (folder / name).is_file()}


def read_description(folder: Path) -> tuple[np.ndarray, dict[str, Any], list[str]]:
    """The root, the provenance and the warnings."""
    with reading(folder / "case.json") as description:
        if description["format"] != FORMAT:
            raise InputError(f"{folder} has case format {description['format']!r}, but this RepAir reads {FORMAT}")
        return np.array(description["root"], float).reshape(3), description["provenance"], description["warnings"]


def read_links(folder: Path) -> list[Link]:
    with reading(folder / "links.json") as content:
        links = [Link(**entry) for entry in content["links"]]
        for link in links:
            _check(link)
        if len({link.id for link in links}) < len(links):
            raise ValueError("two links have the same id")
    return links


def read_edits(folder: Path, shape: tuple[int, ...]) -> Edits:
    if not (folder / "edits.json").exists():
        return Edits()
    with reading(folder / "edits.json") as runs:
        return Edits.from_runs(runs, shape)


def read_corrections(folder: Path) -> list[Correction]:
    if not (folder / "corrections.json").exists():
        return []
    with reading(folder / "corrections.json") as content:
        return [Correction(**entry) for entry in content["corrections"]]


def _read_ct_measures(folder: Path) -> CtMeasures | None:
    if not (folder / "ct.json").exists():
        return None
    with reading(folder / "ct.json") as content:
        sections = np.array(content["sections"], float).reshape(-1, 5)
        return CtMeasures(
            float(content["lung_volume_ml"]),
            float(content["emphysema_share"]),
            sections,
            {key: (length, hu) for key, (length, hu) in content["blockages"].items()},
        )


def _read_boundary(folder: Path) -> Boundary | None:
    path = folder / "boundary.npz"
    if not path.exists():
        return None
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return Boundary(str(arrays["kind"]), arrays["affine"].reshape(4, 4), arrays["indices"].reshape(-1, 3))
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged ({type(error).__name__})") from error


def encode_links(links: list[Link]) -> bytes:
    """One link a line, so that people can edit the file."""
    lines = ",\n".join(link.as_json for link in links)
    return f'{{"links": [\n{lines}\n]}}\n'.encode()


def encode_edits(edits: Edits) -> bytes:
    return json.dumps(edits.to_runs()).encode()


def encode_corrections(corrections: list[Correction]) -> bytes:
    return json.dumps({"corrections": [vars(correction) for correction in corrections]}, indent=1).encode()


def encode_sources(case: Case) -> dict[str, bytes]:
    """All but the initial mask."""
    description = {
        "format": FORMAT,
        "root": case.root.tolist(),
        "provenance": case.provenance,
        "warnings": case.warnings,
    }
    files = {"case.json": (json.dumps(description, indent=2) + "\n").encode(), "links.json": encode_links(case.links)}
    if case.edits:
        files["edits.json"] = encode_edits(case.edits)
    if case.corrections:
        files["corrections.json"] = encode_corrections(case.corrections)
    if measures := case.ct_measures:
        rows = [[None if math.isnan(value) else value for value in row] for row in measures.sections.tolist()]
        files["ct.json"] = json.dumps(vars(measures) | {"sections": rows}).encode()
    if case.boundary:
        np.savez_compressed(buffer := io.BytesIO(), **vars(case.boundary))
        files["boundary.npz"] = buffer.getvalue()
    return files


def is_case(folder: Path) -> bool:
    finish_update(folder)
    return (folder / "case.json").exists()


def is_reviewed(folder: Path, links: list[Link] | None = None) -> bool:
    """Whether the case holds any decision, edit or correction. `links` are its own, if they are at hand."""
    finish_update(folder)
    edited = (folder / "edits.json").exists() or bool(read_corrections(folder))
    return edited or any(link.decision for link in (read_links(folder) if links is None else links))


def is_empty(folder: Path) -> bool:
    """Or missing. Hidden files do not count."""
    return not folder.exists() or all(entry.name.startswith(".") for entry in folder.iterdir())


def check_replaceable(folder: Path) -> None:
    """Refuse a destination that a new run must not write to: anything but nothing, or a case nobody has reviewed."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; a case is a folder")
    if is_case(folder):
        if is_reviewed(folder):
            raise InputError(
                f"{folder} holds a reviewer's decisions or edits, which this would lose; choose another folder"
            )
    elif not is_empty(folder):
        raise InputError(f"{folder} is neither empty nor a case; choose another folder")


def write_case(case: Case, folder: Path) -> None:
    """Write all of the case or none of it, without an analysis. Other files in the folder stay."""
    with update(folder, (*OPTIONAL, *ANALYSIS)) as staging:
        write_volume(case.initial, staging / "initial.nii.gz")
        write_volume(case.airways, staging / "airways.nii.gz")
        write_files(encode_sources(case), staging)


def write_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, data in files.items():
        (folder / name).write_bytes(data)


@contextmanager
def update(folder: Path, outdated: Iterable[str] = ()) -> Iterator[Path]:
    """A folder to fill. One rename commits it, and whoever opens the case next finishes what a kill interrupted.

    Files that are `outdated` go, unless they are written anew.
    """
    finish_update(folder)
    home, committed = (folder, folder / _PENDING) if folder.exists() else (folder.parent, folder)
    staging = home / f".repair-{uuid.uuid4().hex[:8]}"
    staging.mkdir(parents=True)
    try:
        yield staging
        for name in outdated:
            if (folder / name).exists() and not (staging / name).exists():
                (staging / f"{name}{_REMOVAL}").touch()
        for path in staging.iterdir():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        staging.rename(committed)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    finish_update(folder)


def finish_update(folder: Path) -> None:
    pending = folder / _PENDING
    with suppress(FileNotFoundError, NotADirectoryError):  # there is none, or another process is finishing it
        for path in list(pending.iterdir()):
            with suppress(FileNotFoundError):
                if path.suffix == _REMOVAL:
                    (folder / path.stem).unlink(missing_ok=True)
                    path.unlink()
                else:
                    path.replace(folder / path.name)
        pending.rmdir()


@contextmanager
def reading(path: Path) -> Iterator[Any]:
    """The content of a JSON file. Whatever then goes wrong with it is refused as damage."""
    if not path.is_file():
        raise InputError(f"{path.parent} is not a whole case: it has no {path.name}")
    try:
        yield json.loads(path.read_bytes())
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({type(error).__name__}: {error})") from error


def _check(link: Link) -> None:
    points = np.array(link.points, float)
    if link.decision not in DECISIONS:
        raise ValueError(f'link {link.id} has the decision {link.decision!r}, expected null, "accepted" or "rejected"')
    if link.decided_at is not None and datetime.fromisoformat(link.decided_at).tzinfo is None:
        raise ValueError(f"link {link.id} has a time without a zone")
    if link.label not in LABELS:
        raise ValueError(f"link {link.id} has the label {link.label!r}, expected one of {LABELS}")
    if points.ndim != 2 or points.shape[1] != 3 or len(points) < 2 or not math.isfinite(points.sum()):
        raise ValueError(f"link {link.id} needs two or more points of three numbers")
    if link.radii_mm is not None and len(link.radii_mm) != len(points):
        raise ValueError(f"link {link.id} has {len(link.radii_mm)} radii for {len(points)} points")
    if not all(0 < radius <= MAX_LINK_RADIUS_MM for radius in [link.radius_mm, *(link.radii_mm or [])]):
        raise ValueError(f"link {link.id} needs radii above 0 and up to {MAX_LINK_RADIUS_MM} mm")
