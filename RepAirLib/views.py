"""Aiming Slicer's views, and clicks in them. Points here are in world coordinates."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import slicer
import vtk

from RepAirLib.nodes import transformed

LUNG_WINDOW = (1500, -600)
PICK_PIXELS, _DRAG_PIXELS = 14, 4


def showScan(volumeNode: slicer.vtkMRMLVolumeNode, fit: bool = False) -> None:
    volumeNode.CreateDefaultDisplayNodes()
    display = volumeNode.GetDisplayNode()
    display.AutoWindowLevelOff()
    display.SetWindowLevel(*LUNG_WINDOW)
    slicer.util.setSliceViewerLayers(background=volumeNode, fit=fit)


class Adjustments:
    """Settings that a module changes while it is shown. The 3D view's box, whose edges would pass for airways,
    gives way to a marker that says which way is right.
    """

    def __init__(self) -> None:
        self._undo: list[Callable[[], None]] = []
        for viewNode in slicer.util.getNodesByClass("vtkMRMLViewNode"):
            self.set(viewNode, "BoxVisible", False)
            self.set(viewNode, "AxisLabelsVisible", False)
            self.set(viewNode, "OrientationMarkerType", viewNode.OrientationMarkerTypeAxes)

    def set(self, node: slicer.vtkMRMLNode, name: str, value: object) -> None:
        setter = getattr(node, f"Set{name}")
        self._undo.append(functools.partial(setter, getattr(node, f"Get{name}")()))
        setter(value)

    def restore(self) -> None:
        while self._undo:
            self._undo.pop()()


def sliceNodes() -> list[slicer.vtkMRMLSliceNode]:
    nodes = [slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode") for name in ("Red", "Green", "Yellow")]
    return [node for node in nodes if node]


def aimSlice(sliceNode: slicer.vtkMRMLSliceNode, sliceToRas: np.ndarray, spanMm: float) -> None:
    """`spanMm` is the view's shorter side."""
    width, height, _ = sliceNode.GetDimensions()
    pixelMm = spanMm / max(min(width, height), 1)
    with slicer.util.NodeModify(sliceNode):
        sliceNode.GetSliceToRAS().DeepCopy(slicer.util.vtkMatrixFromArray(sliceToRas))
        sliceNode.SetXYZOrigin(0, 0, 0)
        sliceNode.SetFieldOfView(width * pixelMm, height * pixelMm, sliceNode.GetFieldOfView()[2])
        sliceNode.UpdateMatrices()


def straightenSlices() -> None:
    """Back to axial, coronal and sagittal, about the same point."""
    for sliceNode in sliceNodes():
        sliceNode.SetOrientationToDefault()


def _cameraNode() -> "slicer.vtkMRMLCameraNode | None":
    viewNode = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLViewNode")
    return viewNode and slicer.modules.cameras.logic().GetViewActiveCameraNode(viewNode)


def aimCamera(focus: np.ndarray, towardsCamera: np.ndarray, spanMm: float) -> None:
    """The head stays up."""
    if cameraNode := _cameraNode():
        camera = cameraNode.GetCamera()
        distance = spanMm / 2 / np.tan(np.radians(camera.GetViewAngle() / 2))
        with slicer.util.NodeModify(cameraNode):
            camera.SetFocalPoint(*focus)
            camera.SetPosition(*(focus + distance * towardsCamera))
            camera.SetViewUp(0, 0, 1)
            camera.OrthogonalizeViewUp()
            camera.SetParallelScale(spanMm / 2)
        unclip()


def unclip() -> None:
    """The camera sees only as near and as far as what was shown when it last moved."""
    if cameraNode := _cameraNode():
        cameraNode.ResetClippingRange()


def frameFromFront(points: np.ndarray) -> None:
    for viewNode in slicer.util.getNodesByClass("vtkMRMLViewNode")[:1]:
        viewNode.InvokeEvent(viewNode.ResetFocalPointRequestedEvent)  # puts the box and its letters around the tree
    low, high = points.min(axis=0), points.max(axis=0)
    aimCamera((low + high) / 2, np.array([0.0, 1, 0]), 1.35 * float((high - low).max()))


