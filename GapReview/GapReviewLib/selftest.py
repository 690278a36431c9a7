"""What "Reload and Test" runs. It needs no engine."""

import tempfile
import unittest
from pathlib import Path

import numpy as np
import slicer

from repair.case import Case, read_case, write_case
from repair.gaps.link import Link
from repair.phantom import make_phantom
from RepAirLib.case import SceneCase
from RepAirLib.cases import sceneCases
from RepAirLib.module import waitUntil
from RepAirLib.segments import AIRWAY


def acceptingALinkJoinsTheAirwayBeyondIt(test: unittest.TestCase) -> None:
    slicer.mrmlScene.Clear(0)
    phantom, opened = make_phantom(), list[SceneCase]()
    plug = phantom.plug
    ends = plug.start + np.array([[-2.0], [3.0]]) * (plug.end - plug.start)
    link = Link(0, ends.tolist(), plug.radius, "obstruction", {"airway": 0, "parenchyma": 0, "obstruction": 1})
    volumeNode = slicer.util.addVolumeFromArray(phantom.ct.array, phantom.ct.affine)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_case(Case(phantom.lumen, phantom.lumen, [link], np.zeros(3), {}, []), folder)
        sceneCases().openFolder(folder, volumeNode, opened.append, test.fail)
        waitUntil(lambda: opened)
        case, joined = opened[0], []
        for decision in ("rejected", "accepted"):
            with case.changing():
                case.review.decide({0: decision})
            shown = slicer.util.arrayFromSegmentBinaryLabelmap(case.segments.node, AIRWAY, volumeNode)
            joined.append(bool(phantom.ct.with_array(shown).at(ends[1])))
        slicer.mrmlScene.Clear(0)
        saved = read_case(folder)
    test.assertEqual(joined, [False, True])
    test.assertEqual(saved.links[0].decision, "accepted")
    test.assertTrue(np.array_equal(saved.airways.array, shown > 0))
