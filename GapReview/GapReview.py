"""The Slicer module that shows each proposed link on the CT, to accept or reject."""

import sys
from pathlib import Path

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleTest

if not Path(__file__).with_name("RepAirLib").is_dir():  # a checkout keeps the libraries one folder up
    sys.path.append(str(Path(__file__).resolve().parents[1]))

from RepAirLib import module

HELP = """
Shows each proposed link on the CT. Accept a link if the airway runs on through it, and reject it if not.
<ul><li><b>A</b> accepts and <b>R</b> rejects. <b>N</b> and <b>P</b> go to the next and the previous link.</li>
<li><b>Z</b> undoes and <b>Y</b> redoes. <b>H</b> hides everything that is drawn over the CT.</li>
<li><b>D</b> draws a missing link with two clicks. <b>C</b> opens the next case of a batch.</li></ul>
Until you decide, links that the classifier calls airway are part of the tree. Each decision is saved as you make it.
"""


class GapReview(ScriptedLoadableModule):
    def __init__(self, parent: "slicer.qSlicerScriptedLoadableModule") -> None:
        super().__init__(parent)
        module.describe(parent, "Gap Review", HELP)


class GapReviewWidget(module.PanelWidget):
    def makePanel(self) -> module.Panel:
        from GapReviewLib.panel import ReviewPanel

        return ReviewPanel(self.layout)


class GapReviewTest(ScriptedLoadableModuleTest):
    def runTest(self) -> None:
        self.test_acceptingALinkJoinsTheAirwayBeyondIt()

    def test_acceptingALinkJoinsTheAirwayBeyondIt(self) -> None:
        from GapReviewLib import selftest

        selftest.acceptingALinkJoinsTheAirwayBeyondIt(self)
        self.delayDisplay("Test passed")
