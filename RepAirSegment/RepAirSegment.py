"""The Slicer module that segments a chest CT and proposes links across the gaps in its airways."""

import sys
from pathlib import Path

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleTest

if not Path(__file__).with_name("RepAirLib").is_dir():  # a checkout keeps the libraries one folder up
    sys.path.append(str(Path(__file__).resolve().parents[1]))

from RepAirLib import module
from RepAirSegmentLib import sample

HELP = """
Segments the airways in a chest CT, and proposes links across the gaps in the tree.
<ol><li>Pick a CT and press <b>Apply</b>. The first time, RepAir asks to install its engine.</li>
<li>Press <b>Review links</b> to check each link against the image.</li></ol>
To repair another tool's result, pick it under <b>Start from</b>. Everything runs on this machine.
"""


class RepAirSegment(ScriptedLoadableModule):
    def __init__(self, parent: "slicer.qSlicerScriptedLoadableModule") -> None:
        super().__init__(parent)
        module.describe(parent, "RepAir Segment", HELP)
        slicer.app.connect("startupCompleted()", sample.register)


class RepAirSegmentWidget(module.PanelWidget):
    def makePanel(self) -> module.Panel:
        from RepAirSegmentLib.panel import SegmentPanel

        return SegmentPanel(self.layout)


class RepAirSegmentTest(ScriptedLoadableModuleTest):
    def runTest(self) -> None:
        self.test_thePhantomGivesItsTreeAndItsPlug()

    def test_thePhantomGivesItsTreeAndItsPlug(self) -> None:
        from RepAirSegmentLib import selftest

        selftest.thePhantomGivesItsTreeAndItsPlug(self)
        self.delayDisplay("Test passed")
