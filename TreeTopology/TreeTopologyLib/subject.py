"""A segmentation that can be analysed, and its results, which the scene keeps."""

import hashlib
import json
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
import slicer

from repair.case import ANALYSIS, encode_corrections
from repair.errors import InputError
from repair.imaging.volume import Volume, voxel_indices
from repair.results import Analysis, parse_analysis
from repair.tree.corrections import Correction
from RepAirLib import cases, settings
from RepAirLib.background import Failed
from RepAirLib.case import SEGMENTATION, SceneCase
from RepAirLib.nodes import SCENE_FORMAT, airwaySegment, pack, segmentLayers, unpack, visibleSegments
from RepAirLib.segments import AIRWAY

KIND = "RepAirAnalysis"
CORRECTIONS = "corrections.json"


def openSubject(
    segmentationNode: slicer.vtkMRMLSegmentationNode, done: Callable[["Subject"], None], failed: Failed
) -> None:
    """A case's segmentation brings its case, which may first have to be read."""
    shared = cases.sceneCases()
    caseNode = next((node for node in shared.nodes() if node.GetNodeReference(SEGMENTATION) is segmentationNode), None)
    if caseNode is None:
        done(Subject(segmentationNode, None))
        return

    def opened(case: SceneCase) -> None:
        case.refresh()
        done(Subject(segmentationNode, case))

    shared.openNode(caseNode, opened, failed)


class Subject:
    def __init__(self, segmentationNode: slicer.vtkMRMLSegmentationNode, case: SceneCase | None) -> None:
        self.segmentationNode, self.case = segmentationNode, case

    @cached_property
    def node(self) -> slicer.vtkMRMLScriptedModuleNode:
        """Where the results are. It joins the scene with the first of them."""
        for node in slicer.util.getNodesByClass(cases.NODE_CLASS):
            if node.GetAttribute("ModuleName") == KIND and node.GetNodeReference(SEGMENTATION) is self.segmentationNode:
                return node
        node = slicer.vtkMRMLScriptedModuleNode()
        node.SetName(f"{self.name} analysis")
        node.SetAttribute("ModuleName", KIND)
        node.SetParameter("format", str(SCENE_FORMAT))
        return node

    @property
    def name(self) -> str:
        return self.segmentationNode.GetName()

    @property
    def files(self) -> dict[str, bytes]:
        return unpack(self.node, ANALYSIS)

    @cached_property
    def analysis(self) -> Analysis | None:
        try:
            return parse_analysis(files) if (files := self.files) else None
        except (ValueError, KeyError, TypeError, IndexError) as error:
            raise InputError(f"the results in this scene cannot be read ({error})") from error

    @property
    def placement(self) -> np.ndarray:
        """From the results' coordinates to the segmentation's."""
        return self.case.segments.placement if self.case else np.eye(4)

    @property
    def corrections(self) -> list[Correction]:
        stored = (self.case.store.others if self.case else unpack(self.node, [CORRECTIONS])).get(CORRECTIONS)
        return [Correction(**entry) for entry in json.loads(stored)["corrections"]] if stored else []

    def correct(self, corrections: list[Correction]) -> None:
        if self.case:
            with self.case.changing():
                self.case.store.others[CORRECTIONS] = encode_corrections(corrections)
        else:
            self.node.SetParameter(CORRECTIONS, pack(encode_corrections(corrections)))

    def layers(self) -> list[tuple[Volume, int]]:
        node = self.segmentationNode
        chosen = AIRWAY if self.case else airwaySegment(node)
        return segmentLayers(node, [chosen] if chosen else visibleSegments(node), node)

    def voxelStamp(self) -> str:
        """The same after a scene is saved and loaded, which may crop or grow the layers."""
        digest = hashlib.sha256()
        for layer, value in self.layers():
            if len(indices := voxel_indices(layer.array == value)):
                digest.update(
                    (indices - indices[0]).tobytes()
                    + np.rint(layer.to_ras(indices[[0, -1]]) + 0.137).astype(int).tobytes()
                )
        return digest.hexdigest()[:16]

    def stamp(self) -> dict[str, str]:
        """What the results depend on, by the words for it."""
        decisions = [(link.key, link.decision) for link in self.case.review.links if link.decision] if self.case else []
        return {
            "review": hashlib.sha256(repr(decisions).encode()).hexdigest()[:16],
            "segmentation": self.voxelStamp(),
            "labelling": repr(self.corrections),
            "choice of atlas": hashlib.sha256(settings.read(settings.ATLAS).encode()).hexdigest()[:16],
        }

    def changes(self) -> list[str]:
        """What is not as it was when the results were computed."""
        before = json.loads(self.node.GetParameter("stamp"))
        return [name for name, now in self.stamp().items() if before.get(name) != now]

    def keep(self, files: Mapping[str, bytes], stamp: dict[str, str]) -> None:
        with slicer.util.NodeModify(self.node):
            for name, data in files.items():
                self.node.SetParameter(name, pack(data))
            self.node.SetParameter("stamp", json.dumps(stamp))
        if self.node.GetScene() is None:
            slicer.mrmlScene.AddNode(self.node)
            self.node.SetNodeReferenceID(SEGMENTATION, self.segmentationNode.GetID())
        vars(self).pop("analysis", None)
