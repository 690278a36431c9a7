"""Shapes drawn in the views while a module is shown. They are not saved with the scene."""

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from repair.imaging.curves import cross_planes, ring
from repair.imaging.surface import Surface
from repair.tree.anatomy import rgb
from RepAirLib.nodes import polyDataOf


def tubes(curves: np.ndarray, radii: np.ndarray, sides: int = 14) -> Surface:
    """Open tubes around (curve, point, 3) polylines; `radii` broadcasts to (curve, point)."""
    count, length = curves.shape[:2]
    normals = ring(sides) @ cross_planes(curves)
    points = curves[:, :, None] + normals * np.broadcast_to(radii, (count, length))[..., None, None]
    numbers = np.arange(count * length * sides).reshape(count, length, sides)
    turned = np.roll(numbers, -1, axis=2)
    quads = np.stack([numbers[:, :-1], turned[:, :-1], turned[:, 1:], numbers[:, 1:]], axis=-1)
    return Surface(points.reshape(-1, 3), quads[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3), normals.reshape(-1, 3))


def balls(centres: np.ndarray, radii: np.ndarray, sides: int = 10) -> Surface:
    """Tubes along an axis, whose radius swells and closes."""
    angles = np.linspace(0, np.pi, sides // 2 + 2)
    unitBall = tubes(np.outer(-np.cos(angles), [0, 0, 1])[None], np.sin(angles), sides)
    count, points = len(centres), unitBall.points
    return Surface(
        (centres[:, None] + np.reshape(radii, (-1, 1, 1)) * points).reshape(-1, 3),
        (unitBall.triangles + len(points) * np.arange(count)[:, None, None]).reshape(-1, 3),
        np.tile(points, (count, 1)),
    )


def joined(surfaces: list[Surface]) -> Surface:
    if not surfaces:
        return Surface(np.zeros((0, 3)), np.zeros((0, 3), int), np.zeros((0, 3)))
    starts = np.cumsum([0, *(len(surface.points) for surface in surfaces)])
    return Surface(
        np.concatenate([surface.points for surface in surfaces]),
        np.concatenate([surface.triangles + start for surface, start in zip(surfaces, starts, strict=False)]),
        np.concatenate([surface.normals for surface in surfaces]),
    )


class Shape:
    """A model that follows another node's transforms."""

    def __init__(self, name: str, colour: str, leader: slicer.vtkMRMLTransformableNode) -> None:
        self.node, self.display = slicer.vtkMRMLModelNode(), slicer.vtkMRMLModelDisplayNode()
        self.node.SetName(name)
        self.node.SetAndObservePolyData(vtk.vtkPolyData())
        self.display.SetColor(rgb(colour))
        self.display.SetAmbient(0.3)
        self.display.SetDiffuse(0.7)
        self.display.SetBackfaceCulling(False)
        self.display.SetBackfaceColorHSVOffset(0, 0, 0)
        self.display.SetVisibility2D(True)
        self.display.SetSliceIntersectionThickness(2)
        for node in (self.display, self.node):
            node.SetSaveWithScene(False)
            node.SetHideFromEditors(True)
            slicer.mrmlScene.AddNode(node)
        self.node.SetAndObserveDisplayNodeID(self.display.GetID())
        self._leader = leader

    def show(self, surface: Surface, placement: np.ndarray) -> None:
        self.node.SetAndObserveTransformNodeID(self._leader.GetTransformNodeID())
        self.node.SetAndObservePolyData(polyDataOf(surface, placement))

    def paint(self, colours: np.ndarray) -> None:
        """(n, 3) bytes, one a point of what is shown."""
        array, polyData = numpy_support.numpy_to_vtk(colours, deep=True), self.node.GetPolyData()
        array.SetName("Colours")
        polyData.GetPointData().SetScalars(array)
        polyData.Modified()
        with slicer.util.NodeModify(self.display):
            self.display.SetActiveScalarName("Colours")
            self.display.SetScalarRangeFlag(self.display.UseDirectMapping)
            self.display.SetScalarVisibility(True)

    def remove(self) -> None:
        for node in (self.node, self.display):
            if node.GetScene():
                slicer.mrmlScene.RemoveNode(node)
