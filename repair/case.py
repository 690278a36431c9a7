"""The case folder and its format. It needs only what Slicer bundles."""

import json
import math
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from repair.errors import InputError
from repair.gaps.edits import Edits
from repair.gaps.link import DECISIONS, LABELS, Link
from repair.imaging.files import read_mask, write_volume
from repair.imaging.volume import Volume

FORMAT = 1
MAX_LINK_RADIUS_MM = 25
SOURCES = ("case.json", "initial.nii.gz", "links.json", "edits.json")  # all else follows from these
_PENDING = ".pending"  # a complete update whose files are being moved into place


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


def read_case(folder: Path) -> Case:
    finish_update(folder)
    root, provenance, warnings = read_description(folder)
    initial, airways = read_mask(folder / "initial.nii.gz"), read_mask(folder / "airways.nii.gz")
    return Case(initial, airways, read_links(folder), root, provenance, warnings, read_edits(folder, initial.shape))


def read_sources(folder: Path) -> dict[str, bytes]:
    finish_update(folder)
    return {name: (folder / name).read_bytes() for name in SOURCES if (folder / name).is_file()}


def read_description(folder: Path) -> tuple[np.ndarray, dict[str, Any], list[str]]:
    """The root, the provenance and the warnings."""
    with _reading(folder / "case.json") as description:
        if description["format"] != FORMAT:
            raise InputError(f"{folder} has case format {description['format']!r}, but this RepAir reads {FORMAT}")
        return np.array(description["root"], float).reshape(3), description["provenance"], description["warnings"]


def read_links(folder: Path) -> list[Link]:
    with _reading(folder / "links.json") as content:
        links = [Link(**entry) for entry in content["links"]]
        for link in links:
            _check(link)
        if len({link.id for link in links}) < len(links):
            raise ValueError("two links have the same id")
    return links


def read_edits(folder: Path, shape: tuple[int, ...]) -> Edits:
    if not (folder / "edits.json").exists():
        return Edits()
    with _reading(folder / "edits.json") as runs:
        return Edits.from_runs(runs, shape)


def encode_links(links: list[Link]) -> bytes:
    """One link a line, so that people can edit the file."""
    lines = ",\n".join(link.as_json for link in links)
    return f'{{"links": [\n{lines}\n]}}\n'.encode()


def encode_edits(edits: Edits) -> bytes:
    return json.dumps(edits.to_runs()).encode()


def check_replaceable(folder: Path) -> None:
    """Refuse a destination that a new run must not write to: anything but nothing, or a case nobody has reviewed."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; a case is a folder")
    finish_update(folder)
    if (folder / "case.json").exists():
        if any(link.decision for link in read_links(folder)) or (folder / "edits.json").exists():
            raise InputError(
                f"{folder} holds a reviewer's decisions or edits, which this would lose; choose another folder"
            )
    elif folder.exists() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise InputError(f"{folder} is neither empty nor a case; choose another folder")


def write_case(case: Case, folder: Path, extra_volumes: Mapping[str, Volume] | None = None) -> None:
    """Write all of the case or none of it. Other files in the folder stay."""
    description = {
        "format": FORMAT,
        "root": case.root.tolist(),
        "provenance": case.provenance,
        "warnings": case.warnings,
    }
    volumes = {"initial.nii.gz": case.initial, "airways.nii.gz": case.airways, **(extra_volumes or {})}
    with update(folder) as staging:
        for name, volume in volumes.items():
            write_volume(volume, staging / name)
        (staging / "links.json").write_bytes(encode_links(case.links))
        if case.edits:
            (staging / "edits.json").write_bytes(encode_edits(case.edits))
        (staging / "case.json").write_text(json.dumps(description, indent=2) + "\n", encoding="utf-8")


@contextmanager
def update(folder: Path) -> Iterator[Path]:
    """A folder to fill. One rename commits it, and whoever opens the case next finishes what a kill interrupted."""
    finish_update(folder)
    home, committed = (folder, folder / _PENDING) if folder.exists() else (folder.parent, folder)
    staging = home / f".repair-{uuid.uuid4().hex[:8]}"
    staging.mkdir(parents=True)
    try:
        yield staging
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
                path.replace(folder / path.name)
        pending.rmdir()


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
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
