"""Settling links one after another, from the keyboard."""

import functools
from collections.abc import Callable

import numpy as np
import qt

from GapReviewLib.evidence import Evidence
from GapReviewLib.lists import FindingList, LinkList
from GapReviewLib.overlay import Overlay
from GapReviewLib.worklist import Worklist
from repair.errors import InputError
from repair.gaps.link import Decision, Link
from repair.review.drawing import snap
from repair.review.session import Review
from RepAirLib import cases, views, widgets
from RepAirLib.background import explain
from RepAirLib.case import SceneCase
from RepAirLib.exporter import Exporter
from RepAirLib.keys import Keys

_NO_CASE = "There is no case in the scene. Segment a CT, or open a case, in RepAir Segment; or open a batch here."


class ReviewPanel:
    def __init__(self, layout: qt.QVBoxLayout) -> None:
        self.case: SceneCase | None = None
        self.overlay: Overlay | None = None
        self.selected: int | None = None
        self._shown = False
        self._drawnEnds: list[np.ndarray] | None = None
        self._clicks = views.Clicks(self._onClick)
        self._keys = Keys(lambda: self.case is not None)

        self.selector = widgets.nodeSelector(cases.NODE_CLASS, lambda: widgets.whenSettled(self._openChosen))
        self.export = widgets.button("Export…", self._onExport, "Write the whole case to a folder.")
        self.progress, self.title = widgets.plainLabel(), widgets.plainLabel()
        self.title.setStyleSheet("QLabel { font-weight: bold; }")
        self.message, self.trouble, self.evidence = widgets.Message(), widgets.Message(), Evidence()
        self.exporter = Exporter(self.message)
        self.accept = self._keys.button("Accept", ["A"], functools.partial(self._decide, "accepted"))
        self.reject = self._keys.button("Reject", ["R"], functools.partial(self._decide, "rejected"))
        self.previous = self._keys.button("Back", ["P"], functools.partial(self._move, -1), repeats=True)
        self.next = self._keys.button("Next", ["N"], functools.partial(self._move, 1), repeats=True)
        self.undo = self._keys.button("Undo", ["Z", "Ctrl+Z"], functools.partial(self._retrace, Review.undo))
        self.redo = self._keys.button(
            "Redo", ["Y", "Ctrl+Y", "Ctrl+Shift+Z"], functools.partial(self._retrace, Review.redo)
        )
        self.hide = self._keys.button("Hide", ["H"], self._toggleOverlay)
        self.draw = self._keys.button("Draw a link", ["D"], lambda: self._setDrawing(self._drawnEnds is None))
        self._keys.bind("Esc", lambda: self._setDrawing(False))
        self.hide.setToolTip("Hide all that is drawn over the CT in the slice views.")
        for button in (self.accept, self.reject):
            button.setMinimumHeight(34)
        for button in (self.hide, self.draw):
            button.setCheckable(True)

        self.links = LinkList(self.select, lambda: self._refresh(sort=True))
        self.findings = FindingList(self.select, self.message)
        self.confident = widgets.button("", self._acceptConfident, "Airway links only. One undo takes them all back.")
        self.threshold = qt.QComboBox()  # a box to type in would swallow the keys
        for percent in (99, 95, 90, 80):
            self.threshold.addItem(f"≥ {percent}%", percent)
        self.threshold.setCurrentIndex(1)
        self.threshold.connect("currentIndexChanged(int)", lambda index: self._refreshButtons())
        self.links.layout.addLayout(widgets.row(self.confident, self.threshold, self.draw, stretch=0))
        self.tabs = qt.QTabWidget()
        self.tabs.addTab(self.links.page, "Links")
        self.tabs.addTab(self.findings.page, "Obstructions")
        self.tabs.connect("currentChanged(int)", lambda index: self.findings.show(self.case, sort=True))

        self.worklist = Worklist(self._keys, lambda case: self.selector.setCurrentNode(case.node))
        layout.addLayout(widgets.row(qt.QLabel("Case:"), self.selector, self.worklist.open, self.export, stretch=1))
        layout.addLayout(self.worklist.layout)
        for widget in (self.trouble.label, self.progress, self.title, self.evidence.canvas):
            layout.addWidget(widget)
        layout.addLayout(widgets.row(self.accept, self.reject))
        layout.addLayout(widgets.row(self.previous, self.next, self.undo, self.redo, self.hide))
        layout.addWidget(self.message.label)
        self.message.keepRoom(2)  # so that the table does not jump under the pointer
        layout.addWidget(self.tabs, 1)
        cases.sceneCases().closing.append(self._onCaseClosing)
        self._refresh()

    def enter(self) -> None:
        if current := cases.sceneCases().current:
            self.selector.setCurrentNode(current)
        self._setShown(True)
        self._openChosen()

    def exit(self) -> None:
        self._setShown(False)
        self._release()

    def cleanup(self) -> None:
        self.exit()
        cases.sceneCases().closing.remove(self._onCaseClosing)
        self._keys.remove()
        self.worklist.stop()
        self.exporter.worker.stop()

    def select(self, number: int | None) -> None:
        self.selected = number
        link = self._link()
        for table in (self.links.table, self.findings.table):
            table.select(number)
        if self.overlay:
            self.overlay.select(link)
            if link:
                self.overlay.turnViewsTo(link)
        self.evidence.show(self.case, link)
        self._refreshButtons()

    def _setShown(self, shown: bool) -> None:
        self._shown = shown
        self._clicks.setOn(shown)
        self._keys.setOn(shown)

    def _openChosen(self) -> None:
        node = self.selector.currentNode()
        if not self._shown or (self.case and self.case.node is node):
            return
        self._release()
        self.message.show("Opening the case…" if node else _NO_CASE)
        if node:
            cases.sceneCases().openNode(node, self._take, self.message.warn)

    def _take(self, case: SceneCase) -> None:
        if not self._shown or self.case or case.node is not self.selector.currentNode():
            return
        try:
            case.refresh()
        except InputError as error:
            self.message.warn(explain(error))
            return
        self.case, self.overlay = case, Overlay(case)
        case.listeners.append(self._refresh)
        views.showScan(case.volumeNode)
        self._refresh(sort=True)
        self.message.show(case.takeNotices())
        self.select(case.selected if case.selected in self.links.table.keys else self._nextUndecided(None))
        self.links.table.widget.setFocus()

    def _release(self) -> None:
        if self.case and self.overlay:
            self._setDrawing(False)
            self.case.selected = self.selected
            self.case.listeners.remove(self._refresh)
            self.overlay.remove()
        self.case = self.overlay = None
        self.select(None)
        self._refresh()

    def _onCaseClosing(self, case: SceneCase) -> None:
        self.worklist.forget(case)
        if case is self.case:
            self._release()
            self.message.show(_NO_CASE)

    def _link(self) -> Link | None:
        return next((link for link in self.case.review.links if link.id == self.selected), None) if self.case else None

    def _listed(self) -> list[int]:
        return (self.findings if self.tabs.currentIndex else self.links).table.keys

    def _nextUndecided(self, after: int | None, keys: list[int] | None = None) -> int | None:
        """Going round the list that is shown, or `keys`. If all are decided, the selection stays."""
        assert self.case
        keys = keys or self._listed()
        start = keys.index(after) + 1 if after in keys else 0
        waiting = {link.id for link in self.case.review.offered() if link.decision is None}
        stay = after if after is not None else next(iter(keys), None)
        return next((key for key in keys[start:] + keys[:start] if key in waiting), stay)

    def _move(self, step: int) -> None:
        if keys := self._listed():
            place = keys.index(self.selected) + step if self.selected in keys else 0
            self.message.show("")
            self.select(keys[place % len(keys)])

    def _change(self, change: Callable[[Review], str]) -> bool:
        """`change` gives a sentence on what it did; what that did to the tree is added."""
        assert self.case
        try:
            with self.case.changing():
                before = self.case.review.length_mm
                said = change(self.case.review)
        except InputError as error:
            self.message.warn(explain(error))
            return False
        gained = self.case.review.length_mm - before
        effect = f"{gained:.0f} mm joined the tree." if gained > 0 else f"{-gained:.0f} mm is stranded, in yellow."
        self.message.show(" ".join(filter(None, [self.case.takeNotices(), said, effect * (abs(gained) >= 0.5)])))
        return True

    def _decide(self, decision: Decision) -> None:
        link, keys = self._link(), self._listed()
        if link is None or self.case is None:
            return
        review = self.case.review

        def decide(review: Review) -> str:
            review.decide({link.id: decision})
            return f"Link {link.id} {decision}."

        if not self._change(decide):
            return
        apart = decision == "rejected" and not review.assembly.joined[list(review.assembler.ends(link))].all()
        if apart and (other := review.runner_up(link)):
            self.message.show(f"{self.message.label.text} Now showing its runner-up, link {other.id}.")
            self.select(other.id)
        elif apart and link.applied:
            self.message.show(f"{self.message.label.text} It has no runner-up: D draws a link, N goes on.")
        else:
            self.select(self._nextUndecided(link.id, keys))

    def _acceptConfident(self) -> None:
        def accept(review: Review) -> str:
            decisions = review.confident(self.threshold.currentData / 100)
            review.decide(decisions)
            return f"{len(decisions)} links accepted."

        if self._change(accept) and (link := self._link()) and link.decision:
            self.select(self._nextUndecided(link.id))

    def _retrace(self, step: Callable[[Review], list[int]]) -> None:
        changed: list[int] = []

        def retrace(review: Review) -> str:
            changed.extend(step(review))
            if len(changed) == 1:
                return f"Link {changed[0]} is {review.link(changed[0]).decision or 'undecided'} again."
            return f"{len(changed)} decisions changed back." if changed else "There is no step to take."

        if self._change(retrace) and len(changed) == 1 and self.case:
            link = self.case.review.link(changed[0])
            self.select(self._nextUndecided(None) if link.drawn and not link.decision else link.id)

    def _toggleOverlay(self) -> None:
        assert self.overlay
        self.overlay.setVisible(not self.overlay.visible)
        self._refreshButtons()

    def _setDrawing(self, drawing: bool) -> None:
        if drawing or self._drawnEnds is not None:
            self.message.show("Click one end of the gap, in any view. Esc cancels." * drawing)
        self._drawnEnds = [] if drawing else None
        if self.overlay:
            self.overlay.select(self._link())
        self._refreshButtons()

    def _onClick(self, click: views.Click) -> None:
        if self.case is None or self.overlay is None:
            return
        if self._drawnEnds is None:
            if (link := self.overlay.linkAt(click)) and link.id != self.selected:
                self.select(link.id)
            return
        try:
            if (point := self.overlay.pointAt(click)) is None:
                raise InputError("there is no airway there")
            self.overlay.mark(snap(point, self.case.review.assembler, self.case.review.lines)[0])
        except InputError as error:
            self.message.warn(f"{explain(error)} Click again, or press Esc.")
            return
        ends = self._drawnEnds = [*self._drawnEnds, point]
        self.message.show("Now click the other end.")
        if len(ends) == 2:
            self._setDrawing(False)
            drawn: list[int] = []

            def draw(review: Review) -> str:
                drawn.append(review.draw(*ends))
                return f"Link {drawn[0]} drawn and accepted."

            if self._change(draw):
                self.select(drawn[0])

    def _onExport(self) -> None:
        assert self.case
        self.exporter.export(self.case)

    def _refresh(self, sort: bool = False) -> None:
        case = self.case
        links = self.links.show(case.review if case else None, sort)
        self.findings.show(case if self.tabs.currentIndex else None, sort)
        self.trouble.warn(case.trouble if case else "")
        self.progress.setText(_progress(case.review) if case else "")
        if self.overlay:
            self.overlay.show(links)
            self.overlay.select(self._link())
        self._refreshButtons()

    def _refreshButtons(self) -> None:
        review, link = self.case.review if self.case else None, self._link()
        confident = len(review.confident(self.threshold.currentData / 100)) if review else 0
        self.confident.setText(f"Accept all confident ({confident})")
        self.title.setText(_title(link, review) if link and review else "")
        self.draw.setChecked(self._drawnEnds is not None)
        self.hide.setChecked(bool(self.overlay and not self.overlay.visible))
        for widget in (self.export, self.previous, self.next, self.hide, self.draw, self.tabs):
            widget.setEnabled(review is not None)
        self.accept.setEnabled(link is not None)
        self.reject.setEnabled(link is not None)
        self.confident.setEnabled(confident > 0)
        self.undo.setEnabled(bool(review and review.can_undo()))
        self.redo.setEnabled(bool(review and review.can_redo()))


def _progress(review: Review) -> str:
    proposed = [link for link in review.links if link.first_choice]
    decided, gained = sum(link.decision is not None for link in proposed), review.length_mm - review.unrepaired_mm
    return f"{decided} of {len(proposed)} decided. Tree: about {review.length_mm:,.0f} mm, {gained:,.0f} from links."


def _title(link: Link, review: Review) -> str:
    kind = "drawn" if link.drawn else link.label if link.first_choice else f"runner-up to {link.alternative_to}"
    state = f", {link.decision}" if link.decision else ""
    return f"Link {link.id}: {kind}{state}. {review.stakes_mm[link.id]:.0f} mm at stake."
