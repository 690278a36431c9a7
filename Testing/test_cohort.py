import csv
import json
import re
import shutil

import gudhi
import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from benchmarks.generated import PLANTED, write_cohort
from repair.atlas.atlas import read_atlas
from repair.atlas.placing import percentiles
from repair.atlas.registration import mapped
from repair.atlas.scaling import choose_anchors, classical_scaling
from repair.case import read_analysis, read_links
from repair.cli import main
from repair.cohort import shapes
from repair.cohort.job import run_cohort
from repair.treespace import Tree
from repair.treespace.encoding import LEAVES, restricted

SUBJECTS, EXPIRING = 64, 12


@pytest.fixture(scope="module")
def planted(files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    write_cohort([files / "case"], folder, SUBJECTS, 2.5, EXPIRING)
    assert (
        main(["cohort", *map(str, [folder / "cases", "-o", folder / "site", "--clinical", folder / "clinical.csv"])])
        == 0
    )
    return folder


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def page(folder):
    return (folder / "report.html").read_text(encoding="utf-8")


def some_cases(planted, folder, count):
    return [shutil.copytree(planted / "cases" / f"{number:04}", folder / f"{number:04}") for number in range(count)]


def test_a_planted_difference_shows_in_its_own_measures_and_group(planted):
    found = [row for row in rows(planted / "site" / "group_tests.csv") if float(row["corrected_p"]) < 0.01]
    assert {(row["measure"], row["per_height"]) for row in found} == {
        (k, h) for k in PLANTED for h in ("True", "False")
    }
    assert all("Moderate" in (row["first"], row["second"]) for row in found)
    held = [row for row in rows(planted / "site" / "correlations.csv") if float(row["corrected_p"]) < 0.01]
    assert {(row["measure"], row["column"]) for row in held} == {(key, "FEV1 % predicted") for key in PLANTED}
    assert "The groups differ in: Tree length;" in page(planted / "site")


def test_a_cohort_without_a_difference_shows_none_though_raw_p_values_would(files, tmp_path):
    write_cohort([files / "case"], tmp_path, SUBJECTS, 0)
    study = run_cohort([tmp_path / "cases"], tmp_path / "site", tmp_path / "clinical.csv")
    results = study.tests + study.correlations
    assert min(result.p for result in results) < 0.05 < min(result.corrected_p for result in results)
    assert "0 of 126 Kolmogorov" in page(tmp_path / "site")


def test_the_statistics_equal_scipys_on_the_cases_own_files(planted):
    def values(measure, phase, keep=lambda row: True):
        suffix, count = ("_exp", EXPIRING) if phase == "expiration" else ("", SUBJECTS)
        own = list(filter(keep, rows(planted / "clinical.csv")[:count]))
        paths = [planted / "cases" / f"{row['ID']}{suffix}" / "metrics.json" for row in own]
        return np.array([json.loads(path.read_bytes())[measure] for path in paths]), own

    tests, correlations = (rows(planted / "site" / name) for name in ("group_tests.csv", "correlations.csv"))
    assert len(tests) == 21 * 6 and len(correlations) >= 10 * 3 * 2
    for test in tests:
        sides = []
        for group in (test["first"], test["second"]):
            measured, own = values(test["measure"], test["phase"], lambda row, group=group: row["Group"] == group)
            heights = np.array([float(row["Height (cm)"]) / 100 for row in own])
            sides.append(measured / heights if test["per_height"] == "True" else measured)
        assert (float(test["statistic"]), float(test["p"])) == pytest.approx(stats.ks_2samp(*sides), rel=1e-12)
    for found in correlations:
        measured, own = values(found["measure"], found["phase"])
        column = [float(row[found["column"].replace("Height, m", "Height (cm)")]) for row in own]
        assert (float(found["r"]), float(found["p"])) == pytest.approx(stats.pearsonr(measured, column), rel=1e-9)
    for family in (tests, correlations):
        corrected = stats.false_discovery_control([float(row["p"]) for row in family])
        assert [float(row["corrected_p"]) for row in family] == pytest.approx(corrected, rel=1e-12)


def test_the_report_has_both_papers_figures_and_tells_the_phases_apart(planted):
    said, cases = page(planted / "site"), rows(planted / "site" / "cases.csv")
    captions = ("average linkage", "t-SNE, by", "Infomap finds", "Cluster 2:", "log odds ratio", "Reproducibility is")
    assert all(words in said for words in (*captions, "divided by height", "by Wasserstein", "Cavity barcodes, by"))
    assert "Too small for a box or a test" in said  # three subjects a group have a scan at expiration
    assert not re.search(r"<script|https?:|\bnan\b|\binf\b", re.sub(r"base64,[^\"]*", "", said))
    assert cases[0]["identifier"] == cases[1]["identifier"] == "0000" and cases[1]["phase"] == "expiration"
    reasons = [row["reason"] for row in rows(planted / "site" / "left_out.csv")]
    assert sum("expiration" in reason for reason in reasons) == EXPIRING == len(reasons) - 1
    assert sum(bool(row["cluster"]) for row in cases) == SUBJECTS - 1

    row = rows(planted / "site" / "cavity_bottleneck.csv")[1]
    bars = [read_analysis(planted / "cases" / name).barcodes["cavity"].bars for name in (row["case"], "0020")]
    assert float(row["0020"]) == pytest.approx(gudhi.bottleneck_distance(*bars), abs=1e-4)
    points = [row for row in rows(planted / "site" / "embeddings.csv") if row["embedding"] == "cavity_bottleneck"]
    across = [[float(row["x"]) for row in points if ("exp" in row["case"]) == side] for side in (True, False)]
    assert stats.ks_2samp(*across).pvalue < 1e-5


def test_a_case_gets_scipys_percentiles_from_an_atlas_that_names_nobody(planted, case_folder):
    assert main(["analyze", str(case_folder), "--atlas", str(planted / "site")]) == 0
    analysis, atlas = read_analysis(case_folder), read_atlas(planted / "site")
    inspiring = [row for row in rows(planted / "site" / "cases.csv") if row["phase"] == "inspiration"]
    assert len(analysis.placement.percentiles) == 11 and "percentile" in page(case_folder)
    for key, rank in analysis.placement.percentiles.items():
        expected = stats.percentileofscore([float(row[key]) for row in inspiring], analysis.metrics[key], "mean")
        assert rank == {"percentile": pytest.approx(expected, abs=0.051), "subjects": SUBJECTS}
    assert percentiles({"pi10_mm": None}, atlas) == {}
    assert not re.search('"0020|Moderate', json.dumps(atlas.about))


def test_a_small_cohort_gets_sentences_and_says_why_each_tree_is_left_out(planted, stored_case, tmp_path, capsys):
    cases, decided = some_cases(planted, tmp_path / "cases", 7), read_links(stored_case)
    changes = (lambda tree: restricted(tree, LEAVES[1:]), lambda tree: mapped(tree, np.diag([-1, 1, 1])))
    for case, change in zip(cases, changes, strict=False):
        analysis = json.loads((case / "analysis.json").read_bytes())
        analysis["encoding"] = change(Tree.from_records(analysis["encoding"])).to_records()
        (case / "analysis.json").write_text(json.dumps(analysis))
    study = run_cohort(cases, tmp_path / "site", planted / "clinical.csv")
    assert study.left_out["0000"] == "it lacks R1" and "mirrored" in study.left_out["0001"]
    said = page(tmp_path / "site")
    assert all(f"too small for {what}" in said for what in ("clusters or t-SNE", "reproducibility", "a test"))
    assert "Too few subjects for a correlation" in said and "r = " not in said and "Corrected" not in said
    assert len(rows(tmp_path / "site" / "unmatched_rows.csv")) == SUBJECTS - 7

    (cases[2] / "metrics.json").write_text("{")
    assert main(["cohort", *map(str, [*cases[:4], stored_case, "-o", tmp_path / "site"])]) == 0
    assert "There is no atlas" in capsys.readouterr().err and "too small for an atlas" in page(tmp_path / "site")
    assert not {"atlas.npz", "group_tests.csv"} & {path.name for path in (tmp_path / "site").iterdir()}
    assert "damaged" in page(tmp_path / "site")
    assert rows(tmp_path / "site" / "cases.csv")[-1]["case"] == "stored"
    assert [link.decision for link in read_links(stored_case)] == [link.decision for link in decided]


def test_users_text_stays_text_and_a_second_scan_of_a_subject_counts_once(planted, tmp_path):
    cases = some_cases(planted, tmp_path / "cases", 11)
    cases[10].rename(cases[10].with_name("0003_again"))
    groups = ("<script>alert(1)</script>", "=HYPERLINK(1)")
    lines = [f"{number:04};{groups[number % 2]};{number}" for number in range(10)]
    (tmp_path / "table.csv").write_text("\n".join(["id;group;@<b>x</b>", *lines, "+<img>;;1"]))
    study = run_cohort([tmp_path / "cases"], tmp_path / "site", tmp_path / "table.csv", name="<u>Site</u>")
    assert {(test.first_count, test.second_count) for test in study.tests} == {(5, 5)}
    assert "same subject and phase as 0003" in study.left_out["0003_again"]
    assert not re.search("<(script|b|img|u)>", page(tmp_path / "site"))
    assert "&lt;script&gt;alert(1)&lt;/script&gt; vs =HYPERLINK(1)" in page(tmp_path / "site")
    written = "\n".join(path.read_text() for path in (tmp_path / "site").glob("*.csv"))
    assert "'=HYPERLINK(1)" in written and "'+<img>" in written and not re.search(r"(?m)(^|,)\"?[=@+]", written)


def test_a_folder_with_other_things_is_not_written_to(planted, tmp_path, refusal):
    assert "neither an empty folder" in refusal("cohort", planted / "cases", "-o", planted / "cases" / "0000")
    assert "no case was found" in refusal("cohort", tmp_path, "-o", tmp_path / "site")
    assert "add --clinical" in refusal("cohort", planted / "cases", "-o", tmp_path, "--group", "GOLD")


def test_past_its_limit_a_cohort_is_mapped_by_landmarks(planted, tmp_path, monkeypatch):
    monkeypatch.setattr(shapes, "MOST_FOR_ALL_PAIRS", 8)
    monkeypatch.setattr(shapes, "LANDMARKS", 6)
    run_cohort(some_cases(planted, tmp_path, 9), tmp_path / "site")
    whole = {row["case"]: row for row in rows(planted / "site" / "upwards_wasserstein.csv")}
    some = rows(tmp_path / "site" / "upwards_wasserstein.csv")
    assert len(some) == 9 and all(len(row) == 7 and row.items() <= whole[row["case"]].items() for row in some)
    assert "placed by their distances to 6" in page(tmp_path / "site")


@pytest.mark.parametrize("landmarks", [5, 40])
def test_scaling_gives_back_the_distances_of_points_in_a_plane(landmarks):
    points, anchors = np.random.default_rng(landmarks).normal(0, 10, (40, 2)), choose_anchors(40, landmarks)
    placed = classical_scaling(cdist(points, points[anchors]), anchors)[0]
    assert cdist(placed, placed) == pytest.approx(cdist(points, points), abs=1e-8)
