"""The two barcodes that come from thickening: loops between branches, and cavities in the lung."""

import numpy as np
import qt

from repair.report import plots
from repair.results import Analysis
from repair.topology.bars import Barcode
from RepAirLib import widgets
from RepAirLib.drawing import balls, tubes
from TreeTopologyLib.stage import PLAIN, Stage, asBytes
from TreeTopologyLib.tab import Tab

_STEPS_A_MM = 10


class ThickeningTab(Tab):
    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind, self.title = kind, kind.capitalize()
        self.chosen: int | None = None
        self.summary, self.bar, self._radius = widgets.plainLabel(), widgets.plainLabel(), qt.QLabel()
        self._radius.setMinimumWidth(self._radius.fontMetrics().horizontalAdvance("as segmented"))
        self.radius = widgets.slider(0, 1, self._onRadius)
        self.layout.addWidget(self.summary)
        self.layout.addLayout(widgets.row(qt.QLabel("Thicken to:"), self.radius, self._radius, stretch=1))
        self.addPlot(
            f"{kind}-barcode",
            lambda pen: plots.barcode_plot(pen, self.barcode, kind, self.chosen, self._radiusMm()),
            self.choose,
            plots.HOW_TO_READ[kind],
        )
        self.addPlot(
            f"{kind}-diagram",
            lambda pen: plots.diagram_plot(pen, self.barcode, self.chosen),
            self.choose,
            plots.HOW_TO_READ["diagram"],
        )
        self.bar.setStyleSheet("QLabel { font-weight: bold; }")
        self.bar.setMinimumHeight(2 * self.bar.fontMetrics().height())
        self.layout.addWidget(self.bar)

    @property
    def barcode(self) -> Barcode:
        return self.analysis.barcodes[self.kind]

    def load(self, analysis: Analysis, stage: Stage) -> None:
        self.loaded, self.chosen = False, None
        self.radius.setValue(0)
        super().load(analysis, stage)
        self.radius.setRange(0, int(plots.reach_mm(self.barcode) * _STEPS_A_MM))
        total = f"Branch-to-branch proximity, the sum of all bars: {self.barcode.total_mm:.1f} mm."
        self.summary.setText(analysis.about_cavity() if self.kind == "cavity" else total)

    def activate(self) -> None:
        self._onRadius()
        self.choose(self.chosen)

    def choose(self, bar: int | None) -> None:
        self.chosen, tree, labels = bar, self.analysis.tree, self.analysis.labelling.labels
        lit, marks, text = None, [], "Click a bar or a dot to see where it is."
        if bar is not None:
            (birth, death), place = self.barcode.bars[bar], self.barcode.places[bar]
            if self.barcode.ends is None:
                near = np.linalg.norm(tree.points - place, axis=1) - tree.radii < death + (
                    self.analysis.cavity_error_mm or 1
                )
                lit, marks = (
                    np.flatnonzero(np.isin(tree.branch_of, tree.branch_of[near])),
                    [balls(place[None], death, 28)],
                )
                beside = ", ".join(sorted({labels[branch] for branch in tree.branch_of[near]})) or "no airway"
                text = f"A pocket of {death:.1f} mm radius, closed off from {birth:.1f} mm on. It borders {beside}."
            else:
                ends = self.barcode.ends[bar]
                lit, marks = tree.route(*ends), [tubes(tree.points[ends][None], np.array(0.6))]
                first, second = (labels[branch] for branch in tree.branch_of[ends])
                text = f"Branches of {first} and {second} touch at a radius of {birth:.1f} mm; "
                text += f"their loop fills in at {death:.1f} mm."
            self.stage.jumpTo(place)
        self.bar.setText(text)
        self.stage.tree.paint(asBytes(PLAIN), lit)
        self.stage.draw("bar", marks, plots.BAR, 0.45 if self.kind == "cavity" else 1, inSlices=True)
        self.repaint()

    def _radiusMm(self) -> float | None:
        return self.radius.value / _STEPS_A_MM or None

    def _onRadius(self) -> None:
        if self.loaded:
            radius = self._radiusMm()
            self._radius.setText(f"{radius:.1f} mm" if radius else "as segmented")
            self.stage.showTree(radius)
            self.repaint()
