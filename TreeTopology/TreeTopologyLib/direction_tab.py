"""Directional complexity: a plane that sweeps through the tree, in any direction."""

import numpy as np
import qt

from repair.imaging.curves import unit
from repair.imaging.surface import Surface
from repair.report import plots
from repair.results import Analysis
from repair.topology.bars import direction, sweep
from RepAirLib import widgets
from TreeTopologyLib.stage import PLAIN, Stage, asBytes
from TreeTopologyLib.tab import Tab

_PRESETS = {
    "Upwards": (0, 90),
    "Downwards": (0, -90),
    "To the front": (0, 0),
    "To the back": (180, 0),
    "To the right": (90, 0),
    "To the left": (-90, 0),
}
_OTHER, _STEPS = "Other", 400


class DirectionTab(Tab):
    title = "Direction"

    def __init__(self) -> None:
        super().__init__()
        self.chosen: int | None = None
        self._setting = False
        self.preset = qt.QComboBox()
        self.preset.addItems([*_PRESETS, _OTHER])
        self.preset.connect("activated(int)", lambda index: self._turnTo(_PRESETS.get(self.preset.currentText)))
        self.azimuth, self.elevation = (
            widgets.slider(-180, 180, self._onAngles),
            widgets.slider(-90, 90, self._onAngles),
        )
        self.azimuth.setInvertedAppearance(True)  # as the map runs
        self.elevation.setValue(90)
        self.plane = widgets.slider(0, _STEPS, self._onPlane)
        self.complexity, self._angles = widgets.plainLabel(), [qt.QLabel(), qt.QLabel(), qt.QLabel()]
        self.complexity.setStyleSheet("QLabel { font-weight: bold; }")
        form = qt.QFormLayout()
        form.addRow("Direction:", widgets.row(self.preset, self.complexity, stretch=1))
        for title, slider, label in zip(
            ("Azimuth:", "Elevation:", "Plane:"), (self.azimuth, self.elevation, self.plane), self._angles, strict=True
        ):
            label.setMinimumWidth(label.fontMetrics().horizontalAdvance("000 mm"))
            form.addRow(title, widgets.row(slider, label, stretch=0))
        self.layout.addLayout(form)
        self.addPlot(
            "directional-barcode",
            lambda pen: plots.barcode_plot(pen, self.barcode, "upwards", self.chosen, self._sweptMm(), self._reach),
            self._onBar,
            plots.HOW_TO_READ["upwards"],
            3,
        )
        self.addPlot(
            "complexity-map",
            lambda pen: plots.complexity_plot(pen, self.analysis.complexity, self._way()),
            self._turnTo,
            plots.HOW_TO_READ["map"] + " Click one.",
            2,
        )

    def load(self, analysis: Analysis, stage: Stage) -> None:
        super().load(analysis, stage)
        self._sweep()

    def activate(self) -> None:
        self.stage.showTree()
        self._onPlane()

    def _way(self) -> tuple[int, int]:
        return self.azimuth.value, self.elevation.value

    def _sweptMm(self) -> float:
        return self._reach * self.plane.value / _STEPS

    def _turnTo(self, way: tuple[int, int] | None) -> None:
        if way:
            self._setting = True
            self.azimuth.setValue(way[0])
            self.elevation.setValue(way[1])
            self._setting = False
            self._onAngles()

    def _onAngles(self) -> None:
        if self.loaded and not self._setting:
            self._sweep()
            self._onPlane()

    def _sweep(self) -> None:
        self._direction, self.chosen = direction(*self._way()), None
        heights = self.analysis.tree.points @ self._direction
        self.barcode, self._depths = sweep(self.analysis.tree, self._direction), heights.max() - heights
        self._reach = float(self._depths.max())
        self.complexity.setText(f"Complexity: {len(self.barcode.finite)}")
        named = next((name for name, way in _PRESETS.items() if np.allclose(direction(*way), self._direction)), _OTHER)
        self.preset.setCurrentIndex([*_PRESETS, _OTHER].index(named))

    def _onBar(self, bar: int | None) -> None:
        self.chosen = bar
        if bar is not None:
            self.stage.jumpTo(self.barcode.places[bar])
        self._onPlane()

    def _onPlane(self) -> None:
        tree, swept = self.analysis.tree, self._sweptMm()
        for label, text in zip(self._angles, (*(f"{angle}°" for angle in self._way()), f"{swept:.0f} mm"), strict=True):
            label.setText(text)
        lit = None if self.chosen is None or self.barcode.ends is None else tree.route(*self.barcode.ends[self.chosen])
        self.stage.tree.paint(np.where((self._depths < swept)[:, None], asBytes(plots.BAR), asBytes(PLAIN)), lit)

        middle = (tree.points.min(axis=0) + tree.points.max(axis=0)) / 2
        middle += self._direction * ((tree.points[self._depths.argmin()] - middle) @ self._direction - swept)
        first = unit(np.cross(self._direction, np.eye(3)[np.abs(self._direction).argmin()]))
        sides = np.array([first, np.cross(self._direction, first)])
        corners = (
            middle
            + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * np.ptp(tree.points @ sides.T, axis=0) * 0.55 @ sides
        )
        self.stage.draw(
            "plane",
            [Surface(corners, np.array([[0, 1, 2], [0, 2, 3]]), np.tile(self._direction, (4, 1)))],
            plots.BAR,
            0.3,
            True,
        )
        self.repaint()
