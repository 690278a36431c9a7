"""Finding scans and cases under folders, and naming them after their paths."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from repair.case import is_case
from repair.errors import InputError
from repair.imaging.dicom import is_dicom
from repair.imaging.files import read_middle_slice

_VOLUMES = (".nii", ".nii.gz", ".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")
_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".7z")


@dataclass(frozen=True)
class Found:
    """A `refusal` says why it cannot be run as it is."""

    name: str
    path: Path
    refusal: str = ""


def without_suffix(name: str) -> str:
    """
    >>> without_suffix("007.v2.NII.GZ"), without_suffix("1.3.6")
    ('007.v2', '1.3.6')
    """
    return next((name[: -len(end)] for end in _VOLUMES + _ARCHIVES if name.lower().endswith(end)), name)


def find_scans(root: Path) -> list[Found]:
    """Every volume file, and every folder with DICOM files of its own. What lies in a case is no scan."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder; `repair run` takes a single scan")
    found, series, root = [], set(), _absolute(root)

    def add(path: Path, refusal: str = "") -> None:
        found.append(Found(without_suffix("_".join(path.relative_to(root).parts) or root.name), path, refusal))

    for folder, names in _walk(root):
        if "case.json" in names:
            continue
        others = []
        for name in names:
            if name.lower().endswith(_VOLUMES):
                add(folder / name)
            elif name.lower().endswith(_ARCHIVES):
                if not (folder / without_suffix(name)).is_dir():
                    add(folder / name, "" if name.lower().endswith(".zip") else "it is an archive: unpack it first")
            elif name.upper() != "DICOMDIR":
                others.append(folder / name)
        if any(path.is_file() and os.access(path, os.R_OK) and is_dicom(path) for path in others):
            series.add(folder)
    # A DICOM folder is read with its sub-folders, so this one would stand for another's series.
    outer = {parent for folder in series for parent in folder.parents}
    for folder in series:
        add(folder, "its DICOM files lie beside folders of others: give them one of their own" * (folder in outer))
    if not found:
        raise InputError(f"{root} holds no DICOM series, and no NIfTI, NRRD or MHA file")
    return sorted(found, key=lambda scan: (scan.name, scan.path))


def find_cases(roots: Iterable[Path]) -> dict[str, Path]:
    """By name. Cases of one name also get those of the folders above them."""
    folders: dict[Path, Path] = {}
    for root in roots:
        if not root.exists():
            raise InputError(f"{root} does not exist")
        folders |= {folder.resolve(): folder for folder, _ in _walk(root) if is_case(folder)}
    if not folders:
        raise InputError("no case was found there; `repair batch` makes cases of scans")
    named, waiting = dict[str, Path](), list(map(_absolute, folders.values()))
    for depth in range(1, max(len(folder.parts) for folder in waiting) + 1):
        sharing: dict[str, list[Path]] = {}
        for folder in waiting:
            sharing.setdefault("_".join(folder.parts[-depth:]), []).append(folder)
        unique = {name: own[0] for name, own in sharing.items() if len(own) == 1 and name not in named}
        named, waiting = named | unique, [folder for name in sharing.keys() - unique for folder in sharing[name]]
    return dict(sorted(named.items()))


def is_mask(path: Path) -> bool:
    """By its middle slice, in which a CT has air or fat below 0, and a mask is mostly empty."""
    try:
        values = read_middle_slice(path)
    except InputError:
        return False  # reading it as a scan will name the cause
    return bool(not (values < -50).any() and (values > 0.5).mean() < 0.5)


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - resolving would give a link its target's name


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder once, with its files' names, through links but not into hidden folders or below a case."""
    seen = set()
    for folder, inner, names in os.walk(root, followlinks=True):
        again = Path(folder).resolve() in seen
        seen.add(Path(folder).resolve())
        inner[:] = [] if again or "case.json" in names else sorted(name for name in inner if not name.startswith("."))
        if not again:
            yield Path(folder), sorted(name for name in names if not name.startswith("."))
