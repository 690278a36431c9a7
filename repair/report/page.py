"""A case's report.html."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from repair.case import Case
from repair.gaps.link import Link
from repair.imaging.limits import THICK_SLICE_MM, has_thick_slices
from repair.report import plots
from repair.report.markup import document, figure, row, table, text
from repair.report.tree_plot import UNSURE, VIEWS, tree_plot
from repair.report.wording import MEASURES, NEED_THIN_SLICES, shown
from repair.results import Analysis
from repair.review.findings import is_finding, place
from repair.tree.anatomy import NAMES


def report(case: Case, analysis: Analysis) -> str:
    body = [
        *(text(warning, "warning") for warning in case.warnings + analysis.warnings),
        *_tree(case, analysis),
        *_measurements(analysis, has_thick_slices(case.initial)),
        *_obstructions(case, analysis),
        *_barcodes(analysis),
        *_placement(analysis),
        *_links(case.links),
        "<h2>Provenance</h2>",
        table(["Item", "Value"], _flattened(case.provenance)),
    ]
    return document("Airway tree report", body)


def _tree(case: Case, analysis: Analysis) -> Iterator[str]:
    plugs = [link for link in case.links if is_finding(link) and link.decision != "rejected"]
    yield "<h2>Labelled tree</h2>"
    views = (
        figure(
            partial(tree_plot, tree=analysis.tree, labelling=analysis.labelling, view=view, obstructions=plugs),
            width,
            430,
            view.capitalize(),
        )
        for view, width in zip(VIEWS, (405, 270, 270), strict=True)
    )
    yield row(*views, kind="trees")
    missing = ", ".join(analysis.labelling.missing) or "none"
    yield text(
        f"Segments are in colour; a question mark is a confidence under {UNSURE:.0%}, "
        f"and an orange dot a possible obstruction. Not found: {missing}."
    )


def _measurements(analysis: Analysis, thick: bool) -> Iterator[str]:
    yield "<h2>Measurements</h2>"
    mark = " †" * thick
    rows = [
        (name + mark * (key in NEED_THIN_SLICES), shown(key, analysis.metrics[key]))
        for key, (name, _) in MEASURES.items()
    ]
    yield row(table(["Measure", "Value"], rows[:6]), table(["Measure", "Value"], rows[6:]))
    first = [analysis.branches[branch] for branch in analysis.labelling.bronchi.values()]
    yield table(
        [
            "Label",
            "First branch of the",
            "Confidence",
            "Length, mm",
            *(title + mark for title in ("Lumen, mm", "Wall, mm", "Wall area, %")),
        ],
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
    yield text("* From the mask, not the CT. A wall is left empty where the scan cannot resolve it.", "aside")
    if thick:
        yield text(
            f"† Unreliable on slices over {THICK_SLICE_MM:g} mm apart, as are the barcodes and the place in the atlas.",
            "warning",
        )


def _obstructions(case: Case, analysis: Analysis) -> Iterator[str]:
    yield "<h2>Obstructions</h2>"
    if not case.searched_for_gaps:
        yield text("This case was made from a mask alone, so none were looked for.")
        return
    rows, measured, tree = [], case.ct_measures.blockages if case.ct_measures else {}, analysis.tree
    for link in filter(is_finding, case.links):
        label = analysis.labelling.labels[tree.nearest_branch(np.array(link.points[0]))]
        length, hounsfield = measured.get(str(link.id), (None, None))
        where = place(np.mean(link.points, axis=0) - case.root)
        rows.append(
            (link.id, label, where, length, hounsfield, f"{link.confidence:.0%}", link.decision or "not reviewed")
        )
    yield text(f"{len(rows)} candidate mucus plugs. They are places to look, not diagnoses.")
    if rows:
        yield table(
            ["Link", "Nearest bronchus", "mm from mid-trachea", "Length, mm", "Mean HU", "Confidence", "Decision"], rows
        )


def _barcodes(analysis: Analysis) -> Iterator[str]:
    def barcode(kind: str) -> str:
        return figure(
            partial(plots.barcode_plot, barcode=analysis.barcodes[kind], kind=kind), 470, 250, plots.HOW_TO_READ[kind]
        )

    def diagram(kind: str) -> str:
        return figure(
            partial(plots.diagram_plot, barcode=analysis.barcodes[kind]), 470, 250, plots.HOW_TO_READ["diagram"]
        )

    yield "<h2>Upwards complexity, with the plane sweeping down from the top</h2>"
    yield row(
        barcode("upwards"),
        figure(partial(plots.complexity_plot, grid=analysis.complexity), 470, 250, plots.HOW_TO_READ["map"]),
    )
    yield "<h2>Branch-to-branch proximity</h2>"
    yield row(barcode("proximity"), diagram("proximity"))
    yield "<h2>Cavities</h2>"
    if analysis.cavity_surface:
        yield row(barcode("cavity"), diagram("cavity"))
    yield text(analysis.about_cavity(), "aside")


def _placement(analysis: Analysis) -> Iterator[str]:
    if placement := analysis.placement:
        yield "<h2>Place in the atlas</h2>"
        yield text(placement.about_atlas(), "warning")
        yield text(placement.verdict())
        if placement.nearest:
            yield row(
                figure(partial(plots.embedding_plot, placement=placement), 470, 270, plots.HOW_TO_READ["embedding"]),
                figure(
                    partial(plots.distances_plot, placement=placement),
                    470,
                    70 + 28 * min(len(placement.distances), 7),
                    plots.HOW_TO_READ["distances"],
                ),
            )
            yield text(placement.about_branches())
        if placement.percentiles:
            draw = partial(plots.percentile_plot, metrics=analysis.metrics, placement=placement)
            yield row(
                figure(draw, 470, 60 + 34 * len(placement.percentiles), plots.HOW_TO_READ["percentiles"]), "<p></p>"
            )


def _links(links: list[Link]) -> Iterator[str]:
    listed = sorted((link for link in links if link.first_choice or link.decision), key=lambda link: not link.decision)
    yield "<h2>Links</h2>"
    decided, applied = sum(bool(link.decision) for link in listed), sum(link.applied for link in listed)
    yield text(f"{len(listed)} links: {decided} reviewed, and {applied} in the tree.")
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
        yield row(
            *(
                table(["Link", "Classifier", "mm", "Decision", "In tree"], part)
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
