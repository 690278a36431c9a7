"""The cases of the scene, which every module shares."""

import functools
import json
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import qt
import slicer
import vtk

from repair.case import SOURCES, read_sources
from repair.errors import InputError
from repair.review.store import Files, Store
from RepAirLib import settings
from RepAirLib.background import EXPECTED, Background, Failed, explain
from RepAirLib.case import SEGMENTATION, VOLUME, SceneCase, scanOf
from RepAirLib.nodes import SCENE_FORMAT, acquiredAffine, fingerprint, unpack, volumeOf

NODE_CLASS, KIND = "vtkMRMLScriptedModuleNode", "RepAirCase"
Opened = Callable[[SceneCase], None]


def newFolder(volumeNode: slicer.vtkMRMLVolumeNode) -> Path:
    """Every run gets a folder of its own, so none can overwrite a review."""
    folder = settings.casesHome() / f"{fingerprint(volumeOf(volumeNode))}_{datetime.now():%Y-%m-%d_%H%M%S%f}"
    folder.mkdir(parents=True)
    return folder


def earlierFolder(volumeNode: slicer.vtkMRMLVolumeNode) -> Path | None:
    """The case of this CT that was worked on last; a reviewed one comes before any other."""
    found = settings.casesHome().glob(f"{fingerprint(volumeOf(volumeNode))}_*/links.json")
    latest = max(found, key=lambda path: (b'"decided_at": "' in path.read_bytes(), path.stat().st_mtime), default=None)
    return latest.parent if latest else None


@functools.cache
def sceneCases() -> "SceneCases":
    return SceneCases()


class SceneCases:
    """`current` is the node of the case that the user last worked on."""

    def __init__(self) -> None:
        self.current: slicer.vtkMRMLScriptedModuleNode | None = None
        self.closing: list[Callable[[SceneCase], None]] = []
        self._open: dict[str, SceneCase] = {}
        self._background = Background()
        scene = slicer.mrmlScene
        scene.AddObserver(scene.StartCloseEvent, lambda caller, event: self.closeAll())
        # Ahead of the subject hierarchy, which empties a segmentation that is about to go.
        scene.AddObserver(scene.NodeAboutToBeRemovedEvent, self._beforeRemoval, 1.0)

    def openFolder(self, folder: Path, volumeNode: slicer.vtkMRMLVolumeNode, done: Opened, failed: Failed) -> None:
        """Bring a case into the scene, on its CT. One that is there already is not brought in twice."""
        for node in self.nodes():
            if Path(node.GetParameter("folder")) == folder.absolute() and node.GetNodeReference(VOLUME) is volumeNode:
                self.openNode(node, done, failed)
                return

        def add(store: Store) -> None:
            affine = acquiredAffine(volumeNode)
            scanOf(store, volumeOf(volumeNode), affine)  # refuses another scan
            node = slicer.vtkMRMLScriptedModuleNode()
            node.SetAttribute("ModuleName", KIND)
            node.SetParameter("format", str(SCENE_FORMAT))
            node.SetParameter("folder", str(store.folder))
            node.SetParameter("scanAffine", json.dumps(affine.tolist()))
            slicer.mrmlScene.AddNode(node)
            node.SetNodeReferenceID(VOLUME, volumeNode.GetID())
            done(self._attach(node, store))

        self._load(lambda: read_sources(folder), folder.absolute(), volumeNode, add, failed)

    def openNode(self, node: slicer.vtkMRMLScriptedModuleNode, done: Opened, failed: Failed) -> None:
        """The case behind a node, which must first be read if it came with a saved scene."""
        if case := self._open.get(node.GetID()):
            self.current = node
            done(case)
            return

        def attach(store: Store) -> None:
            if node.GetScene():
                done(self._open.get(node.GetID()) or self._attach(node, store))

        folder = Path(node.GetParameter("folder"))
        self._load(lambda: unpack(node, SOURCES), folder, node.GetNodeReference(VOLUME), attach, failed)

    def stopOpening(self) -> None:
        self._background.forget()

    def nodes(self) -> list[slicer.vtkMRMLScriptedModuleNode]:
        return [node for node in slicer.util.getNodesByClass(NODE_CLASS) if node.GetAttribute("ModuleName") == KIND]

    def closeAll(self) -> None:
        self.stopOpening()
        self.current = None
        for nodeId in list(self._open):
            self._close(nodeId)

    def _load(
        self,
        read: Callable[[], Files],
        folder: Path,
        volumeNode: slicer.vtkMRMLVolumeNode | None,
        done: Callable[[Store], None],
        failed: Failed,
    ) -> None:
        def whileScanIsThere() -> None:
            if volumeNode is None or volumeNode.GetScene() is None:
                raise InputError("the CT of this case is no longer in the scene")

        def loaded(store: Store) -> None:
            whileScanIsThere()
            done(store)

        try:
            whileScanIsThere()
            arguments = (read(), folder, settings.casesHome(), fingerprint(volumeOf(volumeNode)))
        except EXPECTED as error:
            failed(explain(error))
            return
        self._background.run(lambda: Store(*arguments), loaded, failed)

    def _attach(self, node: slicer.vtkMRMLScriptedModuleNode, store: Store) -> SceneCase:
        case = self._open[node.GetID()] = SceneCase(node, store)
        self.current = node
        return case

    def _close(self, nodeId: str) -> None:
        case = self._open.pop(nodeId)
        for listener in self.closing:
            listener(case)
        try:
            case.close()
        except EXPECTED as error:
            slicer.util.errorDisplay(f"RepAir could not bring {case.store.folder} up to date. {explain(error)}")

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _beforeRemoval(self, scene: slicer.vtkMRMLScene, event: str, removed: slicer.vtkMRMLNode) -> None:
        """A case leaves the scene with its CT or its segmentation. Its folder stays."""
        if scene.IsClosing() or (not removed.IsA("vtkMRMLDisplayableNode") and not removed.IsA(NODE_CLASS)):
            return
        for node in self.nodes():
            if removed in (node, node.GetNodeReference(VOLUME), node.GetNodeReference(SEGMENTATION)):
                self.current = None if node is self.current else self.current
                if node.GetID() in self._open:
                    self._close(node.GetID())
                qt.QTimer.singleShot(0, functools.partial(_remove, node))


def _remove(node: slicer.vtkMRMLNode) -> None:
    if node.GetScene():
        node.GetScene().RemoveNode(node)
