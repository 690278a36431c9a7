"""Plots of barcodes and of a placement. Each gives a function that says what lies under a pixel."""

from collections.abc import Callable

import numpy as np

from repair.atlas.placement import Placement
from repair.report.axes import Axes
from repair.report.pen import Box, Pen
from repair.report.wording import MEASURES, shown
from repair.topology.bars import Barcode

BAR, CHOSEN, PATIENT = "#2F6BFF", "#F07800", "#D6307F"
CLUSTERS = ("#2F6BFF", "#1FB85A", "#9A6324", "#42D4F4", "#911EB4", "#E0B400", "#00786E", "#808080")
_VIRIDIS = np.array([[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]])
_MOST_DOTS = 1500
Picker = Callable[[np.ndarray], object]

UNITS = {
    "upwards": "distance that the plane has swept, mm",
    "proximity": "radius of the thickened centreline, mm",
    "cavity": "radius of the thickened surfaces, mm",
}
HOW_TO_READ = {
    "upwards": "Each bar is a branch that points towards the plane: "
    "it starts where the plane first meets the branch, and ends where that joins the rest.",
    "proximity": "Each bar is a loop that forms when two branches are thickened until they touch; "
    "long bars are branches that curve towards each other.",
    "cavity": "Each bar is a pocket of lung between the airways and the lung's surface; "
    "the further right it ends, the larger the pocket with no visible airway.",
    "diagram": "Each dot is one bar; the higher it lies above the diagonal, the longer the bar.",
    "map": "Each cell is a direction; the brighter it is, the more branches point that way.",
    "embedding": "Each dot is a subject, and subjects that lie close have trees of similar shape; "
    "the flat picture only approximates the distances.",
    "distances": "The shorter the bar, the more the patient's tree is like that cluster's average tree.",
    "percentiles": "Each dot is the share of the cohort with a lower value than the patient's; the band holds its "
    "middle half. Measures compare only between scans that were made and segmented alike.",
}


def cluster_colour(number: int) -> str:
    return CLUSTERS[(number - 1) % len(CLUSTERS)]


def ramp(shares: np.ndarray) -> np.ndarray:
    """(..., 3) bytes from dark to bright, in a scale that reads the same without colour vision."""
    return np.stack([np.interp(shares, np.linspace(0, 1, 5), channel) for channel in _VIRIDIS.T], -1).astype(np.uint8)


def ramp_key(pen: Pen, box: Box, low: str, high: str) -> None:
    left, top, width, height = box
    for place, colour in enumerate(ramp(np.linspace(0, 1, 24)).tolist()):
        pen.fill((left + width * place / 24, top, width / 24 + 0.7, height), "#" + bytes(colour).hex())
    pen.text(left - 4, top + height / 2, low, 1)
    pen.text(left + width + 4, top + height / 2, high)


def reach_mm(barcode: Barcode) -> float:
    return 1.04 * float(barcode.bars[np.isfinite(barcode.bars)].max(initial=1))


def barcode_plot(
    pen: Pen,
    barcode: Barcode,
    kind: str,
    chosen: int | None = None,
    cursor: float | None = None,
    reach: float | None = None,
) -> Picker:
    """As many of the longest bars as there is room for, in the order of their births. Picks a bar."""
    room = max(int((pen.height - 4 * pen.line_height) / 2.2), 1)
    if kind != "upwards":  # thickening makes hundreds of bars that are too short to see
        room = min(room, int(np.sum(np.diff(barcode.bars) > reach_mm(barcode) / 200)))
    shown = np.union1d(np.arange(min(room, len(barcode.bars))), [] if chosen is None else [chosen]).astype(int)
    shown = shown[np.argsort(barcode.bars[shown, 0], kind="stable")]
    title = (
        f"longest {len(shown)} of {len(barcode.bars):,} bars"
        if len(shown) < len(barcode.bars)
        else f"{len(barcode.finite)} bars"
    )
    title += ", and one that never ends" * (len(barcode.finite) < len(shown) == len(barcode.bars))
    reach = max(reach or reach_mm(barcode), cursor or 0)
    axes = Axes(pen, UNITS[kind], (0, reach), title, None)
    rows = 1 - (np.arange(len(shown)) + 0.5) / max(len(shown), 1)
    starts, ends = (axes.pixels(np.column_stack([side.clip(0, reach), rows])) for side in barcode.bars[shown].T)
    thickness = float(np.clip(0.65 * axes.size[1] / max(len(shown), 1), 1.3, 6))
    for bar, (left, y), (right, _) in zip(shown.tolist(), starts.tolist(), ends.tolist(), strict=True):
        high = thickness + 2 * (bar == chosen)
        waiting = cursor is not None and barcode.bars[bar, 0] > cursor
        pen.fill(
            (left, y - high / 2, max(right - left, 1.5), high),
            CHOSEN if bar == chosen else BAR,
            0.4 if waiting and bar != chosen else 1,
        )
    if cursor is not None:
        pen.line(axes.pixels([(cursor, 0), (cursor, 1)]), width=1.5)

    def pick(pixel: np.ndarray) -> int | None:
        aside = np.maximum(np.maximum(starts[:, 0] - pixel[0], pixel[0] - ends[:, 0]), 0)
        return _nearest(np.hypot(aside, starts[:, 1] - pixel[1]), shown)

    return pick


