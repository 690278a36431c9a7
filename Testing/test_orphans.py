import numpy as np
import pytest

from repair.gaps import proposal
from repair.gaps.orphans import for_orphans
from repair.gaps.pieces import Pieces
from repair.imaging.curves import lengths
from repair.phantom import Tube, paint

DENSE, FALSE, OPEN, FAINT = [0, 0.8, 0.2], [0, 0.95, 0.05], [0.9, 0.1, 0], [0.45, 0.549, 0.001]


def labels(candidates, length_mm):
    """Of candidates given as (piece, piece, probabilities). Piece 0 is the tree."""
    joined, probabilities = np.array([each[:2] for each in candidates]), np.array([each[2] for each in candidates])
    return for_orphans(probabilities, joined, np.array([3000, *length_mm]), 0).argmax(axis=1).tolist()


def test_only_the_best_way_from_a_whole_branch_becomes_an_obstruction():
    assert labels([(0, 1, FALSE), (1, 0, DENSE), (0, 2, DENSE)], [600, 40]) == [1, 2, 1]


def test_a_branch_that_is_tied_to_the_tree_through_another_is_no_orphan():
    assert labels([(0, 1, DENSE), (0, 2, OPEN), (2, 1, OPEN)], [600, 10]) == [1, 0, 0]


def test_an_orphan_whose_best_way_is_open_is_neither_joined_nor_called_blocked():
    assert labels([(0, 1, DENSE), (0, 1, FAINT)], [600]) == [1, 1]


@pytest.mark.parametrize("seed", range(5))
def test_orphans_only_move_probability_to_obstruction_whatever_the_order(seed):
    rng = np.random.default_rng(seed)
    before, joined, length_mm = rng.dirichlet([1, 6, 1], 200), rng.integers(60, size=(200, 2)), rng.exponential(200, 60)
    after, order = for_orphans(before, joined, length_mm, 0), rng.permutation(200)
    assert after.sum(axis=1) == pytest.approx(1)
    assert np.all(after[:, 2] >= before[:, 2] - 1e-12) and np.any(after[:, 2] > before[:, 2] + 0.1)
    assert after[:, 0] / after[:, 1] == pytest.approx(before[:, 0] / before[:, 1])
    assert for_orphans(before[order], joined[order, ::-1], length_mm, 0) == pytest.approx(after[order])


@pytest.mark.parametrize(("density", "label"), [(30, "obstruction"), (-1000, "airway")])
def test_a_lost_branch_is_blocked_unless_air_runs_through_and_a_wide_pocket_is_neither(
    phantom, chest, cut, monkeypatch, density, label
):
    mask = cut((7, 0.45, 0.75))
    ct = phantom.ct.with_array(np.where(phantom.lumen.array & ~mask.array, np.int16(density), phantom.ct.array))
    paint(mask, Tube(np.array([0.0, -16, -115]), np.array([0.0, -16, -5]), 6), True)
    pieces = Pieces(mask)

    def classify(candidates, sampler, network):
        """Doubts every link, and the shortest least."""
        return DENSE + np.outer(lengths(candidates.routes), [0, 1e-4, -1e-4])

    monkeypatch.setattr(proposal, "classify", classify)
    links = proposal.propose_links(ct, pieces, chest, proposal.find_root(pieces, chest), None)
    branch, pocket = pieces.at(np.array([phantom.tubes[7].end, [0, -16, -60]]))
    found = {int(pieces.at(np.array(link.points[-1]))): link.label for link in links if link.first_choice}
    assert (found[branch], found[pocket]) == (label, "parenchyma")
