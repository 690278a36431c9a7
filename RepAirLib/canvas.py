"""A widget that draws itself through a few plain calls, in the colours of Slicer's current theme."""

from collections.abc import Callable, Sequence

import numpy as np
import qt
import slicer
import vtk
from vtk.util import numpy_support

Box = tuple[float, float, float, float]  # left, top, width, height


class Pen:
    """A `colour` of `None` is the theme's text colour."""

    def __init__(self, painter: qt.QPainter, ink: qt.QColor, width: int, height: int) -> None:
        self._painter, self._ink = painter, ink
        self.width, self.height, self.lineHeight = width, height, painter.fontMetrics().height()

    def textWidth(self, text: str) -> int:
        return self._painter.fontMetrics().horizontalAdvance(text)

    def text(
        self, x: float, y: float, text: str, anchor: float = 0, colour: str | None = None, opacity: float = 1
    ) -> None:
        """`y` is the middle of the line; `anchor` is 0 for text that starts at `x`, and 1 for text that ends there."""
        self._painter.setPen(qt.QPen(self._colour(colour, opacity)))
        self._painter.drawText(
            qt.QPointF(float(x - anchor * self.textWidth(text)), float(y + 0.3 * self.lineHeight)), text
        )

    def line(
        self,
        points: np.ndarray | Sequence[Sequence[float]],
        colour: str | None = None,
        width: float = 1,
        opacity: float = 1,
    ) -> None:
        pen, path = qt.QPen(self._colour(colour, opacity)), qt.QPainterPath()
        pen.setWidthF(float(width))
        first, *rest = np.asarray(points, float).tolist()
        path.moveTo(*first)
        for x, y in rest:
            path.lineTo(x, y)
        self._painter.strokePath(path, pen)

    def fill(self, box: Box, colour: str | None = None, opacity: float = 1) -> None:
        self._painter.fillRect(qt.QRectF(*map(float, box)), self._colour(colour, opacity))

    def image(self, box: Box, image: qt.QImage) -> None:
        self._painter.drawImage(qt.QRectF(*map(float, box)), image)

    def _colour(self, colour: str | None, opacity: float) -> qt.QColor:
        made = qt.QColor(colour or self._ink.name())
        made.setAlphaF(float(opacity))
        return made


class Canvas(qt.QWidget):
    def __init__(self, draw: Callable[[Pen], None]) -> None:
        qt.QWidget.__init__(self)
        self._draw = draw

    def paintEvent(self, event: qt.QPaintEvent) -> None:
        painter = qt.QPainter()
        painter.begin(self)
        try:
            painter.setRenderHint(qt.QPainter.Antialiasing, True)
            painter.setRenderHint(qt.QPainter.SmoothPixmapTransform, True)
            self._draw(Pen(painter, self.palette.color(qt.QPalette.WindowText), self.width, self.height))
        finally:
            painter.end()


def imageOf(pixels: np.ndarray) -> qt.QImage:
    """From (row, column, 3) bytes, the top row first."""
    data, image = vtk.vtkImageData(), qt.QImage()
    data.SetDimensions(pixels.shape[1], pixels.shape[0], 1)
    data.GetPointData().SetScalars(numpy_support.numpy_to_vtk(pixels[::-1].reshape(-1, 3), deep=True))
    slicer.qMRMLUtils().vtkImageDataToQImage(data, image)
    return image
