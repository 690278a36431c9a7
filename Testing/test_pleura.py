import numpy as np
import pytest

from benchmarks.pleura import CONDITIONS, Lung
from repair import pipeline
from repair.imaging.chest import find_chest
from repair.imaging.files import write_volume
from repair.imaging.lungs import measure_lungs
from repair.imaging.volume import LPS
from repair.imaging.voxels import Voxels


@pytest.fixture(scope="module")
def lung(phantom):
    return Lung(phantom.ct.oriented(LPS), phantom.lumen.oriented(LPS), False, np.random.default_rng(0))


@pytest.mark.parametrize(("condition", "aerated"), [("lung at 70% of its volume", 0.85), ("lung at 10%", 0.5)])
def test_a_pneumothorax_is_neither_lung_nor_emphysema(phantom, chest, lung, condition, aerated):
    (ct, air), airways = CONDITIONS[condition](lung), Voxels.of(phantom.lumen)
    found, air_ml = find_chest(ct), air.sum() * ct.voxel_mm3 / 1000
    volume_ml, emphysema, _ = measure_lungs(ct, found, airways)
    assert found.pleural_ml == pytest.approx(air_ml, rel=0.15)
    assert volume_ml == pytest.approx(aerated * measure_lungs(phantom.ct, chest, airways)[0], rel=0.05)
    assert emphysema < 0.01


@pytest.mark.parametrize("condition", ["emphysema, 30% confluent", "emphysema, 70% confluent", "a bulla, 140 mm wide"])
def test_emphysema_and_a_bulla_are_lung(lung, condition):
    assert find_chest(CONDITIONS[condition](lung)[0]).pleural_ml == 0


def test_a_test_object_whose_lungs_are_plain_air_keeps_them(phantom, chest):
    inside = chest.region.resampled_like(phantom.ct).array & (np.abs(np.arange(320) - 160) > 30)
    assert find_chest(phantom.ct.with_array(np.where(inside, np.int16(-1000), phantom.ct.array))).pleural_ml == 0


def test_the_case_says_what_was_left_out(phantom, lung, tmp_path):
    write_volume(CONDITIONS["pneumothorax at the apex"](lung)[0], tmp_path / "ct.nii")
    write_volume(phantom.lumen, tmp_path / "mask.nii")
    options = pipeline.AnalysisOptions(cavity="none", atlas=None)
    case = pipeline.analyze(tmp_path / "mask.nii", tmp_path / "case", tmp_path / "ct.nii", options=options)
    assert ["pneumothorax" in warning for warning in case.warnings] == [True]
