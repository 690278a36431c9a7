"""What "Reload and Test" runs."""

import tempfile
import unittest
from pathlib import Path

import slicer

from repair.phantom import make_phantom
from RepAirLib import installer
from RepAirLib.case import SceneCase
from RepAirLib.module import waitUntil
from RepAirSegmentLib.run import Request, Run
from RepAirSegmentLib.sample import addPhantom


def thePhantomGivesItsTreeAndItsPlug(test: unittest.TestCase) -> None:
    if not installer.ready():
        test.skipTest("the engine is not installed: press Apply once")
    slicer.mrmlScene.Clear(0)
    phantom, outcomes = make_phantom(), list[object]()
    with tempfile.TemporaryDirectory() as folder:
        run = Run(lambda text, share: None, outcomes.append, outcomes.append)
        run.start(Request(addPhantom(phantom.ct), folder=Path(folder)))
        waitUntil(lambda: outcomes)
        if not isinstance(case := outcomes[0], SceneCase):
            test.fail(case)
        tree, labels = case.store.tree().to_mask(), [link.label for link in case.review.links]
        slicer.mrmlScene.Clear(0)
    test.assertGreater(tree.array[phantom.lumen.array].mean(), 0.8)
    test.assertIn("obstruction", labels)
