"""The links on the CT, in the slice and 3D views."""

import numpy as np

from repair.gaps.link import Link
from repair.imaging.curves import evenly_spaced, smoothed, unit
from repair.imaging.surface import Surface
from repair.review.evidence import clearest_direction, view_planes
from repair.tree.anatomy import rgb
from RepAirLib import colours, views
from RepAirLib.case import SceneCase
from RepAirLib.drawing import Shape, joined, tubes

_CLEARANCE_MM = 0.7
_SELECTED_CLEARANCE_MM = 1.6  # outside the airway's wall, so that it hides none of the evidence
_COLOURS = {**colours.CLASSES, **colours.DECISIONS}
_OFF_SLICE_MM = 3


class Overlay:
    """An undecided link is rings in its class's colour, an accepted one a whole sleeve, a rejected one a thin line."""

    def __init__(self, case: SceneCase) -> None:
        self._case = case
        looks = {**_COLOURS, "selected": colours.MARK, "ends": colours.MARK}
        self.shapes = {name: Shape(f"RepAir links, {name}", colour, case.volumeNode) for name, colour in looks.items()}
        self.shapes["selected"].display.SetSliceIntersectionThickness(3)
        self._selected: int | None = None
        self._drawn: dict[str, object] = {}
        self._surfaces: dict[tuple, Surface] = {}
        self._links: list[Link] = []
        self._display = case.segments.node.GetDisplayNode()
        self.visible = True
        self._display.SetVisibility2D(True)
        self._display.SetVisibility3D(True)
        # A faint fill leaves the lumen readable, and in a tilted slice only a marker says which way is right.
        self._adjustments = views.Adjustments()
        self._adjustments.set(self._display, "Opacity2DFill", 0.12)
        for node in views.sliceNodes():
            self._adjustments.set(node, "OrientationMarkerType", node.OrientationMarkerTypeAxes)

    def remove(self) -> None:
        """Other modules get the views as they expect them."""
        self.setVisible(True)
        views.straightenSlices()
        self._adjustments.restore()
        for shape in self.shapes.values():
            shape.remove()

    def setVisible(self, visible: bool) -> None:
        """In the slice views only."""
        if visible != self.visible:
            self.visible = visible
            for display in (self._display, *(shape.display for shape in self.shapes.values())):
                display.SetVisibility2D(visible)

    def show(self, links: list[Link]) -> None:
        self._links, placement = links, self._case.segments.placement
        for name in _COLOURS:
            own = [link for link in links if (link.decision or link.label) == name and link.id != self._selected]
            if self._drawn.get(name) != (state := ([link.key for link in own], self._where())):
                self._drawn[name] = state
                self.shapes[name].show(joined([self._surface(link) for link in own]), placement)

    def select(self, link: Link | None) -> None:
        """Give the link a wider sleeve with marked ends."""
        state = (link and (link.key, link.decision), self._where())
        if self._drawn.get("selected") == state:
            return
        self._drawn["selected"] = state
        self._selected, sleeve, ends = link.id if link else None, [], []
        if link:
            path, radius = _path(link, 21), link.radius_mm + _SELECTED_CLEARANCE_MM
            along = 0.3 * unit(np.gradient(path, axis=0))
            sleeve = [tubes(path[None], np.array(radius))]
            ends = [tubes(np.stack([path - along, path + along], axis=1)[[0, -1]], np.array(radius + 0.3))]
            self.shapes["selected"].display.SetColor(rgb(_COLOURS[link.decision or link.label]))
        self.shapes["selected"].show(joined(sleeve), self._case.segments.placement)
        self.shapes["ends"].show(joined(ends), self._case.segments.placement)
        self.show(self._links)

    def turnViewsTo(self, link: Link) -> None:
        path = _path(link, 21)
        points, span = self._case.toWorld(path), 1.3 * link.length_mm + 6 * link.radius_mm + 28
        for sliceNode, plane in zip(views.sliceNodes(), view_planes(points), strict=False):
            views.aimSlice(sliceNode, plane, span)
        obstacles = self._case.toWorld(self._case.review.lines.points[::2])
        views.aimCamera(points.mean(axis=0), clearest_direction(points, obstacles, 4 * span), 1.8 * span)

    def mark(self, point: np.ndarray) -> None:
        """The first end of a link that is being drawn."""
        self._drawn.pop("selected", None)
        axes = point + np.eye(3)[:, None] * np.array([-2.0, 2])[:, None]
        self.shapes["ends"].show(tubes(axes, np.array(0.4)), self._case.segments.placement)

    def linkAt(self, click: views.Click) -> Link | None:
        if not self._links:
            return None
        points = np.concatenate([link.points for link in self._links])
        owners = np.repeat(np.arange(len(self._links)), [len(link.points) for link in self._links])
        reach = np.array([link.radius_mm + _SELECTED_CLEARANCE_MM for link in self._links])[owners]
        world = self._case.toWorld(points)
        pixels, depths = click.offsets(world)
        # How large the sleeve looks there.
        looks = np.max([np.abs(click.offsets(world + reach[:, None] * axis)[0] - pixels) for axis in np.eye(3)], axis=0)
        hit = pixels < np.maximum(1.2 * looks, views.PICK_PIXELS)
        if click.point is not None:
            hit &= np.abs(depths) < reach + _OFF_SLICE_MM
        return self._links[owners[np.where(hit, pixels, np.inf).argmin()]] if hit.any() else None

    def pointAt(self, click: views.Click) -> np.ndarray | None:
        """In the case's coordinates. In 3D, it is the airway nearest the camera."""
        if click.point is not None:
            return self._case.fromWorld(click.point[None])[0]
        points = self._case.review.assembler.pieces.voxels.points
        found = click.foremost(self._case.toWorld(points), 4)
        return None if found is None else points[found]

    def _where(self) -> tuple[bytes, str | None]:
        return self._case.segments.placement.tobytes(), self._case.volumeNode.GetTransformNodeID()

    def _surface(self, link: Link) -> Surface:
        if (link.key, link.decision) not in self._surfaces:
            radius = np.array(0.25 if link.decision == "rejected" else link.radius_mm + _CLEARANCE_MM)
            if link.decision:
                curves = _path(link, int(link.length_mm / 2) + 3)[None]
            else:
                curves = _path(link, 2 * (int(link.length_mm / 2.2) + 2)).reshape(-1, 2, 3)
            self._surfaces[link.key, link.decision] = tubes(curves, radius)
        return self._surfaces[link.key, link.decision]


def _path(link: Link, count: int) -> np.ndarray:
    return evenly_spaced(smoothed(np.array([link.points]), 2), count)[0]
