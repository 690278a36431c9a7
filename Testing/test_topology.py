import gudhi
import gudhi.hera
import numpy as np
import pytest

from repair.topology.barcodes import (
    bottleneck_distance,
    cavity_barcode,
    directional_barcode,
    proximity_barcode,
    wasserstein_distance,
)
from repair.topology.bars import complexity, direction, sweep
from repair.topology.distances import distance_matrix
from repair.tree.airway_tree import AirwayTree


def chain(points):
    return AirwayTree(np.array(points, float), np.arange(len(points)) - 1, np.ones(len(points)))


def sphere(count, radius, rng):
    points = rng.normal(size=(count, 3))
    return radius * points / np.linalg.norm(points, axis=1, keepdims=True)


def test_a_zigzag_has_a_bar_for_each_lesser_peak():
    barcode = directional_barcode(chain([[x, 0, z] for x, z in enumerate([10, 2, 7, 4, 5, 0])]))
    assert barcode.bars.tolist() == [[0, np.inf], [3, 8], [5, 6]]
    assert barcode.places[:, 0].tolist() == [0, 2, 4]
    assert barcode.ends[1:].tolist() == [[2, 1], [4, 3]]


def test_a_straight_airway_has_only_the_bar_that_never_dies():
    line = chain([[0, 0, -z] for z in range(30)])
    assert directional_barcode(line).bars.tolist() == [[0, np.inf]]
    assert proximity_barcode(line).total_mm == 0


@pytest.mark.parametrize("seed", range(10))
def test_counting_peaks_and_sweeping_give_gudhis_bars_in_any_direction(seed):
    rng = np.random.default_rng(seed)
    parents = np.array([-1, *(point - 1 if rng.random() < 0.8 else rng.integers(point) for point in range(1, 120))])
    tree = AirwayTree.ordered(rng.normal(size=(120, 3)), parents, np.ones(120))
    directions = direction(rng.uniform(-180, 180, 8), rng.uniform(-90, 90, 8))
    assert complexity(tree, directions).tolist() == [len(directional_barcode(tree, way).finite) for way in directions]
    for way in directions:
        ours, gudhis = sweep(tree, way), directional_barcode(tree, way)
        assert np.allclose(ours.bars, gudhis.bars) and np.array_equal(ours.ends, gudhis.ends)


def test_an_open_ring_closes_at_half_its_gap_and_fills_at_its_radius():
    angles = np.radians(np.arange(30, 331, 3))
    ring = chain(np.column_stack([20 * np.cos(angles), 20 * np.sin(angles), 0.001 * np.sin(7 * angles)]))
    barcode = proximity_barcode(ring)
    assert barcode.bars[0] == pytest.approx([10, 20], abs=0.01)
    assert barcode.total_mm == pytest.approx(10, abs=0.02)
    assert len(ring.route(*barcode.ends[0])) == len(angles)
    assert barcode.places[0] == pytest.approx([20 * np.cos(angles[0]), 0, 0], abs=0.01)


@pytest.mark.parametrize("error_mm", [1.5, 3.5])
def test_a_hollow_ball_has_one_void_and_subsampling_keeps_its_bound(error_mm):
    rng = np.random.default_rng(0)
    points = np.vstack([sphere(5000, 20, rng) * rng.uniform(0.999, 1.001, (5000, 1)), sphere(800, 8, rng) + 50]) + 7
    exact, approximate = cavity_barcode(points, 0), cavity_barcode(points, error_mm)
    assert exact.bars[:2, 1] == pytest.approx([20, 8], abs=0.05)
    assert exact.places[:2] == pytest.approx(np.array([[7] * 3, [57] * 3]), abs=0.1)
    assert 0 < gudhi.bottleneck_distance(exact.bars, approximate.bars) <= error_mm


def test_distances_between_barcodes_by_hand():
    first, second = [[0, None], [0, 10], [4, 6]], [[2, None], [0, 13]]
    assert bottleneck_distance(first, second) == pytest.approx(3)
    assert wasserstein_distance(first, second) == pytest.approx(np.sqrt(4 + 9 + 1), rel=1e-4)
    assert wasserstein_distance(first, first) == wasserstein_distance([], []) == 0
    assert wasserstein_distance([], [[1, 5]]) == pytest.approx(2, rel=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_distance_matrices_equal_gudhis_with_ties_short_bars_and_bars_that_never_die(seed):
    rng, barcodes = np.random.default_rng(seed), []
    for count in rng.integers(0, 60, 7):
        births, lengths = rng.uniform(0, 20, count), rng.exponential(1, count) ** rng.integers(1, 4)
        bars = np.column_stack([births, births + lengths])
        bars = np.ceil(bars) + np.array([0, 1]) if seed % 3 == 0 else bars
        barcodes.append(np.vstack([bars, np.column_stack([rng.uniform(0, 3, 2), [np.inf] * 2])]))
    references = {
        "bottleneck": gudhi.bottleneck_distance,
        "wasserstein": lambda a, b: gudhi.hera.wasserstein_distance(a, b, 2, np.inf, 1e-7),
    }
    for metric, reference in references.items():
        matrix, anchors = distance_matrix(barcodes, metric), np.array([5, 1, 2])
        assert matrix == pytest.approx(np.array([[reference(a, b) for a in barcodes] for b in barcodes]), rel=1e-6)
        assert distance_matrix(barcodes, metric, anchors) == pytest.approx(matrix[:, anchors], rel=1e-12)
        assert distance_matrix([barcodes[0], barcodes[0][:-1]], metric)[0, 1] == np.inf
