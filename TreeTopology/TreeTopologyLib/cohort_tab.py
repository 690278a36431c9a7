"""The patient's measures as percentiles of the atlas's cohort."""

from repair.report import plots
from repair.results import Analysis
from RepAirLib import widgets
from RepAirLib.canvas import QtPen
from TreeTopologyLib.stage import Stage
from TreeTopologyLib.tab import Tab

_NO_MEASURES = "This atlas holds no measures. Make your own with `repair cohort`, and load it under Placement."


class CohortTab(Tab):
    title = "Cohort"

    def __init__(self) -> None:
        super().__init__()
        self.about = widgets.plainLabel()
        self.layout.addWidget(self.about)
        self._reading = self.addPlot("percentiles", self._draw, None, plots.HOW_TO_READ["percentiles"])

    def load(self, analysis: Analysis, stage: Stage) -> None:
        super().load(analysis, stage)
        assert analysis.placement
        ranked = len(analysis.placement.percentiles)
        self.about.setText(analysis.placement.about_atlas() if ranked else _NO_MEASURES)
        self.plots["percentiles"].setMinimumHeight((2 * ranked + 4) * self.page.fontMetrics().height())
        self._reading.setVisible(ranked > 0)
        self.repaint()

    def hasResults(self) -> bool:
        return bool(self.analysis.placement and self.analysis.placement.percentiles)

    def _draw(self, pen: QtPen) -> None:
        if self.analysis.placement and self.hasResults():
            plots.percentile_plot(pen, self.analysis.metrics, self.analysis.placement)
