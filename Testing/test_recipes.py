from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch.nn.utils import parameters_to_vector

from repair.imaging.curves import unit
from repair.imaging.volume import Volume
from repair.imaging.voxels import Voxels
from repair.phantom import Tube, paint
from repair.segment.catalog import BUILT_IN_FOLDER
from repair.segment.model import load_model
from repair.train.mistakes import Segmenter
from repair.tree.centerlines import Centerlines, trace_centerlines, worth_keeping
from training import network
from training.batches import FRESH, batches
from training.fitting import Fitter
from training.labels import Subject, bulging, label, load_subject
from training.patches import SHARES
from training.twigs import with_twigs
from training.walls import centred, tangents, tangled, wall_contrast


@pytest.mark.parametrize("seed", range(10))
def test_pruning_keeps_the_subtree_of_the_largest_gain(seed):
    rng, count = np.random.default_rng(seed), 10
    parents, gains = np.array([-1, *(rng.integers(child) for child in range(1, count))]), rng.normal(size=count)
    subsets = np.array(list(np.ndindex(*[2] * count)), bool)
    rooted = subsets[np.all(~subsets[:, 1:] | subsets[:, parents[1:]], axis=1)]
    points = np.zeros((count, 3))
    kept = worth_keeping(Centerlines(points, points, parents, np.ones(count)), gains)
    assert np.array_equal(kept, rooted[(rooted @ gains).argmax()])


def test_synthetic_twigs_are_dark_walled_and_hang_together():
    ct = Volume(np.full((56, 56, 56), -850, np.float32), np.diag([0.7, 0.7, 0.8, 1]))
    stub = np.linspace([20, 20, 5], [20, 20, 12], 10)
    lines, middles, walls = Centerlines(stub, stub, np.arange(-1, 9), np.full(10, 1.5)), [], []
    for seed in range(8):
        hu, _, grown = with_twigs(ct, np.zeros_like(ct.array), lines, np.full(3, 0.2), np.random.default_rng(seed))
        assert np.all(grown.parents < np.arange(len(grown.points))) and grown.steps_mm.max() < 0.8
        new = (np.arange(len(grown.points)) >= 10) & (grown.radii > 0.85)
        middles += [*ct.with_array(hu).interpolated(grown.points[new], 0)]
        walls += [*wall_contrast(ct.with_array(hu), grown.points, tangents(grown), grown.radii)[new]]
    assert len(middles) > 200 and np.median(middles) < -850 and np.percentile(walls, 10) > 100


@pytest.mark.parametrize("seed", range(3))
def test_a_thin_centreline_that_misses_its_lumen_is_centred_and_a_wide_one_stays(seed):
    rng, grid = np.random.default_rng(seed), Volume(np.zeros((60, 60, 60)), np.diag([0.5, 0.5, 0.5, 1]))
    along, aside, _ = Rotation.random(rng=rng).as_matrix()

    def from_axis(points):
        return np.linalg.norm(np.cross(points - 15, along), axis=-1)

    apart = from_axis(grid.to_ras(np.argwhere(grid.array == 0))).reshape(grid.shape)
    ct = grid.with_array(-900 + 300 * np.exp(-(((apart - 1.4) / 0.8) ** 2)))
    points, parents = 15 + 0.6 * aside + np.linspace(-8, 8, 24)[:, None] * along, np.arange(-1, 23)
    thin, wide = (centred(ct, Centerlines(points, points, parents, np.full(24, radius))) for radius in (0.9, 2))
    assert from_axis(thin.points).max() < 0.25
    assert np.allclose(from_axis(wide.points), 0.6)


def test_a_twig_that_widens_again_bulges_and_one_that_tapers_does_not():
    points, parents = np.zeros((7, 3)), np.array([-1, 0, 1, 2, 0, 4, 5])
    lines = Centerlines(points, points, parents, np.array([3, 1.6, 1.4, 0.8, 0.8, 1.5, 0.7]))
    assert np.flatnonzero(bulging(lines)).tolist() == [5]


def test_a_mesh_of_centreline_is_a_tangle_and_a_fork_is_not():
    along = np.arange(0, 20, 0.5)[:, None]
    fork = np.concatenate([along * direction for direction in np.eye(3)])
    mesh = np.concatenate([along * [1, 0, 0] + [50, 3 * row, 3 * column] for row, column in np.ndindex(3, 3)])
    points = np.concatenate([fork, mesh])
    found = tangled(points, np.full(len(points), 0.5))
    assert not found[: len(fork)].any() and found[len(fork) :].mean() > 0.5


