import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from repair.segment import decoder
from repair.segment.catalog import BUILT_IN_FOLDER
from repair.segment.hardware import Hardware, tuned, window_mapper
from repair.segment.model import load_model
from repair.segment.runner import segment
from repair.train import mistakes
from training.model_folder import MEAN_HU, STD_HU, WINDOW_HU
from training.scout import fit_scout

EXACT = Hardware(torch.device("cpu"), torch.float32)


@pytest.fixture(scope="module")
def model():
    return load_model(BUILT_IN_FOLDER)


@pytest.fixture(scope="module")
def window(phantom):
    """Both main bronchi, which leave through its sides."""
    hu = phantom.ct.array[90:154, 70:142, 96:184].clip(*WINDOW_HU)
    return torch.from_numpy((hu - MEAN_HU) / STD_HU).float()[None, None].to(memory_format=torch.channels_last_3d)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def scores(model, window, scout, hardware=EXACT):
    logits = tuned(model.folds[0], 3, hardware, scout)(window.to(hardware.dtype)).float()
    return (logits[0, 1] - logits[0, 0]).numpy()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-2), (torch.bfloat16, 0.5)])
def test_the_blocks_that_are_computed_have_the_whole_windows_scores_up_to_its_edges(
    model, window, monkeypatch, dtype, tolerance
):
    monkeypatch.setattr(decoder, "_CROWDED", 1)
    monkeypatch.setattr(decoder, "_AT_ONCE", 3)  # emulated bfloat16 is slow
    hardware, window = replace(EXACT, dtype=dtype), window[..., 24:40, 16:40, 24:56].clone()
    whole, scouted = (scores(model, window, scout, hardware) for scout in (None, model.scout))
    computed = scouted != decoder.FAR
    assert 0.1 < computed.mean() < 0.9 and computed[whole > -1].all()
    assert computed[0].any() and computed[:, :, -1].any()
    assert np.abs(whole - scouted)[computed].max() < tolerance


def test_from_one_block_an_airway_is_followed_to_all_its_ends(model, window, monkeypatch):
    pieces = ndimage.label(scores(model, window, None) > 0)[0]
    tree = pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()
    peaks = torch.full([side // decoder.BLOCK for side in tree.shape], -np.inf)
    monkeypatch.setattr(decoder, "block_peaks", lambda *arguments: peaks)
    assert (scores(model, window, model.scout) == decoder.FAR).all()
    peaks[*np.argwhere(tree)[tree.sum() // 2] // decoder.BLOCK] = np.inf
    assert tree.sum() > 5000 and (scores(model, window, model.scout)[tree] > 0).all()


def test_lenience_reaches_the_scout_of_a_copy_of_the_model(model, monkeypatch):
    monkeypatch.setattr(mistakes, "segment", lambda ct, region, model, *rest: model)
    lenient = mistakes.Segmenter(model, EXACT).predict(None, None, 1.5)
    assert (lenient.scout - model.scout).tolist() == pytest.approx([0] * 32 + [1.5])


def test_a_torch_without_onednn_gives_the_same_scores(model, window, monkeypatch):
    """As on a Mac, where its layers leave channels-last."""
    monkeypatch.setattr(decoder, "_CROWDED", 1)
    window = window[..., 24:40, 16:40, 24:56].clone()
    usual = scores(model, window, model.scout)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert (usual > 0).any() and np.allclose(scores(model, window, model.scout), usual, atol=1e-2)


def test_a_crowded_window_is_computed_whole(model, window):
    eager, window = torch.cat([model.scout[:-1], torch.tensor([1e3])]), window[..., :32, :32, :32].clone()
    assert np.array_equal(scores(model, window, eager), scores(model, window, None))


def test_a_fitted_scout_finds_the_lumen_of_a_window_that_it_has_not_seen_in_few_blocks(model, window, monkeypatch):
    monkeypatch.setattr(decoder, "_CROWDED", 1)
    scout, unseen = fit_scout(model.folds[0], [window.flip(3), window.flip(4)]), window.flip(3, 4)
    whole, scouted = scores(model, unseen, None), scores(model, unseen, scout)
    assert np.mean(scouted[whole > 0] > 0) > 0.999 and np.mean(scouted == decoder.FAR) > 0.6


def test_windows_in_pairs_give_the_scores_of_windows_one_by_one(model, phantom, chest, set_threads):
    ct, found = phantom.ct.crop(np.s_[110:150, 80:130, 60:230]), []
    for threads in (1, 2):
        set_threads(threads)
        found.append(segment(ct, chest.region, model, EXACT, 0.5).scores)
    assert (found[0] > 0).any() and torch.allclose(*found, atol=0.02)


def test_a_cancelled_run_starts_no_more_windows_and_gives_its_threads_back(set_threads):
    halves = []
    set_threads(4)
    with pytest.raises(KeyboardInterrupt), window_mapper(True) as each:
        results = each(lambda _: halves.append(torch.get_num_threads()) or time.sleep(0.05), range(100))
        next(results)
        raise KeyboardInterrupt
    with ThreadPoolExecutor() as later:
        assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 4
    assert set(halves) == {2} and len(halves) < 50
