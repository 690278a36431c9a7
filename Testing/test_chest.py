import numpy as np
import pytest

from benchmarks.variants import intubated
from repair import pipeline
from repair.errors import InputError
from repair.imaging.chest import find_chest
from repair.imaging.files import write_volume
from repair.imaging.volume import Volume
from repair.phantom import Tube, paint


def with_table(ct):
    array = np.pad(ct.array, ((0, 0), (0, 70), (0, 0)), constant_values=-1000)
    array[:, 215:280, 10:310] = 100
    array[:, 219:276, 14:306] = -930
    return ct.with_array(array)


def with_gullet(ct, radius=6, right=0, wall=0):
    ct = ct.with_array(ct.array.copy())
    start, end = np.array([[right, -21 - radius, -90.0], [right, 1 - radius, 98]])
    paint(ct, Tube(start, end, radius + wall), 30)
    paint(ct, Tube(start, end, radius), -1000)
    return ct


def with_air_in_front_of_the_trachea(ct):
    ct = ct.with_array(ct.array.copy())
    ct.array[135:215, 68:80, 138:182] = 30
    ct.array[138:212, 71:77, 141:179] = -1000
    return ct


def with_collapsed_trachea_and_gullet(ct):
    ct = with_gullet(ct, 9, wall=2.5)
    paint(ct, Tube(np.array([0.0, -3.5, 18]), np.array([0.0, 6, 102]), 7), 30)
    return ct


def with_pillow(ct):
    array = np.pad(ct.array, ((0, 0), (0, 90), (0, 0)), constant_values=30)
    array[160:215, 235:295, 60:260] = -910
    return ct.with_array(array)


def with_one_lung(ct):
    array = ct.array.copy()
    array[:, :, 175:] = np.where(array[0, :, 175:] > -500, 30, array[:, :, 175:])
    return ct.with_array(array)


def with_airless_upper_lobes(ct):
    k, _, i = np.indices(ct.shape, sparse=True)
    return ct.with_array(np.where((k > 140) & (np.abs(i - 160) > 11) & (ct.array[0] > -500), 30, ct.array))


def with_round_field_of_view(ct):
    j, i = np.indices(ct.shape[1:])
    return ct.with_array(np.where(np.hypot(j - 110, i - 160) < 115, ct.array, -1024))


CHESTS = {
    "plain": lambda ct: ct,
    "table": with_table,
    "pillow": with_pillow,
    "grey air": lambda ct: ct.with_array((0.87 * ct.array).astype(np.int16)),
    "gullet": with_gullet,
    "wide gullet": lambda ct: with_gullet(ct, 17, 8, wall=2.5),
    "mediastinal air": with_air_in_front_of_the_trachea,
    "collapse": with_collapsed_trachea_and_gullet,
    "tube": intubated,
    "one lung": with_one_lung,
    "airless upper lobes": with_airless_upper_lobes,
    "round field": with_round_field_of_view,
    "tight crop": lambda ct: ct.crop(np.s_[0:230, 45:180, 45:275]),
}


@pytest.mark.parametrize("change", CHESTS.values(), ids=CHESTS)
def test_the_lungs_and_trachea_are_found(phantom, change):
    ct = change(phantom.ct)
    chest = find_chest(ct)
    trachea = chest.trachea.to_ras(np.argwhere(chest.trachea.array))
    assert phantom.lumen.at(trachea).mean() > 0.97
    assert np.ptp(trachea[:, 2]) > 80
    airways = phantom.lumen.to_ras(np.argwhere(phantom.lumen.array))
    assert chest.region.at(airways[ct.at(airways) < -800]).mean() > 0.995
    assert not chest.region.at(np.array([[0, -110, 0], [0, -125, 55], [120, 80, 0]])).any()


@pytest.mark.parametrize(("height", "is_lung"), [(-133, False), (-85, True)], ids=["under the lung", "in the lung"])
def test_gas_behind_a_blurred_wall_is_lung_only_where_lung_is_around_it(phantom, height, is_lung):
    ct = Volume(
        np.pad(phantom.ct.array, ((40, 0), (0, 0), (0, 0)), "edge"), phantom.ct.crop(np.s_[-40:, 0:, 0:]).affine
    )
    centre = np.array([-60.0, 0, height])
    for radius, density in ((21, -520), (17, -1000)):
        paint(ct, Tube(centre, centre + 0.1, radius), density)
    chest = find_chest(ct)
    assert chest.lungs.at(centre) == is_lung and chest.region.at(centre)
    assert chest.lungs.at(np.array([-85.0, 0, -75]))


