"""What the tabs draw in the 3D view. Points are in the coordinates of the results."""

import numpy as np
import slicer

from repair.imaging.curves import unit
from repair.imaging.surface import Surface
from repair.report.plots import CHOSEN
from repair.tree.airway_tree import AirwayTree
from repair.tree.anatomy import COLOURS, rgb
from RepAirLib import views
from RepAirLib.drawing import Shape, balls, joined, tubes
from RepAirLib.nodes import betweenWorldAnd, transformed
from TreeTopologyLib.subject import Subject

PLAIN = "#D8D4CC"
_SIDES = 8
_OFF_SLICE_MM = 4


def asBytes(colour: str) -> np.ndarray:
    return np.rint(255 * np.array(rgb(colour))).astype(np.uint8)


def labelColours(tree: AirwayTree, labels: list[str]) -> np.ndarray:
    return np.array([asBytes(COLOURS[label]) for label in labels])[tree.branch_of]


class TreeShape:
    """A tube along each step of a centreline, and a ball at each fork and tip."""

    def __init__(self, shape: Shape, tree: AirwayTree) -> None:
        self.shape, self.tree = shape, tree
        steps, ends = np.column_stack([tree.parents, np.arange(len(tree.parents))])[1:], np.append(0, tree.stops - 1)
        axis = joined([tubes(tree.points[steps], np.zeros(()), _SIDES), balls(tree.points[ends], np.zeros(len(ends)))])
        self._owners = np.append(
            np.repeat(steps, _SIDES), np.repeat(ends, (len(axis.points) - steps.size * _SIDES) // len(ends))
        )
        # Each tube also lengthens as it thickens, or slits would open on the outside of a bend.
        lengthwise = unit(np.diff(tree.points[steps], axis=1)) * np.array([-0.06, 0.06])[:, None]
        self._outwards = axis.normals.astype(np.float32)
        self._axis = Surface(axis.points.astype(np.float32), axis.triangles, self._outwards.copy())
        self._outwards[: steps.size * _SIDES] += np.repeat(lengthwise.reshape(-1, 3), _SIDES, axis=0)
        self._colours = np.tile(asBytes(PLAIN), (len(tree.points), 1))

    def show(self, placement: np.ndarray, radius: float | None = None) -> None:
        """With the lumen's own radii, unless one is given for all."""
        radii = self.tree.radii.astype(np.float32)[self._owners, None] if radius is None else np.float32(radius)
        self.shape.show(
            Surface(self._axis.points + radii * self._outwards, self._axis.triangles, self._axis.normals), placement
        )
        self.paint(self._colours)
        views.unclip()

    def paint(self, colours: np.ndarray, lit: np.ndarray | slice | None = None) -> None:
        """`colours` has one row, or one for each point of the centreline. The points that are `lit` stand out."""
        self._colours = np.broadcast_to(colours, self._colours.shape).copy()
        if lit is not None:
            self._colours[lit] = asBytes(CHOSEN)
        self.shape.paint(self._colours[self._owners])


class Stage:
    """Takes the place of the segmentation in 3D until it is removed."""

    def __init__(self, subject: Subject, tree: AirwayTree) -> None:
        self.subject, self._shapes = subject, dict[str, Shape]()
        self.tree = TreeShape(self.shape("tree"), tree)
        self.reframed = False  # whether a tab has aimed the camera at something other than the tree
        self._adjustments = views.Adjustments()
        self.hide(subject.segmentationNode)

    def hide(self, segmentationNode: slicer.vtkMRMLSegmentationNode) -> None:
        if display := segmentationNode.GetDisplayNode():
            self._adjustments.set(display, "Visibility3D", False)

    def shape(self, name: str) -> Shape:
        if name not in self._shapes:
            self._shapes[name] = Shape(f"RepAir {name}", PLAIN, self.subject.segmentationNode)
            self._shapes[name].display.SetVisibility2D(False)
        self._shapes[name].display.SetVisibility(True)
        return self._shapes[name]

    def draw(self, name: str, surfaces: list[Surface], colour: str, opacity: float = 1, inSlices: bool = False) -> None:
        shape = self.shape(name)
        shape.display.SetColor(rgb(colour))
        shape.display.SetOpacity(opacity)
        shape.display.SetVisibility2D(inSlices)
        shape.show(joined(surfaces), self.subject.placement)
        views.unclip()

    def clear(self) -> None:
        for shape in self._shapes.values():
            shape.display.SetVisibility(False)

    def showTree(self, radius: float | None = None) -> None:
        self.shape("tree")
        self.tree.show(self.subject.placement, radius)

    def remove(self) -> None:
        self._adjustments.restore()
        if display := self.subject.segmentationNode.GetDisplayNode():  # a scene saved from this module has it off
            display.SetVisibility3D(True)
        for shape in self._shapes.values():
            shape.remove()

    def toWorld(self, points: np.ndarray) -> np.ndarray:
        return betweenWorldAnd(self.subject.segmentationNode, transformed(self.subject.placement, points), True)

    def frame(self, points: np.ndarray) -> None:
        self.reframed = True
        views.frameFromFront(self.toWorld(points))

    def jumpTo(self, point: np.ndarray) -> None:
        for sliceNode in views.sliceNodes():
            sliceNode.JumpSliceByOffsetting(*self.toWorld(point[None])[0])

    def pointAt(self, click: views.Click) -> int | None:
        """The point of the centreline that was clicked."""
        tree = self.tree.tree
        world = self.toWorld(tree.points)
        if click.point is not None:
            outside = np.linalg.norm(world - click.point, axis=1) - tree.radii
            return int(outside.argmin()) if outside.min() < _OFF_SLICE_MM else None
        return click.foremost(world, 2)
