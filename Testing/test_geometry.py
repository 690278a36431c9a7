from itertools import permutations, product

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from repair.gaps.calibre import fit_to_lumen
from repair.gaps.sampler import CtSampler
from repair.imaging.curves import cross_planes, evenly_spaced, lengths
from repair.imaging.morphology import dilated, eroded
from repair.imaging.volume import LPS, Volume
from repair.imaging.voxels import ALL_NEIGHBOURS, FACES, Voxels
from repair.phantom import Tube, paint
from repair.tree.centerlines import Centerlines, trace_centerlines


def oblique_volume(seed):
    rng = np.random.default_rng(seed)
    affine = np.eye(4)
    affine[:3, :3] = Rotation.random(random_state=seed).as_matrix() * rng.uniform(0.5, 3, 3)
    affine[:3, 3] = rng.normal(0, 100, 3)
    return Volume(rng.random((9, 11, 13)), affine)


@pytest.mark.parametrize("seed", range(4))
def test_reorienting_keeps_every_voxel_in_its_place_and_can_be_undone(seed):
    volume = oblique_volume(seed)
    points = volume.to_ras(np.argwhere(np.ones(volume.shape)))
    for order, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        turned = volume.oriented(np.eye(3)[:, order] * signs)
        assert np.array_equal(turned.at(points), volume.array.ravel())
        assert np.array_equal(turned.oriented(volume.affine).array, volume.array)
        assert np.array_equal(turned.oriented(LPS).array, volume.oriented(LPS).array)


@pytest.mark.parametrize("seed", range(4))
def test_resampling_finds_the_voxel_at_the_same_place(seed):
    volume = oblique_volume(seed)
    parallel = volume.oriented(LPS).rescaled(np.zeros((20, 20, 20)), np.array([0.71, 0.83, 0.59]))
    turned = Volume(parallel.array, oblique_volume(seed + 10).affine)
    turned.affine[:3, 3] += volume.to_ras(np.array([2.2, 2.1, 2.3])) - turned.to_ras(np.full(3, 10))
    for other in (parallel, turned):
        points = other.to_ras(np.argwhere(np.ones(other.shape)))
        assert volume.at(points).any()
        assert np.array_equal(volume.resampled_like(other).array.ravel(), volume.at(points))
    for away in 100 * np.vstack([np.eye(3), -np.eye(3)]):
        assert not volume.resampled_like(parallel.rescaled(parallel.array, np.ones(3), away)).array.any()


@pytest.mark.parametrize("seed", range(4))
def test_the_sampler_interpolates_as_scipy_does(seed):
    volume, rng = oblique_volume(seed), np.random.default_rng(seed)
    curves = volume.to_ras(rng.uniform(3, 5, (4, 5, 3)))
    planes, offsets = cross_planes(curves), rng.uniform(-1, 1, (6, 2))
    indices = volume.to_index(curves[:, :, None] + offsets @ planes)
    expected = ndimage.map_coordinates(volume.array, np.moveaxis(indices, -1, 0), order=1)
    assert CtSampler(volume, curves[0]).in_planes(curves, planes, offsets) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("neighbourhood", "rank"), [(FACES, 1), (ALL_NEIGHBOURS, 3)])
@pytest.mark.parametrize("seed", range(4))
def test_sparse_pieces_equal_scipys_labels(seed, neighbourhood, rank):
    volume = oblique_volume(seed)
    mask = volume.array < 0.3 / rank
    labels, _ = ndimage.label(mask, ndimage.generate_binary_structure(3, rank))
    assert np.array_equal(Voxels.of(volume.with_array(mask)).pieces(neighbourhood) + 1, labels[mask])


def test_even_spacing_keeps_the_ends_and_the_length_of_a_line_with_repeated_points():
    rng = np.random.default_rng(0)
    curves = np.sort(rng.integers(0, 9, (20, 12, 1)), axis=1) * rng.normal(size=(20, 1, 3))
    even = evenly_spaced(curves, 7)
    assert even[:, [0, -1]] == pytest.approx(curves[:, [0, -1]])
    assert np.linalg.norm(np.diff(even, axis=1), axis=-1) == pytest.approx(np.outer(lengths(curves) / 6, [1] * 6))


