"""A widget that draws itself through a few plain calls, in the colours of Slicer's current theme."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import qt
import slicer
import vtk
from vtk.util import numpy_support

from repair.report.pen import Box, Points

_PICTURE = (640, 400)


class QtPen:
    """A `repair.report.pen.Pen` that can also draw images."""

    def __init__(self, painter: qt.QPainter, ink: qt.QColor, width: int, height: int) -> None:
        self._painter, self._ink = painter, ink
        self.width, self.height, self.line_height = width, height, painter.fontMetrics().height()

    def text_width(self, text: str) -> int:
        return self._painter.fontMetrics().horizontalAdvance(text)

    def text(
        self, x: float, y: float, text: str, anchor: float = 0, colour: str | None = None, opacity: float = 1
    ) -> None:
        """`y` is the middle of the line; `anchor` is 0 for text that starts at `x`, and 1 for text that ends there."""
        self._painter.setPen(qt.QPen(self._colour(colour, opacity)))
        self._painter.drawText(
            qt.QPointF(float(x - anchor * self.text_width(text)), float(y + 0.3 * self.line_height)), text
        )

    def line(
        self,
        points: Points,
        colour: str | None = None,
        width: float = 1,
        opacity: float = 1,
    ) -> None:
        path = qt.QPainterPath()
        first, *rest = np.asarray(points, float).tolist()
        path.moveTo(*first)
        for x, y in rest:
            path.lineTo(x, y)
        pen = qt.QPen(self._colour(colour, opacity))
        pen.setWidthF(float(width))
        self._painter.strokePath(path, pen)

    def dots(self, points: Points, radius: float, colour: str | None = None, opacity: float = 1) -> None:
        pen = qt.QPen(self._colour(colour, opacity))
        pen.setWidthF(2.0 * radius)
        pen.setCapStyle(qt.Qt.RoundCap)
        self._painter.setPen(pen)
        for x, y in np.asarray(points, float).reshape(-1, 2).tolist():
            self._painter.drawPoint(qt.QPointF(x, y))

    def fill(self, box: Box, colour: str | None = None, opacity: float = 1) -> None:
        self._painter.fillRect(qt.QRectF(*map(float, box)), self._colour(colour, opacity))

    def image(self, box: Box, image: qt.QImage) -> None:
        self._painter.drawImage(qt.QRectF(*map(float, box)), image)

    def _colour(self, colour: str | None, opacity: float) -> qt.QColor:
        made = qt.QColor(colour or self._ink.name())
        made.setAlphaF(float(opacity))
        return made


class Canvas(qt.QWidget):
    """If `draw` gives a function from a pixel to what lies there, a click passes that to `picked`."""

    def __init__(self, draw: Callable[[QtPen], Any], picked: Callable[[Any], None] | None = None) -> None:
        qt.QWidget.__init__(self)
        self._draw, self._picked = draw, picked
        self._picker: Callable[[np.ndarray], object] | None = None

    def paintEvent(self, event: qt.QPaintEvent) -> None:
        self._picker = self._paint(self, self.palette.color(qt.QPalette.WindowText), self.width, self.height, 1.0)

    def mousePressEvent(self, event: qt.QMouseEvent) -> None:
        if self._picker and self._picked:
            point = event.position() if hasattr(event, "position") else event.pos()  # Qt 6, or Qt 5
            self._picked(self._picker(np.array([point.x(), point.y()], float)))

    def savePicture(self, path: Path) -> None:
        """Black on white, whatever the theme."""
        image = qt.QPixmap(*(2 * side for side in _PICTURE))
        image.fill(qt.QColor("#FFFFFF"))
        self._paint(image, qt.QColor("#222222"), *_PICTURE, 2.0)
        if not image.save(str(path)):
            raise OSError(f"cannot write {path}")

    def _paint(self, target: "qt.QWidget | qt.QPixmap", ink: qt.QColor, width: int, height: int, scale: float) -> Any:
        painter = qt.QPainter()
        painter.begin(target)
        try:
            painter.setRenderHint(qt.QPainter.Antialiasing, True)
            painter.setRenderHint(qt.QPainter.SmoothPixmapTransform, True)
            painter.scale(scale, scale)
            return self._draw(QtPen(painter, ink, width, height))
        finally:
            painter.end()


def imageOf(pixels: np.ndarray) -> qt.QImage:
    """From (row, column, 3) bytes, the top row first."""
    data, image = vtk.vtkImageData(), qt.QImage()
    data.SetDimensions(pixels.shape[1], pixels.shape[0], 1)
    data.GetPointData().SetScalars(numpy_support.numpy_to_vtk(pixels[::-1].reshape(-1, 3), deep=True))
    slicer.qMRMLUtils().vtkImageDataToQImage(data, image)
    return image
