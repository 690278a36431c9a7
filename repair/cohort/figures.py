"""The figures of a cohort's report."""

import base64
import io
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from repair.cohort.members import Member
from repair.cohort.shapes import Shapes
from repair.cohort.statistics import MIN_FOR_TEST
from repair.report.axes import Axes, around
from repair.report.pen import Pen, SvgPen
from repair.report.plots import BAR, CHOSEN, cluster_colour, ramp, ramp_key
from repair.report.tree_plot import tag_places
from repair.tree.anatomy import COLOURS
from repair.treespace import Tree
from repair.treespace.encoding import curves_of

NO_GROUP = "#B0B0B0"
_MOST_DOTS = 200  # that can be told apart
_MOST_PIXELS = 700
Colours = Mapping[str | None, str]


def matrix_plot(pen: SvgPen, shapes: Shapes) -> None:
    order, side = shapes.order, min(pen.width - 16, pen.height - 26)
    low, high = np.percentile(shapes.distances[~np.eye(len(order), dtype=bool)], [1, 99])
    image = Image.fromarray(shapes.distances.astype(np.float32)[np.ix_(order, order)])
    shrunk = np.asarray(image.resize((min(len(order), _MOST_PIXELS),) * 2, Image.Resampling.BOX))
    Image.fromarray(ramp((shrunk - low) / max(high - low, 1e-9))).quantize(64).save(png := io.BytesIO(), "PNG")
    pen.picture((14, 2, side, side), base64.b64encode(png.getvalue()).decode())
    clusters = shapes.atlas.clusters[order]
    edges = np.flatnonzero(np.diff(clusters, prepend=-1, append=-1))
    for first, last in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
        box = 0, 2 + side * first / len(order), 10, side * (last - first) / len(order)
        pen.fill(box, cluster_colour(clusters[first] + 1))
    ramp_key(pen, (14 + side / 4, side + 10, side / 2, 10), f"{low:.0f} mm", f"{high:.0f} mm")