@pytest.mark.parametrize("spacing", [(0.5, 0.5, 0.5), (0.7, 0.7, 1.25), (0.7, 0.7, 2.5)])
@pytest.mark.parametrize("cavities", [False, True])
def test_a_fork_has_three_ends_and_its_length_in_millimetres_despite_cavities(spacing, cavities):
    mask = Volume(np.zeros((np.array([80, 30, 60]) / spacing[::-1]).astype(int), bool), np.diag([*spacing, 1]))
    fork = np.array([30.0, 15, 40])
    tubes = [
        Tube(fork, np.array(tip, float), radius)
        for tip, radius in (([30, 15, 70], 5), ([10, 15, 12], 3), ([50, 18, 12], 3))
    ]
    for tube in tubes:
        paint(mask, tube, True)
    if cavities:
        mask.array[
            ndimage.binary_erosion(mask.array, iterations=2) & (np.random.default_rng(0).random(mask.shape) < 0.05)
        ] = False
    lines = trace_centerlines(Voxels.of(mask))
    assert np.sum(lines.degrees == 1) == 3
    assert np.all(lines.parents < np.arange(len(lines.parents)))
    assert lines.steps_mm.sum() == pytest.approx(sum(np.linalg.norm(tube.end - fork) for tube in tubes), rel=0.12)
    assert lines.radii.max() == pytest.approx(5, abs=0.6)


def test_the_sampler_gives_the_nearest_border_outside_the_scan_and_survives_nan():
    volume, rng = oblique_volume(0), np.random.default_rng(0)
    indices = rng.uniform(-30, 40, (3, 40, 3))
    sampler, planes = CtSampler(volume, volume.to_ras(indices[0])), np.zeros((3, 40, 2, 3))
    expected = ndimage.map_coordinates(volume.array, np.moveaxis(indices, -1, 0), order=1, mode="nearest")
    assert sampler.in_planes(volume.to_ras(indices), planes, np.zeros((1, 2)))[..., 0] == pytest.approx(
        expected, abs=1e-4
    )
    assert np.isfinite(sampler.in_planes(np.full((3, 40, 3), np.nan), planes, np.zeros((1, 2)))).all()


@pytest.mark.parametrize("seed", range(4))
def test_a_thin_link_along_the_wall_of_a_wide_lumen_is_centred_and_widened_to_it(seed):
    rng, grid = np.random.default_rng(seed), Volume(np.zeros((60, 80, 80), np.float32), np.diag([-0.6, 0.6, 0.8, 1]))
    (along, aside, _), middle = Rotation.random(rng=rng).as_matrix(), grid.to_ras(np.divide(grid.shape, 2))
    radius = rng.uniform(3, 5)
    paint(grid, Tube(middle - 20 * along, middle + 20 * along, radius), -1000)
    points = middle + 0.4 * radius * aside + np.linspace(-12, 12, 33)[:, None] * along
    ends = Centerlines(points[[0, -1]], points[[0, -1]], np.array([-1, -1]), np.ones(2))
    fitted, radii = fit_to_lumen(CtSampler(grid, points), points, 1, ends, np.arange(2))
    assert np.allclose(fitted[[0, -1]], points[[0, -1]])
    assert np.linalg.norm(np.cross(fitted[10:-10] - middle, along), axis=1).max() < 0.5
    assert radii[10:-10] == pytest.approx(radius - 0.4, abs=0.5)


@pytest.mark.parametrize("seed", range(10))
def test_growing_and_shrinking_a_mask_give_scipys_result_up_to_the_edges(seed):
    rng = np.random.default_rng(seed)
    specks, reach = rng.random((5, 30, 41)) < 0.001, rng.integers(0, 9, 3)
    specks[0, 0, -1] = True
    before = specks.copy()
    assert np.array_equal(dilated(specks, reach), ndimage.maximum_filter(before, 2 * reach + 1))
    assert np.array_equal(eroded(~specks, reach), ndimage.minimum_filter(~before, 2 * reach + 1))
