"""The scene, the main window and the module loader."""

import importlib
import os
import re
import sys
import types
from pathlib import Path

import slicer
import vtk
from PySide6 import QtCore, QtWidgets

from host import facade, scripted, standins
from host.views import qSlicerLayoutManager

ROOT = Path(__file__).parents[2]
_LOGICS = (
    "Colors",
    "Units",
    "Cameras",
    "Volumes",
    "Terminologies",
    "SubjectHierarchy",
    "Segmentations",
    "Models",
    "Markups",
    "Tables",
    "Transforms",
)


class qSlicerApplication(QtCore.QObject):
    """`slicer.app`."""

    startupCompleted = QtCore.Signal()
    temporaryPath = QtCore.Property(str, lambda self: self.temporary)

    def __init__(self, logic, temporary):
        super().__init__()
        self.logic, self.temporary, self.layout_manager = logic, temporary, qSlicerLayoutManager(logic)

    def applicationLogic(self):
        return self.logic

    def layoutManager(self):
        return self.layout_manager

    def processEvents(self):
        QtWidgets.QApplication.processEvents()


class Application:
    """`problems` collects exceptions in slots and observers, and VTK's errors and warnings."""

    def __init__(self, home, root=ROOT):
        self.qt = QtWidgets.QApplication(["Slicer", "-platform", "xcb", "-style", "Fusion"])
        self.qt.setOrganizationName("slicer.org")
        QtCore.QSettings.setPath(QtCore.QSettings.NativeFormat, QtCore.QSettings.UserScope, str(home / "settings"))
        self.problems, self.root, self.panels, self.current = [], root, {}, None
        vtk.vtkLogger.SetStderrVerbosity(vtk.vtkLogger.VERBOSITY_OFF)
        self.output = vtk.vtkStringOutputWindow()
        vtk.vtkOutputWindow.SetInstance(self.output)
        (home / "temporary").mkdir(parents=True, exist_ok=True)
        self.app = qSlicerApplication(_start_scene(home), str(home / "temporary"))
        self.take_problems()  # slicer-core lacks the colour and terminology files, and says so
        self.layout = self.app.layout_manager

        self.window, self.stack = QtWidgets.QWidget(), QtWidgets.QStackedWidget()
        self.stack.setFixedWidth(500)
        row = QtWidgets.QHBoxLayout(self.window)
        row.setContentsMargins(0, 0, 0, 0)
        row.addWidget(self.stack)
        row.addWidget(self.layout, 1)
        self.window.setGeometry(0, 0, 1440, 900)
        self.window.show()
        self.window.activateWindow()
        for view in self.layout.views:
            view.Initialize()
        self.qt.processEvents()

        self._publish()
        self.modules = {
            path.stem: self._load(path)
            for path in sorted([*root.glob("*.py"), *root.glob("*/*.py")])
            if _is_module(path)
        }
        self.app.startupCompleted.emit()

    def select_module(self, name):
        if self.current:
            self.panels[self.current][0].exit()
        if name not in self.panels:
            self._set_up(name, entered=False)
        self.current = name
        self.stack.setCurrentWidget(self.panels[name][1])
        self.panels[name][0].enter()
        return self.panels[name][0].panel

    def reload_module(self):
        """As Slicer does it, with no call to `enter`."""
        self.panels[self.current][0].cleanup()
        self._set_up(self.current, entered=True)
        self.stack.setCurrentWidget(self.panels[self.current][1])
        return self.panels[self.current][0].panel

    def _set_up(self, name, entered):
        page, scroll = standins.qSlicerScriptedLoadableModuleWidget(), QtWidgets.QScrollArea(widgetResizable=True)
        page.entered = entered
        QtWidgets.QVBoxLayout(page)
        scroll.setWidget(page)
        self.stack.addWidget(scroll)
        self.panels[name] = getattr(sys.modules[name], f"{name}Widget")(facade.wrap(page)), scroll
        self.panels[name][0].setup()

    def take_problems(self):
        said = re.findall(r"^(?:ERROR|Warning|Generic Warning): .*\n.*", self.output.GetOutput(), re.MULTILINE)
        problems, self.problems = self.problems + said, []
        self.output = vtk.vtkStringOutputWindow()
        vtk.vtkOutputWindow.SetInstance(self.output)
        return problems

    def _publish(self):
        sys.modules.update({"qt": facade.qt, "ctk": facade.module("ctk", standins)})
        sys.modules["slicer.ScriptedLoadableModule"] = scripted
        slicer.app = facade.wrap(self.app)
        for widget in (standins.qMRMLNodeComboBox, standins.qMRMLUtils):
            setattr(slicer, widget.__name__, facade.wrapped_class(widget))
        slicer.util.mainWindow = lambda: facade.wrap(self.window)
        slicer.util.selectModule = self.select_module
        slicer.util.startupEnvironment = os.environ.copy
        slicer.util.errorDisplay = lambda text: self.problems.append(text)

    def _load(self, path):
        sys.path.append(str(path.parent))
        description = types.SimpleNamespace(path=str(path))
        getattr(importlib.import_module(path.stem), path.stem)(description)
        return description


def _is_module(path):
    return f"class {path.stem}(ScriptedLoadableModule)" in path.read_text(encoding="utf-8")


def _start_scene(home):
    scene, logic = slicer.vtkMRMLScene(), slicer.vtkSlicerApplicationLogic()
    slicer.mrmlScene, slicer.modules = scene, types.SimpleNamespace()
    logic.SetMRMLScene(scene)
    logic.SetTemporaryPath(str(home / "temporary"))
    logic.SetSliceLogics(vtk.vtkCollection())
    logic.SetViewLogics(vtk.vtkCollection())
    cache, io = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
    cache.SetRemoteCacheDirectory(str(home / "cache"))
    io.SetCacheManager(cache)
    scene.SetCacheManager(cache)
    scene.SetDataIOManager(io)
    crosshair = slicer.vtkMRMLCrosshairNode()
    crosshair.SetCrosshairName("default")
    scene.AddNode(crosshair)
    slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene, True)
    for name in _LOGICS:
        classes = (f"vtkSlicer{stem}{kind}Logic" for stem in (name, name[:-1]) for kind in ("", "Module"))
        own = next(getattr(slicer, found) for found in classes if callable(getattr(slicer, found, None)))()
        own.SetMRMLApplicationLogic(logic)
        logic.SetModuleLogic(name, own)
        own.SetMRMLScene(scene)
        setattr(slicer.modules, name.lower(), types.SimpleNamespace(logic=lambda own=own: own))
    for name in ("GenericColors", "GenericAnatomyColors"):  # the application reads these from files
        colours = slicer.vtkMRMLColorTableNode()
        colours.SetTypeToLabels()
        colours.SetSingletonTag(f"File{name}.txt")
        colours.SetSaveWithScene(False)
        scene.AddNode(colours)
    scene.AddObserver(scene.NodeAboutToBeRemovedEvent, _empty_a_leaving_segmentation)
    # Closing a scene removes its subject hierarchy, and the application then makes a new one.
    scene.AddObserver(scene.EndCloseEvent, lambda *_: slicer.vtkMRMLSubjectHierarchyNode.ResolveSubjectHierarchy(scene))
    return logic


@vtk.calldata_type(vtk.VTK_OBJECT)
def _empty_a_leaving_segmentation(scene, event, node):
    """As the subject hierarchy's plugin for segmentations does."""
    if node.IsA("vtkMRMLSegmentationNode") and not scene.IsClosing():
        node.GetSegmentation().RemoveAllSegments()
