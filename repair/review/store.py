"""Keeping a review in its case folder, which other programs and older copies of the review may also write to."""

import hashlib
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from repair import case
from repair.errors import InputError
from repair.gaps.edits import Edits
from repair.gaps.link import Link
from repair.gaps.pieces import Pieces
from repair.imaging.files import write_volume
from repair.imaging.voxels import Voxels
from repair.review.session import Review

Files = Mapping[str, bytes]
_REVIEWED = ("links.json", "edits.json")


class Store:
    """Opens a review from a case's source files, and saves it to `folder`.

    When that folder cannot be written, or no longer holds this case, the review goes to one under `spare_home` whose
    name follows from the case, so that it is found again. `others` are the source files that a review does not change.
    """

    def __init__(self, sources: Files, folder: Path, spare_home: Path, spare_prefix: str) -> None:
        with tempfile.TemporaryDirectory() as temporary:
            copy = Path(temporary)
            case.write_files({name: sources[name] for name in case.SOURCES if name in sources}, copy)
            try:
                read = case.read_inputs(copy)
            except InputError as error:
                raise InputError(str(error).replace(temporary, str(folder))) from error
        self.review = Review(Pieces(read.initial), read.root, read.links, read.edits)
        self.warnings = read.warnings
        self.others = {name: data for name, data in sources.items() if name in case.SOURCES and name not in _REVIEWED}
        self._identity = _identity(sources, read.links)
        self.folder, self.spare = folder, spare_home / f"{spare_prefix}_{self._identity[:12]}"
        self.saved_in = folder
        self._seen: dict[Path, Files] = {}

    def sources(self) -> Files:
        """The case's source files as the review stands."""
        edits = self.review.assembler.edits
        files = {**self.others, "links.json": case.encode_links(self.review.links)}
        return files | {"edits.json": case.encode_edits(edits)} if edits else files

    def catch_up(self) -> int:
        """Take in what was saved by others, or after this copy was made. Gives the number of decisions that changed."""
        changed = 0
        # The folder that was written last has the last word on corrections.
        for folder in sorted(filter(os.path.isdir, (self.spare, self.folder)), key=os.path.getmtime):
            with suppress(OSError, InputError):  # `save` reports a folder that is of no use
                changed += self._take_from(folder)
        return changed

    def save(self, derived: Files | None = None) -> str | None:
        """Gives the reason if the spare folder had to be used, and raises if that failed too."""
        try:
            self._write(self.folder, derived or {})
        except (OSError, InputError) as error:
            if not self.spare.exists():
                _put(self.spare, {**self.sources(), **tree_file(self.tree())})
            self._write(self.spare, derived or {})
            return str(error)
        return None

    def tree(self) -> Voxels:
        return self.review.assembler.tree(self.review.assembly)

    def export(self, folder: Path) -> None:
        """Write the whole case. Another reviewed case there is refused."""
        files = tree_file(self.tree())
        if folder.resolve() in (self.folder.resolve(), self.spare.resolve()) and folder.exists():
            self._write(folder, files)
        else:
            case.check_replaceable(folder)
            _put(folder, {**self.sources(), **files}, (*case.OPTIONAL, *case.ANALYSIS))

    def _take_from(self, folder: Path) -> int:
        found, seen = case.read_sources(folder), self._seen.get(folder, {})
        if found and found == seen:
            return 0
        links = case.read_links(folder)
        if _identity(found, links) != self._identity:
            raise InputError(f"{folder} now holds another case")
        changed = self.review.merge(links)
        if found.get("edits.json") not in (None, seen.get("edits.json"), self.sources().get("edits.json")):
            ours, theirs = self.review.assembler.edits, case.read_edits(folder, self.review.assembler.grid.shape)
            self.review.set_edits(
                Edits(
                    np.union1d(np.setdiff1d(ours.painted, theirs.erased), theirs.painted),
                    np.union1d(np.setdiff1d(ours.erased, theirs.painted), theirs.erased),
                )
            )
        self.others |= {name: data for name, data in found.items() if name not in _REVIEWED and data != seen.get(name)}
        self._seen[folder] = found
        return changed

    def _write(self, folder: Path, derived: Files) -> None:
        before = self.review.assembly
        if not self._take_from(folder) and before.links == self.review.links:
            files = dict(derived)
        else:
            files = dict(tree_file(self.tree())) if derived else {}
        seen, sources = self._seen[folder], self.sources()
        if "edits.json" in seen:
            sources = {"edits.json": case.encode_edits(Edits()), **sources}
        changed = {name: data for name, data in sources.items() if data != seen.get(name)}
        if files or changed:
            _put(folder, files | changed, case.ANALYSIS if changed else ())
        self._seen[folder], self.saved_in = {**seen, **changed}, folder


def tree_file(tree: Voxels) -> Files:
    """It touches no review, so a thread may make it."""
    with tempfile.TemporaryDirectory() as temporary:
        path = Path(temporary) / "airways.nii.gz"
        write_volume(tree.to_mask(), path)
        return {path.name: path.read_bytes()}


def _put(folder: Path, files: Files, outdated: tuple[str, ...] = ()) -> None:
    with case.update(folder, outdated) as staging:
        case.write_files(files, staging)


def _identity(sources: Files, links: list[Link]) -> str:
    proposed = repr(sorted(link.key for link in links if not link.drawn))
    return hashlib.sha256(sources.get("initial.nii.gz", b"") + proposed.encode()).hexdigest()