def diagram_plot(pen: Pen, barcode: Barcode, chosen: int | None = None) -> Picker:
    """Picks a bar."""
    reach, bars = reach_mm(barcode), barcode.bars[:_MOST_DOTS]
    axes = Axes(pen, "radius at birth, mm", (0, reach), "radius at death, mm", (0, reach))
    pen.line(axes.pixels([(0, 0), (reach, reach)]), opacity=0.5)
    dots = axes.pixels(bars.clip(0, reach))
    pen.dots(dots, 2.2, BAR, 0.7)
    if chosen is not None:
        pen.dots(axes.pixels(barcode.bars[chosen].clip(0, reach)), 5, CHOSEN)
    return lambda pixel: _nearest(np.linalg.norm(dots - pixel, axis=1), np.arange(len(dots)))


def complexity_plot(
    pen: Pen, grid: tuple[np.ndarray, np.ndarray, np.ndarray], chosen: tuple[float, float] | None = None
) -> Picker:
    """`grid` is from `complexity_map`. The patient's right is on the left. Picks an azimuth and an elevation."""
    azimuths, elevations, counts = grid
    left, top = pen.text_width("down") + 8, 1.5 * pen.line_height
    size = np.array([pen.width - left - 6, pen.height - top - 2.4 * pen.line_height])

    def pixel_of(azimuth: float, elevation: float) -> np.ndarray:
        return np.array([left, top]) + size * [(180 - azimuth) / 360, (90 - elevation) / 180]

    step, colours = float(azimuths[1] - azimuths[0]), ramp((counts - counts.min()) / max(np.ptp(counts), 1))
    for elevation, row in zip(elevations.tolist(), colours.tolist(), strict=True):
        for azimuth, colour in zip([*azimuths.tolist(), 180], [*row, row[0]], strict=True):
            x, y = pixel_of(min(azimuth + step / 2, 180), min(elevation + step / 2, 90))
            right, bottom = pixel_of(max(azimuth - step / 2, -180), max(elevation - step / 2, -90))
            pen.fill((x, y, right - x + 0.7, bottom - y + 0.7), "#" + bytes(colour).hex())
    for azimuth, name, anchor in (
        (180, "back", 0),
        (90, "right", 0.5),
        (0, "front", 0.5),
        (-90, "left", 0.5),
        (-180, "back", 1),
    ):
        pen.text(pixel_of(azimuth, 0)[0], top + size[1] + 0.7 * pen.line_height, name, anchor, opacity=0.7)
    for elevation, name in ((80, "up"), (0, "level"), (-80, "down")):
        pen.text(left - 4, pixel_of(0, elevation)[1], name, 1, opacity=0.7)
    pen.text(left + size[0] / 2, top + size[1] + 1.75 * pen.line_height, "azimuth, from 180° to -180°", 0.5)
    pen.text(2, 0.6 * pen.line_height, "elevation, ±90°")
    key = pen.width - 70 - pen.text_width(f" {counts.max()} bars") - 6
    ramp_key(pen, (key, 0.25 * pen.line_height, 70, 0.7 * pen.line_height), f"{counts.min()}", f"{counts.max()} bars")
    if chosen:
        pen.dots([pixel_of(*chosen).tolist()], 6, "#FFFFFF")
        pen.dots([pixel_of(*chosen).tolist()], 4, CHOSEN)
    return lambda pixel: tuple(
        ([180, 90] - ((pixel - [left, top]) / size).clip(0, 1) * [360, 180]).round().astype(int).tolist()
    )


