import numpy as np
import pytest
from scipy import ndimage

from repair import pipeline
from repair.gaps.plugs import cut_at_plugs
from repair.imaging.volume import Volume
from repair.imaging.voxels import Voxels
from repair.phantom import paint


@pytest.fixture
def twig():
    """A CT of tissue with a lumen of 2 x 2 voxels along its first axis, and that lumen."""
    lumen = np.zeros((60, 6, 6), bool)
    lumen[:, 2:4, 2:4] = True
    ct = Volume(np.where(lumen, -900, 0), np.eye(4))
    return ct, Voxels.of(ct.with_array(lumen))


def test_a_plug_leaves_the_mask_with_the_bubble_in_it(twig):
    ct, mask = twig
    ct.array[20:23] = ct.array[24:27] = -100
    assert set(cut_at_plugs(ct, mask).indices[:, 0]) == {*range(20), *range(27, 60)}


@pytest.mark.parametrize(
    "dense", [np.s_[10:20, 2], np.s_[55:], np.s_[15:45], np.s_[:]], ids=["one side", "tip", "too large", "no air"]
)
def test_other_tissue_stays(twig, dense):
    ct, mask = twig
    ct.array[dense] = -100
    assert len(cut_at_plugs(ct, mask)) == len(mask)


@pytest.mark.parametrize("seed", range(5))
def test_no_airway_is_lost_and_a_second_cut_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    ct = Volume(np.where(rng.random((30, 30, 30)) < 0.2, 0, -900), np.eye(4))
    mask = ct.with_array(rng.random(ct.shape) < 0.33)
    cut = cut_at_plugs(ct, Voxels.of(mask))
    pockets = ndimage.label(mask.array & (ct.array < 0))[0]
    airways = (pockets > 0) & (np.bincount(pockets.ravel())[pockets] >= 12)
    assert len(cut) < mask.array.sum() and cut.to_mask().array[airways].all()
    assert len(cut_at_plugs(ct, cut)) == len(cut)


def test_a_plug_that_the_network_runs_through_is_still_listed(phantom, files, tmp_path, monkeypatch):
    through = phantom.lumen.with_array(phantom.lumen.array.copy())
    paint(through, phantom.plug, True)
    whole = Voxels.of(through)
    assert whole.pieces().max() == 0
    marked = whole.subset((phantom.ct.at(whole.points) < -300) | (whole.depths() > 1.5))
    monkeypatch.setattr("repair.gaps.threads.welded", lambda *_: marked)
    assert marked.largest_piece().to_mask().at(np.array([phantom.plug.start, phantom.plug.end])).all()
    case = pipeline.run(files / "ct.nii", tmp_path / "case")
    assert [link.label for link in case.links if link.first_choice].count("obstruction") == 1
