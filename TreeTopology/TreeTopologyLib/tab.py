"""What the tabs have in common."""

from collections.abc import Callable
from typing import Any

import qt

from repair.results import Analysis
from RepAirLib import widgets
from RepAirLib.canvas import Canvas, QtPen
from TreeTopologyLib.stage import Stage, labelColours


class Tab:
    """`load` gives it results. It may draw on the stage from `activate` until another tab's."""

    title = ""
    analysis: Analysis
    stage: Stage

    def __init__(self) -> None:
        self.page = qt.QWidget()
        self.layout = qt.QVBoxLayout(self.page)
        self.layout.setContentsMargins(4, 6, 4, 4)
        self.plots: dict[str, Canvas] = {}
        self.loaded = False

    def load(self, analysis: Analysis, stage: Stage) -> None:
        self.analysis, self.stage, self.loaded = analysis, stage, True

    def activate(self) -> None:
        """By default, the tree in the colours of its labels."""
        self.stage.showTree()
        self.stage.tree.paint(labelColours(self.analysis.tree, self.analysis.labelling.labels))

    def hasResults(self) -> bool:
        """Whether its plots are worth exporting."""
        return True

    def addPlot(
        self,
        name: str,
        draw: Callable[[QtPen], Any],
        picked: Callable[[Any], None] | None,
        reading: str,
        stretch: int = 1,
    ) -> qt.QLabel:
        """`name` is that of its exported picture. Gives the label that says how to read it."""
        self.plots[name] = canvas = Canvas(lambda pen: draw(pen) if self.loaded else None, picked)
        canvas.setMinimumHeight(150)
        label = widgets.plainLabel(reading)
        label.setStyleSheet("QLabel { font-style: italic; }")
        self.layout.addWidget(canvas, stretch)
        self.layout.addWidget(label)
        return label

    def repaint(self) -> None:
        for canvas in self.plots.values():
            canvas.update()
