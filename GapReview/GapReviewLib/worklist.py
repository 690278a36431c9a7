"""Stepping through the cases of a batch that nobody has reviewed."""

import functools
from collections.abc import Callable
from pathlib import Path

import qt
import slicer

from repair.cohort.manifest import awaiting_review
from repair.imaging.files import Scan, read_scan
from RepAirLib import cases, views, widgets
from RepAirLib.background import EXPECTED, Background, explain
from RepAirLib.case import SceneCase
from RepAirLib.keys import Keys


class Worklist:
    """It keeps one of its cases in the scene at a time. `opened` is called with each."""

    def __init__(self, keys: Keys, opened: Callable[[SceneCase], None]) -> None:
        self._waiting: list[tuple[Path, Path]] = []
        self._place, self._opened, self._background = -1, opened, Background()
        self._volumeNode: slicer.vtkMRMLVolumeNode | None = None
        self._case: SceneCase | None = None
        self.open = widgets.button("Batch…", self._onOpen, "Review the unreviewed cases that `repair batch` made.")
        self.previous = widgets.button("Previous case", functools.partial(self._step, -1))
        self.next = keys.button("Next case", ["C"], functools.partial(self._step, 1))
        self.where, self.message = widgets.plainLabel(), widgets.Message()
        self.where.setMinimumWidth(100)
        self.layout = qt.QVBoxLayout()
        self.layout.addLayout(widgets.row(self.where, self.previous, self.next, stretch=0))
        self.layout.addWidget(self.message.label)
        self._refresh()

    def forget(self, case: SceneCase) -> None:
        """For a case that is leaving the scene."""
        if case is self._case:
            self._case = self._volumeNode = None

    def stop(self) -> None:
        self._background.forget()

    def _onOpen(self) -> None:
        if folder := widgets.askFolder("The folder of a batch's cases"):
            self.message.show("Looking for unreviewed cases…")
            self._background.run(lambda: awaiting_review(folder), self._begin, self.message.warn)

    def _begin(self, waiting: list[tuple[Path, Path]]) -> None:
        self._waiting, self._place = waiting, -1
        self._refresh()
        self.message.show("No case of this batch awaits review. Those made from a mask alone never do." * (not waiting))
        self._step(1)

    def _step(self, step: int) -> None:
        if 0 <= self._place + step < len(self._waiting) and self._putAway():
            self._place += step
            self._refresh()
            self.message.show("Reading the scan…")
            folder, scan = self._waiting[self._place]
            self.stop()
            self._background.run(lambda: read_scan(scan), functools.partial(self._show, folder), self.message.warn)

    def _putAway(self) -> bool:
        """A case stays in the scene if it holds what its folder does not: an unsaved review, or the user's segments."""
        case, leaving = self._case, [self._volumeNode]
        if case:
            try:
                case.refresh()
            except EXPECTED as error:
                self.message.warn(explain(error))
                return False
            if case.unsaved:
                self.message.warn("This case is not saved, so the list waits.")
                return False
            leaving = [] if case.segments.hasOthers() else [case.segments.node, *leaving]
        self._case = self._volumeNode = None
        for node in leaving:
            if node and node.GetScene():
                slicer.mrmlScene.RemoveNode(node)
        return True

    def _show(self, folder: Path, scan: Scan) -> None:
        name = slicer.mrmlScene.GenerateUniqueName(folder.name)
        self._volumeNode = volumeNode = slicer.util.addVolumeFromArray(scan.ct.array, scan.ct.affine, name)

        def opened(case: SceneCase) -> None:
            self._case = case
            self.message.show("")
            views.showScan(volumeNode, fit=True)
            self._opened(case)

        def failed(cause: str) -> None:
            if volumeNode is self._volumeNode:  # or the user has gone on
                self.message.warn(cause)

        cases.sceneCases().openFolder(folder, volumeNode, opened, failed)

    def _refresh(self) -> None:
        place, count = self._place, len(self._waiting)
        self.where.setText(f"{place + 1} of {count}: {self._waiting[place][0].name}" if place >= 0 else "")
        for widget in (self.where, self.previous, self.next):
            widget.setVisible(count > 0)
        self.previous.setEnabled(place > 0)
        self.next.setEnabled(place + 1 < count)
