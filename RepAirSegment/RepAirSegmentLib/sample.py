"""The generated phantom as sample data. Nothing is downloaded, and the engine is imported only on a click."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import slicer

if TYPE_CHECKING:
    from repair.imaging.volume import Volume

NAME = "RepAirPhantom"


def addPhantom(ct: Volume | None = None) -> slicer.vtkMRMLVolumeNode:
    from repair.phantom import make_phantom
    from RepAirLib import views

    ct = ct or make_phantom().ct
    volumeNode = slicer.util.addVolumeFromArray(ct.array, ct.affine, slicer.mrmlScene.GenerateUniqueName(NAME))
    views.showScan(volumeNode, fit=True)
    return volumeNode


def register() -> None:
    if hasattr(slicer.modules, "sampledata"):
        import SampleData

        SampleData.SampleDataLogic.registerCustomSampleDataSource(
            category="RepAir",
            sampleName=NAME,
            uris="",
            nodeNames=NAME,
            customDownloader=lambda source: addPhantom(),
            thumbnailFileName=str(Path(__file__).parents[1] / "Resources" / "Icons" / f"{NAME}.png"),
        )