def sweep_plot(pen: Pen, values: Mapping[str, float], chosen: int, title: str) -> None:
    """`values` are by k. The steps of k are drawn evenly, which is close to a log scale."""
    heights = np.array(list(values.values()))
    axes = Axes(pen, "neighbours, k", None, title, (0, 1.15 * heights.max()))
    step = list(values).index(str(chosen))
    named = (np.arange(len(values)) - step) % (1 + len(values) // 12) == 0  # as many as there is room for
    places = axes.categories([k * shown for k, shown in zip(values, named.tolist(), strict=True)])
    points = axes.pixels(np.column_stack([places, heights]))
    x, y = points[step]
    pen.line([(x, axes.corner[1]), (x, y)], CHOSEN, 2)
    pen.line(points, BAR, 1.5)
    pen.dots(points, 3, BAR)
    for (x, y), height in zip(points[named].tolist(), heights[named].tolist(), strict=True):
        pen.text(x, y - 11, f"{height:.0f}", 0.5, opacity=0.8)


def tsne_plot(pen: Pen, points: np.ndarray, clusters: np.ndarray) -> None:
    axes = Axes(pen, "first axis of t-SNE", around(points[:, 0]), "second axis", around(points[:, 1]), square=True)
    own = [axes.pixels(points[clusters == cluster]) for cluster in range(clusters.max() + 1)]
    for number, pixels in enumerate(own, 1):
        pen.dots(pixels, _radius(len(points)), cluster_colour(number), 0.8)
    for number, pixels in enumerate(own, 1):
        x, y = np.median(pixels, axis=0)
        if len(points) > _MOST_DOTS:  # among few, the disc would hide a tree
            pen.dots([(x, y)], 8, "#FFFFFF", 0.85)
        pen.text(x, y, f"{number}", 0.5)


def centroid_plot(pen: Pen, tree: Tree, others: Sequence[Tree]) -> None:
    """From the front, at a scale and a place that suit all of `others` too."""
    flat = np.array([[-1, 0, 0], [0, 0, -1]]).T
    everything = np.concatenate([curve for other in others for curve in curves_of(other).values()]) @ flat
    low, high = everything.min(axis=0), everything.max(axis=0)
    scale = ((np.array([pen.width, pen.height]) - [50, 56]) / np.maximum(high - low, 1)).min()
    shift, tips = np.array([pen.width, pen.height]) / 2 - scale * (low + high) / 2, {}
    for edge, curve in curves_of(tree).items():
        pixels, (leaf, *more) = scale * curve @ flat + shift, edge
        pen.line(pixels, "#8C8C8C" if more else COLOURS[leaf], 1.5 + np.sqrt(len(edge)))
        if not more:
            heading = pixels[-1] - pixels[0]
            tips[leaf] = pixels[-1] + 12 * heading / max(np.linalg.norm(heading), 1e-9)
    tag_places(pen, dict(sorted(tips.items(), key=lambda tip: tip[1][1])))
    pen.text(2, 8, "right", opacity=0.7)
    pen.text(pen.width - 2, 8, "left", 1, opacity=0.7)


def odds_plot(pen: Pen, odds: Mapping[str, Sequence[float]]) -> None:
    """A row for each branch, and a column for each cluster."""
    left, high = 1.2 * max(map(pen.text_width, odds)) + 10, pen.height / (len(odds) + 1)  # plus signs are wide
    count = len(next(iter(odds.values())))
    wide = min((pen.width - left) / count, 70)
    for column in range(count):
        pen.text(left + wide * (column + 0.5), high / 2, f"{column + 1}", 0.5)
    for row, (name, ratios) in enumerate(odds.items(), 1):
        pen.text(left - 6, high * (row + 0.5), name, 1)
        for column, ratio in enumerate(ratios):
            box = left + wide * column, high * row, wide - 1, high - 1
            pen.fill(box, CHOSEN if ratio > 0 else BAR, round(0.7 * min(abs(ratio) / 6, 1), 2))
            pen.text(left + wide * (column + 0.5), high * (row + 0.5), f"{ratio:z.1f}", 0.5)


def box_plot(pen: Pen, groups: Mapping[str, np.ndarray], title: str, colours: Colours) -> None:
    """Tukey's. A group too small for quartiles has only its dots, and a large one only those beyond its whiskers."""
    axes = Axes(pen, "", None, title, around(np.concatenate(list(groups.values()))))
    half, counts = min(0.3 / len(groups), 0.12), [f"n = {len(values):,}" for values in groups.values()]
    axes.categories(counts, 1)
    for x, (group, values) in zip(axes.categories(list(groups)), groups.items(), strict=True):
        colour = colours.get(group, BAR)
        if len(values) >= MIN_FOR_TEST:
            first, median, third = np.percentile(values, [25, 50, 75])
            within = np.abs(values - (first + third) / 2) <= 2 * (third - first)
            (left, top), (right, bottom) = axes.pixels([(x - half, third), (x + half, first)])
            pen.fill((left, top, right - left, bottom - top), colour, 0.3)
            pen.line(axes.pixels([(x - half, median), (x + half, median)]), width=2)
            for start, end in ((first, values[within].min()), (third, values[within].max())):
                pen.line(axes.pixels([(x, start), (x, end), (x - half / 2, end), (x + half / 2, end)]))
            values = values[~within] if len(values) > _MOST_DOTS else values
        aside = half * np.random.default_rng(0).uniform(-0.7, 0.7, len(values))
        pen.dots(axes.pixels(np.column_stack([x + aside, values])), 2, colour, 0.8)


def scatter_plot(pen: Pen, pairs: np.ndarray, x_title: str, y_title: str) -> None:
    """With its least-squares line."""
    axes, ends = Axes(pen, x_title, around(pairs[:, 0]), y_title, around(pairs[:, 1])), np.sort(pairs[:, 0])[[0, -1]]
    pen.dots(axes.pixels(pairs), _radius(len(pairs)), BAR, 0.7)
    fitted = np.polynomial.Polynomial.fit(pairs[:, 0], pairs[:, 1], 1)
    pen.line(axes.pixels(np.column_stack([ends, fitted(ends)])), CHOSEN, 1.5)


def map_plot(pen: Pen, points: np.ndarray, members: Sequence[Member], colours: Colours) -> None:
    """A scan at expiration is a ring."""
    axes = Axes(pen, "first axis, mm", around(points[:, 0]), "second axis, mm", around(points[:, 1]), square=True)
    pixels, radius = axes.pixels(points), _radius(len(points))
    expiring = np.array([member.phase == "expiration" for member in members])
    for group, colour in colours.items():
        own = np.array([member.group == group for member in members])
        pen.dots(pixels[own & ~expiring], radius, colour, 0.85)
        pen.dots(pixels[own & expiring], 1.2 * radius, colour)
        pen.dots(pixels[own & expiring], 0.7 * radius, "#FFFFFF")


def _radius(count: int) -> float:
    return 3.5 if count <= _MOST_DOTS else 1.6
