"""What a figure is drawn with: Qt's painter in a panel, and SVG in the report."""

from collections.abc import Sequence
from html import escape
from typing import Protocol

import numpy as np

Box = tuple[float, float, float, float]  # left, top, width, height
Points = np.ndarray | Sequence[Sequence[float]]


class Pen(Protocol):
    """In pixels from the top left. A `colour` of `None` is that of text."""

    width: int
    height: int
    line_height: int

    def text_width(self, text: str) -> float: ...

    def text(
        self, x: float, y: float, text: str, anchor: float = 0, colour: str | None = None, opacity: float = 1
    ) -> None:
        """`y` is the middle of the line; `anchor` is 0 for text that starts at `x`, and 1 for text ending there."""

    def line(self, points: Points, colour: str | None = None, width: float = 1, opacity: float = 1) -> None: ...

    def dots(self, points: Points, radius: float, colour: str | None = None, opacity: float = 1) -> None: ...

    def fill(self, box: Box, colour: str | None = None, opacity: float = 1) -> None: ...


class SvgPen:
    line_height = 15

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height
        self._parts: list[str] = []

    def text_width(self, text: str) -> float:
        return 6.7 * len(text)

    def text(
        self, x: float, y: float, text: str, anchor: float = 0, colour: str | None = None, opacity: float = 1
    ) -> None:
        side = ("start", "middle", "end")[round(2 * anchor)]
        self._parts.append(
            f'<text x="{x:.1f}" y="{y + 4:.1f}" text-anchor="{side}" '
            f"fill={_paint(colour, opacity)}>{escape(text)}</text>"
        )

    def line(self, points: Points, colour: str | None = None, width: float = 1, opacity: float = 1) -> None:
        self._stroke("M" + " ".join(_pairs(points)), colour, width, opacity)

    def dots(self, points: Points, radius: float, colour: str | None = None, opacity: float = 1) -> None:
        self._stroke("".join(f"M{pair}h0" for pair in _pairs(points)), colour, 2 * radius, opacity)

    def fill(self, box: Box, colour: str | None = None, opacity: float = 1) -> None:
        x, y, width, height = box
        self._parts.append(
            f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill={_paint(colour, opacity)}/>'
        )

    def picture(self, box: Box, png_base64: str) -> None:
        x, y, width, height = box
        self._parts.append(
            f'<image x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" '
            f'href="data:image/png;base64,{png_base64}"/>'
        )

    def svg(self, title: str) -> str:
        opening = f'<svg viewBox="0 0 {self.width} {self.height}" role="img" aria-label="{escape(title)}">'
        return opening + "".join(self._parts) + "</svg>"

    def _stroke(self, path: str, colour: str | None, width: float, opacity: float) -> None:
        self._parts.append(f'<path d="{path}" stroke-width="{width:.2f}" stroke={_paint(colour, opacity)}/>')


def _pairs(points: Points) -> list[str]:
    return [f"{x:.1f},{y:.1f}" for x, y in np.asarray(points, float).reshape(-1, 2).tolist()]


def _paint(colour: str | None, opacity: float) -> str:
    return f'"{colour or "#222"}"' + f' opacity="{opacity:g}"' * (opacity < 1)
