"""The selected link in the panel: straightened reformats, the density along it, and the classifier's verdict."""

import numpy as np

from repair.gaps.link import LABELS, Link
from repair.review.evidence import Reformat, straighten
from RepAirLib import colours
from RepAirLib.canvas import Canvas, QtPen, imageOf
from RepAirLib.case import SceneCase
from RepAirLib.views import LUNG_WINDOW

_SHEET_PIXELS, _PROFILE_PIXELS, _ASPECT = 76, 54, 4.2
_HU_RANGE = (-1100, 200)


class Evidence:
    def __init__(self) -> None:
        self.canvas = Canvas(self._draw)
        self.canvas.setFixedHeight(2 * _SHEET_PIXELS + _PROFILE_PIXELS + self.canvas.fontMetrics().height() + 8)
        self.canvas.setToolTip(
            "Two cuts along the link at right angles, pulled straight, with the trachea's side on the left.\n"
            "An open airway stays dark and near -1000 HU between bright walls. A plug rises towards 0 HU."
        )
        self._link: Link | None = None
        self.reformat: Reformat | None = None
        self.profile = np.zeros(0)

    def show(self, case: SceneCase | None, link: Link | None) -> None:
        self._link = link
        if case and link:
            self.reformat = straighten(link, case.review.lines, _ASPECT)
            hounsfield = self.reformat.sample(case.ct)
            self.profile = hounsfield[0, hounsfield.shape[1] // 2]
            width, level = LUNG_WINDOW
            grey = (255 * ((hounsfield - level) / width + 0.5).clip(0, 1)).astype(np.uint8)
            self._sheets = [imageOf(np.repeat(sheet[..., None], 3, axis=2)) for sheet in grey]
        self.canvas.update()

    def _draw(self, pen: QtPen) -> None:
        link, reformat = self._link, self.reformat
        if link is None or reformat is None:
            pen.text(pen.width / 2, pen.height / 2, "No link is selected.", 0.5, opacity=0.6)
            return
        left = pen.text_width("-1000 ")
        width = min(pen.width - left - pen.text_width("parenchyma") - 14, _SHEET_PIXELS * _ASPECT)
        sheet = width / _ASPECT
        xs = left + np.linspace(0, width, len(self.profile))
        start, end = xs[reformat.gap][[0, -1]]
        colour = colours.CLASSES[link.label]
        for index, image in enumerate(self._sheets):
            top = index * (_SHEET_PIXELS + 2) + (_SHEET_PIXELS - sheet) / 2
            pen.image((left, top, width, sheet), image)
            pen.text(left - 4, top + sheet / 2, f"{90 * index}°", 1, opacity=0.7)
            for edge, inwards in ((top + 1.5, 8), (top + sheet - 1.5, -8)):
                pen.line([(start, edge + inwards), (start, edge), (end, edge), (end, edge + inwards)], colour, 2.5)

        top = 2 * _SHEET_PIXELS + 6
        bottom = top + _PROFILE_PIXELS
        pen.fill((start, top, end - start, _PROFILE_PIXELS), colour, 0.22)
        for hu in (-1000, -500, 0):
            y = np.interp(hu, _HU_RANGE, (bottom, top))
            pen.line([(left, y), (left + width, y)], opacity=0.2)
            pen.text(left - 4, y, f"{hu}" if hu else "0 HU", 1, opacity=0.7)
        pen.line(np.column_stack([xs, np.interp(self.profile, _HU_RANGE, (bottom, top))])[::2], width=1.6)
        y = bottom + 0.55 * pen.line_height
        pen.text(left, y, "proximal", opacity=0.7)
        pen.text((start + end) / 2, y, f"{link.length_mm:.1f} mm", 0.5)
        pen.text(left + width, y, "distal", 1, opacity=0.7)
        self._drawProbabilities(pen, link, left + width + 12)

    @staticmethod
    def _drawProbabilities(pen: QtPen, link: Link, left: float) -> None:
        if link.drawn:
            pen.text(left, pen.line_height / 2, "Drawn, so", opacity=0.7)
            pen.text(left, 1.5 * pen.line_height, "not classified", opacity=0.7)
            return
        for index, label in enumerate(LABELS):
            share, top = link.probabilities.get(label, 0.0), index * 3.6 * pen.line_height
            opacity = 1 if label == link.label else 0.65
            pen.text(left, top + 0.5 * pen.line_height, label, opacity=opacity)
            pen.fill((left, top + 1.15 * pen.line_height, pen.width - left, 9), opacity=0.12)
            pen.fill((left, top + 1.15 * pen.line_height, share * (pen.width - left), 9), colours.CLASSES[label])
            pen.text(left, top + 1.75 * pen.line_height + 9, f"{share:.0%}", opacity=opacity)
