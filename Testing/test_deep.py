import numpy as np
import pytest
from scipy import ndimage

from benchmarks.depth import outside
from repair import pipeline
from repair.case import read_case
from repair.cli import main
from repair.cohort.job import run_cohort
from repair.imaging.files import read_scan, write_volume
from repair.imaging.volume import LPS
from repair.segment.sharpening import MOST_AMOUNT, sharpened


def noisy(ct, deviation, blur_mm=0):
    hu = ndimage.gaussian_filter(ct.array, blur_mm / ct.spacing, output=np.float32)
    hu += deviation * np.random.default_rng(0).standard_normal(ct.shape, np.float32)
    return ct.with_array(hu.astype(np.int16))


@pytest.fixture(scope="module")
def smooth(phantom, tmp_path_factory):
    """A folder with the blurred phantom, and its cases `usual` and `deep`."""
    folder = tmp_path_factory.mktemp("smooth")
    write_volume(noisy(phantom.ct, 8, 1.0), folder / "ct.nii")
    for name, options in (("usual", []), ("deep", ["--deep"])):
        assert main(["run", str(folder / "ct.nii"), "-o", str(folder / name), *options]) == 0
    return folder


def test_a_smooth_scan_gives_more_true_airway_and_keeps_its_plug(smooth, phantom):
    usual, deep = read_case(smooth / "usual"), read_case(smooth / "deep")
    assert deep.analysis.tree.steps_mm.sum() > 1.2 * usual.analysis.tree.steps_mm.sum()
    assert outside(phantom.lumen, deep.analysis.tree.points).mean() < 0.005
    assert [link.label for link in deep.links if link.first_choice].count("obstruction") == 1
    assert [case.provenance["settings"]["sharpening"] for case in (usual, deep)] == [0, MOST_AMOUNT]


def test_the_lungs_are_measured_on_the_scan_as_it_is(smooth):
    usual, deep = (read_case(smooth / name).ct_measures for name in ("usual", "deep"))
    assert deep.emphysema_share == pytest.approx(usual.emphysema_share, abs=1e-4)
    densities = [max(hu for _, hu in measures.blockages.values()) for measures in (usual, deep)]
    assert densities[0] == pytest.approx(densities[1], abs=15)


def test_a_cohort_of_both_settings_is_warned(smooth, tmp_path):
    warnings = run_cohort([smooth / "usual", smooth / "deep"], tmp_path / "site").warnings
    assert any("different ways" in warning and "with the deep setting" in warning for warning in warnings)


def test_the_grainier_a_scan_the_less_it_is_sharpened(phantom, chest):
    scans = [noisy(phantom.ct, deviation) for deviation in (0, 30, 45, 90)]
    results = [sharpened(scan, chest) for scan in scans]
    amounts = [amount for _, amount in results]
    assert MOST_AMOUNT == amounts[0] > amounts[1] > amounts[2] > amounts[3] == 0
    assert np.array_equal(scans[0].array, phantom.ct.array)


def test_the_files_axes_change_nothing_in_the_region(phantom, chest):
    turned = phantom.ct.oriented(np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]]))
    first, second = (sharpened(ct, chest)[0].oriented(LPS).array for ct in (phantom.ct, turned))
    inside = chest.region.resampled_like(phantom.ct).array
    assert np.abs(first - second)[inside].max() <= 1 and np.abs(first - phantom.ct.array)[inside].max() > 200


def test_a_scan_that_is_too_grainy_reaches_the_network_as_it_is_and_is_told(phantom, network_marks, tmp_path):
    ct, shown = noisy(phantom.ct, 90), network_marks(phantom.lumen)
    write_volume(ct, tmp_path / "ct.nii")
    case = pipeline.run(tmp_path / "ct.nii", tmp_path / "case", settings=pipeline.Settings(deep=True))
    assert "too grainy" in " ".join(case.warnings)
    assert np.array_equal(shown[0].array, read_scan(tmp_path / "ct.nii").ct.array)
