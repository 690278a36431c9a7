"""What a cohort needs of each case."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repair import pipeline
from repair.case import read_description, read_summary
from repair.cohort.clinical import HEIGHT, Record
from repair.cohort.naming import Phase, phase_in
from repair.errors import InputError
from repair.results import Summary


@dataclass(frozen=True, eq=False)
class Member:
    """`source` says how its mask was made. `record` is its row of the clinical table."""

    name: str
    source: str
    summary: Summary
    record: Record | None

    @property
    def phase(self) -> Phase:
        """Chest CT is taken at inspiration unless something says otherwise."""
        return (self.record and self.record.phase) or phase_in(self.name) or "inspiration"

    @property
    def group(self) -> str | None:
        return self.record.group if self.record else None

    def number(self, column: str) -> float | None:
        return self.record.numbers.get(column) if self.record else None

    def measure(self, key: str, per_height: bool = False) -> float | None:
        value, height = self.summary.metrics.get(key), self.number(HEIGHT) if per_height else 1
        return None if value is None or height is None else value / height


def read_members(
    cases: Mapping[str, Path], records: Mapping[str, Record], progress: Callable[[float], None]
) -> tuple[list[Member], dict[str, str]]:
    """Also why each other case could not be read. A case whose review took its analysis away is analysed again."""
    members, unread = [], {}
    for done, (name, folder) in enumerate(cases.items(), 1):
        try:
            provenance, summary = read_description(folder)[1], read_summary(folder)
            if summary is None:
                pipeline.analyze(folder)
                summary = read_summary(folder)
        except (InputError, OSError) as error:
            unread[name] = str(error)
        else:
            assert summary
            members.append(Member(name, _source(provenance), summary, records.get(name)))
        progress(done / len(cases))
    return members, unread


def _source(provenance: Mapping[str, Any]) -> str:
    if not (model := provenance.get("model")):
        return "a given mask"
    deep = " with the deep setting" if provenance["settings"].get("deep") else ""
    return f"the model {model['name']} ({model['sha256'][:8]}){deep}"


def repeats(members: list[Member]) -> dict[str, str]:
    """Each later scan of one subject in one phase, with the name of the first. Tests need independent subjects."""
    first: dict[object, str] = {}
    firsts = {m.name: first.setdefault((m.record.line, m.phase), m.name) for m in members if m.record}
    return {name: other for name, other in firsts.items() if name != other}
