"""The labelled tree and its branches, and correcting a label."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import qt

from repair.report import plots
from repair.report.wording import MEASURES, shown
from repair.results import Analysis
from repair.tree.anatomy import CENTRAL, COLOURS, LOBES, NAMES, SEGMENTS
from repair.tree.corrections import Correction
from repair.tree.labels import Labelling
from RepAirLib import widgets
from RepAirLib.canvas import Canvas, QtPen
from RepAirLib.drawing import tubes
from RepAirLib.table import Column, Table
from TreeTopologyLib.stage import Stage, labelColours
from TreeTopologyLib.tab import Tab

_COLUMNS = (
    Column("#", "The branch's number", "d"),
    Column("Label"),
    Column("Conf.", "How sure the label is", ".0%"),
    Column("Gen.", "Generation: forks since the trachea", "d"),
    Column("Length\nmm", "", ".1f"),
    Column("Lumen\nmm", "Diameter", ".1f"),
    Column("Wall\nmm", "Empty where the scan cannot resolve it", ".2f"),
    Column("Wall\n%", "The wall's share of the airway's cross-section", ".0f"),
    Column("Angle\n°", "From the parent's direction", ".0f"),
)
_SUMMARY = ("tree_length_mm", "branch_count", "pi10_mm", "lung_volume_ml", "emphysema_share")
# A field of a branch, and the values at the two ends of its scale.
_SCALES = {"Generation": ("generation", 0, 12, ""), "Diameter": ("diameter_mm", 1, 10, " mm")}


class TreeTab(Tab):
    title = "Tree"

    def __init__(self, correct: Callable[[list[Correction]], None]) -> None:
        super().__init__()
        self.selected: int | None = None
        self._correct, self._lastPoint = correct, np.zeros(3)
        self.summary, self.chosen = widgets.plainLabel(), widgets.plainLabel()
        self.chosen.setMinimumHeight(2 * self.chosen.fontMetrics().height() + 2)
        self.colouring = qt.QComboBox()
        self.colouring.addItems(["Segment", *_SCALES])
        self.colouring.connect("currentIndexChanged(int)", lambda index: self._paint())
        self._key = Canvas(self._drawKey)
        self.table = Table(_COLUMNS, self.select, 0, dict(COLOURS), downwards=False)
        self.layout.addWidget(self.summary)
        self.layout.addLayout(widgets.row(qt.QLabel("Colour by:"), self.colouring, self._key, stretch=2))
        self.layout.addWidget(self.table.widget, 1)
        self.layout.addWidget(self.chosen)
        self.buttons: dict[str, qt.QPushButton] = {}
        for names in (SEGMENTS[:10], SEGMENTS[10:], (*CENTRAL, *LOBES)):
            for name in names:
                self.buttons[name] = widgets.button(name, functools.partial(self._relabel, name), NAMES[name])
                self.buttons[name].setMinimumWidth(self.page.fontMetrics().horizontalAdvance(name) + 10)
            row = widgets.row(*(self.buttons[name] for name in names))
            row.setSpacing(2)
            self.layout.addLayout(row)
        self.forget = widgets.button("", lambda: self._correct([]))
        self.layout.addWidget(self.forget)

    def load(self, analysis: Analysis, stage: Stage) -> None:
        super().load(analysis, stage)
        measured = [
            f"{MEASURES[key][0]} {shown(key, analysis.metrics[key])}"
            for key in _SUMMARY
            if analysis.metrics[key] is not None
        ]
        self.summary.setText(f"{'. '.join(measured)}. Not found: {', '.join(analysis.labelling.missing) or 'none'}.")
        rows = {
            b.branch: (
                b.branch,
                b.label,
                b.confidence,
                b.generation,
                b.length_mm,
                b.diameter_mm,
                b.wall_thickness_mm,
                b.wall_area_percent,
                b.angle_deg,
            )
            for b in analysis.branches
        }
        self.table.show(rows, sort=True)
        distances = np.linalg.norm(analysis.tree.points - self._lastPoint, axis=1)
        self.selected = (
            int(analysis.tree.branch_of[distances.argmin()])
            if self.selected is not None and distances.min() < 1
            else None
        )
        count = len(stage.subject.corrections)
        self.forget.setText(f"Forget my {count} correction{'s' * (count > 1)}")
        self.forget.setVisible(count > 0)

    def preview(self, labelling: Labelling) -> None:
        """New labels on the same tree, while all that follows from them is still being computed."""
        branches = [
            replace(branch, label=label, confidence=labelling.confidences[label])
            for branch, label in zip(self.analysis.branches, labelling.labels, strict=True)
        ]
        self.load(replace(self.analysis, labelling=labelling, branches=branches), self.stage)
        if self.page.visible:
            self.activate()

    def activate(self) -> None:
        self.stage.showTree()
        self._paint()
        self.select(self.selected, jump=False)

    def select(self, branch: int | None, jump: bool = True) -> None:
        self.selected, tree = branch, self.analysis.tree
        self.table.select(branch)
        for button in self.buttons.values():
            button.setEnabled(branch is not None)
        if branch is None:
            self.chosen.setText("To correct a label, click the branch in a view or in the table, and then its name.")
            self.stage.draw("selection", [], "#FFFFFF")
            return
        path, label = tree.path(branch), self.analysis.labelling.labels[branch]
        self._lastPoint = tree.points[path[len(path) // 2]]
        self.chosen.setText(f"Branch {branch} is {label}, the {NAMES[label]}. If not, click its name:")
        sleeve = [tubes(tree.points[path][None], tree.radii[path] + 0.9)] if len(path) > 1 else []
        self.stage.draw("selection", sleeve, "#FFFFFF", inSlices=True)
        if jump:
            self.stage.jumpTo(self._lastPoint)

    def _relabel(self, label: str) -> None:
        """A new word on a branch replaces those on it, and those on its line that contradict it."""
        assert self.selected is not None
        tree, kept = self.analysis.tree, []
        line = {*tree.lineage(self.selected), *np.r_[tree.branches_from(self.selected)].tolist()}
        for earlier in self.stage.subject.corrections:
            branch = tree.nearest_branch(np.array(earlier.point))
            if branch != self.selected and not (branch in line and label in SEGMENTS and earlier.label in SEGMENTS):
                kept.append(earlier)
        self._correct([*kept, Correction(self._lastPoint.tolist(), label)])

    def _paint(self) -> None:
        tree = self.analysis.tree
        if scale := _SCALES.get(self.colouring.currentText):
            field, low, high, _ = scale
            values = np.array([getattr(branch, field) for branch in self.analysis.branches])
            self.stage.tree.paint(plots.ramp((values - low) / (high - low))[tree.branch_of])
        else:
            self.stage.tree.paint(labelColours(tree, self.analysis.labelling.labels))
        self._key.update()

    def _drawKey(self, pen: QtPen) -> None:
        middle = pen.height / 2
        if scale := _SCALES.get(self.colouring.currentText):
            _, low, high, unit = scale
            width = pen.width - pen.text_width(f"{low}  {high}+{unit}  ") - 16
            plots.ramp_key(pen, (20, middle - 6, width, 12), f"{low}", f"{high}+{unit}")
            return
        for place, name in enumerate(SEGMENTS[:10]):
            left = 4 + place * (pen.width - 14) / 10
            pen.fill((left, middle - 5, 10, 10), COLOURS[name])
            pen.text(left + 12, middle, name[1:])
