"""The case folder and its format. It needs only what Slicer bundles."""

import json
import math
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from repair.errors import InputError
from repair.gaps.link import DECISIONS, LABELS, Link
from repair.imaging.files import read_mask, write_volume
from repair.imaging.volume import Volume

FORMAT = 1
MAX_LINK_RADIUS_MM = 25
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


def read_case(folder: Path) -> Case:
    _finish_update(folder)
    with _reading(folder / "case.json") as description:
        if description["format"] != FORMAT:
            raise InputError(f"{folder} has case format {description['format']!r}, but this RepAir reads {FORMAT}")
        root = np.array(description["root"], float).reshape(3)
        provenance, warnings = description["provenance"], description["warnings"]
    initial, airways = read_mask(folder / "initial.nii.gz"), read_mask(folder / "airways.nii.gz")
    return Case(initial, airways, read_links(folder), root, provenance, warnings)


def read_links(folder: Path) -> list[Link]:
    with _reading(folder / "links.json") as content:
        links = [Link(**entry) for entry in content["links"]]
        for link in links:
            _check(link)
        if len({link.id for link in links}) < len(links):
            raise ValueError("two links have the same id")
    return links


def check_replaceable(folder: Path) -> None:
    """Refuse a destination that a new run must not write to: anything but nothing, or a case nobody has reviewed."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; a case is a folder")
    _finish_update(folder)
    if (folder / "case.json").exists():
        if any(link.decision for link in read_links(folder)):
            raise InputError(
                f"{folder} holds a reviewer's decisions, which a new run would lose; choose another folder"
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
    links = ",\n".join(json.dumps(asdict(link), allow_nan=False) for link in case.links)
    with _update(folder) as staging:
        for name, volume in volumes.items():
            write_volume(volume, staging / name)
        (staging / "links.json").write_text(f'{{"links": [\n{links}\n]}}\n', encoding="utf-8")
        (staging / "case.json").write_text(json.dumps(description, indent=2) + "\n", encoding="utf-8")


@contextmanager
def _update(folder: Path) -> Iterator[Path]:
    """A folder to fill. One rename commits it, and whoever opens the case next finishes what a kill interrupted."""
    _finish_update(folder)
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
    _finish_update(folder)


def _finish_update(folder: Path) -> None:
    pending = folder / _PENDING
    if pending.is_dir():
        for path in list(pending.iterdir()):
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
    if link.label not in LABELS:
        raise ValueError(f"link {link.id} has the label {link.label!r}, expected one of {LABELS}")
    if points.ndim != 2 or points.shape[1] != 3 or len(points) < 2 or not math.isfinite(points.sum()):
        raise ValueError(f"link {link.id} needs two or more points of three numbers")
    if link.radii_mm is not None and len(link.radii_mm) != len(points):
        raise ValueError(f"link {link.id} has {len(link.radii_mm)} radii for {len(points)} points")
    if not all(0 < radius <= MAX_LINK_RADIUS_MM for radius in [link.radius_mm, *(link.radii_mm or [])]):
        raise ValueError(f"link {link.id} needs radii above 0 and up to {MAX_LINK_RADIUS_MM} mm")
