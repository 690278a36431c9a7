"""What "Reload and Test" runs."""

import shutil
import unittest

import slicer

from repair.phantom import make_phantom
from RepAirLib import installer, settings
from RepAirLib.module import waitUntil
from TreeTopologyLib.job import Job
from TreeTopologyLib.subject import Subject


def thePhantomsTreeIsLabelledAndMeasured(test: unittest.TestCase) -> None:
    if not installer.ready():
        test.skipTest("the engine is not installed: press Analyse once")
    slicer.mrmlScene.Clear(0)
    phantom, outcomes = make_phantom(), list[str]()
    volumeNode = slicer.util.addVolumeFromArray(phantom.ct.array, phantom.ct.affine)
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    node.SetReferenceImageGeometryParameterFromVolumeNode(volumeNode)
    segmentId = node.GetSegmentation().AddEmptySegment("Airway")
    slicer.util.updateSegmentBinaryLabelmapFromArray(phantom.lumen.array.view("uint8"), node, segmentId, volumeNode)
    subject, job = Subject(node, None), Job(lambda: None, outcomes.append)
    job.analyse(subject, lambda: outcomes.append("done"), volumeNode)
    waitUntil(lambda: outcomes)
    shutil.rmtree(settings.casesHome() / f"mask_{subject.voxelStamp()}", ignore_errors=True)
    test.assertEqual(outcomes, ["done"])
    assert subject.analysis
    branches, bronchi = subject.analysis.branches, subject.analysis.labelling.bronchi
    test.assertAlmostEqual(branches[0].diameter_mm, 2 * phantom.tubes[0].radius, delta=0.3)
    test.assertGreater(branches[bronchi["RMB"]].r_mm, branches[bronchi["LMB"]].r_mm)
    test.assertEqual(subject.changes(), [])
