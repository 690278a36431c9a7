"""A person at the stand-in application: real mouse and key events, and answers to its dialogs."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import slicer
from PySide6 import QtCore, QtGui, QtWidgets
from PySide6.QtTest import QTest

from host.application import Application


def start_virtual_screen():
    """It ends by itself when this process does."""
    read, write = os.pipe()
    command = ["Xvfb", "-displayfd", str(write), "-screen", "0", "1600x1000x24", "-nolisten", "tcp", "-terminate"]
    subprocess.Popen(command, pass_fds=[write], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    os.close(write)
    with os.fdopen(read) as answer:
        os.environ["DISPLAY"] = f":{answer.readline().strip()}"


class User(Application):
    """`answers` is a queue for file dialogs and questions. `longest_block` is the longest turn of the event loop."""

    def __init__(self, home, **options):
        start_virtual_screen()
        super().__init__(home, **options)
        self.answers, self.questions, self.longest_block = [], [], 0.0
        self.notice_exceptions()
        for dialog in ("getExistingDirectory", "getSaveFileName", "getOpenFileName"):
            setattr(QtWidgets.QFileDialog, dialog, staticmethod(lambda *arguments: str(self.answers.pop(0))))
        slicer.util.confirmOkCancelDisplay = lambda text: self.questions.append(text) or self.answers.pop(0)
        self.keep_cases_in(home / "cases")

    def reset(self):
        self.close_scene()
        QtCore.QSettings().remove("RepAir")
        self.answers, self.questions = [], []
        for widget, _ in self.panels.values():
            widget.cleanup()
        self.qt.processEvents()
        for _, page in self.panels.values():
            page.hide()
        self.panels, self.current = {}, None

    def close_scene(self):
        slicer.mrmlScene.Clear(0)
        self.qt.processEvents()

    def select_segmenting(self):
        """RepAir Segment, without its question for the devices, which costs each test an import of torch."""
        panel = self.select_module("RepAirSegment")
        panel.options.worker.stop()
        return panel

    def notice_exceptions(self):
        def notice(kind, error, traceback):
            self.problems.append(error)
            sys.__excepthook__(kind, error, traceback)

        sys.excepthook = notice

    def keep_cases_in(self, folder):
        QtCore.QSettings().setValue("RepAir/Cases", str(folder))

    def wait(self, condition=lambda: True, seconds=120):
        deadline = time.monotonic() + seconds
        while True:
            with self.timed():
                self.qt.processEvents()
            assert not self.problems, self.problems
            if condition():
                return
            assert time.monotonic() < deadline, "gave up waiting"
            time.sleep(0.005)

    @contextmanager
    def timed(self):
        started = time.perf_counter()
        yield
        self.last_block = time.perf_counter() - started
        self.longest_block = max(self.longest_block, self.last_block)

    def click(self, widget, position=None):
        raw = vars(widget).get("raw", widget)
        self.wait()
        assert raw.isVisible() and raw.isEnabled()
        position = position or raw.rect().center()
        with self.timed():
            move = QtGui.QMouseEvent(QtCore.QEvent.MouseMove, position, raw.mapToGlobal(position), *_NO_BUTTON)
            self.qt.sendEvent(raw, move)
            QTest.mouseClick(raw, QtCore.Qt.LeftButton, pos=position)
        self.last_click = self.last_block
        self.wait()

    def press(self, *keys, then_wait=True):
        for key in keys:
            with self.timed():
                QTest.keySequence(self.qt.focusWidget() or self.window, QtGui.QKeySequence(key))
            if then_wait:
                self.wait()

    def type(self, edit, text):
        edit.raw.setFocus()
        edit.raw.selectAll()
        QTest.keyClick(edit.raw, QtCore.Qt.Key_Delete)
        QTest.keyClicks(edit.raw, text)
        self.press("Return")

    def choose(self, combo, text):
        box = getattr(combo.raw, "box", combo.raw)
        box.repaint()
        index = box.findText(text, QtCore.Qt.MatchStartsWith)
        assert index >= 0, text
        box.showPopup()
        box.view().setCurrentIndex(box.model().index(index, 0))
        QTest.keyClick(box.view(), QtCore.Qt.Key_Return)
        self.wait()

    def click_row(self, table, key):
        raw = table.widget.raw
        item = raw.item(table.keys.index(key), 0)
        raw.scrollToItem(item)
        self.click(raw.viewport(), raw.visualItemRect(item).center())

    def drag(self, slider, share):
        """The handle, to this share of the slider's range."""
        raw, option = slider.raw, QtWidgets.QStyleOptionSlider()
        raw.initStyleOption(option)
        handle = raw.style().subControlRect(QtWidgets.QStyle.CC_Slider, option, QtWidgets.QStyle.SC_SliderHandle, raw)
        end = QtCore.QPoint(round(handle.width() / 2 + share * (raw.width() - handle.width())), handle.center().y())
        with self.timed():
            QTest.mousePress(raw, QtCore.Qt.LeftButton, pos=handle.center())
            self.qt.sendEvent(
                raw,
                QtGui.QMouseEvent(
                    QtCore.QEvent.MouseMove,
                    end,
                    raw.mapToGlobal(end),
                    QtCore.Qt.NoButton,
                    QtCore.Qt.LeftButton,
                    QtCore.Qt.NoModifier,
                ),
            )
            QTest.mouseRelease(raw, QtCore.Qt.LeftButton, pos=end)

    def open_tab(self, tabs, title):
        bar = tabs.raw.tabBar()
        self.click(bar, bar.tabRect([bar.tabText(index) for index in range(bar.count())].index(title)).center())

    def click_plot(self, canvas, wanted):
        """At a pixel where the plot shows what is wanted."""
        canvas.raw.repaint()
        pixels = (np.array([x, y]) for y in range(canvas.raw.height()) for x in range(40, canvas.raw.width(), 6))
        self.click(canvas, QtCore.QPoint(*next(pixel for pixel in pixels if canvas._picker(pixel) == wanted).tolist()))

    def click_header(self, table, column):
        header = table.widget.raw.horizontalHeader()
        self.click(
            header.viewport(),
            QtCore.QPoint(header.sectionViewportPosition(column) + header.sectionSize(column) // 2, 8),
        )

    def click_point(self, view, world):
        """Where a world point shows in a slice view or the 3D view."""
        if view is self.layout.three_d:
            view.renderer.SetWorldPoint(*world, 1)
            view.renderer.WorldToDisplay()
            x, y, _ = view.renderer.GetDisplayPoint()
        else:
            x, y, *_ = np.linalg.inv(slicer.util.arrayFromVTKMatrix(view.mrmlSliceNode().GetXYToRAS())) @ [*world, 1]
        self.click(view, QtCore.QPoint(round(x), view.height() - 1 - round(y)))

    def load_volume(self, path, name="CT"):
        node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", name)
        reader = slicer.vtkMRMLVolumeArchetypeStorageNode()
        reader.SetFileName(str(path))
        assert reader.ReadData(node)
        node.CreateDefaultDisplayNodes()
        return node

    def add_segmentation(self, mask, volume_node):
        node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", "Other tool")
        node.SetReferenceImageGeometryParameterFromVolumeNode(volume_node)
        node.CreateDefaultDisplayNodes()
        for label, array in {"Lungs": np.roll(mask.array, 9, 1) & ~mask.array, "Airways": mask.array}.items():
            segment = node.GetSegmentation().AddEmptySegment(label, label)
            slicer.util.updateSegmentBinaryLabelmapFromArray(array.astype(np.uint8), node, segment, volume_node)
        return node

    def save_scene(self, path):
        assert slicer.mrmlScene.WriteToMRB(str(path))

    def load_scene(self, path):
        assert slicer.mrmlScene.ReadFromMRB(str(path), True)
        # Slicer logs this for any scene that was saved with a tilted slice, and then restores the tilt.
        self.problems = [said for said in self.take_problems() if "preset name: Reformat" not in str(said)]

    def screenshot(self, path):
        self.wait()
        for view in self.layout.views:
            view.GetRenderWindow().Render()
        assert self.qt.primaryScreen().grabWindow(self.window.winId()).save(str(path))


_NO_BUTTON = QtCore.Qt.NoButton, QtCore.Qt.NoButton, QtCore.Qt.NoModifier
