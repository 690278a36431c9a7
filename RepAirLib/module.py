"""What RepAir's scripted modules have in common.

Slicer loads every module as it starts, so SciPy, SimpleITK and the engine are imported only when a panel is made.
"""

import time
from collections.abc import Callable
from typing import Protocol

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleWidget

_ACKNOWLEDGEMENT = """
RepAir is research software, not a medical device. Its built-in models learned from model-labelled scans of the
LIDC-IDRI, NSCLC-Radiogenomics and NLST collections at The Cancer Imaging Archive.
It builds on nnU-Net, PyTorch and ITK.
"""


def describe(module: "slicer.qSlicerScriptedLoadableModule", title: str, helpText: str) -> None:
    module.title = title
    module.categories = ["Segmentation"]
    module.dependencies = ["Cameras", "Models", "Segmentations", "Volumes"]
    module.contributors = ["RepAir contributors"]
    module.helpText = helpText
    module.acknowledgementText = _ACKNOWLEDGEMENT


class Panel(Protocol):
    def enter(self) -> None: ...
    def exit(self) -> None: ...
    def cleanup(self) -> None: ...


class PanelWidget(ScriptedLoadableModuleWidget):
    """Passes Slicer's calls on to `panel`, which a subclass makes."""

    makePanel: Callable[[], Panel]

    def setup(self) -> None:
        super().setup()
        self.panel = self.makePanel()
        if getattr(self.parent, "isEntered", False):  # Reload sets a module up anew, but does not enter it again
            self.enter()

    def enter(self) -> None:
        self.panel.enter()

    def exit(self) -> None:
        self.panel.exit()

    def cleanup(self) -> None:
        from RepAirLib.cases import sceneCases

        self.panel.cleanup()
        sceneCases().closeAll()


def waitUntil(condition: Callable[[], object], seconds: float = 300) -> None:
    """For self-tests and scripts: run the application until the condition holds."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {seconds} s")
        slicer.app.processEvents()
        time.sleep(0.002)
