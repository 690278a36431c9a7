"""The labelled tree, flat."""

from collections.abc import Sequence

import numpy as np

from repair.gaps.link import Link
from repair.report.pen import Pen
from repair.report.plots import CHOSEN
from repair.tree.airway_tree import AirwayTree
from repair.tree.anatomy import COLOURS, SEGMENTS
from repair.tree.labels import Labelling

# The screen's right in RAS, the first letters of the labels shown, and the words at the left and right edges.
VIEWS = {
    "from the front": ([-1, 0, 0], "TRBL", "right", "left"),
    "right lung, from the right": ([0, 1, 0], "TRB", "back", "front"),
    "left lung, from the left": ([0, -1, 0], "TL", "front", "back"),
}
UNSURE = 0.7


def tree_plot(pen: Pen, tree: AirwayTree, labelling: Labelling, view: str, obstructions: Sequence[Link]) -> None:
    """Every view of one height has the same scale, if it is wide enough."""
    right, letters, *edges = VIEWS[view]
    axes, labels = np.array([right, [0, 0, -1]]).T, np.array(labelling.labels)
    branches = np.flatnonzero([label[0] in letters for label in labels])
    flat = tree.points @ axes
    own = flat[np.isin(tree.branch_of, branches)]
    scale = min((pen.height - 50) / max(np.ptp(flat[:, 1]), 1), (pen.width - 40) / max(np.ptp(own[:, 0]), 1))
    shift = np.array([pen.width / 2, 24]) - scale * np.array(
        [(own[:, 0].min() + own[:, 0].max()) / 2, flat[:, 1].min()]
    )
    pixels, nearness = scale * flat + shift, tree.points[tree.stops - 1] @ np.cross(right, [0, 0, 1])
    for branch in branches[np.argsort(nearness[branches])].tolist():
        path = tree.path(branch)
        colour = COLOURS[labels[branch]] if labels[branch] in SEGMENTS else "#8C8C8C"
        pen.line(
            pixels[np.append(path[:-1:3], path[-1])], colour, max(1.5 * scale * float(np.median(tree.radii[path])), 1)
        )
    for link in obstructions:
        centre = np.mean(link.points, axis=0)
        if labels[tree.nearest_branch(centre)][0] in letters:
            for radius, ink in ((4, None), (2.8, CHOSEN)):
                pen.dots([(scale * centre @ axes + shift).tolist()], radius, ink)

    places = {}
    for name in [name for name in labelling.bronchi if name in SEGMENTS and name[0] in letters and len(letters) < 4]:
        points = pixels[labels[tree.branch_of] == name]
        place = (points.mean(axis=0) + points[np.linalg.norm(points - points[0], axis=1).argmax()]) / 2
        places[name + "?" * (labelling.confidences[name] < UNSURE)] = place
    tag_places(pen, places)
    pen.text(2, 8, edges[0], opacity=0.7)
    pen.text(pen.width - 2, 8, edges[1], 1, opacity=0.7)
    pen.line([(4, pen.height - 8), (4 + 50 * scale, pen.height - 8)], width=2)
    pen.text(10 + 50 * scale, pen.height - 8, "50 mm", opacity=0.7)


def tag_places(pen: Pen, places: dict[str, np.ndarray]) -> None:
    """Each short text at its pixel, or as far below as it takes to clear the earlier ones."""
    taken: list[np.ndarray] = []
    for text, place in places.items():
        while any(abs(place - other)[0] < 30 and abs(place - other)[1] < 15 for other in taken):
            place = place + np.array([0, 4])
        taken.append(place)
        pen.fill((place[0] - pen.text_width(text) / 2 - 3, place[1] - 7, pen.text_width(text) + 6, 14), "#FFFFFF", 0.8)
        pen.text(place[0], place[1], text, 0.5)
