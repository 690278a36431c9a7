"""The engine's plain values, to and from Slicer's nodes."""

import base64
import hashlib
import re
import zlib
from collections.abc import Iterable

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from repair.errors import InputError
from repair.imaging.surface import Surface
from repair.imaging.volume import LPS, Volume, bounding_box

SCENE_FORMAT = 1


def affineOf(volumeNode: slicer.vtkMRMLVolumeNode) -> np.ndarray:
    matrix = vtk.vtkMatrix4x4()
    volumeNode.GetIJKToRASMatrix(matrix)
    return slicer.util.arrayFromVTKMatrix(matrix)


def acquiredAffine(volumeNode: slicer.vtkMRMLVolumeNode, refuseUneven: bool = False) -> np.ndarray:
    """Slicer's DICOM loader stacks tilted or uneven slices squarely, under a transform that puts each in its place."""
    square, parent = volumeOf(volumeNode), volumeNode.GetParentTransformNode()
    if parent is None or "acquisition transform" not in parent.GetName():
        return square.affine
    slices, rows, columns = square.shape
    indices = np.array(list(np.ndindex(slices, 2, 2))) * [1, rows - 1, columns - 1]
    places = _through(parent.GetTransformToParent(), square.to_ras(indices))
    fit = np.linalg.lstsq(np.column_stack([indices[:, ::-1], np.ones(len(indices))]), places)[0]
    acquired = Volume(square.array, np.vstack([fit.T, [0, 0, 0, 1]]))
    if refuseUneven and (error := np.abs(acquired.to_ras(indices) - places).max()) > 0.25 * square.spacing[0]:
        raise InputError(f"slices are missing or unevenly spaced: one lies {error:.2f} mm from its place in the stack")
    return square.affine if acquired.same_grid(square) else acquired.affine


def volumeOf(volumeNode: slicer.vtkMRMLVolumeNode) -> Volume:
    """A view of the node's voxels, in its own coordinates: a parent transform is left out."""
    image = volumeNode.GetImageData()
    if image is None or image.GetPointData().GetScalars() is None:
        raise InputError(f"the volume {volumeNode.GetName()} is empty")
    return Volume(slicer.util.arrayFromVolume(volumeNode), affineOf(volumeNode))


def fingerprint(ct: Volume) -> str:
    """Names a scan's cases by its voxels, so that no name from a header is needed to find them again."""
    ct = ct.oriented(LPS)
    return hashlib.sha256(ct.array[::7, ::7, ::7].tobytes() + repr(ct.shape).encode()).hexdigest()[:12]


def labelmapOf(image: slicer.vtkOrientedImageData) -> Volume:
    """A view of a segment's layer, whose first voxel is the corner of the layer's extent."""
    matrix = vtk.vtkMatrix4x4()
    image.GetImageToWorldMatrix(matrix)
    affine = slicer.util.arrayFromVTKMatrix(matrix)
    if image.IsEmpty() or image.GetPointData().GetScalars() is None:
        return Volume(np.zeros((0, 0, 0), np.uint8), affine)
    affine[:, 3] = affine @ [*image.GetExtent()[::2], 1]
    array = numpy_support.vtk_to_numpy(image.GetPointData().GetScalars())
    return Volume(array.reshape(image.GetDimensions()[::-1]), affine)


def segmentLayers(
    segmentationNode: slicer.vtkMRMLSegmentationNode, segmentIds: list[str], frame: slicer.vtkMRMLTransformableNode
) -> list[tuple[Volume, int]]:
    """Each segment's layer, in the coordinates of `frame`, and its value there."""
    segmentationNode.CreateBinaryLabelmapRepresentation()
    source, target = segmentationNode.GetParentTransformNode(), frame.GetParentTransformNode()
    transform, layers = vtk.vtkGeneralTransform(), []
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(source, target, transform)
    for segment in map(segmentationNode.GetSegmentation().GetSegment, segmentIds):
        image = slicer.vtkOrientedImageData()
        image.ShallowCopy(segment.GetRepresentation("Binary labelmap"))
        if not image.IsEmpty():
            if source is not target:
                slicer.vtkOrientedImageDataResample.TransformOrientedImage(image, transform)
            layers.append((labelmapOf(image), segment.GetLabelValue()))
    if not layers:
        raise InputError("the segmentation is empty, or none of its segments is visible")
    return layers


