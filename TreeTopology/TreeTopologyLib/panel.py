"""Pick a tree, press Analyse, and explore it tab by tab."""

import itertools
from pathlib import Path

import qt
import slicer

from repair.errors import InputError
from repair.tree.corrections import Correction
from repair.tree.labels import label_tree
from RepAirLib import cases, installer, views, widgets
from RepAirLib.background import EXPECTED, Background, explain
from RepAirLib.case import SEGMENTATION, SceneCase
from TreeTopologyLib.cohort_tab import CohortTab
from TreeTopologyLib.compare_tab import CompareTab
from TreeTopologyLib.direction_tab import DirectionTab
from TreeTopologyLib.job import Job
from TreeTopologyLib.placement_tab import PlacementTab
from TreeTopologyLib.stage import Stage
from TreeTopologyLib.subject import Subject, openSubject
from TreeTopologyLib.tables import writeTables
from TreeTopologyLib.thickening_tab import ThickeningTab
from TreeTopologyLib.tree_tab import TreeTab


class TopologyPanel:
    def __init__(self, layout: qt.QVBoxLayout) -> None:
        self.subject: Subject | None = None
        self.stage: Stage | None = None
        self._shown, self._lastCase = False, None
        self._clicks, self._relabelling = views.Clicks(self._onClick), Background()
        self.message, self.stale = widgets.Message(), widgets.Message()
        self.job = Job(self._refresh, self.message.warn)

        self.selector = widgets.nodeSelector("vtkMRMLSegmentationNode", lambda: widgets.whenSettled(self._openChosen))
        self.analyse = widgets.button("Analyse", self._onAnalyse)
        self.report = widgets.button("Report", self._onReport, "Open the report in your browser.")
        self.export = widgets.button(
            "Export…", self._onExport, "Write the tables as CSV, the plots as PNG, and the report."
        )
        self.bar, self.cancel = qt.QProgressBar(), widgets.button("Cancel", lambda: self.job.stop("Cancelled."))
        self.bar.setRange(0, 0)
        layout.addLayout(widgets.row(self.selector, self.analyse, self.report, self.export, stretch=0))
        self.box, form = widgets.section(layout, "CT and lobes", collapsed=True)
        self.volume = widgets.nodeSelector(
            "vtkMRMLScalarVolumeNode", lambda: None, "None: no walls or lungs are measured"
        )
        self.lobes = widgets.nodeSelector(
            "vtkMRMLSegmentationNode", lambda: None, "None: cavities use the lungs' surface"
        )
        self.volume.setToolTip("A RepAir case has its own CT.")
        form.addRow("CT:", self.volume)
        form.addRow("Lobes:", self.lobes)
        layout.addLayout(widgets.row(self.bar, self.cancel, stretch=0))
        layout.addWidget(self.message.label)
        layout.addWidget(self.stale.label)

        self.tree, self.direction = TreeTab(self._correct), DirectionTab()
        self.proximity, self.cavity = ThickeningTab("proximity"), ThickeningTab("cavity")
        self.placement, self.compare = PlacementTab(self._again), CompareTab(self.job, self.message)
        self.cohort = CohortTab()
        self._tabs = [self.tree, self.direction, self.proximity, self.cavity, self.placement, self.cohort, self.compare]
        self.tabs = qt.QTabWidget()
        self.tabs.setStyleSheet(  # narrower than usual, or the last would not fit
            "QTabBar::tab { padding: 4px 6px; border: 1px solid palette(mid); border-bottom: none; margin-right: 1px; }"
            "QTabBar::tab:selected { background: palette(base); }"
        )
        for tab in self._tabs:
            self.tabs.addTab(tab.page, tab.title)
        self.tabs.connect("currentChanged(int)", lambda index: self._activate())
        layout.addWidget(self.tabs, 1000)
        layout.addStretch(1)
        self._observer = slicer.mrmlScene.AddObserver(slicer.mrmlScene.StartCloseEvent, self._onSceneClosing)
        cases.sceneCases().closing.append(self._onCaseClosing)
        self._refresh()

    def enter(self) -> None:
        current = cases.sceneCases().current
        if current and current is not self._lastCase:
            self.selector.setCurrentNode(current.GetNodeReference(SEGMENTATION))
        self._lastCase, self._shown = current, True
        self._clicks.setOn(True)
        self._openChosen()

    def exit(self) -> None:
        """An analysis goes on while other modules are shown."""
        self._shown = False
        self._clicks.setOn(False)
        self._release()

    def cleanup(self) -> None:
        self.exit()
        self.job.stop()
        slicer.mrmlScene.RemoveObserver(self._observer)
        cases.sceneCases().closing.remove(self._onCaseClosing)

    def _openChosen(self) -> None:
        node = self.selector.currentNode()
        if not self._shown or (self.subject and self.subject.segmentationNode is node):
            return
        self._release()
        self.message.show("" if node else "There is no segmentation in the scene. RepAir Segment makes one.")
        if node:
            openSubject(node, self._take, self.message.warn)

    def _take(self, subject: Subject) -> None:
        """Show the subject's results, if it is still the one that is picked."""
        if not self._shown or subject.segmentationNode is not self.selector.currentNode():
            return
        first = self.stage is None
        self._release()
        self.subject = subject
        try:
            analysis = subject.analysis
            if analysis:
                if first and subject.case:
                    views.showScan(subject.case.volumeNode, fit=True)
                self.stage = Stage(subject, analysis.tree)
                for tab in self._tabs:
                    tab.load(analysis, self.stage)
                self.message.warn(" ".join(analysis.warnings))
                self._refresh()
                self._activate(frame=first)
                self._checkFreshness()
            elif subject.case and installer.ready() and not self.job.active:
                self._start(None, None)
        except InputError as error:
            self.message.warn(explain(error))
        self._refresh()

    def _release(self) -> None:
        self._relabelling.forget()
        for tab in self._tabs:
            tab.loaded = False
        if self.stage:
            self.stage.remove()
        self.subject = self.stage = None
        self.stale.show("")
        self._refresh()

    def _checkFreshness(self) -> bool:
        assert self.subject
        changes = self.subject.changes()
        self.stale.warn(f"Out of date: the {' and the '.join(changes)} changed. Press Analyse." * bool(changes))
        return not changes

    def _activate(self, frame: bool = False) -> None:
        if self.stage:
            tab = self._tabs[self.tabs.currentIndex]
            self.stage.clear()
            if frame or self.stage.reframed:
                self.stage.frame(self.stage.tree.tree.points)
                self.stage.reframed = False
            tab.activate()

    def _onAnalyse(self) -> None:
        self._start(self.volume.currentNode(), self.lobes.currentNode())

    def _again(self) -> None:
        """With what the case already has of the CT and the lobes, unless the mask is a new one."""
        assert self.subject
        if "segmentation" in self.subject.changes():
            self._onAnalyse()
        else:
            self._start(None, None)

    def _start(
        self, volumeNode: slicer.vtkMRMLVolumeNode | None, lobesNode: slicer.vtkMRMLSegmentationNode | None
    ) -> None:
        subject = self.subject
        assert subject
        self.job.analyse(subject, lambda: self._take(subject), volumeNode, lobesNode)
        if self.job.active:
            self.message.show("")

    def _correct(self, corrections: list[Correction]) -> None:
        assert self.subject and self.stage
        self.subject.correct(corrections)
        self._checkFreshness()
        self._again()
        tree = self.stage.tree.tree
        self._relabelling.run(lambda: label_tree(tree, corrections), self.tree.preview, self.message.warn)

    def _onClick(self, click: views.Click) -> None:
        if (
            self.stage
            and self._tabs[self.tabs.currentIndex] is self.tree
            and (point := self.stage.pointAt(click)) is not None
        ):
            self.tree.select(int(self.stage.tree.tree.branch_of[point]), jump=click.point is None)

    def _onReport(self) -> None:
        assert self.subject
        if self._checkFreshness():
            path = Path(slicer.app.temporaryPath) / "RepAir-report.html"
            path.write_bytes(self.subject.files["report.html"])
            qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(path)))

    def _onExport(self) -> None:
        assert self.subject and self.subject.analysis
        if not self._checkFreshness() or not (folder := widgets.askFolder("Export the results to a folder")):
            return
        try:
            # A folder of its own, so that no earlier export is overwritten.
            taken = (folder / f"tree-topology-{number}" for number in itertools.count(1))
            (folder := next(path for path in taken if not path.exists())).mkdir(parents=True)
            writeTables(self.subject.analysis, folder)
            (folder / "report.html").write_bytes(self.subject.files["report.html"])
            for tab in self._tabs:
                for name, canvas in tab.plots.items() if tab.hasResults() else ():
                    canvas.savePicture(folder / f"{name}.png")
        except EXPECTED as error:
            self.message.warn(explain(error))
        else:
            self.message.show(f"The results are in {folder}.")

    def _onSceneClosing(self, scene: slicer.vtkMRMLScene, event: str) -> None:
        self.job.stop("The analysis was stopped, because the scene was closed.")
        self._release()

    def _onCaseClosing(self, case: SceneCase) -> None:
        """Without its CT, what is left is a plain segmentation."""
        if self.subject and self.subject.case is case:
            self.job.stop("The analysis was stopped, because its case left the scene.")
            self._release()
            widgets.whenSettled(self._openChosen)

    def _refresh(self) -> None:
        for widget in (self.bar, self.cancel):
            widget.setVisible(self.job.active)
        self.analyse.setEnabled(self.subject is not None and not self.job.active)
        self.volume.setEnabled(self.subject is not None and self.subject.case is None)
        self.tabs.setVisible(self.stage is not None)
        for widget in (self.report, self.export):
            widget.setEnabled(self.stage is not None)