def test_a_resumed_stream_draws_the_same_patches_and_repeats_only_mirror_them(phantom, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 1)  # no forks under pytest
    lines, lumen = trace_centerlines(Voxels.of(phantom.lumen)), phantom.lumen.array
    centres = dict.fromkeys(SHARES, phantom.ct.to_index(lines.points))
    subjects = [Subject(phantom.ct, lumen * np.uint8(255), np.zeros_like(lumen), lines, centres, 1)]
    _, second = batches(subjects, range(2), 0, torch.device("cpu"))
    (resumed,) = batches(subjects, range(1, 2), 3, torch.device("cpu"))
    assert len(resumed) == FRESH + 3 and torch.equal(resumed[:FRESH], second)
    mirrored = [patch.flip(axes) for patch in second for axes in ([], [2], [3], [2, 3])]
    assert all(any(torch.equal(again, patch) for patch in mirrored) for again in resumed[FRESH:])


def test_the_recipes_fitter_learns_a_patch_and_computes_what_the_plain_network_does():
    plain, fitted = (load_model(BUILT_IN_FOLDER).folds[0] for _ in range(2))
    fitter, batch = Fitter(fitted), torch.zeros(1, 4, 24, 24, 24)
    batch[:, 0] = torch.randn(24, 24, 24, generator=torch.Generator().manual_seed(0))
    batch[:, 2] = batch[:, 1:, :, 12, 12] = 1
    assert torch.allclose(fitted(batch[:, :1]), plain(batch[:, :1]), atol=1e-3)
    losses = [fitter.step(batch, 1e-3) for _ in range(15)]
    assert losses[-1] < 0.7 * losses[0]
    assert not torch.equal(*(network.encoder.stages[1][0].convs[0].conv.weight for network in (plain, fitted)))


def test_labels_gain_the_walled_twigs_that_the_consensus_lacks_but_no_leak(phantom, chest, cut, monkeypatch, tmp_path):
    whole = Voxels.of(phantom.lumen).largest_piece().to_mask()
    twigs = [index for index, tube in enumerate(phantom.tubes) if tube.radius < 1.3 and whole.at(tube.end)]
    *lacking, leaky = twigs[::8]
    # What is left of a shorter twig hugs the consensus, and is pruned as a spur.
    lacking = [index for index in lacking if np.linalg.norm(phantom.tubes[index].end - phantom.tubes[index].start) > 6]
    consensus = Voxels.of(cut(*((index, 0.3, 2) for index in lacking))).largest_piece().to_mask()
    tip = phantom.tubes[leaky].end
    spill = Tube(tip, tip + 12 * unit(tip - phantom.tubes[leaky].start), 1.2)
    paint(whole, spill, True)
    monkeypatch.setattr(Segmenter, "predict", lambda _, ct, *rest: SimpleNamespace(mask=whole.resampled_like(ct)))

    label(phantom.ct, chest, consensus, None, 0).save(tmp_path / "labels.npz")
    subject = load_subject(tmp_path / "labels.npz")
    regained = np.array([0.25 * phantom.tubes[index].start + 0.75 * phantom.tubes[index].end for index in lacking])
    assert len(regained) >= 3 and not consensus.at(regained).any()
    assert KDTree(subject.lines.points).query(regained)[0].max() < 1
    assert KDTree(subject.lines.points).query(spill.end)[0] > 7
    assert not subject.ct.with_array(subject.lumen).at(spill.end)


def test_an_interrupted_round_ends_with_the_weights_of_an_unbroken_one(tmp_path, monkeypatch):
    drawn, interruptions = [], [KeyboardInterrupt]

    def stream(subjects, steps, repeats, device):
        for step in steps:
            if step == 3 and interruptions:
                raise interruptions.pop()
            drawn.append(step)
            # In a smaller patch the deepest features are 2³, where torch's bfloat16 gradient is at times not a number.
            yield torch.rand(1, 4, 32, 32, 32, generator=torch.Generator().manual_seed(step)).to(device)

    monkeypatch.setattr(network, "batches", stream)
    monkeypatch.setattr(network, "labelled_subjects", lambda *arguments: [])
    monkeypatch.setattr(network, "present_devices", lambda: ["cpu"])
    monkeypatch.setattr(network, "_SAVE_EVERY", 2)
    monkeypatch.setattr(network, "fit_scout", lambda *arguments: torch.arange(33.0))
    folders = tmp_path / "broken", tmp_path / "unbroken"
    for folder in folders:
        folder.mkdir()
    with pytest.raises(KeyboardInterrupt):
        network.train(folders[0], BUILT_IN_FOLDER, 5)
    for folder in folders:
        network.train(folder, BUILT_IN_FOLDER, 5)
    assert drawn == [0, 1, 2, 2, 3, 4, *range(5)]
    resumed, unbroken, origin = (
        parameters_to_vector(weights.contiguous() for weights in load_model(folder).folds[0].parameters())
        for folder in (*(folder / "airways" for folder in folders), BUILT_IN_FOLDER)
    )
    assert torch.equal(resumed, unbroken) and (resumed != origin).float().mean() > 0.9
    assert torch.equal(load_model(folders[0] / "airways").scout, torch.arange(33.0))
