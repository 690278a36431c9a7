import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom.uid import MRImageStorage
from scipy.spatial.transform import Rotation

from benchmarks.storage import MASKS, STORAGE, write_dicom
from benchmarks.variants import tilted
from repair import pipeline
from repair.cli import main
from repair.cohort.finding import is_mask
from repair.errors import InputError
from repair.imaging.files import read_mask, read_scan, write_volume
from repair.imaging.masks import mask_on_grid
from repair.imaging.volume import RAS, Volume
from repair.imaging.voxels import Voxels


@pytest.fixture(scope="module")
def small_ct(phantom):
    return Volume(phantom.ct.array[::4, ::4, ::4].copy(), phantom.ct.affine @ np.diag([4, 4, 4, 1]))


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


@pytest.mark.parametrize("way", STORAGE)
def test_however_a_scan_is_stored_it_reads_as_the_same_ct(small_ct, tmp_path, way):
    ct = read_scan(STORAGE[way](small_ct, tmp_path)).ct.oriented(small_ct.affine)
    assert ct.same_grid(small_ct)
    assert np.array_equal(ct.array, small_ct.array)


def test_of_several_series_the_fullest_axial_one_is_used_unless_another_is_named(small_ct, tmp_path):
    write_dicom(small_ct, tmp_path, number=3)
    write_dicom(small_ct.crop(np.s_[0:20, 0:55, 0:80]), tmp_path, number=2)
    write_dicom(small_ct.oriented(RAS[:, [1, 2, 0]]), tmp_path, number=601)
    scan = read_scan(tmp_path)
    assert np.array_equal(scan.ct.array, small_ct.array)
    assert "series 3, of 58 slices; series 2, of 20 slices; series 601, of 80 slices" in scan.warnings[0]
    assert read_scan(tmp_path, series=2).ct.shape[0] == 20
    with pytest.raises(InputError, match="no CT series 9, only series 3"):
        read_scan(tmp_path, series=9)


def test_a_folder_of_two_patients_is_refused_without_naming_them(small_ct, tmp_path):
    write_dicom(small_ct, tmp_path)
    write_dicom(small_ct, tmp_path, number=2, PatientID="SECRET43")
    with pytest.raises(InputError, match="several patients") as refused:
        read_scan(tmp_path)
    assert "SECRET" not in str(refused.value)


def remove_a_slice(files):
    files.pop(20).unlink()


def keep_one_slice(files):
    for path in files[1:]:
        path.unlink()


def cut_a_slice_short(files):
    files[20].write_bytes(files[20].read_bytes()[:-999])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(remove_a_slice, "missing"), (keep_one_slice, "single slice"), (cut_a_slice_short, "missing|cannot read")],
)
def test_a_damaged_series_is_refused_with_its_cause(small_ct, tmp_path, damage, cause):
    damage(write_dicom(small_ct, tmp_path))
    with pytest.raises(InputError, match=cause):
        read_scan(tmp_path)


@pytest.mark.parametrize("tag", ["ImageOrientationPatient", "PixelSpacing"])
def test_geometry_that_itk_would_make_up_is_refused(small_ct, tmp_path, tag):
    write_dicom(small_ct, tmp_path, **{tag: None})
    with pytest.raises(InputError, match="lacks its position, orientation or pixel spacing"):
        read_scan(tmp_path)


@pytest.mark.parametrize("way", [way for way in STORAGE if "." in way])
def test_a_batch_tells_a_mask_from_a_scan_whatever_its_suffix(small_ct, tmp_path, way):
    assert not is_mask(STORAGE[way](small_ct, tmp_path))
    assert is_mask(STORAGE[way](small_ct.with_array(small_ct.array > 200), tmp_path))


def test_mr_is_refused(small_ct, tmp_path):
    write_dicom(small_ct, tmp_path, Modality="MR", SOPClassUID=MRImageStorage)
    with pytest.raises(InputError, match="are MR"):
        read_scan(tmp_path)


@pytest.mark.parametrize("name", ["ct.nii", "ct.nii.gz", "ct.nrrd", "dicom"])
def test_a_tilted_gantry_keeps_its_sheared_grid(small_ct, tmp_path, name):
    ct = tilted(small_ct, 20)
    write_dicom(ct, tmp_path / name) if name == "dicom" else write_volume(ct, tmp_path / name)
    assert np.allclose(read_scan(tmp_path / name).ct.affine, ct.affine, atol=1e-3)


def test_a_tilted_scan_gives_its_tree_in_place_and_other_programs_read_it_there(phantom, files, tmp_path):
    ct = tilted(phantom.ct, 15, order=1)
    write_dicom(ct, tmp_path / "dicom")
    case = pipeline.run(tmp_path / "dicom", tmp_path / "case", files / "mask.nii.gz")
    assert phantom.lumen.at(Voxels.of(case.airways).points).mean() > 0.97
    assert np.allclose(nibabel.load(tmp_path / "case" / "airways.nii.gz").affine, ct.affine, atol=1e-3)
    assert np.array_equal(pipeline.analyze(tmp_path / "case").airways.array, case.airways.array)


def test_a_nifti_file_with_only_a_rounded_sform_is_read_on_that_grid(small_ct, tmp_path, capfd):
    affine = small_ct.affine.copy()
    affine[:3, :3] = Rotation.from_rotvec([0.1, 0.2, 0.1]).as_matrix().round(2) @ affine[:3, :3]
    nibabel.save(nibabel.Nifti1Image(small_ct.array.T, affine), tmp_path / "ct.nii.gz")
    assert np.allclose(read_scan(tmp_path / "ct.nii.gz").ct.affine, affine, atol=1e-4)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("way", MASKS)
def test_however_a_mask_is_stored_it_reads_as_the_same_mask(phantom, tmp_path, way):
    lumen = phantom.lumen.crop(np.s_[80:160, 80:140, 110:210])
    assert np.array_equal(mask_on_grid(read_mask(MASKS[way](lumen, tmp_path)), lumen)[0].array, lumen.array)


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


def test_a_grid_sheared_past_any_gantry_is_refused(small_ct, tmp_path):
    write_volume(tilted(small_ct, 40), tmp_path / "ct.nrrd")
    with pytest.raises(InputError, match="right angles"):
        read_scan(tmp_path / "ct.nrrd")


def test_a_size_past_the_limit_is_refused_from_the_header(tmp_path):
    (tmp_path / "huge.nrrd").write_text(
        "NRRD0004\ntype: short\ndimension: 3\nsizes: 2048 2048 2048\nendian: little\nencoding: raw\n\n"
    )
    with pytest.raises(InputError, match="over the limit"):
        read_scan(tmp_path / "huge.nrrd")


@pytest.mark.parametrize(("slices_mm", "marked"), [(1, False), (3, True)])
def test_the_report_marks_what_thick_slices_make_unreliable(phantom, tmp_path, slices_mm, marked):
    lumen = phantom.lumen
    write_volume(Volume(lumen.array[::slices_mm], lumen.affine @ np.diag([1, 1, slices_mm, 1])), tmp_path / "mask.nii")
    pipeline.analyze(tmp_path / "mask.nii", tmp_path / "case")
    page = (tmp_path / "case" / "report.html").read_text(encoding="utf-8")
    assert ("Tree length †" in page) == ("† Unreliable" in page) == marked
    assert "Lumen volume †" not in page
