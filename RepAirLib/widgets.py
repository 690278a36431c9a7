"""Small parts that the panels share."""

from collections.abc import Callable
from pathlib import Path

import ctk
import qt
import slicer

from RepAirLib.cases import KIND, NODE_CLASS

Action = Callable[[], object]


def plainLabel(text: str = "") -> qt.QLabel:
    """Never rich text: names and paths are the user's, and stay as typed."""
    label = qt.QLabel()
    label.setTextFormat(qt.Qt.PlainText)
    label.setWordWrap(True)
    label.setText(text)
    return label


class Message:
    """A line that is there only while it has something to say, unless it keeps its room."""

    def __init__(self) -> None:
        self.label = plainLabel()
        self.label.setTextInteractionFlags(qt.Qt.TextSelectableByMouse)
        self.label.setMinimumWidth(100)  # or a long path would widen Slicer's whole panel
        self._keepsRoom = False
        self.show("")

    def keepRoom(self, lines: int) -> None:
        self._keepsRoom = True
        self.label.setMinimumHeight(lines * self.label.fontMetrics().height() + 8)
        self.show("")

    def show(self, text: str, tint: str = "47, 107, 255") -> None:
        self.label.setText(text)
        self.label.setStyleSheet(f"QLabel {{ background: rgba({tint}, {50 * bool(text)}); padding: 3px 6px; }}")
        self.label.setVisible(bool(text) or self._keepsRoom)

    def warn(self, text: str) -> None:
        self.show(text, "240, 120, 0")


def button(text: str, action: Action, toolTip: str = "") -> qt.QPushButton:
    made = qt.QPushButton(text)
    made.setToolTip(toolTip)
    made.connect("clicked()", lambda: action())
    return made


def row(*widgets: qt.QWidget, stretch: int | None = None) -> qt.QHBoxLayout:
    """`stretch` is the position of the one widget that takes the spare width."""
    layout = qt.QHBoxLayout()
    for position, widget in enumerate(widgets):
        layout.addWidget(widget, int(position == stretch))
    return layout


def section(layout: qt.QVBoxLayout, title: str, collapsed: bool) -> tuple[ctk.ctkCollapsibleButton, qt.QFormLayout]:
    box = ctk.ctkCollapsibleButton()
    box.text = title
    layout.addWidget(box)
    form = qt.QFormLayout(box)
    box.collapsed = collapsed
    return box, form


def narrowCombo() -> qt.QComboBox:
    """One whose longest item does not set the panel's width."""
    combo = qt.QComboBox()
    combo.setSizeAdjustPolicy(qt.QComboBox.AdjustToMinimumContentsLengthWithIcon)
    combo.setMinimumContentsLength(10)
    return combo


def slider(low: int, high: int, moved: Action) -> qt.QSlider:
    made = qt.QSlider()
    made.setOrientation(qt.Qt.Horizontal)
    made.setRange(low, high)
    made.connect("valueChanged(int)", lambda value: moved())
    return made


def nodeSelector(nodeClass: str, changed: Action, none: str = "") -> "slicer.qMRMLNodeComboBox":
    """`none` is the wording of the choice of no node, where that is allowed."""
    selector = slicer.qMRMLNodeComboBox()
    selector.nodeTypes = [nodeClass]
    selector.showChildNodeTypes = False
    selector.addEnabled = selector.removeEnabled = False
    selector.noneEnabled = bool(none)
    if none:
        selector.noneDisplay = none
        # Left alone, the box would pick the removed node's neighbour.
        selector.connect(
            "nodeAboutToBeRemoved(vtkMRMLNode*)",
            lambda node: selector.setCurrentNode(None) if node is selector.currentNode() else None,
        )
    if nodeClass == NODE_CLASS:
        selector.showHidden = True
        selector.addAttribute(nodeClass, "ModuleName", KIND)
    selector.setMRMLScene(slicer.mrmlScene)
    selector.connect("currentNodeChanged(vtkMRMLNode*)", lambda node: changed())
    return selector


def whenSettled(action: Action) -> None:
    """After the current event, and not while a scene is loading: its nodes do not yet refer to each other."""
    qt.QTimer.singleShot(20, lambda: whenSettled(action) if slicer.mrmlScene.IsBatchProcessing() else action())


def askFolder(title: str) -> Path | None:
    chosen = qt.QFileDialog.getExistingDirectory(slicer.util.mainWindow(), title)
    return Path(chosen) if chosen else None


def askFile(title: str, name: str, kind: str) -> Path | None:
    chosen = qt.QFileDialog.getSaveFileName(slicer.util.mainWindow(), title, name, kind)
    return Path(chosen) if chosen else None
