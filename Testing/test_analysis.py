import csv
import json

import gudhi
import numpy as np
import pytest
from scipy import ndimage

from repair import pipeline
from repair.analysis.job import AnalysisOptions
from repair.case import ANALYSIS, read_analysis, read_case
from repair.cli import main
from repair.imaging.files import read_mask, write_volume
from repair.imaging.volume import RAS


def load(folder, name):
    return json.loads((folder / f"{name}.json").read_bytes())


def results(folder):
    return {name: (folder / name).read_bytes() for name in ANALYSIS if name != "segments.seg.nrrd"}


def test_the_files_of_a_run_agree_with_each_other_and_with_the_phantom(files, phantom):
    folder = files / "case"
    line, metrics = load(folder, "centerline"), load(folder, "metrics")
    rows = list(csv.DictReader((folder / "branches.csv").read_text().splitlines()))
    points, parents = np.array(line["points"]), np.array(line["parents"])
    assert np.flatnonzero(parents < 0).tolist() == [0] and points[0, 2] > 88
    assert read_mask(folder / "airways.nii.gz").at(points).mean() > 0.99
    assert all(
        (points[np.array(line["labels"]) == name, 0].mean() > 0) == (name[0] == "R")
        for name in set(line["labels"]) - {"Trachea", "BI"}
    )
    assert metrics["tree_length_mm"] == pytest.approx(
        np.linalg.norm(points - points[parents], axis=1)[1:].sum(), abs=0.01
    )
    assert metrics["tree_length_mm"] == pytest.approx(sum(float(row["length_mm"]) for row in rows), abs=0.5)
    assert metrics["branch_count"] == len(rows) > 1.7 * metrics["branch_count_before_repair"]
    assert 0.4 < metrics["tree_length_before_repair_mm"] / metrics["tree_length_mm"] < 0.65
    assert float(rows[0]["diameter_mm"]) == pytest.approx(2 * phantom.tubes[0].radius, abs=0.3)
    assert metrics["lung_volume_ml"] == pytest.approx(2 * 4 / 3 * np.pi * 48 * 62 * 92 / 1000, rel=0.05)
    assert metrics["emphysema_share"] < 0.005
    walled = [(float(row["diameter_mm"]), float(row["wall_thickness_mm"])) for row in rows if row["wall_thickness_mm"]]
    assert len(walled) > 20
    assert np.median([wall - (0.75 + 0.075 * diameter) for diameter, wall in walled]) == pytest.approx(0, abs=0.1)


def test_emphysema_is_the_share_of_lung_below_minus_950(files, phantom, case_folder, tmp_path):
    ct = phantom.ct.with_array(phantom.ct.array.copy())
    ct.array[::4][ct.array[::4] < -800] = -990
    write_volume(ct, tmp_path / "ct.nii")
    assert main(["analyze", str(case_folder), "--ct", str(tmp_path / "ct.nii")]) == 0
    assert load(case_folder, "metrics")["emphysema_share"] == pytest.approx(0.23, abs=0.02)


def test_barcodes_are_gudhis_own_on_the_saved_centreline(files):
    line, bars, metrics = (load(files / "case", name) for name in ("centerline", "barcodes", "metrics"))
    depths, plane = np.max(line["points"], axis=0)[2] - np.array(line["points"])[:, 2], gudhi.SimplexTree()
    for child, parent in enumerate(line["parents"]):
        plane.insert([child], depths[child])
        if parent >= 0:
            plane.insert([child, parent], max(depths[child], depths[parent]))
    balls = gudhi.AlphaComplex(points=line["points"]).create_simplex_tree()
    for complex_ in (plane, balls):
        complex_.compute_persistence()
    upwards, proximity = (
        plane.persistence_intervals_in_dimension(0),
        np.sqrt(balls.persistence_intervals_in_dimension(1)),
    )
    assert sorted(upwards.tolist()) == sorted([birth, death or np.inf] for birth, death in bars["upwards"])
    assert gudhi.bottleneck_distance(proximity, bars["proximity"]) < 1e-7
    assert metrics["upwards_complexity"] == len(upwards) - 1
    assert metrics["branch_proximity_mm"] == pytest.approx(np.diff(proximity).sum(), abs=1e-4)
    analysis = read_analysis(files / "case")
    assert (analysis.cavity_surface, analysis.cavity_error_mm) == ("lungs", 3.5)
    assert all(len(barcode.places) == len(barcode.bars) > 3 for barcode in analysis.barcodes.values())


