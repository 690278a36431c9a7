import json

import pytest

from benchmarks.accuracy import recovered_share
from repair import pipeline
from repair.cli import main
from repair.evaluation import evaluate
from repair.gaps.pieces import Pieces
from training.data import DATA, DICOM_SCAN, SET_ASIDE_SCANS, load_mask, mask_path, scan_path

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the public scans are not in ../shared/data")


@pytest.mark.parametrize("name", [DICOM_SCAN, *SET_ASIDE_SCANS])
def test_a_real_scan_gives_one_tree_close_to_the_consensus(name, tmp_path):
    with scan_path(name) as scan:
        case = pipeline.run(scan, tmp_path / "case")
    scores = evaluate(case.airways, load_mask(name))
    assert len(Pieces(case.airways).sizes) == 1
    assert scores.dice >= 0.92
    assert scores.tree_detected >= 0.92


@pytest.mark.parametrize("name", ["LIDC-IDRI-0004", "LIDC-IDRI-0314", "NSCLC-Radiogenomics-R01-001"])
def test_a_lung_lost_to_a_broken_main_bronchus_comes_back(name, tmp_path):
    with scan_path(name) as scan:
        case = pipeline.run(scan, tmp_path / "case", mask_path(name, "broken"))
    assert recovered_share(case, load_mask(name)) >= 0.97


@pytest.mark.parametrize("index", range(2))
def test_scores_match_the_atm22_organisers(index, capsys):
    pair = json.loads((DATA / "atm22-scores.json").read_text())["pairs"][index]
    assert main(["evaluate", str(DATA / pair["prediction"]), str(DATA / pair["reference"])]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert {metric: scores[metric] for metric in pair["scores"]} == pytest.approx(pair["scores"], abs=0.0001)
    assert scores["reference_branches"] == pair["reference_branches"]
