import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks.atlas import permuted, perturbed, real_trees
from repair.atlas.atlas import STARTER, read_atlas, write_atlas
from repair.atlas.building import build_atlas
from repair.atlas.clustering import agreement
from repair.atlas.placement import Placement
from repair.atlas.placing import place
from repair.atlas.registration import mapped
from repair.cli import main
from repair.errors import InputError
from repair.treespace import Tree, distance
from repair.treespace.encoding import LEAVES, restricted


@pytest.fixture(scope="module")
def cohort():
    """Six groups of about fifty, then one tree far from all, and one that lacks a leaf."""
    rng, real = np.random.default_rng(0), real_trees()
    trees, orders = permuted(perturbed(real, real[:1], 300, 0, 0.4, rng)[0], rng)
    odd = trees[0].with_vectors(trees[0].vectors + rng.normal(0, 3, trees[0].vectors.shape))
    return [*trees, odd, restricted(trees[1], LEAVES[1:])], orders


@pytest.fixture(scope="module")
def built(cohort):
    return build_atlas(cohort[0], "<b>Site</b>", "Generated.")


def test_planted_groups_come_back_as_clusters_and_odd_trees_are_left_out(cohort, built):
    atlas, clusters = built
    assert clusters[-2:].tolist() == [-1, -2]
    assert (atlas.about["outliers"], atlas.about["lacking_a_leaf"], len(atlas.centroids)) == (6, 1, 6)
    assert agreement(clusters[clusters >= 0], cohort[1][clusters[:300] >= 0]) > 0.974
    assert min(atlas.about["reproducibility"]) > 0.95
    assert (np.diff(np.bincount(atlas.clusters)) <= 0).all()
    for row in atlas.about["log_odds"]:
        has = [frozenset(row["leaves"]) in centroid.edges for centroid in atlas.centroids]
        assert [odds > 0 for odds in row["by_cluster"]] == has
    assert len(atlas.about["log_odds"]) == 3


@pytest.mark.parametrize("seed", range(5))
def test_a_turned_and_rescaled_member_is_placed_as_that_member(built, seed):
    atlas, rng = built[0], np.random.default_rng(seed)
    index = rng.integers(len(atlas.clusters))
    copy = mapped(atlas.member(index), Rotation.random(rng=rng).as_matrix() * rng.uniform(0.8, 1.3, 3))
    placed = place(copy, atlas)
    assert placed.nearest == atlas.clusters[index] + 1 and not placed.outlier
    assert distance(placed.geodesics[0].start, atlas.member(index)) < 1e-6
    assert placed.distances[placed.nearest - 1] == pytest.approx(atlas.centroid_distances[index], abs=1e-3)
    assert placed.embedding["patient"] == pytest.approx(atlas.embedding[index], abs=0.01)
    assert placed.margin == pytest.approx(np.diff(sorted(placed.distances))[0], abs=0.002)
    own = atlas.centroid_distances[atlas.clusters == atlas.clusters[index]]
    assert placed.percentile == pytest.approx(100 * np.mean(own < atlas.centroid_distances[index]), abs=0.1)


def test_the_branch_that_differs_is_named_and_makes_an_outlier(built):
    member = built[0].member(0)
    placed = place(Tree(member.edges | {frozenset(["L6"]): -member.edges[frozenset(["L6"])]}), built[0])
    assert placed.outlier and placed.percentile == 100
    assert placed.branches[0][0] == "L6"
    assert sum(share for _, share in placed.branches) == pytest.approx(1, abs=0.01)
    assert Placement.from_json(json.loads(json.dumps(placed.to_json()))).geodesics[0].at(0.5).leaves == member.leaves


def test_a_tree_that_lacks_leaves_is_placed_on_the_rest_and_says_so(built):
    atlas = built[0]
    placed = place(
        restricted(atlas.member(atlas.anchors[3]), [leaf for leaf in LEAVES if leaf not in ("L4", "L5")]), atlas
    )
    assert placed.nearest == atlas.clusters[atlas.anchors[3]] + 1 and not placed.outlier
    assert "lacks L4, L5" in placed.verdict()
    assert "8 are needed" in place(restricted(atlas.member(atlas.anchors[3]), LEAVES[:5]), atlas).verdict()
    assert "mirrored" in place(mapped(atlas.member(atlas.anchors[3]), np.diag([-1, 1, 1])), atlas).verdict()


def test_an_atlas_survives_its_file_whatever_the_order_of_its_trees(cohort, built, tmp_path):
    write_atlas(build_atlas(cohort[0][::-1], "<b>Site</b>", "Generated.")[0], tmp_path / "atlas.npz")
    assert place(cohort[0][5], read_atlas(tmp_path / "atlas.npz")).to_json() == place(cohort[0][5], built[0]).to_json()


def test_an_atlas_of_the_first_format_opens_and_places_its_members():
    atlas = read_atlas(Path(__file__).parent / "stored" / "atlas-1.npz")
    assert place(atlas.member(2), atlas).distances == pytest.approx([atlas.centroid_distances[2]], abs=1e-3)


def test_a_damaged_atlas_or_one_that_holds_code_is_refused(built, tmp_path):
    atlas, path = built[0], tmp_path / "atlas.npz"
    damages = [
        lambda: path.write_bytes(STARTER.read_bytes()[:2000]),
        lambda: np.savez(path, description=np.array([print], object)),
        lambda: write_atlas(replace(atlas, members=atlas.members._replace(starts=atlas.members.starts * 2)), path),
        lambda: write_atlas(replace(atlas, anchors=atlas.anchors + 1000), path),
    ]
    for damage in damages:
        damage()
        with pytest.raises(InputError, match="damaged"):
            read_atlas(path)
    with pytest.raises(InputError, match="got 3"):
        build_atlas(real_trees()[:3], "Too few")


def test_the_report_says_what_the_atlas_is_and_keeps_users_text_as_text(built, case_folder, tmp_path):
    page = (case_folder / "report.html").read_text(encoding="utf-8")
    assert f"Starter atlas: {len(real_trees())} subjects" in page and "not the MESA" in page
    assert all(
        f"<h2>{title}" in page for title in ("Labelled tree", "Measurements", "Obstructions", "Links", "Provenance")
    )
    assert not any(word in page for word in ("<script", "src=", "href=", "http:", "https:", ",nan", "Müller"))
    write_atlas(built[0], tmp_path / "atlas.npz")
    assert main(["analyze", str(case_folder), "--atlas", str(tmp_path / "atlas.npz")]) == 0
    page = (case_folder / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;Site&lt;/b&gt;: 295 subjects" in page and "<b>" not in page
