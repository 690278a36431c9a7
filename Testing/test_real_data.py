import json
from collections import Counter

import pytest
from scipy.spatial import KDTree

from benchmarks.accuracy import recovered_share
from benchmarks.depth import largest_piece, measure
from benchmarks.links import judge, planted
from benchmarks.real_gaps import confusion
from benchmarks.variants import as_child, heart_only, right_lung_only, thick_slices
from repair import pipeline
from repair.analysis.job import AnalysisOptions
from repair.cli import main
from repair.errors import InputError
from repair.evaluation import evaluate
from repair.gaps.classifier import load_classifier
from repair.gaps.link import LABELS
from repair.gaps.pieces import Pieces
from repair.imaging.chest import find_chest
from repair.imaging.files import AIR_HU, write_volume
from repair.imaging.lungs import measure_lungs
from repair.imaging.volume import LPS, voxel_indices
from repair.imaging.voxels import Voxels
from repair.tree.anatomy import LOBES
from training.data import DATA, DICOM_SCAN, SET_ASIDE_SCANS, load_mask, load_scan, mask_path, scan_path

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the public scans are not in ../shared/data")
TREE_ONLY = AnalysisOptions(cavity="none", atlas=None)


@pytest.mark.parametrize("name", SET_ASIDE_SCANS)
def test_a_real_scan_gives_one_tree_that_holds_the_consensus_and_goes_deeper_without_a_leak(name, tmp_path):
    with scan_path(name) as scan:
        case = pipeline.run(scan, tmp_path / "case")
    consensus = load_mask(name)
    depth = measure(load_scan(name), case.airways, consensus, load_mask(name, "raw"))
    assert len(Pieces(case.airways).sizes) == 1
    assert depth.found >= 0.96 and depth.lost_mm < 15
    assert depth.length_gain >= 1.5 and depth.faintly_walled >= 0.55
    assert depth.leak_ml < 0.1 and depth.tangle_mm < 20
    # New branches count against Dice, so the stricter bound is for the airways that the consensus has.
    tree = Voxels.of(case.airways)
    beside = tree.subset(KDTree(Voxels.of(consensus).points).query(tree.points)[0] < 3)
    assert depth.dice >= 0.89 and evaluate(beside.to_mask(), consensus).dice >= 0.92


def test_slices_of_5_mm_lose_no_lobe(tmp_path):
    write_volume(thick_slices(load_scan("COVID-19-NY-SBU-A042359"), 5), tmp_path / "ct.nii")
    case = pipeline.run(tmp_path / "ct.nii", tmp_path / "case", options=TREE_ONLY)
    assert set(LOBES).isdisjoint(case.analysis.labelling.missing)


def test_the_deep_setting_doubles_the_peer_on_a_smooth_kernel_without_a_leak(tmp_path):
    name = "LIDC-IDRI-0004"
    with scan_path(name) as scan:
        case = pipeline.run(scan, tmp_path / "case", settings=pipeline.Settings(deep=True), options=TREE_ONLY)
    depth = measure(load_scan(name), case.airways, load_mask(name), load_mask(name, "raw"))
    assert depth.length_gain >= 2.2 and depth.found >= 0.96
    assert depth.leak_ml < 0.1 and depth.tangle_mm < 20


@pytest.mark.parametrize("name", ["LIDC-IDRI-0004", "LIDC-IDRI-0314", "NSCLC-Radiogenomics-R01-001"])
def test_a_lung_lost_to_a_broken_main_bronchus_comes_back(name, tmp_path):
    with scan_path(name) as scan:
        case = pipeline.run(scan, tmp_path / "case", mask_path(name, "broken"), options=TREE_ONLY)
    assert recovered_share(case, load_mask(name)) >= 0.97


def test_a_field_of_view_around_the_heart_shows_its_lungs():
    ct = load_scan("NLST-101287")
    lungs, small = find_chest(ct).lungs, heart_only(ct, 180)
    cells = lungs.to_ras(voxel_indices(lungs.array))
    in_view = cells[small.with_array(small.array > AIR_HU).at(cells)]
    assert find_chest(small).lungs.at(in_view).mean() > 0.9


def test_an_infants_trachea_and_lungs_are_found_where_the_adults_were():
    ct, mask, size = load_scan("LIDC-IDRI-0004"), load_mask("LIDC-IDRI-0004"), 0.4
    small, airways = as_child(ct, size), Voxels.of(mask.magnified(size))
    adult, infant = find_chest(ct), find_chest(small)
    assert infant.fork.mean(axis=0) == pytest.approx(size * adult.fork.mean(axis=0), abs=3)
    assert infant.region.at(airways.points).mean() > 0.95
    adult_ml = measure_lungs(ct, adult, Voxels.of(mask))[0]
    assert measure_lungs(small, infant, airways)[0] == pytest.approx(size**3 * adult_ml, rel=0.02)


def test_one_lung_that_is_widest_at_the_top_is_not_upside_down_until_it_is_turned():
    whole = load_scan("LIDC-IDRI-0314").oriented(LPS)
    ct = right_lung_only(whole)
    assert find_chest(ct).fork[0, 2] == pytest.approx(find_chest(whole).fork[0, 2], abs=3)
    with pytest.raises(InputError, match="head lies"):
        find_chest(ct.with_array(ct.array[::-1]))


@pytest.mark.parametrize("index", range(2))
def test_scores_match_the_atm22_organisers(index, capsys):
    pair = json.loads((DATA / "atm22-scores.json").read_text())["pairs"][index]
    assert main(["evaluate", str(DATA / pair["prediction"]), str(DATA / pair["reference"])]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert {metric: scores[metric] for metric in pair["scores"]} == pytest.approx(pair["scores"], abs=0.0001)
    assert scores["reference_branches"] == pair["reference_branches"]


def test_the_links_agree_with_the_model_labelled_verdicts_on_real_gaps():
    network = load_classifier()
    counts = sum((confusion(name, network) for name in (DICOM_SCAN, *SET_ASIDE_SCANS)), Counter())
    for verdict, least in (("airway", 0.8), ("parenchyma", 0.8)):
        assert counts[verdict, verdict] >= least * sum(counts[verdict, label] for label in LABELS)
    assert counts["obstruction", "obstruction"] >= 1


def test_planted_cuts_are_bridged_and_plugs_and_decoys_are_not():
    name, network = SET_ASIDE_SCANS[0], load_classifier()
    judged = [judge(*each, network)[0] for each in planted(name, largest_piece(load_mask(name)), 3)]
    for kind, least in (("open", 0.9), ("plug", 0.8), ("decoy", 0.9)):
        right = [outcome.right for outcomes in judged for outcome in outcomes if outcome.kind == kind]
        assert len(right) >= 15 and sum(right) >= least * len(right)
