"""Pick a CT, press Apply."""

from collections import Counter
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import qt
import slicer

from repair.errors import InputError
from repair.gaps.link import LABELS
from repair.phantom import make_phantom
from RepAirLib import cases, views, widgets
from RepAirLib.background import EXPECTED, Background, explain
from RepAirLib.case import SceneCase
from RepAirLib.exporter import Exporter
from RepAirLib.nodes import airwaySegment, visibleSegments
from RepAirSegmentLib import sample
from RepAirSegmentLib.options import Options
from RepAirSegmentLib.run import Request, Run


class SegmentPanel:
    def __init__(self, layout: qt.QVBoxLayout) -> None:
        self.case: SceneCase | None = None
        self.run = Run(self._onProgress, self._onDone, self._onFailed)
        self._background = Background()
        self._earlier: Path | None = None

        self.volume = widgets.nodeSelector("vtkMRMLScalarVolumeNode", self._onVolume)
        self.phantom = widgets.button("Sample", self._loadPhantom, "Load a generated chest phantom with a mucus plug.")
        self.start = widgets.nodeSelector("vtkMRMLSegmentationNode", self._onStart, "Nothing: segment the CT")
        self.start.setToolTip("Repair an existing segmentation instead of running the network.")
        self.segment = widgets.narrowCombo()
        self.apply = widgets.button("Apply", self._onApply)
        self.apply.setMinimumHeight(36)
        self.cancel = widgets.button("Cancel", lambda: self.run.stop("Cancelled."))
        self.step, self.bar, self.message = widgets.plainLabel(), qt.QProgressBar(), widgets.Message()
        self.step.setMinimumWidth(100)
        self.exporter = Exporter(self.message)
        self.resume = widgets.button("", self._onResume, "Every decision was saved as it was made.")
        self.open = widgets.button("Open a case…", self._onOpen, "Open a case folder on the CT that is picked above.")

        form = qt.QFormLayout()
        form.addRow("Chest CT:", widgets.row(self.volume, self.phantom, stretch=0))
        form.addRow("Start from:", widgets.row(self.start, self.segment, stretch=0))
        layout.addLayout(form)
        layout.addWidget(self.apply)
        layout.addWidget(self.step)
        layout.addLayout(widgets.row(self.bar, self.cancel, stretch=0))
        layout.addWidget(self.message.label)
        layout.addWidget(self._buildResult())
        layout.addLayout(widgets.row(self.resume, self.open))
        self.options = Options(form, layout)
        layout.addStretch(1)

        scene = slicer.mrmlScene
        self._observer = scene.AddObserver(scene.StartCloseEvent, self._onSceneClosing)
        cases.sceneCases().closing.append(self._onCaseClosing)
        self._onStart()
        self._onVolume()

    def enter(self) -> None:
        self.options.check()
        self._onStart()
        self._onVolume()
        shared = cases.sceneCases()
        node = shared.current or next(reversed(shared.nodes()), None)
        if node and not self.run.active:
            shared.openNode(node, self._show, self.message.warn)

    def exit(self) -> None:
        """A run goes on while other modules are shown."""

    def cleanup(self) -> None:
        self.run.stop("")
        self.options.worker.stop()
        self.exporter.worker.stop()
        self._background.forget()
        slicer.mrmlScene.RemoveObserver(self._observer)
        cases.sceneCases().closing.remove(self._onCaseClosing)

    def _buildResult(self) -> qt.QGroupBox:
        self.result = qt.QGroupBox("Result")
        self.length, self.links, self.warnings = widgets.plainLabel(), widgets.plainLabel(), widgets.Message()
        self.review = widgets.button("Review links", lambda: slicer.util.selectModule("GapReview"))
        self.review.setMinimumHeight(36)
        self.export = widgets.button("Export the case…", self._onExport)
        self.exportDicom = widgets.button("Export as DICOM SEG…", self._onExportDicom)
        form = qt.QFormLayout(self.result)
        form.addRow("Tree:", self.length)
        form.addRow("Links:", self.links)
        form.addRow(self.warnings.label)
        form.addRow(self.review)
        form.addRow(widgets.row(self.export, self.exportDicom))
        return self.result

    def _update(self) -> None:
        running, volumeNode = self.run.active, self.volume.currentNode()
        for widget in (self.step, self.bar, self.cancel):
            widget.setVisible(running)
        for widget in (self.volume, self.phantom, self.start, self.segment):
            widget.setEnabled(not running)
        for widget in (self.apply, self.open, self.resume):
            widget.setEnabled(not running and volumeNode is not None)
        for widget in (self.options.model, self.options.depth, self.options.device):
            widget.setEnabled(not running and self.start.currentNode() is None)
        self.result.setVisible(self.case is not None and not running)
        self.resume.setVisible(self._earlier is not None and not (self.case and self.case.volumeNode is volumeNode))

    def _onVolume(self) -> None:
        self._earlier = None
        if volumeNode := self.volume.currentNode():
            with suppress(*EXPECTED):  # a volume that is still loading has no voxels yet
                self._earlier = cases.earlierFolder(volumeNode)
        if self._earlier:
            changed = datetime.fromtimestamp((self._earlier / "links.json").stat().st_mtime)
            self.resume.setText(f"Resume the case of {changed:%d %b, %H:%M}")
        self._update()

    def _onStart(self) -> None:
        node, chosen = self.start.currentNode(), self.segment.currentData
        self.segment.setVisible(node is not None)
        self.segment.clear()
        self.segment.addItem("Visible segments", "")
        segmentation = node.GetSegmentation() if node else None
        names = {i: segmentation.GetSegment(i).GetName() for i in segmentation.GetSegmentIDs()} if segmentation else {}
        for segmentId, name in names.items():
            self.segment.addItem(name, segmentId)
        if chosen not in names:
            chosen = airwaySegment(node) if node else ""
        self.segment.setCurrentIndex(self.segment.findData(chosen))
        self._update()

    def _onApply(self) -> None:
        source, segmentIds = self.start.currentNode(), [self.segment.currentData]
        if source and not source.GetSegmentation().GetSegment(segmentIds[0]):
            segmentIds = visibleSegments(source)
        size, model = 0 if source else self.options.bytesToDownload, self.options.model.currentData
        if size and not slicer.util.confirmOkCancelDisplay(f"Download {model} from its makers ({size / 1e6:.0f} MB)?"):
            return
        self.message.show("")
        device, deep = self.options.device.currentData, self.options.depth.currentData == "deep"
        self.run.start(Request(self.volume.currentNode(), model, bool(size), device, source, segmentIds, deep=deep))

    def _onOpen(self) -> None:
        if folder := widgets.askFolder("A RepAir case folder"):
            self.run.open(folder, self.volume.currentNode())

    def _onResume(self) -> None:
        assert self._earlier
        self.run.open(self._earlier, self.volume.currentNode())

    def _onExport(self) -> None:
        assert self.case
        self.exporter.export(self.case)

    def _onExportDicom(self) -> None:
        assert self.case
        self.exporter.exportDicom(self.case)

    def _loadPhantom(self) -> None:
        self.message.show("Generating the phantom…")
        self._background.run(make_phantom, lambda phantom: self._pick(sample.addPhantom(phantom.ct)), self.message.warn)

    def _pick(self, volumeNode: slicer.vtkMRMLVolumeNode) -> None:
        self.message.show("")
        self.volume.setCurrentNode(volumeNode)
        self._onVolume()

    def _onProgress(self, text: str, share: float | None) -> None:
        self.step.setText(text[:160])
        self.bar.setRange(0, 0 if share is None else 100)
        self.bar.setValue(round(100 * (share or 0)))
        self._update()

    def _onDone(self, case: SceneCase) -> None:
        if source := self.start.currentNode():
            source.SetDisplayVisibility(source is case.segments.node)
        views.showScan(case.volumeNode)
        views.frameFromFront(case.toWorld(case.review.lines.points))
        self.message.show("")
        self.options.check(again=bool(self.options.bytesToDownload))
        self._show(case)

    def _onFailed(self, cause: str) -> None:
        self.message.warn(cause)
        self._update()

    def _show(self, case: SceneCase) -> None:
        self.case, review = case, case.review
        try:
            case.refresh()
        except InputError as error:
            self._onFailed(explain(error))
            return
        if notices := case.takeNotices():
            self.message.show(notices)
        gained, counts = (
            review.length_mm - review.unrepaired_mm,
            Counter(x.label for x in review.links if x.first_choice),
        )
        joined = sum(link.applied for link in review.links)
        self.length.setText(
            f"About {review.length_mm:,.0f} mm of airway, {gained:,.0f} mm of it gained by {joined} links. "
            "Fragments that are left out are yellow."
        )
        self.links.setText(", ".join(f"{counts[label]} {label}" for label in LABELS))
        self.warnings.warn("\n".join(filter(None, [*case.store.warnings, case.trouble])))
        self._update()

    def _onSceneClosing(self, scene: slicer.vtkMRMLScene, event: str) -> None:
        self.message.show("")
        self._background.forget()
        self.run.stop("The run was stopped, because the scene was closed.")

    def _onCaseClosing(self, case: SceneCase) -> None:
        if case is self.case:
            self.case = None
            self._update()
