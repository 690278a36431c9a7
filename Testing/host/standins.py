"""The few CTK and Slicer widgets that the modules use, with the members of their C++ originals."""

import slicer
import vtk
from PySide6 import QtCore, QtGui, QtWidgets
from vtk.util import numpy_support


def _stored(kind, name, default):
    """A Qt property whose change calls `refresh`."""

    def write(self, value):
        self.__dict__[f"_{name}"] = value
        self.refresh()

    return QtCore.Property(kind, lambda self: self.__dict__.get(f"_{name}", default), write)


class ctkCollapsibleButton(QtWidgets.QGroupBox):
    text, collapsed = _stored(str, "text", ""), _stored(bool, "collapsed", False)

    def refresh(self):
        self.setTitle(f"{'▸' if self.collapsed else '▾'} {self.text}")
        self.setFlat(True)
        self.setMaximumHeight(self.fontMetrics().height() + 6 if self.collapsed else 16777215)

    def mousePressEvent(self, event):
        self.collapsed = not self.collapsed


class qMRMLNodeComboBox(QtWidgets.QWidget):
    currentNodeChanged, nodeAboutToBeRemoved = QtCore.Signal(object), QtCore.Signal(object)
    nodeTypes = _stored("QStringList", "nodeTypes", [])
    noneDisplay = _stored(str, "noneDisplay", "None")
    noneEnabled, showHidden = _stored(bool, "noneEnabled", False), _stored(bool, "showHidden", False)
    addEnabled, removeEnabled = _stored(bool, "addEnabled", True), _stored(bool, "removeEnabled", True)
    showChildNodeTypes = _stored(bool, "showChildNodeTypes", True)

    def __init__(self):
        super().__init__()
        self.box, self.nodes, self._current, self._attributes, self._scene = QtWidgets.QComboBox(), [], None, {}, None
        self.box.setMinimumContentsLength(10)
        self.box.setSizeAdjustPolicy(QtWidgets.QComboBox.AdjustToMinimumContentsLengthWithIcon)
        layout = QtWidgets.QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.box)
        self.box.activated.connect(lambda index: self.setCurrentNode(self.nodes[index]))

    def addAttribute(self, node_type, name, value):
        self._attributes[name] = value

    def setMRMLScene(self, scene):
        self._scene = scene
        for event in (scene.NodeAddedEvent, scene.NodeRemovedEvent, scene.EndBatchProcessEvent):
            scene.AddObserver(event, lambda caller, event: self.refresh())
        scene.AddObserver(scene.NodeAboutToBeRemovedEvent, self._before_removal)
        self.refresh()

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _before_removal(self, scene, event, node):
        if node in self.nodes:
            self.nodeAboutToBeRemoved.emit(node)

    def currentNode(self):
        return self._current

    def setCurrentNode(self, node):
        node = node if node in self.nodes else next(iter(self.nodes), None)
        self.box.setCurrentIndex(self.nodes.index(node) if self.nodes else -1)
        if node is not self._current:
            self._current = node
            self.currentNodeChanged.emit(node)

    def refresh(self):
        if self._scene is None:
            return
        self.nodes = [None] * self.noneEnabled + [
            node
            for node in slicer.util.getNodesByClass(self.nodeTypes[0])
            if (self.showHidden or not node.GetHideFromEditors())
            and (self.showChildNodeTypes or node.GetClassName() in self.nodeTypes)
            and all(node.GetAttribute(name) == value for name, value in self._attributes.items())
        ]
        self.box.clear()
        self.box.addItems([node.GetName() if node else self.noneDisplay for node in self.nodes])
        gone = self._current is not None and self._current not in self.nodes
        self.setCurrentNode(next(reversed(self.nodes), None) if gone else self._current)

    def paintEvent(self, event):
        for index, node in enumerate(self.nodes):
            self.box.setItemText(index, node.GetName() if node else self.noneDisplay)


class qSlicerScriptedLoadableModuleWidget(QtWidgets.QWidget):
    entered = False
    isEntered = QtCore.Property(bool, lambda self: self.entered)


class qMRMLUtils(QtCore.QObject):
    @staticmethod
    def vtkImageDataToQImage(data, image):
        width, height, _ = data.GetDimensions()
        assert data.GetScalarType() == vtk.VTK_UNSIGNED_CHAR
        pixels = numpy_support.vtk_to_numpy(data.GetPointData().GetScalars()).reshape(height, width, 3)[::-1].tobytes()
        image.swap(QtGui.QImage(pixels, width, height, 3 * width, QtGui.QImage.Format_RGB888).copy())
        return True
