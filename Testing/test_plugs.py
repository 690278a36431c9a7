import numpy as np
import pytest
from scipy import ndimage

from repair import pipeline
from repair.gaps import proposal
from repair.gaps.candidates import find_candidates
from repair.gaps.pieces import Pieces
from repair.gaps.plugs import cut_at_plugs
from repair.gaps.sampler import CtSampler
from repair.imaging.volume import Volume
from repair.imaging.voxels import Voxels
from repair.phantom import Tube, paint
from repair.tree.centerlines import trace_centerlines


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


def test_a_plug_that_the_network_runs_through_is_still_listed(phantom, files, tmp_path, network_marks):
    through = phantom.lumen.with_array(phantom.lumen.array.copy())
    paint(through, phantom.plug, True)
    whole = Voxels.of(through)
    assert whole.pieces().max() == 0
    marked = whole.subset((phantom.ct.at(whole.points) < -300) | (whole.depths() > 1.5))
    network_marks(marked.to_mask())
    assert marked.largest_piece().to_mask().at(np.array([phantom.plug.start, phantom.plug.end])).all()
    case = pipeline.run(files / "ct.nii", tmp_path / "case")
    assert [link.label for link in case.links if link.first_choice].count("obstruction") == 1


@pytest.mark.parametrize("degrees", [30, 40, 50])
def test_a_candidate_keeps_to_a_plug_that_starts_at_a_fork(degrees):
    ct = Volume(np.full((90, 50, 90), -850.0), np.diag([0.5, 0.5, 0.5, 1]))
    fork, along = np.array([12, 12, 15]), np.array([np.sin(np.radians(degrees)), 0, np.cos(np.radians(degrees))])
    mask = ct.with_array(np.zeros(ct.shape, bool))
    paint(ct, plug := Tube(fork, fork + 11 * along, 1.5), 0)
    for tube in Tube(fork * [1, 1, 0.2], fork * [1, 1, 2.7], 1.3), Tube(fork + 12 * along, fork + 20 * along, 1):
        paint(ct, Tube(tube.start, tube.end, tube.radius + 0.5), -300)
        paint(ct, tube, -950)
        paint(mask, tube, True)
    lines = trace_centerlines(Voxels.of(mask))
    routes = find_candidates(lines, CtSampler(ct, lines.points)).routes
    middle = fork + np.arange(5, 11)[:, None] * along
    assert np.linalg.norm(routes[:, :, None] - middle, axis=-1).min(axis=1).max(axis=1).min() < plug.radius


@pytest.mark.parametrize(("obstruction", "listed"), [(0.9, ["obstruction"]), (0.6, []), (0.1, [])])
def test_a_crumb_is_listed_only_beyond_a_plain_plug(phantom, chest, monkeypatch, obstruction, listed):
    mask = Voxels.of(phantom.lumen).largest_piece().to_mask()
    crumb = phantom.plug.end + 0.8 * (phantom.plug.end - phantom.plug.start)
    paint(mask, Tube(crumb, crumb + 0.01, 0.95), True)
    pieces = Pieces(mask)
    assert not pieces.specks.any() and pieces.volumes_mm3.min() < proposal.CRUMB_MM3
    verdict = [0, 1 - obstruction, obstruction]
    monkeypatch.setattr(proposal, "classify", lambda candidates, *_: np.tile(verdict, (len(candidates), 1)))
    links = proposal.propose_links(phantom.ct, pieces, chest, proposal.find_root(pieces, chest), None)
    assert [link.label for link in links if link.first_choice] == listed
