"""batch.json: the scan that each case of a batch is made from. It needs only what Slicer bundles."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from repair.case import is_case, is_reviewed, read_description, read_links, reading, searched_for_gaps
from repair.errors import InputError

FORMAT, FILE = 1, "batch.json"


@dataclass
class Manifest:
    """`scans` has a path for each case's name, and `causes` says why some have no case."""

    options: dict[str, Any]
    scans: dict[str, str] = field(default_factory=dict)
    causes: dict[str, str] = field(default_factory=dict)

    def encode(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1, sort_keys=True)


def read_manifest(folder: Path) -> Manifest:
    if not (folder / FILE).is_file():
        raise InputError(f"{folder} is not the output of `repair batch`: it has no {FILE}")
    with reading(folder / FILE) as content:
        if content["format"] != FORMAT:
            raise InputError(f"{folder} has batch format {content['format']!r}, but this RepAir reads {FORMAT}")
        manifest = Manifest(*(dict(content[key]) for key in ("options", "scans", "causes")))
        manifest.options.setdefault("deep", False)  # the first batches had no such option
        if any(Path(name).name != name or name == ".." for name in manifest.scans):
            raise ValueError("a case's name is a path")
    return manifest


def awaiting_review(folder: Path) -> list[tuple[Path, Path]]:
    """The folder and the scan of each case that has a proposed link and nobody's decision.

    A damaged case is among them, so that opening it names the damage.
    """

    def awaits(case: Path) -> bool:
        try:
            links = read_links(case) if searched_for_gaps(read_description(case)[1]) else []
            return bool(links) and not is_reviewed(case, links)
        except InputError:
            return True

    pairs = [(folder / name, Path(scan)) for name, scan in sorted(read_manifest(folder).scans.items())]
    return [(case, scan) for case, scan in pairs if is_case(case) and awaits(case)]