@dataclass(frozen=True)
class Click:
    """A click in a slice view has a `point`; one in a 3D view has only a line of sight."""

    toPixels: Callable[[np.ndarray], np.ndarray]
    pixel: np.ndarray
    point: np.ndarray | None

    def offsets(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's distance in pixels, and its depth: millimetres off the slice, or the order from the camera."""
        projected = self.toPixels(points)
        return np.linalg.norm(projected[:, :2] - self.pixel, axis=1), projected[:, 2]

    def foremost(self, points: np.ndarray, slackPixels: int) -> int | None:
        """Of the points that are about as near the pointer as any, the one nearest the camera."""
        pixels, depths = self.offsets(points)
        near = pixels <= min(pixels.min() + slackPixels, PICK_PIXELS)
        return int(np.where(near, depths, np.inf).argmin()) if near.any() else None


class Clicks:
    """Reports left clicks, but not drags, in every slice and 3D view while it is on."""

    def __init__(self, clicked: Callable[[Click], None]) -> None:
        self._clicked = clicked
        self._observed: list[tuple[vtk.vtkObject, int]] = []
        self._pressedAt = np.zeros(2)
        self._on = False
        if manager := slicer.app.layoutManager():
            manager.connect("layoutChanged(int)", lambda layout: self.setOn(self._on))

    def setOn(self, on: bool) -> None:
        self._on, manager = on, slicer.app.layoutManager()
        while self._observed:
            interactor, tag = self._observed.pop()
            interactor.RemoveObserver(tag)
        if not on or not manager:
            return
        for name in manager.sliceViewNames():
            widget = manager.sliceWidget(name)
            self._observe(widget.sliceView().interactor(), functools.partial(_inSlice, widget.mrmlSliceNode()))
        for index in range(manager.threeDViewCount):
            view = manager.threeDWidget(index).threeDView()
            renderer = view.renderWindow().GetRenderers().GetFirstRenderer()
            self._observe(view.interactor(), functools.partial(_inThreeD, renderer))

    def _observe(self, interactor: vtk.vtkRenderWindowInteractor, describe: Callable[[np.ndarray], Click]) -> None:
        def pressed(caller: vtk.vtkObject, event: str) -> None:
            mode = slicer.app.applicationLogic().GetInteractionNode().GetCurrentInteractionMode()
            viewing = mode == slicer.vtkMRMLInteractionNode.ViewTransform
            self._pressedAt = np.array(caller.GetEventPosition(), float) if viewing else np.full(2, np.inf)

        def released(caller: vtk.vtkObject, event: str) -> None:
            pixel, pressedAt, self._pressedAt = np.array(caller.GetEventPosition()), self._pressedAt, np.full(2, np.inf)
            if np.abs(pixel - pressedAt).max() <= _DRAG_PIXELS:
                self._clicked(describe(pixel))

        for event, observer in (("LeftButtonPressEvent", pressed), ("LeftButtonReleaseEvent", released)):
            # Ahead of Slicer's own observers, which swallow the events that they use.
            self._observed.append((interactor, interactor.AddObserver(event, observer, 10.0)))


def _inSlice(sliceNode: slicer.vtkMRMLSliceNode, pixel: np.ndarray) -> Click:
    toRas = slicer.util.arrayFromVTKMatrix(sliceNode.GetXYToRAS())
    toRas[:3, 2] /= np.linalg.norm(toRas[:3, 2])
    return Click(functools.partial(transformed, np.linalg.inv(toRas)), pixel, transformed(toRas, np.append(pixel, 0)))


def _inThreeD(renderer: vtk.vtkRenderer, pixel: np.ndarray) -> Click:
    camera = renderer.GetActiveCamera()
    matrix = slicer.util.arrayFromVTKMatrix(
        camera.GetCompositeProjectionTransformMatrix(renderer.GetTiledAspectRatio(), -1, 1)
    )

    def toPixels(points: np.ndarray) -> np.ndarray:
        clip = points @ matrix[:, :3].T + matrix[:, 3]
        view = np.where(clip[:, 3:] > 0, clip[:, :3] / clip[:, 3:], np.inf)
        return np.column_stack([(view[:, :2] + 1) / 2 * renderer.GetSize(), view[:, 2]])

    return Click(toPixels, pixel, None)