def embedding_plot(pen: Pen, placement: Placement, chosen: int | None = None) -> Picker:
    """Picks a cluster's number."""
    members, clusters, centroids, patient = (
        np.array(placement.embedding[key]) for key in ("members", "clusters", "centroids", "patient")
    )
    everything = np.vstack([members, centroids, patient])
    margin = 0.12 * np.ptp(everything, axis=0) + 1
    x_range, y_range = zip(everything.min(axis=0) - margin, everything.max(axis=0) + margin, strict=True)
    axes, many = (
        Axes(pen, "first axis of shape, mm", x_range, "second axis of shape, mm", y_range, square=True),
        len(members) > 100,
    )
    for number in range(1, len(centroids) + 1):
        pen.dots(
            axes.pixels(members[clusters == number]), 1.6 if many else 3.5, cluster_colour(number), 0.5 if many else 0.8
        )
    centres, (x, y) = axes.pixels(centroids), axes.pixels(patient)[0]
    for number, centre in enumerate(centres.tolist(), 1):
        if number == chosen:
            pen.line([centre, (x, y)], width=1.5, opacity=0.6)
        pen.dots([centre], 9, cluster_colour(number))
        pen.text(centre[0], centre[1], f"{number}", 0.5, "#FFFFFF")
    for sign in (1, -1):
        pen.line([(x - 5, y - 5 * sign), (x + 5, y + 5 * sign)], PATIENT, 3)
    on_right = x > pen.width / 2
    pen.text(x + (-10 if on_right else 10), y, "patient", int(on_right), PATIENT)
    return lambda pixel: _nearest(np.linalg.norm(centres - pixel, axis=1), np.arange(1, len(centres) + 1))


def distances_plot(pen: Pen, placement: Placement, chosen: int | None = None) -> Picker:
    """The nearest clusters that there is room for. Picks a cluster's number."""
    order = np.argsort(placement.distances)[: max(int(pen.height / pen.line_height) - 4, 1)]
    axes = Axes(pen, "distance in tree space, mm", (0, 1.45 * max(*placement.distances, 1)), "cluster", None)
    rows = 1 - (np.arange(len(order)) + 0.5) / len(order)
    ends, high = (
        axes.pixels(np.column_stack([np.array(placement.distances)[order], rows])),
        min(0.7 * axes.size[1] / len(order), 20),
    )
    for index, (x, y) in zip(order.tolist(), ends.tolist(), strict=True):
        pen.fill(
            (axes.corner[0], y - high / 2, x - axes.corner[0], high),
            cluster_colour(index + 1),
            1 if chosen in (None, index + 1) else 0.45,
        )
        pen.text(axes.corner[0] - 5, y, f"{index + 1}", 1)
        pen.text(x + 5, y, f"{placement.distances[index]:.1f} (n = {placement.cluster_sizes[index]})")
    return lambda pixel: _nearest(np.abs(ends[:, 1] - pixel[1]), order + 1)


def percentile_plot(pen: Pen, metrics: dict[str, float | None], placement: Placement) -> None:
    ranks = {key: placement.percentiles[key] for key in MEASURES if key in placement.percentiles}
    axes = Axes(pen, "percentile", (0, 100), "", None)
    (left, top), (right, bottom) = axes.pixels([(25, 1), (75, 0)])
    pen.fill((left, top, right - left, bottom - top), BAR, 0.1)
    for row, (key, rank) in enumerate(ranks.items()):
        level = 1 - (row + 0.8) / len(ranks)
        (start, y), dot, (end, _) = axes.pixels([(0, level), (rank["percentile"], level), (100, level)]).tolist()
        pen.line([(start, y), (end, y)], opacity=0.4)
        pen.dots([dot], 4.5, PATIENT)
        above = y - 0.5 * pen.line_height - 4
        pen.text(start, above, f"{MEASURES[key][0]}: {shown(key, metrics[key])}")
        pen.text(end, above, f"above {rank['percentile']:.0f}% of {rank['subjects']:,}", 1)


def _nearest(distances: np.ndarray, keys: np.ndarray) -> int | None:
    return int(keys[distances.argmin()]) if len(keys) and distances.min() < 14 else None
