import numpy as np
import pytest
import SimpleITK as sitk

from repair.cli import main
from repair.errors import InputError
from repair.imaging.chest import find_chest
from repair.imaging.files import read_mask, read_scan, write_volume
from repair.imaging.volume import RAS, Volume
from repair.phantom import Tube, paint


@pytest.fixture(scope="module")
def small_ct(phantom):
    return Volume(phantom.ct.array[::4, ::4, ::4].copy(), phantom.ct.affine @ np.diag([4, 4, 4, 1]))


def write_dicom(ct, folder, modality="CT", series="1.2.3", slices=None, shear=0.0):
    """File names are in no useful order, and have no extension."""
    folder.mkdir(parents=True, exist_ok=True)
    writer = sitk.ImageFileWriter()
    writer.SetImageIO("GDCMImageIO")
    writer.KeepOriginalImageUIDOn()
    for k in slices or range(ct.shape[0]):
        image = sitk.GetImageFromArray(ct.array[k])
        image.SetSpacing(ct.spacing[:0:-1].tolist())
        position = ct.to_ras(np.array([k, shear * k, 0])) * [-1, -1, 1]
        tags = {
            "0008|0016": "1.2.840.10008.5.1.4.1.1." + {"CT": "2", "MR": "4"}[modality],
            "0008|0060": modality,
            "0010|0010": "Secret^Name",
            "0010|0020": "SECRET42",
            "0020|000e": series,
            "0020|0032": "\\".join(f"{value:.4f}" for value in position),
            "0020|0037": "1\\0\\0\\0\\1\\0",
        }
        for tag, value in tags.items():
            image.SetMetaData(tag, value)
        writer.SetFileName(str(folder / f"{series}-{k * 37 % 1009}"))
        writer.Execute(image)


@pytest.mark.parametrize("name", ["ct.nii", "ct.nii.gz", "ct.nrrd", "ct.mha"])
def test_each_format_reads_back_in_the_same_place(small_ct, tmp_path, name):
    write_volume(small_ct.oriented(RAS[:, [2, 0, 1]]), tmp_path / name)
    ct = read_scan(tmp_path / name).ct.oriented(small_ct.affine)
    assert ct.same_grid(small_ct)
    assert np.array_equal(ct.array, small_ct.array)


def test_the_patients_left_in_a_file_is_negative_r(tmp_path):
    image = sitk.Image(20, 20, 20, sitk.sitkUInt8)  # ITK's x grows to the left
    image[15, 3, 7] = 255
    sitk.WriteImage(image, tmp_path / "mask.nrrd")
    mask = read_mask(tmp_path / "mask.nrrd")
    assert mask.to_ras(np.argwhere(mask.array)).tolist() == [[-15, -3, 7]]


def test_padding_and_nan_become_air(small_ct, tmp_path):
    array = small_ct.array.astype(np.float32)
    array[:, :2], array[:, -2:] = -3024, np.nan
    write_volume(small_ct.with_array(array), tmp_path / "ct.nrrd")
    assert np.all(read_scan(tmp_path / "ct.nrrd").ct.array[:, [0, -1]] == -1024)


def test_the_longest_ct_series_is_found_among_other_files(small_ct, tmp_path):
    write_dicom(small_ct, tmp_path / "study" / "a")
    write_dicom(small_ct, tmp_path / "study" / "a", series="1.2.4", slices=range(20))
    (tmp_path / "README.TXT").write_text("viewer notes")
    scan = read_scan(tmp_path)
    assert scan.ct.same_grid(small_ct)
    assert np.array_equal(scan.ct.array, small_ct.array)
    assert "2 CT series" in scan.warnings[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"modality": "MR"}, "are MR"),
        ({"slices": [*range(20), *range(21, 50)]}, "missing"),
        ({"slices": [30]}, "single slice"),
        ({"shear": 0.2}, "tilted"),
    ],
)
def test_unusable_dicom_is_refused_with_its_cause(small_ct, tmp_path, options, cause):
    write_dicom(small_ct, tmp_path, **options)
    with pytest.raises(InputError, match=cause):
        read_scan(tmp_path)


