"""The two lists of the panel: links to review, and obstructions as findings."""

from collections.abc import Callable
from typing import Any

import qt

from repair.gaps.link import LABELS, Link
from repair.review.findings import list_findings, write_findings
from repair.review.session import Review
from RepAirLib import colours, widgets
from RepAirLib.background import explain
from RepAirLib.case import SceneCase
from RepAirLib.table import Column, Table

_SWATCHES = {**colours.CLASSES, **colours.DECISIONS, "in tree": colours.TREE, "left out": colours.FRAGMENTS}
_NUMBER = Column("#", "The link's number in the case", "d")
_LINK_COLUMNS = (
    _NUMBER,
    Column("Class", "The classifier's label"),
    Column("Conf.", "The classifier's confidence in its label", ".0%"),
    Column("Length\nmm", "The length of the link", ".1f"),
    Column("Ø\nmm", "Calibre: the diameter of the lumen", ".1f"),
    Column("At stake\nmm", "The length of airway that hangs from the link", ".0f"),
    Column(
        "Risk", "The length at stake times the doubt: the airway, in mm, expected to be wrong if nobody looks", ".1f"
    ),
    Column("State", "Your decision, or else whether the link is in the tree for now"),
)
_FINDING_COLUMNS = (
    _NUMBER,
    Column("Place\nmm from mid-trachea"),
    Column("Length\nmm", "The dense stretch of the link, at half its peak above air", ".1f"),
    Column("Mean\nHU", "Along that stretch. Blur lowers it in a small plug.", "d"),
    Column("Beyond\nmm", "The length of airway beyond the obstruction", ".0f"),
    Column("State"),
)
_STATES: dict[str, Callable[[Link], bool]] = {
    "All links": lambda link: True,
    "Undecided": lambda link: link.decision is None,
    "Accepted": lambda link: link.decision == "accepted",
    "Rejected": lambda link: link.decision == "rejected",
}


class LinkList:
    def __init__(self, picked: Callable[[int], None], filtered: Callable[[], None]) -> None:
        self.table = Table(_LINK_COLUMNS, picked, 6, _SWATCHES)
        self.state, self.label = widgets.narrowCombo(), widgets.narrowCombo()
        self.state.addItems(list(_STATES))
        self.label.addItems(["All classes", *LABELS])
        self.page = qt.QWidget()
        self.layout = qt.QVBoxLayout(self.page)
        self.layout.setContentsMargins(2, 4, 2, 2)
        self.layout.addLayout(widgets.row(self.state, self.label))
        self.layout.addWidget(self.table.widget)
        for combo in (self.state, self.label):
            combo.connect("currentIndexChanged(int)", lambda index: filtered())

    def show(self, review: Review | None, sort: bool) -> list[Link]:
        """Gives the links that pass the filters."""
        if review is None:
            self.table.show({})
            return []
        passes, label = _STATES[self.state.currentText], self.label.currentText
        links = [link for link in review.offered() if passes(link) and (label not in LABELS or label == link.label)]
        self.table.show({link.id: _cells(link, review) for link in links}, sort)
        return links


def _cells(link: Link, review: Review) -> tuple[Any, ...]:
    undecided = "in tree" if link.applied else "left out" if link.first_choice else "runner-up"
    return (
        link.id,
        "drawn" if link.drawn else link.label,
        None if link.drawn else link.confidence,
        link.length_mm,
        2 * link.radius_mm,
        review.stakes_mm[link.id],
        review.priority(link),
        link.decision or undecided,
    )


class FindingList:
    def __init__(self, picked: Callable[[int], None], message: widgets.Message) -> None:
        self._case: SceneCase | None = None
        self._message = message
        self.table = Table(_FINDING_COLUMNS, picked, 4, _SWATCHES)
        self.export = widgets.button("Export findings…", self._onExport)
        self.page = qt.QWidget()
        layout = qt.QVBoxLayout(self.page)
        layout.setContentsMargins(2, 4, 2, 2)
        layout.addWidget(widgets.plainLabel("Candidate mucus plugs: places to look, not diagnoses."))
        layout.addWidget(self.table.widget)
        layout.addWidget(self.export)

    def show(self, case: SceneCase | None, sort: bool) -> None:
        self._case = case
        found = list_findings(case.review, case.ct) if case else []
        self.table.show(
            {f.link: (f.link, f.place, f.length_mm, f.mean_hu, f.airway_beyond_mm, f.decision) for f in found}, sort
        )

    def _onExport(self) -> None:
        if self._case and (path := widgets.askFile("Export the findings", "findings.csv", "CSV (*.csv)")):
            try:
                write_findings(list_findings(self._case.review, self._case.ct), path)
            except OSError as error:
                self._message.warn(explain(error))
            else:
                self._message.show(f"The findings are in {path}.")
