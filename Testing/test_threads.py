import numpy as np
import pytest
from scipy.spatial import KDTree

from repair.gaps.pieces import Pieces
from repair.gaps.threads import LARGEST_MM3, LONGEST_MM, mended, threaded
from repair.imaging.curves import unit
from repair.imaging.volume import Volume
from repair.imaging.voxels import Voxels
from repair.phantom import Tube, paint

NETWORK = (0.8, 0.7, 0.7)
SCANS = [(2.5, 0.8, 0.8), (1.0, 0.7, 0.7), (0.4, 0.3, 0.3)]


def grid(spacing, value=False):
    return Volume(np.full(np.ceil(np.divide(50, spacing)).astype(int), value), np.diag([*spacing[::-1], 1]))


def tubes(spacing, heading, radius, *stretches):
    """Stretches, in millimetres from the middle of the grid, of one straight tube."""
    mask = grid(spacing)
    for start, stop in stretches:
        paint(mask, Tube(25 + start * heading, 25 + stop * heading, radius), True)
    return mask


def count(voxels):
    return len(Pieces(voxels).sizes)


@pytest.mark.parametrize("seed", range(8))
def test_a_twig_that_thick_slices_break_into_beads_is_whole_again_and_no_wider(seed):
    rng = np.random.default_rng(seed)
    heading = unit(np.append(unit(rng.normal(size=2)), rng.uniform(0.9, 1.4)))
    beads, drawn = (tubes(spacing, heading, 0.9, (-7, 7)) for spacing in (SCANS[0], NETWORK))
    whole = threaded(Pieces(beads), Voxels.of(drawn))
    assert count(beads) > 1 and count(whole) == 1
    assert (whole.find(Voxels.of(beads).indices) >= 0).all()
    assert KDTree(Voxels.of(drawn).points).query(whole.points)[0].max() < 1.5


@pytest.mark.parametrize("spacing", SCANS[1:])
@pytest.mark.parametrize("seed", range(4))
def test_only_a_short_open_break_beside_a_small_piece_is_threaded(spacing, seed):
    heading, air = unit(np.random.default_rng(seed).normal(size=3)), grid(spacing, -900)

    def plugged(radius, hu):
        ct = grid(spacing, -900)
        paint(ct, Tube(25 - 0.1 * heading, 25 + 0.1 * heading, radius), hu)
        return ct

    def pieces_after(gap_mm, length_mm, ct):
        near = gap_mm / 2 + 1.5
        mask = tubes(spacing, heading, 1.5, (-near - length_mm, -near), (near, near + length_mm))
        assert count(mask) == 2
        return count(mended(ct, mask, Voxels.of(tubes(NETWORK, heading, 1.5, (-22, 22)))))

    assert pieces_after(1.2, 6, air) == 1
    assert pieces_after(1.2, 6, plugged(1.5, 0)) == 2
    assert pieces_after(1.2, 6, plugged(2, -450)) == 2  # mucus, as blur leaves it in a twig
    assert pieces_after(LONGEST_MM + 1, 6, air) == 2
    assert pieces_after(1.2, 1.2 * LARGEST_MM3 / (np.pi * 1.5**2), air) == 2


def test_with_no_way_between_them_pieces_stay_as_they_are():
    mask = tubes(SCANS[1], np.eye(3)[0], 1.2, (-9, -2), (2, 9))
    for ways in (Voxels.of(grid(NETWORK)), Voxels.of(tubes(NETWORK, np.eye(3)[1], 0.5, (5, 9)))):
        assert np.array_equal(threaded(Pieces(mask), ways).to_mask().array, mask.array)
