"""A review's tree and fragments as two segments, which the user may also change in Segment Editor."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import slicer
import vtk

from repair.gaps.assembly import Assembler, Assembly
from repair.imaging.surface import Surface
from repair.imaging.volume import Volume, voxel_indices
from repair.imaging.voxels import Voxels
from repair.review.session import Review
from repair.terminology import AIRWAY_FRAGMENT, TREE
from repair.tree.anatomy import rgb
from RepAirLib import colours, views
from RepAirLib.nodes import affineOf, labelmapOf, polyDataOf, transformed

AIRWAY, FRAGMENTS = "RepAirAirway", "RepAirFragments"
LABELMAP, SURFACE = "Binary labelmap", "Closed surface"
_STAMP = "RepAirDecisions"
_LOOKS = {AIRWAY: ("Airway tree", colours.TREE, TREE), FRAGMENTS: ("Fragments", colours.FRAGMENTS, AIRWAY_FRAGMENT)}


class Unrelated(Exception):
    """The segments differ from the review in a way that cannot be read as painting and erasing."""


def contents(assembler: Assembler, assembly: Assembly, chosen: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """Each segment's (n, 3) voxels, from all the pieces or the `chosen` ones. Paint stays airway wherever it lies."""
    voxels, labels = assembler.pieces.voxels, assembler.pieces.labels
    painted = Voxels.from_flat(assembler.grid, assembler.edits.painted)
    chosen = np.ones_like(assembly.joined) if chosen is None else chosen
    apart = voxels.indices[(chosen & ~assembly.joined)[labels]]
    own = voxels.indices[(chosen & assembly.joined)[labels]]
    return {
        AIRWAY: np.concatenate([own, assembly.added.indices, painted.indices]),
        FRAGMENTS: apart[painted.find(apart) < 0],
    }


def _emptyLayer(volumeNode: slicer.vtkMRMLVolumeNode) -> slicer.vtkOrientedImageData:
    layer = slicer.vtkOrientedImageData()
    layer.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(affineOf(volumeNode)))
    layer.SetExtent(0, 0, 0, 0, 0, 0)
    layer.AllocateScalars(vtk.VTK_UNSIGNED_CHAR, 1)
    labelmapOf(layer).array[:] = 0
    return layer


