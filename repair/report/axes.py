"""A plot's frame: its ticks, its titles, and the way between data and pixels."""

import numpy as np

from repair.report.pen import Pen, Points

Range = tuple[float, float]


class Axes:
    """Draws itself when made. An axis whose range is `None` runs from 0 to 1, and has no ticks."""

    def __init__(
        self, pen: Pen, x_title: str, x_range: Range | None, y_title: str, y_range: Range | None, square: bool = False
    ) -> None:
        self._pen, line = pen, pen.line_height
        self.low, high = np.array([x_range or (0, 1), y_range or (0, 1)], float).T
        self.span = np.maximum(high - self.low, 1e-6)
        numbers = [f"{value:g}" for value in _ticks(self.low[1], self.span[1], pen.height / 35)]
        left, top = max(map(pen.text_width, ["-180", *numbers])) + 8, 1.4 * line
        self.size = np.maximum([pen.width - left - 14, pen.height - top - 2.4 * line], 1.0)
        self.corner = np.array([left, top + self.size[1]])
        if square:  # a millimetre is as long on both axes
            wider = self.size * (self.span / self.size).max()
            self.low, self.span = self.low - (wider - self.span) / 2, wider
        right, bottom = left + self.size[0], self.corner[1]
        for value in _ticks(self.low[0], self.span[0], self.size[0] / 60) if x_range else ():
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

    def categories(self, names: list[str], line: int = 0) -> np.ndarray:
        """Write the names evenly along an x axis that has no range, cut to fit, and give their places."""
        pen, places = self._pen, (np.arange(len(names)) + 0.5) / len(names)
        for place, name in zip(places.tolist(), names, strict=True):
            while len(name) > 3 and pen.text_width(name) > self.size[0] / len(names):
                name = name[:-2] + "…"
            x = self.pixels([[place, 0]])[0, 0]
            pen.text(x, self.corner[1] + (0.7 + line) * pen.line_height, name, 0.5, opacity=0.7)
        return places


def around(values: np.ndarray) -> Range:
    """A range that holds the values with a margin."""
    margin = 0.06 * (np.ptp(values) or abs(values[0]) or 1)
    return values.min() - margin, values.max() + margin


def _ticks(low: float, span: float, room: float) -> list[float]:
    rough = span / max(room, 1)
    steps = 10.0 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
    step = steps[steps >= rough][0]
    return (np.arange(np.ceil(low / step), np.floor((low + span) / step) + 1) * step + 0.0).round(9).tolist()
