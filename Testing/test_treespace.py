import numpy as np
import pytest

from benchmarks.treespace import gtp_pairs, objective, random_trees, sturm_mean
from repair.treespace import Tree, distance, frechet_mean, geodesic, pairwise_distances
from training.data import DATA


def sample(seed, count):
    """Far apart in topology, of 3 to 12 leaves, and some with polytomies."""
    rng = np.random.default_rng(seed)
    trees = random_trees(count, rng, leaves=3 + seed % 10, size=(1, 15)[seed % 2], interchanges=12, noise=0.6)
    return [Tree({e: v for e, v in tree.edges.items() if len(e) == 1 or rng.random() > 0.15}) for tree in trees], rng


def tree(**edges):
    return Tree({frozenset(name): length for name, length in (dict.fromkeys("abcd", 1.0) | edges).items()})


@pytest.mark.skipif(not DATA.is_dir(), reason="GTP's distances are not in ../shared/data")
def test_distances_are_gtps():
    for a, b, expected in gtp_pairs():
        assert distance(a, b) == pytest.approx(expected, abs=1e-9, rel=0)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (tree(ab=3), tree(ab=7), 4),
        (tree(ab=3), tree(cd=4), 5),
        (tree(ab=3), tree(bc=4), 7),
        (tree(ab=3, bc=0), tree(), 3),
        (tree(ab=3, abc=4), tree(ad=6, acd=8), 15),
    ],
)
def test_small_cases_by_hand(a, b, expected):
    assert distance(a, b) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(20))
def test_the_metric_axioms_hold(seed):
    trees, _ = sample(seed, 25)
    matrix = pairwise_distances(trees)
    assert (matrix[~np.eye(25, dtype=bool)] > 0).all()
    assert all(distance(own, own) == 0 for own in trees)
    assert np.allclose([distance(other, trees[0]) for other in trees], matrix[0], rtol=1e-12)
    assert (matrix[:, :, None] + matrix >= matrix[:, None] - 1e-9).all()


@pytest.mark.parametrize("seed", range(20))
def test_a_geodesic_is_a_shortest_path_in_a_space_curved_no_more_than_the_plane(seed):
    (a, b, c), rng = sample(seed, 3)
    path, length, share = geodesic(a, b), distance(a, b), rng.random()
    assert distance(a, path.at(share)) == pytest.approx(share * length)
    assert distance(path.at(share), b) == pytest.approx((1 - share) * length)
    assert distance(path.at(0), a) == distance(path.at(1), b) == 0
    assert sum(path.squared_shares().values()) == pytest.approx(length**2)
    assert distance(c, path.at(0.5)) ** 2 <= (distance(c, a) ** 2 + distance(c, b) ** 2) / 2 - length**2 / 4 + 1e-9


@pytest.mark.parametrize("seed", range(24))
def test_the_mean_beats_sturm_and_no_step_towards_a_tree_improves_it(seed):
    trees, rng = sample(seed, 2 + seed % 7)
    mean = frechet_mean(trees)
    best = objective(mean, trees) * (1 - 1e-7)
    assert best <= objective(sturm_mean(trees, 60, rng), trees)
    assert all(best <= objective(geodesic(mean, other).at(0.01), trees) for other in trees)
    if len(trees) == 2:
        assert distance(mean, geodesic(*trees).at(0.5)) < 1e-3


def test_the_mean_sticks_to_the_star_until_one_topology_outweighs_the_rest():
    assert frozenset("ab") not in frechet_mean([tree(ab=3), tree(ac=2), tree(bc=2)]).edges
    assert frechet_mean([tree(ab=7), tree(ac=2), tree(bc=2)]).edges[frozenset("ab")] == pytest.approx([1])


def test_all_cores_give_the_same_matrix_even_with_the_most_leaves():
    trees = random_trees(160, np.random.default_rng(0), leaves=63, size=2, interchanges=200)
    assert np.array_equal(pairwise_distances(trees, 1), pairwise_distances(trees, 3))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: tree(ab=1, bc=1), "nested or disjoint"),
        (lambda: tree(ab=[1, 2]), "one size"),
        (lambda: tree(ab=np.nan), "finite"),
        (lambda: distance(tree(), tree(e=1)), "'e'"),
        (lambda: frechet_mean([]), "at least one"),
    ],
)
def test_what_is_no_tree_is_refused(mistake, cause):
    with pytest.raises(ValueError, match=cause):
        mistake()
