"""Pictures of cases, for looking at what numbers hide."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import ndimage

from repair.case import Case
from repair.gaps.link import Link
from repair.imaging.curves import cross_planes, evenly_spaced, lengths, smoothed, unit
from repair.imaging.volume import LPS, Volume, bounding_box

LINK_COLOURS = {"airway": "#009E73", "obstruction": "#D55E00", "parenchyma": "#CC79A7"}


def draw_trees(cases: Mapping[str, Case], path: Path, columns: int = 3) -> None:
    """Each tree from the front and from the left: blue, with its stray fragments grey and its links coloured."""
    rows = -(-len(cases) // columns)
    figure = Figure((7 * columns, 4.6 * rows), layout="constrained")
    panels = figure.subplots(rows, 2 * columns, squeeze=False, width_ratios=[3, 2] * columns).reshape(-1, 2)
    for axes in panels.flat:
        axes.axis("off")
    for (name, case), (front, side) in zip(cases.items(), panels, strict=False):
        _draw_tree(front, case, 1)
        _draw_tree(side, case, 2)
        front.set_title(f"R     {name}     L")
    figure.savefig(path, dpi=95)


def _draw_tree(axes: Axes, case: Case, along: int) -> None:
    tree, initial = case.airways.oriented(LPS), case.initial.oriented(LPS)
    box = bounding_box(tree.array, np.ceil(25 / tree.spacing))
    tree, initial = tree.crop(box), initial.crop(box)
    image = np.ones((*tree.array.any(along).shape, 3))
    image[initial.array.any(along)] = 0.75
    depth = np.sqrt(tree.array.sum(along) * tree.spacing[along] / 20).clip(0, 1)[..., None]
    image = np.where(depth > 0, (1 - depth) * np.array([0.25, 0.5, 0.85]) + depth * np.array([0, 0.1, 0.35]), image)
    axes.imshow(image, origin="lower", aspect=tree.spacing[0] / tree.spacing[3 - along])
    axes.autoscale(False)
    for link in case.links:
        if link.applied or (link.label == "obstruction" and link.alternative_to is None):
            indices = tree.to_index(np.array(link.points))
            axes.plot(indices[:, 3 - along], indices[:, 0], color=LINK_COLOURS[link.label], linewidth=1.6)


class Stretch(NamedTuple):
    points: np.ndarray
    radius_mm: float
    caption: str = ""
    colour: str = "black"


def draw_links(ct: Volume, initial: Volume, links: Sequence[Link], path: Path) -> None:
    captions = [f"{link.id} {link.label[:6]} {link.probabilities[link.label]:.2f}" for link in links]
    stretches = [
        Stretch(np.array(link.points), link.radius_mm, caption, LINK_COLOURS[link.label])
        for link, caption in zip(links, captions, strict=True)
    ]
    draw_stretches(ct, initial, stretches, path)


def _sheet(count: int, columns: int, width: float, height: float) -> tuple[Figure, np.ndarray]:
    rows = -(-count // columns)
    figure = Figure((width * columns, height * rows), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False).ravel()
    for axes in panels:
        axes.axis("off")
    return figure, panels


def draw_sections(ct: Volume, stretches: Sequence[np.ndarray], path: Path, columns: int = 16) -> None:
    """The mean cross-section of each, 8 mm wide and in a narrow window, which shows a wall too faint for one slice."""
    figure, panels = _sheet(len(stretches), columns, 1, 1)
    square = (np.moveaxis(np.indices((33, 33)), 0, -1) - 16) / 4
    for points, axes in zip(stretches, panels, strict=False):
        hu = ct.interpolated(points[:, None, None] + square @ cross_planes(points[None])[0][:, None], -1000).mean(
            axis=0
        )
        axes.imshow(hu - hu[16, 16], cmap="gray", vmin=-90, vmax=130)
    figure.savefig(path, dpi=95)


def draw_stretches(ct: Volume, mask: Volume, stretches: Sequence[Stretch], path: Path, columns: int = 10) -> None:
    """Two straightened reformats of each at right angles, first point up, with the mask outlined."""
    figure, panels = _sheet(len(stretches), columns, 2, 2.3)
    for stretch, axes in zip(stretches, panels, strict=False):
        points = smoothed(stretch.points[None], 3)[0]
        ahead = unit(points[-1] - points[0]) * 8
        line = np.vstack([points[0] - ahead, points, points[-1] + ahead])[None]
        line = smoothed(evenly_spaced(line, int(lengths(line)[0] / 0.25)), 30)
        across = np.arange(-24, 25) * (6 + stretch.radius_mm) / 24
        sheet = line[0, :, None, None] + cross_planes(line)[0, :, :, None] * across[:, None]
        indices = np.moveaxis(ct.to_index(sheet.reshape(len(sheet), -1, 3)), -1, 0)
        hu, inside = (ndimage.map_coordinates(volume.array, indices, np.float32, order=1) for volume in (ct, mask))
        axes.imshow(hu, cmap="gray", vmin=-1050, vmax=0, aspect=0.25 / (across[1] - across[0]))
        axes.contour(inside, [0.5], colors="cyan", linewidths=0.5)
        for column in (24, 73):
            axes.plot([column] * 2, [32, len(hu) - 32], "_", color="red")
        axes.set_title(f"{stretch.caption} {lengths(points):.0f} mm", color=stretch.colour, fontsize=11)
    figure.savefig(path, dpi=95)