def merged(layers: list[tuple[Volume, int]]) -> Volume:
    """The segments numbered from 1, on the first one's grid, cut or grown to fit them all. A thread may call this."""
    masks = [layer.with_array(layer.array == value) for layer, value in layers]
    masks = [mask.crop(bounding_box(mask.array)) for mask in masks if mask.array.any()]
    if not masks:
        raise InputError("the segments are empty")
    corners = np.concatenate(
        [masks[0].to_index(mask.to_ras(np.array([*np.ndindex(2, 2, 2)]) * mask.shape)) for mask in masks]
    )
    low, high = np.rint(corners.min(axis=0)).astype(int) - 1, np.rint(corners.max(axis=0)).astype(int) + 1
    labels = Volume(np.zeros(high - low, np.uint8), masks[0].affine.copy())
    labels.affine[:3, 3] = masks[0].to_ras(low)
    labels.array[tuple(map(slice, -low, masks[0].shape - low))] = masks[0].array
    for number, mask in enumerate(masks[1:], 2):
        labels.array[mask.resampled_like(labels).array] = min(number, 255)
    return labels


def airwaySegment(segmentationNode: slicer.vtkMRMLSegmentationNode) -> str:
    """Among lungs and vessels, the one segment that is named as an airway is the one meant. Otherwise empty."""
    segmentation = segmentationNode.GetSegmentation()
    named = [
        i
        for i in segmentation.GetSegmentIDs()
        if re.search("airway|trache|bronch|fragment", segmentation.GetSegment(i).GetName(), re.IGNORECASE)
    ]
    return named[0] if len(named) == 1 else ""


def visibleSegments(segmentationNode: slicer.vtkMRMLSegmentationNode) -> list[str]:
    segmentationNode.CreateDefaultDisplayNodes()
    return list(
        filter(
            segmentationNode.GetDisplayNode().GetSegmentVisibility, segmentationNode.GetSegmentation().GetSegmentIDs()
        )
    )


def pack(data: bytes) -> str:
    """A file's contents as a parameter of a node, which the scene then carries."""
    return base64.b64encode(zlib.compress(data, 1)).decode()


def unpack(node: slicer.vtkMRMLScriptedModuleNode, names: Iterable[str]) -> dict[str, bytes]:
    if node.GetParameter("format") != str(SCENE_FORMAT):
        raise InputError(f"the scene has RepAir format {node.GetParameter('format')}, but this reads {SCENE_FORMAT}")
    try:
        return {name: zlib.decompress(base64.b64decode(text)) for name in names if (text := node.GetParameter(name))}
    except (ValueError, zlib.error) as error:
        raise InputError("what RepAir stored in this scene is damaged") from error


def transformed(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def betweenWorldAnd(node: slicer.vtkMRMLTransformableNode, points: np.ndarray, toWorld: bool) -> np.ndarray:
    """(n, 3) points through the node's parent transforms, linear or not."""
    parent = node.GetParentTransformNode()
    if parent is None:
        return points
    transform = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(*((parent, None) if toWorld else (None, parent)), transform)
    return _through(transform, points)


def _through(transform: vtk.vtkAbstractTransform, points: np.ndarray) -> np.ndarray:
    before, after = vtk.vtkPoints(), vtk.vtkPoints()
    before.SetData(numpy_support.numpy_to_vtk(np.array(points, float), deep=True))
    transform.TransformPoints(before, after)
    return numpy_support.vtk_to_numpy(after.GetData()).astype(float)


def polyDataOf(surface: Surface, placement: np.ndarray) -> vtk.vtkPolyData:
    """`placement` is a 4x4 matrix that moves the surface."""
    polyData, points, cells = vtk.vtkPolyData(), vtk.vtkPoints(), vtk.vtkCellArray()
    placement = placement.astype(np.float32)
    points.SetData(numpy_support.numpy_to_vtk(transformed(placement, surface.points), deep=True))
    triangles = surface.triangles[:, :: 1 if np.linalg.det(placement) > 0 else -1]
    cells.SetData(3, numpy_support.numpy_to_vtkIdTypeArray(triangles.astype(np.int64).ravel(), deep=True))
    normals = numpy_support.numpy_to_vtk(surface.normals @ np.linalg.inv(placement[:3, :3]), deep=True)
    normals.SetName("Normals")
    polyData.SetPoints(points)
    polyData.SetPolys(cells)
    polyData.GetPointData().SetNormals(normals)
    return polyData
