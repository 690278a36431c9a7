"""Shapes drawn in the views while a module is shown. They are not saved with the scene."""

import numpy as np
import slicer
import vtk

from repair.gaps.curves import cross_planes, ring
from repair.imaging.surface import Surface
from repair.tree.anatomy import rgb
from RepAirLib.nodes import polyDataOf

_SIDES = 14


def tubes(curves: np.ndarray, radii: np.ndarray) -> Surface:
    """Open tubes around (curve, point, 3) polylines; `radii` broadcasts to (curve, point)."""
    count, length = curves.shape[:2]
    normals = ring(_SIDES) @ cross_planes(curves)
    points = curves[:, :, None] + normals * np.broadcast_to(radii, (count, length))[..., None, None]
    numbers = np.arange(count * length * _SIDES).reshape(count, length, _SIDES)
    turned = np.roll(numbers, -1, axis=2)
    quads = np.stack([numbers[:, :-1], turned[:, :-1], turned[:, 1:], numbers[:, 1:]], axis=-1)
    return Surface(points.reshape(-1, 3), quads[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3), normals.reshape(-1, 3))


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
    """A model of one colour, which follows a volume's transforms."""

    def __init__(self, name: str, colour: str, volumeNode: slicer.vtkMRMLVolumeNode) -> None:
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
        self._volumeNode = volumeNode

    def show(self, surface: Surface, placement: np.ndarray) -> None:
        self.node.SetAndObserveTransformNodeID(self._volumeNode.GetTransformNodeID())
        self.node.SetAndObservePolyData(polyDataOf(surface, placement))

    def remove(self) -> None:
        for node in (self.node, self.display):
            if node.GetScene():
                slicer.mrmlScene.RemoveNode(node)
