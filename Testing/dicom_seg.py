"""Checking a DICOM SEG without the library that wrote it."""

import numpy as np
import pydicom
from scipy.spatial import KDTree

from repair.imaging.volume import LPS
from repair.imaging.voxels import Voxels


def seg_points(path):
    """Each set pixel in RAS, from the file's own geometry alone."""
    seg = pydicom.dcmread(path)
    shared = seg.SharedFunctionalGroupsSequence[0]
    across, down = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    steps = np.array([down, across]) * np.array(shared.PixelMeasuresSequence[0].PixelSpacing)[:, None]
    origins = [group.PlanePositionSequence[0].ImagePositionPatient for group in seg.PerFrameFunctionalGroupsSequence]
    pixels = np.argwhere(seg.pixel_array)
    return (np.array(origins, float)[pixels[:, 0]] + pixels[:, 1:] @ steps) @ LPS


def assert_same_voxels(points, mask):
    own = Voxels.of(mask).points
    assert len(points) == len(own)
    assert KDTree(points).query(own)[0].max() < 0.01
