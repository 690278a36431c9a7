"""A plot's frame: its ticks, its titles, and the way between data and pixels."""

import numpy as np

from repair.report.pen import Pen, Points

Range = tuple[float, float]


class Axes:
    """Draws itself when made. An axis whose range is `None` runs from 0 to 1, and has no ticks."""

    def __init__(
        self, pen: Pen, x_title: str, x_range: Range, y_title: str, y_range: Range | None, square: bool = False
    ) -> None:
        line = pen.line_height
        left, top = pen.text_width("-180") + 8, 1.4 * line
        self.size = np.maximum([pen.width - left - 14, pen.height - top - 2.4 * line], 1.0)
        self.corner = np.array([left, top + self.size[1]])
        self.low, high = np.array([x_range, y_range or (0, 1)], float).T
        self.span = np.maximum(high - self.low, 1e-6)
        if square:  # a millimetre is as long on both axes
            wider = self.size * (self.span / self.size).max()
            self.low, self.span = self.low - (wider - self.span) / 2, wider
        right, bottom = left + self.size[0], self.corner[1]
        for value in _ticks(self.low[0], self.span[0], self.size[0] / 60):
            x = self.pixels([[value, 0]])[0, 0]
            pen.line([(x, top), (x, bottom)], opacity=0.12)
            pen.text(x, bottom + 0.7 * line, f"{value:g}", 0.5, opacity=0.7)
        for value in _ticks(self.low[1], self.span[1], self.size[1] / 35) if y_range else ():
            y = self.pixels([[0, value]])[0, 1]
            pen.line([(left, y), (right, y)], opacity=0.12)
            pen.text(left - 4, y, f"{value:g}", 1, opacity=0.7)
        pen.text((left + right) / 2, bottom + 1.75 * line, x_title, 0.5)
        pen.text(2, 0.6 * line, y_title)

    def pixels(self, points: Points) -> np.ndarray:
        return self.corner + (np.asarray(points, float).reshape(-1, 2) - self.low) / self.span * self.size * [1, -1]


def _ticks(low: float, span: float, room: float) -> list[float]:
    rough = span / max(room, 1)
    steps = 10.0 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
    step = steps[steps >= rough][0]
    return (np.arange(np.ceil(low / step), np.floor((low + span) / step) + 1) * step + 0.0).round(9).tolist()