class Segments:
    """`placement` takes the case's RAS to the node's. It is the identity until someone hardens a transform."""

    def __init__(self, node: slicer.vtkMRMLSegmentationNode, review: Review) -> None:
        self.node, self.placement = node, np.eye(4)
        self._review = review
        self._shown = (review.assembler, review.assembly)
        self._seen: list[int] = []

    def rebuild(self, volumeNode: slicer.vtkMRMLVolumeNode) -> None:
        """Make both segments anew. Other segments stay."""
        segmentation, labelmap = self.node.GetSegmentation(), _emptyLayer(volumeNode)
        with slicer.util.NodeModify(self.node):
            for segmentId in filter(segmentation.GetSegment, _LOOKS):
                segmentation.RemoveSegment(segmentId)
            segmentation.SetSourceRepresentationName(LABELMAP)
            self.node.SetReferenceImageGeometryParameterFromVolumeNode(volumeNode)
            for value, (segmentId, (name, colour, terminology)) in enumerate(_LOOKS.items(), 1):
                segment = slicer.vtkSegment()
                segment.SetName(name)
                segment.SetColor(rgb(colour))
                segment.SetTag("TerminologyEntry", terminology)
                segment.SetLabelValue(value)
                segment.AddRepresentation(LABELMAP, labelmap)
                segment.AddRepresentation(SURFACE, vtk.vtkPolyData())
                segmentation.AddSegment(segment, segmentId)
        self._write({}, contents(self._review.assembler, self._review.assembly))

    def hasOthers(self) -> bool:
        """Whether the user has added segments, which no case folder keeps."""
        return not _LOOKS.keys() >= set(self.node.GetSegmentation().GetSegmentIDs())

    def unrepaired(self, name: str, volumeNode: slicer.vtkMRMLVolumeNode) -> slicer.vtkMRMLSegmentationNode:
        """A new segmentation of the trachea's own piece."""
        assembler, segment = self._review.assembler, slicer.vtkSegment()
        segment.SetName("Airway tree")
        segment.AddRepresentation(LABELMAP, _emptyLayer(volumeNode))
        array, where = self._reach(
            segment, assembler.pieces.voxels.indices[assembler.pieces.labels == assembler.root_piece]
        )
        array[where] = segment.GetLabelValue()
        node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", name)
        node.SetAndObserveTransformNodeID(volumeNode.GetTransformNodeID())
        node.GetSegmentation().AddSegment(segment)
        return node

    def follow(self) -> bool:
        """Change only the voxels that the review has changed. Gives whether the segments may have changed."""
        (assembler, assembly), review = self._shown, self._review
        if assembly is review.assembly:
            return False
        same = assembler is review.assembler
        chosen = assembly.joined != review.assembly.joined if same else None
        self._write(contents(assembler, assembly, chosen), contents(review.assembler, review.assembly, chosen))
        return not same or bool(np.any(chosen)) or not np.array_equal(assembly.added.flat, review.assembly.added.flat)

    def takeEdits(self) -> tuple[int, int]:
        """Give the review what was painted and erased since the last look, and count both. Raises `Unrelated`."""
        if self._seen == self._times():
            return 0, 0
        present, stamp = self._present(), vtk.reference("")
        if AIRWAY not in present or not present[AIRWAY].GetTag(_STAMP, stamp) or str(stamp) != self._stamp():
            raise Unrelated
        grid, expected = self._review.assembler.grid, contents(*self._shown)
        was = {name: Voxels(grid, expected[name]).flat for name in present}
        now = {name: self._read(segment) for name, segment in present.items()}
        added = np.setdiff1d(now[AIRWAY], was[AIRWAY], True)
        removed = np.setdiff1d(was[AIRWAY], now[AIRWAY], True)
        if FRAGMENTS in present:
            removed = np.union1d(removed, np.setdiff1d(np.setdiff1d(was[FRAGMENTS], now[FRAGMENTS], True), added, True))
        if len(added) or len(removed):
            self._review.take_edits(added, removed)
            # What stands in the segments now is what must be cleared before the new tree is written.
            expected[AIRWAY] = Voxels.from_flat(grid, now[AIRWAY]).indices
            self._write(expected, contents(self._review.assembler, self._review.assembly))
        self._seen = self._times()
        return len(added), len(removed)

    def showSurfaces(self, surfaces: dict[str, Surface]) -> None:
        """Unless the user has turned the 3D view off, or edited the segments since these were made."""
        if self._seen == self._times() and self.node.GetSegmentation().ContainsRepresentation(SURFACE):
            with slicer.util.NodeModify(self.node):
                for name, segment in self._present().items():
                    segment.AddRepresentation(SURFACE, polyDataOf(surfaces[name], self.placement))
                self.node.GetSegmentation().InvokeEvent(slicer.vtkSegmentation.ContainedRepresentationNamesModified)
            views.unclip()

    def _write(self, before: dict[str, np.ndarray], after: dict[str, np.ndarray]) -> None:
        present = self._present()
        with self._changing():
            for name, segment in present.items():
                array, where = self._reach(segment, before.get(name, np.zeros((0, 3), int)))
                array[where] *= array[where] != segment.GetLabelValue()
            for name, segment in present.items():
                array, where = self._reach(segment, after[name])
                if not np.isin(array[where], [0, *(own.GetLabelValue() for own in present.values())]).all():
                    # The user's own segment lies there: in layers of their own, both can.
                    self.node.GetSegmentation().SeparateSegmentLabelmap(name)
                    array, where = self._reach(segment, after[name])
                array[where] = segment.GetLabelValue()
            self._shown = (self._review.assembler, self._review.assembly)
            present[AIRWAY].SetTag(_STAMP, self._stamp())
        self._seen = self._times()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Slicer drops every surface when a labelmap changes; the old ones stay up until new ones are ready."""
        segmentation = self.node.GetSegmentation()
        segments = [segmentation.GetNthSegment(index) for index in range(segmentation.GetNumberOfSegments())]
        surfaces = [(segment, segment.GetRepresentation(SURFACE)) for segment in segments]
        with slicer.util.NodeModify(self.node):
            yield
            for segment in self._present().values():
                segment.GetRepresentation(LABELMAP).GetPointData().GetScalars().Modified()
                segment.GetRepresentation(LABELMAP).Modified()
            for segment, surface in surfaces:
                if surface is not None:
                    segment.AddRepresentation(SURFACE, surface)

    def _reach(self, segment: slicer.vtkSegment, indices: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """The segment's array, grown if it must be, and where the case's voxels lie in it."""
        image = segment.GetRepresentation(LABELMAP)
        layer = labelmapOf(image)
        where = np.rint(transformed(self._toLayer(layer), indices)).astype(np.intp)
        low, high = where.min(axis=0, initial=0), np.maximum(where.max(axis=0, initial=0) + 1, layer.shape)
        if low.any() or (high != layer.shape).any():
            kept, corner = layer.array.copy(), np.array(image.GetExtent()[::2])[::-1]
            if not kept.any() and len(where):
                kept, low, high = kept[:0, :0, :0], where.min(axis=0), where.max(axis=0) + 1
            image.SetExtent(np.column_stack([corner + low, corner + high - 1])[::-1].ravel().tolist())
            image.AllocateScalars(image.GetScalarType() if kept.size else vtk.VTK_UNSIGNED_CHAR, 1)
            layer, where = labelmapOf(image), where - low
            layer.array[:] = 0
            layer.array[tuple(map(slice, -low, kept.shape - low))] = kept
        return layer.array, tuple(where.T)

    def _read(self, segment: slicer.vtkSegment) -> np.ndarray:
        layer, grid = labelmapOf(segment.GetRepresentation(LABELMAP)), self._review.assembler.grid
        own = voxel_indices(layer.array == segment.GetLabelValue()) if layer.array.size else np.zeros((0, 3))
        indices = np.rint(transformed(np.linalg.inv(self._toLayer(layer)), own)).astype(np.intp)
        if ((indices < 0) | (indices >= grid.shape)).any():
            raise Unrelated
        return Voxels(grid, indices).flat

    def _toLayer(self, layer: Volume) -> np.ndarray:
        """The whole-number matrix from the case's (k, j, i) to the layer's."""
        order = [2, 1, 0, 3]
        matrix = (np.linalg.inv(layer.affine) @ self.placement @ self._review.assembler.grid.affine)[order][:, order]
        whole = np.rint(matrix)
        drift = np.abs(matrix - whole) @ [*self._review.assembler.grid.shape, 1]
        if drift.max() > 0.4 or np.abs(whole[:3, :3]).sum() != 3:
            raise Unrelated
        return whole

    def _present(self) -> dict[str, slicer.vtkSegment]:
        segments = {name: self.node.GetSegmentation().GetSegment(name) for name in _LOOKS}
        return {name: segment for name, segment in segments.items() if segment and segment.GetRepresentation(LABELMAP)}

    def _times(self) -> list[int]:
        times = [segment.GetRepresentation(LABELMAP).GetMTime() for segment in self._present().values()]
        return [hash(self.placement.tobytes()), *times]

    def _stamp(self) -> str:
        """Saved with the voxels, this tells an edit from a segmentation of another point in the review."""
        return hashlib.sha256(repr([link.key for link in self._shown[1].forest]).encode()).hexdigest()[:16]
