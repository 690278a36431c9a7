"""Two trees side by side."""

import functools

import numpy as np
import slicer

from repair.report import plots
from repair.report.wording import MEASURES, shown
from repair.results import Analysis
from RepAirLib import widgets
from RepAirLib.canvas import QtPen
from RepAirLib.table import Column, Table
from RepAirLib.worker import Event
from TreeTopologyLib.job import Job
from TreeTopologyLib.stage import Stage, TreeShape, labelColours
from TreeTopologyLib.subject import Subject, openSubject
from TreeTopologyLib.tab import Tab

_UNREPAIRED = "RepAirUnrepaired"
_KINDS = ("upwards", "proximity", "cavity")
_COMPARED = (
    "tree_length_mm",
    "branch_count",
    "lumen_volume_ml",
    "lung_volume_ml",
    "upwards_complexity",
    "branch_proximity_mm",
)


class CompareTab(Tab):
    title = "Compare"

    def __init__(self, job: Job, message: widgets.Message) -> None:
        super().__init__()
        self._job, self._message = job, message
        self.other: Analysis | None = None
        self.distances: Event = {}
        self.selector = widgets.nodeSelector("vtkMRMLSegmentationNode", self._onOther, "Another segmentation…")
        self.unrepaired = widgets.button(
            "Before repair", self._addUnrepaired, "Compare with this case as it was before any link."
        )
        self.table = Table((Column("Measure"), Column("First"), Column("Second")), lambda row: None, 0, {})
        self.kind, self.result = widgets.narrowCombo(), widgets.plainLabel()
        self.kind.addItems([f"{kind.capitalize()} barcode" for kind in _KINDS])
        self.kind.connect("currentIndexChanged(int)", lambda index: self._describe())
        self.result.setStyleSheet("QLabel { font-weight: bold; }")
        self.layout.addLayout(widgets.row(self.selector, self.unrepaired, stretch=0))
        self.layout.addWidget(self.table.widget)
        self.table.widget.setFixedHeight((len(_COMPARED) + 1) * (self.page.fontMetrics().height() + 7) + 6)
        self.layout.addWidget(self.kind)
        self.layout.addWidget(self.result)
        self.addPlot(
            "first",
            functools.partial(self._drawBarcode, 0),
            None,
            "First: the tree that is picked at the top, on the left in 3D.",
        )
        self.addPlot(
            "second",
            functools.partial(self._drawBarcode, 1),
            None,
            "Second. Bottleneck distance is the largest change in any bar; Wasserstein sums up all changes.",
        )

    def load(self, analysis: Analysis, stage: Stage) -> None:
        super().load(analysis, stage)
        self.other, self.distances = None, {}
        self.unrepaired.setEnabled(stage.subject.case is not None)
        self._describe()

    def hasResults(self) -> bool:
        return self.other is not None

    def activate(self) -> None:
        super().activate()
        if self.other:
            self._showOther(self.other)
        else:
            self._onOther()

    def _onOther(self) -> None:
        self.other, self.distances, node = None, {}, self.selector.currentNode()
        if self.loaded and self.page.visible:
            self.stage.shape("second tree").display.SetVisibility(False)
            self._describe()
            if node:
                openSubject(node, self._take, self._message.warn)

    def _take(self, subject: Subject) -> None:
        if not self.loaded or subject.segmentationNode is not self.selector.currentNode():
            return
        if subject.analysis is None or subject.changes():
            self._job.analyse(subject, functools.partial(self._take, subject))
            return
        self.other = subject.analysis
        self.stage.hide(subject.segmentationNode)
        if self.page.visible:
            self._showOther(self.other)
        self._job.compare([self.stage.subject, subject], self._onDistances)
        self._describe()

    def _onDistances(self, distances: Event) -> None:
        self.distances = distances
        self._describe()

    def _showOther(self, other: Analysis) -> None:
        """To the patient's left, with the carinas level."""
        ours, theirs = self.analysis.tree.points, other.tree.points
        shift = np.eye(4)
        shift[:3, 3] = ours[self.analysis.labelling.carina] - theirs[other.labelling.carina]
        shift[0, 3] = ours[:, 0].min() - 15 - theirs[:, 0].max()
        second = TreeShape(self.stage.shape("second tree"), other.tree)
        second.show(self.stage.subject.placement @ shift)
        second.paint(labelColours(other.tree, other.labelling.labels))
        self.stage.frame(np.vstack([ours, theirs + shift[:3, 3]]))

    def _describe(self) -> None:
        rows = {
            row: (
                MEASURES[key][0],
                shown(key, self.analysis.metrics[key]),
                shown(key, self.other.metrics[key]) if self.other else None,
            )
            for row, key in enumerate(_COMPARED)
        }
        self.table.show(rows)
        self.table.fitColumns()
        if found := self.distances.get(_KINDS[self.kind.currentIndex]):
            self.result.setText(
                f"Bottleneck distance {found['bottleneck_mm']:.2f} mm; "
                f"Wasserstein distance {found['wasserstein_mm']:.2f} mm."
            )
        else:
            self.result.setText(
                "Cavities compare only when both trees have the same kind of lung surface." * bool(self.distances)
            )
        self.repaint()

    def _drawBarcode(self, which: int, pen: QtPen) -> None:
        kind = _KINDS[self.kind.currentIndex]
        barcodes = [analysis.barcodes[kind] for analysis in (self.analysis, self.other) if analysis]
        if which < len(barcodes):
            plots.barcode_plot(pen, barcodes[which], kind, reach=max(map(plots.reach_mm, barcodes)))

    def _addUnrepaired(self) -> None:
        case = self.stage.subject.case
        assert case
        if case.node.GetNodeReference(_UNREPAIRED) is None:
            name = slicer.mrmlScene.GenerateUniqueName(f"{case.segments.node.GetName()} before repair")
            case.node.SetNodeReferenceID(_UNREPAIRED, case.segments.unrepaired(name, case.volumeNode).GetID())
        self.selector.setCurrentNode(case.node.GetNodeReference(_UNREPAIRED))
