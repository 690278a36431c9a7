"""The Slicer module that explores the shape of one patient's airway tree."""

import sys
from pathlib import Path

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleTest

if not Path(__file__).with_name("RepAirLib").is_dir():  # a checkout keeps the libraries one folder up
    sys.path.append(str(Path(__file__).resolve().parents[1]))

from RepAirLib import module

HELP = """
Labels and measures an airway tree, describes its shape by barcodes, and places it in an atlas of other trees.
Pick a RepAir case's segmentation, or any other of the airways, and press <b>Analyse</b>.
Each plot says how to read it, and a click in a plot shows that part in the views.
"""


class TreeTopology(ScriptedLoadableModule):
    def __init__(self, parent: "slicer.qSlicerScriptedLoadableModule") -> None:
        super().__init__(parent)
        module.describe(parent, "Tree Topology", HELP)


class TreeTopologyWidget(module.PanelWidget):
    def makePanel(self) -> module.Panel:
        from TreeTopologyLib.panel import TopologyPanel

        return TopologyPanel(self.layout)


class TreeTopologyTest(ScriptedLoadableModuleTest):
    def runTest(self) -> None:
        self.test_thePhantomsTreeIsLabelledAndMeasured()

    def test_thePhantomsTreeIsLabelledAndMeasured(self) -> None:
        from TreeTopologyLib import selftest

        selftest.thePhantomsTreeIsLabelledAndMeasured(self)
        self.delayDisplay("Test passed")
