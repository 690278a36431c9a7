"""report.html: one page that loads nothing, runs nothing, and prints well."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from html import escape
from typing import Any

import numpy as np

from repair.analysis.results import Analysis
from repair.case import Case
from repair.gaps.link import Link
from repair.report import plots
from repair.report.pen import Pen, SvgPen
from repair.report.tree_plot import UNSURE, VIEWS, tree_plot
from repair.report.wording import MEASURES, shown
from repair.review.findings import is_finding, place
from repair.topology.bars import complexity_map
from repair.tree.anatomy import NAMES

_STYLE = """
body { font: 13px/1.45 system-ui, sans-serif; color: #222; max-width: 980px; margin: 24px auto; padding: 0 16px }
h1 { font-size: 24px; margin: 0 }
h2 { font-size: 17px; border-bottom: 1px solid #bbb; margin: 26px 0 10px; break-after: avoid }
table { border-collapse: collapse; font-variant-numeric: tabular-nums } tr, figure { break-inside: avoid }
th, td { text-align: left; padding: 2px 14px 2px 0; border-bottom: 1px solid #e4e4e4 }
td:last-child { overflow-wrap: anywhere }
.row { display: flex; gap: 20px; align-items: flex-start; margin-bottom: 12px }
.row > * { flex: 1 1 0; min-width: 0 } .row table { width: 100% }
figure { margin: 0 } figcaption, .aside { color: #555 }
.trees figure:first-child { flex-grow: 1.5 } .warning { border-left: 4px solid #E8590C; padding-left: 10px }
svg { width: 100%; font-size: 12px } path { fill: none; stroke-linecap: round; stroke-linejoin: round }
@page { margin: 14mm } @media print { body { font-size: 10.5px; margin: 0; max-width: none } }
"""


def report(case: Case, analysis: Analysis) -> str:
    body = [
        "<h1>Airway tree report</h1>",
        _text("Made by RepAir, which is research software and not a medical device.", "aside"),
        *(_text(warning, "warning") for warning in case.warnings + analysis.warnings),
        *_tree(case, analysis),
        *_measurements(analysis),
        *_obstructions(case, analysis),
        *_barcodes(analysis),
        *_placement(analysis),
        *_links(case.links),
        "<h2>Provenance</h2>",
        _table(["Item", "Value"], _flattened(case.provenance)),
    ]
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>Airway tree report</title><style>{_STYLE}</style>\n" + "\n".join(body) + "\n</html>\n"
    )


def _tree(case: Case, analysis: Analysis) -> Iterator[str]:
    plugs = [link for link in case.links if is_finding(link) and link.decision != "rejected"]
    yield "<h2>Labelled tree</h2>"
    views = (
        _figure(
            partial(tree_plot, tree=analysis.tree, labelling=analysis.labelling, view=view, obstructions=plugs),
            width,
            430,
            view.capitalize(),
        )
        for view, width in zip(VIEWS, (405, 270, 270), strict=True)
    )
    yield _row(*views, kind="trees")
    missing = ", ".join(analysis.labelling.missing) or "none"
    yield _text(
        f"Segments are in colour; a question mark is a confidence under {UNSURE:.0%}, "
        f"and an orange dot a possible obstruction. Not found: {missing}."
    )


def _measurements(analysis: Analysis) -> Iterator[str]:
    yield "<h2>Measurements</h2>"
    rows = [(name, shown(key, analysis.metrics[key])) for key, (name, _) in MEASURES.items()]
    yield _row(_table(["Measure", "Value"], rows[:6]), _table(["Measure", "Value"], rows[6:]))
    first = [analysis.branches[branch] for branch in analysis.labelling.bronchi.values()]
    yield _table(
        ["Label", "First branch of the", "Confidence", "Length, mm", "Lumen, mm", "Wall, mm", "Wall area, %"],
        (
            (
                b.label,
                NAMES[b.label],
                f"{b.confidence:.0%}",
                f"{b.length_mm:.1f}",
                f"{b.diameter_mm:.1f}" + "*" * (b.diameter_from == "mask"),
                b.wall_thickness_mm,
                b.wall_area_percent,
            )
            for b in first
        ),
    )
    yield _text("* From the mask, not the CT. A wall is left empty where the scan cannot resolve it.", "aside")


def _obstructions(case: Case, analysis: Analysis) -> Iterator[str]:
    yield "<h2>Obstructions</h2>"
    if not case.searched_for_gaps:
        yield _text("This case was made from a mask alone, so none were looked for.")
        return
    rows, measured, tree = [], case.ct_measures.blockages if case.ct_measures else {}, analysis.tree
    for link in filter(is_finding, case.links):
        label = analysis.labelling.labels[tree.nearest_branch(np.array(link.points[0]))]
        length, hounsfield = measured.get(str(link.id), (None, None))
        where = place(np.mean(link.points, axis=0) - case.root)
        rows.append(
            (link.id, label, where, length, hounsfield, f"{link.confidence:.0%}", link.decision or "not reviewed")
        )
    yield _text(f"{len(rows)} candidate mucus plugs. They are places to look, not diagnoses.")
    if rows:
        yield _table(
            ["Link", "Nearest bronchus", "mm from mid-trachea", "Length, mm", "Mean HU", "Confidence", "Decision"], rows
        )


def _barcodes(analysis: Analysis) -> Iterator[str]:
    def barcode(kind: str) -> str:
        return _figure(
            partial(plots.barcode_plot, barcode=analysis.barcodes[kind], kind=kind), 470, 250, plots.HOW_TO_READ[kind]
        )

    def diagram(kind: str) -> str:
        return _figure(
            partial(plots.diagram_plot, barcode=analysis.barcodes[kind]), 470, 250, plots.HOW_TO_READ["diagram"]
        )

    yield "<h2>Upwards complexity, with the plane sweeping down from the top</h2>"
    yield _row(
        barcode("upwards"),
        _figure(partial(plots.complexity_plot, grid=complexity_map(analysis.tree)), 470, 250, plots.HOW_TO_READ["map"]),
    )
    yield "<h2>Branch-to-branch proximity</h2>"
    yield _row(barcode("proximity"), diagram("proximity"))
    yield "<h2>Cavities</h2>"
    if analysis.cavity_surface:
        yield _row(barcode("cavity"), diagram("cavity"))
    yield _text(analysis.about_cavity(), "aside")


def _placement(analysis: Analysis) -> Iterator[str]:
    if placement := analysis.placement:
        yield "<h2>Place in the atlas</h2>"
        yield _text(placement.about_atlas(), "warning")
        yield _text(placement.verdict())
        if placement.nearest:
            yield _row(
                _figure(partial(plots.embedding_plot, placement=placement), 470, 270, plots.HOW_TO_READ["embedding"]),
                _figure(
                    partial(plots.distances_plot, placement=placement),
                    470,
                    70 + 28 * min(len(placement.distances), 7),
                    plots.HOW_TO_READ["distances"],
                ),
            )
            yield _text(placement.about_branches())


def _links(links: list[Link]) -> Iterator[str]:
    listed = sorted((link for link in links if link.first_choice or link.decision), key=lambda link: not link.decision)
    yield "<h2>Links</h2>"
    decided, applied = sum(bool(link.decision) for link in listed), sum(link.applied for link in listed)
    yield _text(f"{len(listed)} links: {decided} reviewed, and {applied} in the tree.")
    rows = [
        (
            link.id,
            "drawn" if link.drawn else f"{link.label} {link.confidence:.0%}",
            f"{link.length_mm:.1f}",
            f"{link.decision} {(link.decided_at or '')[:10]}" if link.decision else None,
            "yes" if link.applied else "no",
        )
        for link in listed
    ]
    if rows:
        half = (len(rows) + 1) // 2
        yield _row(
            *(
                _table(["Link", "Classifier", "mm", "Decision", "In tree"], part)
                for part in (rows[:half], rows[half:])
                if part
            )
        )


def _flattened(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if key == "seconds":  # two runs on one scan give the same page
            continue
        if isinstance(value, Mapping) and value:
            yield key, ", ".join(f"{name} {part}" for name, part in value.items() if part is not None)
        elif value:
            yield key, value


def _figure(draw: Callable[[Pen], object], width: int, height: int, caption: str) -> str:
    draw(pen := SvgPen(width, height))
    return f"<figure>{pen.svg(caption)}<figcaption>{escape(caption)}</figcaption></figure>"


def _row(*parts: str, kind: str = "") -> str:
    cells = "".join(f"<div>{part}</div>" if part.startswith("<table") else part for part in parts)
    return f'<div class="row {kind}">{cells}</div>'


def _table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def cells(tag: str, values: Sequence[object]) -> str:
        return (
            "<tr>"
            + "".join(f"<{tag}>{escape('' if value is None else str(value))}</{tag}>" for value in values)
            + "</tr>"
        )

    return f"<table><thead>{cells('th', titles)}</thead>{''.join(cells('td', row) for row in rows)}</table>"


def _text(text: str, kind: str = "") -> str:
    return f'<p class="{kind}">{escape(text)}</p>'
