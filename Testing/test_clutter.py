import numpy as np
import pytest

from repair.gaps import proposal
from repair.gaps.classifier import load_classifier
from repair.gaps.clutter import among_strays
from repair.gaps.pieces import Pieces
from repair.imaging.curves import lengths
from repair.phantom import Tube, paint

FALSE, TRUE, DOUBTFUL = [0.01, 0.98, 0.01], [0.98, 0.01, 0.01], [0.7, 0.3, 0]


def among(others, verdict, volume=5):
    """The verdict on one fragment of the tree, beside `others` that are as small."""
    probabilities = np.array([verdict, *others])
    joined = np.column_stack([np.zeros(len(probabilities), int), 1 + np.arange(len(probabilities))])
    return among_strays(probabilities, joined, np.array([30_000, volume, *[5] * len(others)]))[0]


@pytest.mark.parametrize("verdict", [DOUBTFUL, DOUBTFUL[::-1]], ids=["airway", "obstruction"])
def test_a_doubtful_link_to_a_small_fragment_is_parenchyma_among_many_false_ones(verdict):
    assert among([FALSE] * 150, verdict).argmax() == 1


@pytest.mark.parametrize(
    ("others", "volume"),
    [([FALSE] * 15, 5), ([TRUE] * 500, 5), ([FALSE] * 1000, 100)],
    ids=["few strays", "a mask cut in many places", "a whole branch"],
)
def test_otherwise_the_classifiers_verdict_stands(others, volume):
    assert among(others, DOUBTFUL, volume) == pytest.approx(DOUBTFUL)


def test_a_sure_link_outlasts_the_strays():
    assert among([FALSE] * 150, TRUE)[0] > 0.9


def test_a_fragment_with_one_good_link_is_no_stray_however_many_bad_ones_it_has():
    joined = np.array([[0, piece] for piece in range(1, 101) for _ in range(4)])
    probabilities = np.array([TRUE, FALSE, FALSE, FALSE] * 100)
    assert among_strays(probabilities, joined, np.full(101, 5)) == pytest.approx(probabilities)


@pytest.mark.parametrize("seed", range(5))
def test_strays_only_move_probability_to_parenchyma_whatever_the_order(seed):
    rng = np.random.default_rng(seed)
    before, joined = rng.dirichlet([1, 6, 1], 400), rng.integers(300, size=(400, 2))
    volumes = rng.exponential(20, 300)
    after, order = among_strays(before, joined, volumes), rng.permutation(400)
    assert after.sum(axis=1) == pytest.approx(1)
    assert np.all(after[:, 1] >= before[:, 1] - 1e-12) and after[:, 1].mean() > before[:, 1].mean() + 0.05
    assert after[:, 0] / after[:, 2] == pytest.approx(before[:, 0] / before[:, 2])
    assert among_strays(before[order], joined[order, ::-1], volumes) == pytest.approx(after[order])


def test_proposed_links_are_judged_among_the_strays_and_a_broken_bronchus_is_still_bridged(
    phantom, chest, cut, monkeypatch
):
    def classify(candidates, sampler, network):
        """Unsure of every short link, and of the one between wide ends."""
        likely = (candidates.calibres.min(axis=1) > 3) | (lengths(candidates.routes) < 6)
        return np.where(likely[:, None], DOUBTFUL, FALSE)

    mask, rng = cut((2, 0.4, 0.5)), np.random.default_rng(0)
    air = mask.to_ras(np.argwhere(phantom.ct.array < -800)[::97])
    for site in rng.choice(air[chest.lungs.at(air)], 250):
        paint(mask, Tube(site, site + np.array([0, 0, 0.5]), 1.0), True)
    pieces = Pieces(mask)
    monkeypatch.setattr(proposal, "classify", classify)
    links = proposal.propose_links(phantom.ct, pieces, chest, proposal.find_root(pieces, chest), load_classifier())
    bridged = [link for link in links if link.automatic]
    assert [link.radius_mm > 3 for link in bridged] == [True]
    assert bridged[0].confidence == pytest.approx(0.7)