def test_analyze_repeats_a_runs_results_without_the_ct(case_folder):
    before = results(case_folder)
    assert main(["analyze", str(case_folder)]) == 0
    assert results(case_folder) == before


def test_a_bare_mask_gives_the_same_tree_in_any_axis_order_and_keeps_what_touches_at_a_corner(files, tmp_path):
    mask = read_mask(files / "case" / "airways.nii.gz")
    k, j, i = np.argwhere(mask.array)[0]
    mask.array[k - 1, j - 1, i - 1] = mask.array[k - 2, j - 2, i - 2] = mask.array[2, 2, 2] = True
    for name, volume in {"a.nii.gz": mask, "b.nrrd": mask.oriented(RAS[:, [2, 0, 1]] * [1, -1, 1])}.items():
        write_volume(volume, tmp_path / name)
        assert main(["analyze", str(tmp_path / name), "-o", str(tmp_path / name[0])]) == 0
    case = read_case(tmp_path / "a")
    for name in ("tree_length_mm", "branch_count", "upwards_complexity", "branch_proximity_mm"):
        assert load(tmp_path / "b", "metrics")[name] == pytest.approx(case.analysis.metrics[name], rel=1e-3)
    assert case.airways.array[k - 2, j - 2, i - 2] and not case.airways.array[2, 2, 2]
    assert ndimage.label(case.airways.array)[1] == 1
    assert case.root[2] > 20
    assert case.analysis.metrics["pi10_mm"] is case.analysis.cavity_surface is None
    assert "cavity barcode is empty" in case.analysis.warnings[-1]


def test_lobes_replace_the_lungs_surface_and_are_kept(case_folder, phantom, tmp_path, refusal):
    lobes = phantom.ct.with_array(np.zeros(phantom.ct.shape, np.uint8))
    lobes.array[20:100, 40:180, 30:290], lobes.array[100:200, 40:180, 30:290] = 1, 2
    write_volume(lobes, tmp_path / "lobes.nii.gz")
    first = pipeline.analyze(case_folder, options=AnalysisOptions(tmp_path / "lobes.nii.gz")).analysis
    again = pipeline.analyze(case_folder).analysis
    assert first.cavity_surface == again.cavity_surface == "lobes"
    assert np.array_equal(first.barcodes["cavity"].bars, again.barcodes["cavity"].bars)
    assert not len(
        pipeline.analyze(case_folder, options=AnalysisOptions(cavity="none")).analysis.barcodes["cavity"].bars
    )
    write_volume(phantom.ct, tmp_path / "lobes.nii.gz")
    assert "looks like an image" in refusal("analyze", case_folder, "--lobes", tmp_path / "lobes.nii.gz")


def test_a_correction_is_kept_in_the_case_and_guards_it(files, case_folder, refusal):
    branch = next(row for row in read_analysis(case_folder).branches if row.label == "R1")
    point = [branch.r_mm, branch.a_mm, branch.s_mm]
    (case_folder / "corrections.json").write_text(json.dumps({"corrections": [{"point": point, "label": "R2"}]}))
    corrected = pipeline.analyze(case_folder).analysis.branches[branch.branch]
    assert (corrected.label, corrected.confidence) == ("R2", 1)
    assert "would lose" in refusal("run", files / "ct.nii", "-o", case_folder)
    (case_folder / "corrections.json").write_text(json.dumps({"corrections": [{"point": point, "label": "R11"}]}))
    assert "R11" in refusal("analyze", case_folder)


def test_a_mask_written_over_a_case_leaves_nothing_of_the_old_ct(files, case_folder):
    assert main(["analyze", str(files / "mask.nii.gz"), "-o", str(case_folder)]) == 0
    assert read_case(case_folder).ct_measures is read_case(case_folder).boundary is None
    assert any("is not joined to the tree" in warning for warning in read_analysis(case_folder).warnings)


def test_mistakes_are_named(files, case_folder, phantom, tmp_path, refusal):
    assert "add -o" in refusal("analyze", files / "mask.nii.gz")
    assert "leave out -o" in refusal("analyze", case_folder, "-o", tmp_path / "other")
    blob = phantom.lumen.with_array(np.zeros(phantom.lumen.shape, bool))
    blob.array[5:9, 5:9, 5:9] = True
    write_volume(blob, tmp_path / "blob.nii.gz")
    assert "no airway tree" in refusal("analyze", tmp_path / "blob.nii.gz", "-o", tmp_path / "other")
    assert not list(tmp_path.glob("other")) + list(tmp_path.glob(".*"))
