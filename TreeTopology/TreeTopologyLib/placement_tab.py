"""The tree among an atlas's members and centroids."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import qt
import slicer

from repair.atlas.atlas import read_atlas
from repair.atlas.placement import Placement
from repair.report import plots
from repair.results import Analysis
from repair.treespace.encoding import curves_of
from repair.treespace.tree import Tree
from RepAirLib import settings, widgets
from RepAirLib.background import EXPECTED, explain
from RepAirLib.drawing import balls, tubes
from TreeTopologyLib.stage import Stage
from TreeTopologyLib.tab import Tab


class PlacementTab(Tab):
    title = "Placement"
    placement: Placement

    def __init__(self, analyse: Callable[[], None]) -> None:
        super().__init__()
        self.chosen: int | None = None
        self._analyse = analyse
        self.about, self.verdict, self.branches = widgets.Message(), widgets.plainLabel(), widgets.plainLabel()
        self.verdict.setStyleSheet("QLabel { font-weight: bold; }")
        self.other = widgets.button("Load an atlas…", self._onLoad)
        self.starter = widgets.button("Use the starter atlas", lambda: self._use(""))
        self.morph, self._target = widgets.slider(0, 100, self._draw), qt.QLabel()
        self.layout.addWidget(self.about.label)
        self.layout.addLayout(widgets.row(self.other, self.starter))
        self.layout.addWidget(self.verdict)
        self.addPlot(
            "embedding",
            lambda pen: self.chosen and plots.embedding_plot(pen, self.placement, self.chosen),
            self.choose,
            plots.HOW_TO_READ["embedding"],
            3,
        )
        self.addPlot(
            "distances",
            lambda pen: self.chosen and plots.distances_plot(pen, self.placement, self.chosen),
            self.choose,
            plots.HOW_TO_READ["distances"] + " Click one.",
        )
        self.plots["distances"].setMinimumHeight(105)
        self.layout.addWidget(self.branches)
        self.layout.addLayout(widgets.row(qt.QLabel("Patient (pink)"), self.morph, self._target, stretch=1))

    def load(self, analysis: Analysis, stage: Stage) -> None:
        super().load(analysis, stage)
        assert analysis.placement
        self.placement, self.chosen = analysis.placement, analysis.placement.nearest
        self.about.warn(self.placement.about_atlas())
        self.verdict.setText(self.placement.verdict())
        self.branches.setText(self.placement.about_branches() if self.chosen else "")
        self.morph.setEnabled(self.chosen is not None)

    def activate(self) -> None:
        self.starter.setEnabled(bool(settings.read(settings.ATLAS)))
        if self.chosen:
            self.choose(self.chosen)
            self.stage.frame(self._curves(self.placement.geodesics[0].start).reshape(-1, 3))

    def choose(self, cluster: int | None) -> None:
        if cluster:
            self.chosen, path = cluster, self.placement.geodesics[cluster - 1]
            self._target.setText(f"Cluster {cluster}")
            self._show("patient", path.start, plots.PATIENT, 0.7)
            self._show("centroid", path.end, plots.cluster_colour(cluster), 0.7)
            self._draw()
            self.repaint()

    def _draw(self) -> None:
        if self.chosen:
            self.between = self.placement.geodesics[self.chosen - 1].at(self.morph.value / 100)
            self._show("morph", self.between, "#FFFFFF", 1.1 * (0 < self.morph.value < 100))

    def _curves(self, tree: Tree) -> np.ndarray:
        return np.array([*curves_of(tree).values()]) + self.analysis.tree.points[self.analysis.labelling.carina]

    def _show(self, name: str, tree: Tree, colour: str, radius: float) -> None:
        curves = self._curves(tree)
        self.stage.draw(name, [tubes(curves, np.array(radius)), balls(curves[:, -1], np.array(radius))], colour)

    def _onLoad(self) -> None:
        if path := qt.QFileDialog.getOpenFileName(slicer.util.mainWindow(), "An atlas", "", "RepAir atlas (*.npz)"):
            try:
                read_atlas(Path(path))
            except EXPECTED as error:
                self.about.warn(explain(error))
            else:
                self._use(path)

    def _use(self, path: str) -> None:
        settings.write(settings.ATLAS, path)
        self._analyse()
