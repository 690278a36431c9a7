"""A case in the scene: its review, its segmentation and its folder, kept in step."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import slicer

from repair.case import SOURCES
from repair.errors import InputError, naming
from repair.imaging.masks import check_in_air
from repair.imaging.surface import Surface, surface_of
from repair.imaging.volume import Volume
from repair.imaging.voxels import Voxels
from repair.review.store import Files, Store, tree_file
from RepAirLib.background import EXPECTED, Background, Deferred, explain
from RepAirLib.nodes import affineOf, betweenWorldAnd, pack, transformed, volumeOf
from RepAirLib.segments import Segments, Unrelated, contents

VOLUME, SEGMENTATION = "RepAirVolume", "RepAirSegmentation"


def scanOf(store: Store, loaded: Volume, firstAffine: np.ndarray) -> Volume:
    """The CT in the case's coordinates, though a transform may have been hardened since it had `firstAffine`.

    Slicer also reverses the slices of a left-handed volume when it loads one, as from a saved scene.
    """
    reverse = np.diag([1.0, 1, -1, 1])
    reverse[2, 3] = loaded.shape[0] - 1
    initial = store.review.assembler.initial.voxels
    earlier = [] if np.allclose(loaded.affine, firstAffine, atol=1e-3) else [firstAffine, firstAffine @ reverse]
    guesses = [Volume(loaded.array, affine) for affine in (loaded.affine, *earlier)]
    fitting = [ct for ct in guesses if initial.grid.oriented(ct.affine).same_grid(ct)]
    if not fitting:
        raise InputError("this case was not made from that CT: their grids differ. Load its own scan and pick that")
    points = initial.points[::50]
    best = min(fitting, key=lambda ct: ct.at(points).mean())
    with naming("this case was not made from that CT"):
        check_in_air(points, best)
    return best


class SceneCase:
    """A case is tied to its CT's voxels, and follows the CT's transforms.

    `trouble` says why saving is not going as it should, and `unsaved` that no folder has the review as it stands.
    `selected` is the link that the reviewer last looked at.
    """

    def __init__(self, node: slicer.vtkMRMLScriptedModuleNode, store: Store) -> None:
        self.node, self.store, self.review = node, store, store.review
        self.volumeNode = node.GetNodeReference(VOLUME)
        self.listeners: list[Callable[[], None]] = []
        self.trouble, self.unsaved, self._notices = "", False, list[str]()
        self.selected: int | None = None
        self._locateScan()
        self._background, self._stored = Background(), dict[str, bytes]()
        # The slow parts wait for a pause between decisions.
        self._surfaces = Deferred(self._remakeSurfaces, self._background, 150)
        self._mask = Deferred(self._rewriteMask, self._background, 2000)

        fresh = node.GetNodeReference(SEGMENTATION) is None
        if fresh:
            name = slicer.mrmlScene.GenerateUniqueName(f"{self.volumeNode.GetName()} airways")
            segmentationNode = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", name)
            segmentationNode.CreateDefaultDisplayNodes()
            segmentationNode.GetDisplayNode().SetAmbient(0.15)
            segmentationNode.GetDisplayNode().SetDiffuse(0.8)
            segmentationNode.SetAndObserveTransformNodeID(self.volumeNode.GetTransformNodeID())
            node.SetNodeReferenceID(SEGMENTATION, segmentationNode.GetID())
            node.SetName(name)
        self.segments = Segments(node.GetNodeReference(SEGMENTATION), self.review)
        if fresh:
            self.segments.placement = self._placement()
            self.segments.rebuild(self.volumeNode)
        self.refresh()
        if fresh:
            self._remakeSurfaces()
        if any(link.decided_at or link.decision for link in self.review.links) or self.review.assembler.edits:
            self._mask.request()  # after a crash, the folder's mask may be behind its decisions

    @property
    def ct(self) -> Volume:
        """In the case's coordinates."""
        return Volume(volumeOf(self.volumeNode).array, self._scanAffine)

    @property
    def busy(self) -> bool:
        return self._surfaces.due or self._mask.due or self._background.busy

    def toWorld(self, points: np.ndarray) -> np.ndarray:
        return betweenWorldAnd(self.volumeNode, transformed(self.segments.placement, points), True)

    def fromWorld(self, points: np.ndarray) -> np.ndarray:
        return transformed(np.linalg.inv(self.segments.placement), betweenWorldAnd(self.volumeNode, points, False))

    def takeNotices(self) -> str:
        """What came in from elsewhere since the user was last told."""
        notices, self._notices = self._notices, []
        return " ".join(notices)

    def refresh(self) -> None:
        """Take in what happened elsewhere: edits to the segmentation, and decisions in the folder."""
        with self.changing():
            pass

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Change the review inside this; the segmentation, the scene and the folder then follow."""
        self._takeEdits()
        if changed := self.store.catch_up():
            self._notices.append(f"{changed} later decision{'s' * (changed > 1)} came in from the case's folder.")
        try:
            yield
        finally:
            self._save()
            for listener in self.listeners:
                listener()

    def export(self, folder: Path) -> None:
        with self.changing():
            self.store.export(folder)

    def close(self) -> None:
        """Leave the folder complete. The nodes must still be in the scene."""
        self.listeners.clear()
        behind = self.busy or bool(self.trouble)
        self._background.close()
        try:
            self.refresh()
            if behind or self._mask.due:
                self.store.save(tree_file(self.store.tree()))
        finally:
            self._surfaces.close()
            self._mask.close()

    def _locateScan(self) -> None:
        loaded = volumeOf(self.volumeNode)
        self._scanAffine = scanOf(self.store, loaded, np.array(json.loads(self.node.GetParameter("scanAffine")))).affine
        self._nodeAffine = loaded.affine

    def _placement(self) -> np.ndarray:
        if not np.array_equal(affineOf(self.volumeNode), self._nodeAffine):
            self._locateScan()
        return affineOf(self.volumeNode) @ np.linalg.inv(self._scanAffine)

    def _takeEdits(self) -> None:
        node = self.segments.node
        self.segments.placement = self._placement()
        if node.GetTransformNodeID() != self.volumeNode.GetTransformNodeID():
            node.SetAndObserveTransformNodeID(self.volumeNode.GetTransformNodeID())
        try:
            painted, erased = self.segments.takeEdits()
        except (Unrelated, InputError):
            name = slicer.mrmlScene.GenerateUniqueName(f"{node.GetName()} as edited")
            copy = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", name)
            copy.GetSegmentation().DeepCopy(node.GetSegmentation())
            copy.SetAndObserveTransformNodeID(node.GetTransformNodeID())
            copy.CreateDefaultDisplayNodes()
            copy.SetDisplayVisibility(False)
            self.segments.rebuild(self.volumeNode)
            self._notices.append(
                f"The segmentation no longer fitted the case, and was remade. The old one is “{name}”."
            )
        else:
            if not painted + erased:
                return
            self._notices.append(f"Your edits are now part of the case: {painted:,} voxels painted, {erased:,} erased.")
        self._treeChanged()

    def _save(self, derived: Files | None = None) -> None:
        try:
            cause = self.store.save(derived)
            self.trouble = f"Saving to {self.store.spare} instead, because {cause}." if cause else ""
            if self.unsaved and not derived:
                self._mask.request()  # the folder's is still behind
            self.unsaved = False
        except EXPECTED as error:
            self.unsaved = True
            self.trouble = (
                f"NOT SAVED TO DISK. {explain(error)} The review is whole here: save the scene, or export it."
            )
        if self.segments.follow():
            self._treeChanged()
        sources = self.store.sources()
        with slicer.util.NodeModify(self.node):
            for name in SOURCES:
                if name not in sources:
                    self.node.UnsetParameter(name)
                elif sources[name] != self._stored.get(name):
                    self.node.SetParameter(name, pack(sources[name]))
        self._stored = dict(sources)

    def _remakeSurfaces(self) -> None:
        assembler, assembly = self.review.assembler, self.review.assembly

        def surfaces() -> dict[str, Surface]:
            parts = contents(assembler, assembly)
            return {name: surface_of(Voxels(assembler.grid, indices)) for name, indices in parts.items()}

        self._background.run(surfaces, self.segments.showSurfaces, self._report)

    def _rewriteMask(self) -> None:
        assembler, assembly = self.review.assembler, self.review.assembly

        def keep(files: Files) -> None:
            trouble = self.trouble
            self._takeEdits()
            if not self._mask.due:
                self._save(files)
            if trouble != self.trouble:
                self._report(self.trouble)

        self._background.run(lambda: tree_file(assembler.tree(assembly)), keep, self._report)

    def _treeChanged(self) -> None:
        self._surfaces.request()
        self._mask.request()

    def _report(self, trouble: str) -> None:
        self.trouble = self.trouble or trouble
        for listener in self.listeners:
            listener()