@pytest.mark.parametrize(
    ("start", "end", "radius", "is_lung"),
    [
        ([0, -15, -75], [0, -15, -90], 28, False),
        ([0, -35, -110], [0, -35, 70], 16, False),
        ([0, 55, -60], [0, 55, -100], 22, True),
    ],
    ids=["a hiatal hernia", "a wide gullet", "a bulla behind the breastbone"],
)
def test_gas_between_the_lungs_is_lung_only_in_front(phantom, start, end, radius, is_lung):
    ct, ends = phantom.ct.with_array(phantom.ct.array.copy()), np.array([start, end], float)
    for margin, density in ((3, 30), (0, -1000)):
        paint(ct, Tube(*ends, radius + margin), density)
    chest = find_chest(ct)
    assert chest.lungs.at(ends).tolist() == [is_lung] * 2
    assert chest.lungs.at(np.array([[-70.0, 0, -75], [70, 0, -75]])).all()


def test_a_small_black_lung_beside_the_midline_is_no_hernia(phantom):
    ct = phantom.ct.with_array(phantom.ct.array.copy())
    left = ct.array[:, :, 172:]
    left[:] = np.where(left[0] > -500, 30, left)
    left[30:195, 70:175, 3:41] = -990
    assert find_chest(ct).lungs.at(np.array([-25.0, -35, -60]))


def test_the_black_base_of_a_lung_under_consolidation_is_not_bowel(phantom):
    ct = phantom.ct.with_array(phantom.ct.array.copy())
    left, level = ct.array[:, :, 175:], ct.nearest_index(np.array([0, 0, -60]))[0]
    left[level:] = np.where(left[0] > -500, 30, left[level:])
    left[:level][left[:level] < -700] = -990
    assert find_chest(ct).lungs.at(np.array([-60.0, 0, -100]))


def test_a_scan_whose_air_is_too_grey_is_refused_with_that_cause(phantom):
    with pytest.raises(InputError, match=r"air should be near -1000 HU, but in this chest it is -8\d\d"):
        find_chest(phantom.ct.with_array((0.81 * phantom.ct.array).astype(np.int16)))


@pytest.mark.parametrize("lean", [0, 0.45])
def test_a_scan_that_is_back_to_front_is_refused(phantom, lean):
    ct = phantom.ct.with_array(np.pad(phantom.ct.array, ((0, 0), (0, 0), (0, 110)), constant_values=-1000))
    paint(ct, Tube(np.array([0.0, -52, -130]), np.array([0.0, -52, 100]), 15), 350)
    ct = ct.with_array(np.stack([np.roll(plane, round(lean * k), 1) for k, plane in enumerate(ct.array)]))
    find_chest(ct)
    with pytest.raises(InputError, match="back to front"):
        find_chest(ct.with_array(ct.array[:, ::-1]))


@pytest.mark.parametrize("turns", [1, -1])
def test_a_patient_on_a_side_under_a_supine_header_is_refused(phantom, turns):
    small_ct = Volume(phantom.ct.array[::4, ::4, ::4], phantom.ct.affine @ np.diag([4, 4, 4, 1]))
    with pytest.raises(InputError, match="lay on a side"):
        find_chest(small_ct.with_array(np.rot90(small_ct.array, turns, (1, 2))))


@pytest.mark.parametrize(("lowest_mm", "warned"), [(-500, False), (-40, True)])
def test_a_scan_that_shows_only_part_of_the_lungs_says_so(phantom, tmp_path, lowest_mm, warned):
    first = phantom.ct.nearest_index(np.array([0, 0, lowest_mm]))[0]
    for name, volume in (("ct.nii", phantom.ct), ("mask.nii", phantom.lumen)):
        write_volume(volume.crop(np.s_[first:, 0:, 0:]), tmp_path / name)
    options = pipeline.AnalysisOptions(cavity="none")
    case = pipeline.run(tmp_path / "ct.nii", tmp_path / "case", tmp_path / "mask.nii", options=options)
    assert ["run out of the scan" in warning for warning in case.warnings] == [True] * warned
    measured = pipeline.analyze(tmp_path / "mask.nii", tmp_path / "measured", tmp_path / "ct.nii", options=options)
    assert measured.warnings == case.warnings
