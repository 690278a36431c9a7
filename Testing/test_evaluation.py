import re

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from repair.cli import main
from repair.errors import InputError
from repair.evaluation import evaluate
from repair.imaging.files import write_volume
from repair.imaging.volume import RAS, Volume


def test_two_boxes_give_the_scores_worked_out_by_hand():
    affine = np.diag([0.5, 1, 2, 1])
    prediction, reference = (Volume(np.zeros((20, 10, 10), bool), affine) for _ in range(2))
    reference.array[2:12, 3:6, 3:6] = prediction.array[2:7, 3:6, 3:6] = prediction.array[18, 4, 4] = True
    scores = evaluate(prediction, reference)
    assert (scores.dice, scores.tpr, scores.precision) == pytest.approx((90 / 136, 0.5, 45 / 46))
    assert (scores.jaccard, scores.fpr, scores.hausdorff_mm) == pytest.approx((45 / 91, 1 / 1910, 14))


@pytest.mark.parametrize("seed", range(5))
def test_hausdorff_distance_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    masks = [Volume(rng.random((8, 9, 10)) < 0.05, np.diag([0.6, 0.9, 2.5, 1])) for _ in range(2)]
    distances = cdist(*(mask.to_ras(np.argwhere(mask.array)) for mask in masks))
    assert evaluate(*masks).hausdorff_mm == pytest.approx(max(distances.min(0).max(), distances.min(1).max()))


def test_a_tree_scores_full_marks_against_itself_in_another_axis_order(phantom):
    scores = evaluate(phantom.lumen.oriented(RAS[:, [1, 2, 0]]), phantom.lumen)
    assert (scores.dice, scores.tree_detected, scores.branches_detected, scores.hausdorff_mm) == (1, 1, 1, 0)


def test_an_empty_prediction_scores_nothing(phantom):
    scores = evaluate(phantom.lumen.with_array(np.zeros(phantom.lumen.shape, bool)), phantom.lumen)
    assert (scores.dice, scores.tree_detected, scores.precision, scores.hausdorff_mm) == (0, 0, None, None)


def test_masks_in_different_places_are_refused(phantom):
    moved = Volume(phantom.lumen.array, phantom.lumen.affine + np.outer([5, 0, 0, 0], [0, 0, 0, 1]))
    with pytest.raises(InputError, match="different grids"):
        evaluate(moved, phantom.lumen)


def test_two_folders_give_the_papers_table(tmp_path, capsys):
    for folder, suffix, lengths in (("found", "", (5, 10, 0)), ("true", "_label", (10, 10, 10, 10))):
        (tmp_path / folder).mkdir()
        for number, length in enumerate(lengths):
            mask = Volume(np.zeros((20, 10, 10), bool), np.eye(4))
            mask.array[2 : 2 + length, 3:6, 3:6] = True
            write_volume(mask, tmp_path / folder / f"{number}{suffix}.nii.gz")
    assert main(["evaluate", str(tmp_path / "found"), str(tmp_path / "true")]) == 0
    output = capsys.readouterr()
    header, *_, summary = (re.split(r"\s{2,}", line) for line in output.out.splitlines())
    cells = dict(zip(header, summary, strict=True))
    assert cells["Dice"] == f"{np.mean([2 / 3, 1, 0]):.2f} ± {np.std([2 / 3, 1, 0], ddof=1):.2f}"
    assert (cells["TPR"], cells["HD (mm)"]) == ("0.50 ± 0.50", "2.50 ± 3.54 (of 2)")
    assert "3_label" in output.err