def test_no_identifier_from_a_header_enters_the_case(phantom, files, tmp_path, capfd):
    write_dicom(phantom.ct, tmp_path / "SECRET42")
    assert (
        main(["run", str(tmp_path / "SECRET42"), "--mask", str(files / "mask.nii.gz"), "-o", str(tmp_path / "case")])
        == 0
    )
    texts = [*capfd.readouterr(), *(path.read_text() for path in (tmp_path / "case").glob("*.json"))]
    for path in (tmp_path / "case").glob("*.nii.gz"):
        image = sitk.ReadImage(path)
        texts += map(image.GetMetaData, image.GetMetaDataKeys())
    assert "secret" not in " ".join(texts).lower()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda ct: ct + 1024, "Hounsfield"),
        (lambda ct: (ct + 1024) / 2048, "Hounsfield"),
        (lambda ct: ct[100:101], "single slice"),
        (lambda ct: np.where(np.arange(ct.shape[1])[:, None] > 20, 30, ct), "no lungs"),
        (lambda ct: ct[:90], "no trachea"),
        (lambda ct: ct[::-1], "no trachea"),
    ],
    ids=["offset", "normalised", "slice", "solid", "lung bases", "upside down"],
)
def test_what_is_not_a_chest_ct_is_refused_and_nothing_is_written(phantom, files, tmp_path, refusal, change, cause):
    write_volume(phantom.ct.with_array(change(phantom.ct.array).astype(np.float32)), tmp_path / "scan.nii")
    assert cause in refusal("run", tmp_path / "scan.nii", "--mask", files / "mask.nii.gz", "-o", tmp_path / "case")
    assert [path.name for path in tmp_path.iterdir()] == ["scan.nii"]


@pytest.mark.parametrize("name", ["ct.nii", "ct.nii.gz", "ct.nrrd", "ct.mha"])
def test_a_truncated_file_is_refused(small_ct, tmp_path, name):
    write_volume(small_ct, tmp_path / name)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) * 9 // 10])
    with pytest.raises(InputError, match="cannot read"):
        read_scan(tmp_path / name)


def test_a_sheared_grid_is_refused(small_ct, tmp_path):
    write_volume(Volume(small_ct.array, small_ct.affine + np.outer([0, 1, 0, 0], [0, 0, 1, 0])), tmp_path / "ct.nrrd")
    with pytest.raises(InputError, match="right angles"):
        read_scan(tmp_path / "ct.nrrd")


def test_a_size_past_the_limit_is_refused_from_the_header(tmp_path):
    (tmp_path / "huge.nrrd").write_text(
        "NRRD0004\ntype: short\ndimension: 3\nsizes: 2048 2048 2048\nendian: little\nencoding: raw\n\n"
    )
    with pytest.raises(InputError, match="over the limit"):
        read_scan(tmp_path / "huge.nrrd")


def with_table(ct):
    array = np.pad(ct.array, ((0, 0), (0, 70), (0, 0)), constant_values=-1000)
    array[:, 215:280, 10:310] = 100
    array[:, 219:276, 14:306] = -930
    return ct.with_array(array)


def with_gullet(ct):
    ct = ct.with_array(ct.array.copy())
    paint(ct, Tube(np.array([0.0, -27, -90]), np.array([0.0, -5, 98]), 6), -1000)
    return ct


def with_one_lung(ct):
    array = ct.array.copy()
    array[:, :, 175:] = np.where(array[0, :, 175:] > -500, 30, array[:, :, 175:])
    return ct.with_array(array)


def with_round_field_of_view(ct):
    j, i = np.indices(ct.shape[1:])
    return ct.with_array(np.where(np.hypot(j - 110, i - 160) < 115, ct.array, -1024))


@pytest.mark.parametrize(
    "change",
    [
        lambda ct: ct,
        with_table,
        with_gullet,
        with_one_lung,
        with_round_field_of_view,
        lambda ct: ct.crop(np.s_[0:230, 45:180, 45:275]),
    ],
    ids=["plain", "table", "gullet", "one lung", "round field", "tight crop"],
)
def test_the_lungs_and_trachea_are_found(phantom, change):
    ct = change(phantom.ct)
    chest = find_chest(ct)
    trachea = chest.trachea.to_ras(np.argwhere(chest.trachea.array))
    assert phantom.lumen.at(trachea).mean() > 0.97
    assert np.ptp(trachea[:, 2]) > 80
    airways = phantom.lumen.to_ras(np.argwhere(phantom.lumen.array))
    assert chest.region.at(airways[ct.at(airways) < -800]).mean() > 0.995
    assert not chest.region.at(np.array([[0, -110, 0], [120, 80, 0]])).any()
