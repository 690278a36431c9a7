"""The parts of a page that loads nothing, runs nothing, and prints well. All text is escaped here."""

from collections.abc import Callable, Iterable, Sequence
from html import escape

from repair.report.pen import SvgPen

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_STYLE = """
body { font: 13px/1.45 system-ui, sans-serif; color: #222; max-width: 980px; margin: 24px auto; padding: 0 16px }
h1 { font-size: 24px; margin: 0 }
h2 { font-size: 17px; border-bottom: 1px solid #bbb; margin: 26px 0 10px; break-after: avoid }
h3 { font-size: 14px; margin: 18px 0 6px; break-after: avoid }
table { border-collapse: collapse; font-variant-numeric: tabular-nums } tr, figure { break-inside: avoid }
th, td { text-align: left; padding: 2px 14px 2px 0; border-bottom: 1px solid #e4e4e4 }
td:last-child { overflow-wrap: anywhere }
.row { display: flex; gap: 20px; align-items: flex-start; margin-bottom: 12px }
.row > * { flex: 1 1 0; min-width: 0 } .row table { width: 100% }
.grid { display: grid; gap: 16px 20px; margin: 12px 0 } .grid > * { min-width: 0; break-inside: avoid }
.grid table { width: 100%; font-size: 90% } .grid td { white-space: nowrap; padding-right: 6px }
.grid td:first-child { white-space: normal; overflow-wrap: anywhere } image { image-rendering: pixelated }
figure { margin: 0 } figcaption, .aside { color: #555 }
.trees figure:first-child { flex-grow: 1.5 } .warning { border-left: 4px solid #E8590C; padding-left: 10px }
svg { width: 100%; font-size: 12px } path { fill: none; stroke-linecap: round; stroke-linejoin: round }
@page { margin: 14mm } @media print { body { font-size: 10.5px; margin: 0; max-width: none } }
"""


def document(title: str, body: Iterable[str]) -> str:
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>",
            text("Made by RepAir, which is research software and not a medical device.", "aside"),
            *body,
            "</html>\n",
        ]
    )


def grid(parts: Iterable[str], columns: int = 3) -> str:
    cells = "".join(f"<div>{part}</div>" for part in parts)
    return f'<div class="grid" style="grid-template-columns: repeat({columns}, 1fr)">{cells}</div>'


def figure(draw: Callable[[SvgPen], object], width: int, height: int, caption: str, title: str = "") -> str:
    draw(pen := SvgPen(width, height))
    return f"<figure>{pen.svg(title or caption)}<figcaption>{escape(caption)}</figcaption></figure>"


def row(*parts: str, kind: str = "") -> str:
    cells = "".join(f"<div>{part}</div>" if part.startswith("<table") else part for part in parts)
    return f'<div class="row {kind}">{cells}</div>'


def table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def cells(tag: str, values: Sequence[object]) -> str:
        return (
            "<tr>"
            + "".join(f"<{tag}>{escape('' if value is None else str(value))}</{tag}>" for value in values)
            + "</tr>"
        )

    return f"<table><thead>{cells('th', titles)}</thead>{''.join(cells('td', own) for own in rows)}</table>"


def text(words: str, kind: str = "") -> str:
    return f'<p class="{kind}">{escape(words)}</p>'
