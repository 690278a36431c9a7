import json
import os
import shutil
import sys
import zipfile

import numpy as np
import pytest
import torch
from nnunetv2.preprocessing.resampling.default_resampling import resample_data_or_seg_to_shape
from nnunetv2.training.nnUNetTrainer.variants.network_architecture.nnUNetTrainerBN import nnUNetTrainerBN
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans

from benchmarks.stock_nnunet import predict
from repair.errors import InputError
from repair.imaging.chest import find_chest
from repair.imaging.volume import RAS, Volume
from repair.imaging.voxels import Voxels
from repair.segment.catalog import BUILT_IN_FOLDER
from repair.segment.grid import Grid
from repair.segment.hardware import Hardware, choose_hardware, tuned, within_memory
from repair.segment.model import load_model
from repair.segment.resample import axis_orders, resample
from repair.segment.runner import segment
from repair.segment.winograd import Winograd
from training.model_folder import architecture, write_model_folder

EXACT = Hardware(torch.device("cpu"), torch.float32)
BINARY = {"background": 0, "airway": 1}
TOTAL_SEGMENTATOR = {"background": 0, "lung_airways": 1, "lung_airways_wall": 2, "lung_arteries": 3, "lung_veins": 4}


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def edit_checkpoint(folder, **entries):
    for path in folder.glob("fold_*/checkpoint_final.pth"):
        torch.save(torch.load(path) | entries, path)


def with_residuals(design):
    design["arch_kwargs"]["n_blocks_per_stage"] = design["arch_kwargs"].pop("n_conv_per_stage")
    return design | {"network_class_name": design["network_class_name"].replace("PlainConv", "ResidualEncoder")}


def random_model(
    folder, labels=BINARY, folds=1, patch=(32, 40, 32), residual=False, plans=None, regions=None, **settings
):
    design = architecture([4, 8, 8], "torch.nn.InstanceNorm3d")
    design = with_residuals(design) if residual else design
    arguments = design["arch_kwargs"]
    if len(patch) == 2:
        arguments.update(conv_op="torch.nn.Conv2d", norm_op="torch.nn.InstanceNorm2d", kernel_sizes=[[3, 3]] * 3)
        arguments.update(strides=[[1, 1], [2, 2], [2, 2]])
    for fold in range(folds):
        torch.manual_seed(fold)
        network = get_network_from_plans(*design.values(), 1, len(labels) - bool(regions), deep_supervision=False)
        head = network.decoder.seg_layers[-1].weight.data
        head -= head.mean(dim=1, keepdim=True)  # so that every label wins somewhere
        write_model_folder(folder, design, network.state_dict(), patch)
        (folder / "fold_all").rename(folder / f"fold_{fold}")
    edit_json(folder / "dataset.json", lambda dataset: dataset.update(labels=labels, regions_class_order=regions))
    edit_json(folder / "plans.json", lambda content: content.update(plans or {}))
    edit_json(folder / "plans.json", lambda content: content["configurations"]["3d_fullres"].update(settings))
    return folder


@pytest.fixture(scope="module")
def hilum(phantom):
    """Two or three of the random models' windows along each axis."""
    return phantom.ct.crop(np.s_[102:136, 88:130, 122:168])


def everywhere(ct):
    return ct.with_array(np.ones(ct.shape, bool))


def dice(first, second):
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


@pytest.mark.parametrize("spacing", [(1.25, 0.7, 0.7), (2.5, 0.6, 0.6), (0.5, 0.9, 0.9), (0.6, 3.0, 0.6)])
def test_resampling_equals_nnunets(spacing):
    array, old, new = (
        np.random.default_rng(0).random((12, 17, 15), np.float32),
        np.array(spacing),
        np.array([0.8, 0.7, 0.7]),
    )
    shape, settings = np.rint(array.shape * old / new).astype(int), {"order": 3, "order_z": 0, "force_separate_z": None}
    plans = {"resampling_fn_data": "resample_data_or_seg_to_shape", "resampling_fn_data_kwargs": settings}
    grid, orders = Grid.fitted(Volume(array, np.diag([*old[::-1], 1])), new), axis_orders(plans, "data", old, new)
    for matrix, way in ((grid.from_scan, (shape, old, new)), (grid.to_scan, (array.shape, new, old))):
        ours = resample(
            torch.from_numpy(array), [matrix(axis, slice(0, shape[axis]), orders[axis]) for axis in range(3)]
        ).numpy()
        array = resample_data_or_seg_to_shape(array[None], *way, **settings)[0]
        unclipped = (ours > 0.1) & (ours < 0.9)
        assert ours[unclipped] == pytest.approx(array[unclipped], abs=1e-4)


@pytest.mark.parametrize(
    ("options", "mirror"),
    [
        ({}, False),
        ({"folds": 2}, True),
        ({"residual": True}, False),
        ({"patch": (64, 80, 32)}, False),
        ({"plans": {"transpose_forward": [2, 0, 1], "transpose_backward": [1, 2, 0]}}, False),
        ({"normalization_schemes": ["ZScoreNormalization"]}, False),
        ({"patch": (40, 32), "spacing": [0.7, 0.7]}, False),
        ({"labels": TOTAL_SEGMENTATOR}, False),
        ({"labels": {"background": 0, "airway": [1, 2], "wall": 2}, "regions": [1, 2]}, False),
    ],
    ids=["plain", "folds mirrored", "residual", "patch over scan", "transposed", "z-score", "2d", "labels", "regions"],
)
def test_the_runner_agrees_with_stock_nnunet(hilum, tmp_path, options, mirror):
    folder, step = random_model(tmp_path, **options), 0.9 if mirror else 0.5
    theirs = predict(folder, hilum, "cpu", step, mirror).array == 1
    assert 0.005 < theirs.mean() < 0.995
    assert dice(segment(hilum, everywhere(hilum), load_model(folder), EXACT, step, mirror).mask.array, theirs) > 0.997


def test_the_batch_norm_of_nnunets_own_trainer_for_it_is_honoured(hilum, tmp_path, monkeypatch):
    # nnU-Net's search for the class imports timm, whose pinned version fails with torch 2.16.
    search = "nnunetv2.inference.predict_from_raw_data.recursive_find_trainer_class_by_name"
    monkeypatch.setattr(search, lambda name: nnUNetTrainerBN)
    design = architecture([4, 8, 8], "torch.nn.BatchNorm3d")
    torch.manual_seed(0)
    network = get_network_from_plans(*design.values(), 1, 2, deep_supervision=False)
    network(torch.randn(2, 1, 32, 32, 32))
    write_model_folder(tmp_path, architecture([4, 8, 8], "torch.nn.InstanceNorm3d"), network.state_dict(), (32, 40, 32))
    edit_checkpoint(tmp_path, trainer_name="nnUNetTrainerBN")
    theirs = predict(tmp_path, hilum, "cpu", 0.5, False).array == 1
    assert dice(segment(hilum, everywhere(hilum), load_model(tmp_path), EXACT, 0.5).mask.array, theirs) > 0.99


def test_a_model_with_a_preprocessor_of_its_own_is_refused(tmp_path):
    with pytest.raises(InputError, match="LungWindows"):
        load_model(random_model(tmp_path, preprocessor_name="LungWindows"))


def test_reduced_precision_changes_little(hilum, tmp_path):
    model = load_model(random_model(tmp_path))
    exact, reduced = (
        segment(hilum, everywhere(hilum), model, Hardware(torch.device("cpu"), dtype), 1).mask.array
        for dtype in (torch.float32, torch.bfloat16)
    )
    assert dice(exact, reduced) > 0.98


@pytest.mark.parametrize("seed", range(12))
def test_winograds_convolution_is_torchs_for_any_shape_and_number_of_threads(seed, monkeypatch):
    rng, _ = np.random.default_rng(seed), torch.manual_seed(seed)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1 + seed % 5)
    conv = torch.nn.Conv3d(*(16 * rng.integers(1, 4, 2)).tolist(), 3, padding=1, bias=seed % 2).requires_grad_(False)
    features, slope = torch.randn(1, conv.in_channels, *rng.integers(1, 19, 3)), rng.choice([0, 0.01, 1])
    expected = torch.nn.functional.leaky_relu(conv(features), slope)
    for given in (features, (features[:, :16], features[:, 16:])):
        assert torch.allclose(Winograd(conv, slope)(given), expected, atol=3e-4)


@pytest.mark.parametrize("norm", ["torch.nn.InstanceNorm3d", "torch.nn.BatchNorm3d"])
@pytest.mark.parametrize("residual", [False, True])
def test_a_tuned_network_computes_what_the_plain_one_does(norm, residual):
    design, _ = architecture([16, 32, 40, 40], norm), torch.manual_seed(0)
    design = with_residuals(design) if residual else design
    network = get_network_from_plans(*design.values(), 1, 2, deep_supervision=False).eval().requires_grad_(False)
    fast, window = tuned(network, 3, EXACT), torch.randn(1, 1, 16, 24, 40)
    assert any(isinstance(layer, Winograd) for layer in fast.modules())
    assert (fast(window) - network(window)).abs().max() < 1e-3 * network(window).std()


def test_the_built_in_model_is_small_and_stock_nnunet_gives_its_result_in_the_region(phantom, chest):
    assert sum(path.stat().st_size for path in BUILT_IN_FOLDER.rglob("*")) < 8e6
    ct, region = phantom.ct.crop(np.s_[110:230, 30:140, 80:190]), chest.region
    windows = []
    ours = segment(ct, region, load_model(BUILT_IN_FOLDER), choose_hardware("cpu"), 0.875, progress=windows.append).mask
    theirs = predict(BUILT_IN_FOLDER, ct, "cpu", 0.875, False).array == 1
    assert dice(ours.array, theirs & region.resampled_like(ct).array) > 0.99
    assert windows[-1] == 1


def test_from_the_carina_the_field_of_view_does_not_change_what_the_network_sees(phantom):
    model, masks = load_model(BUILT_IN_FOLDER), []
    for ct in (phantom.ct, phantom.ct.crop(np.s_[13:230, 21:190, 27:300])):
        chest = find_chest(ct)
        carina, region = chest.carina(ct), chest.region
        # Windows are trimmed to the coarse region, which does shift. Its edge must be out of the network's sight.
        near = np.linalg.norm(region.to_ras(np.moveaxis(np.indices(region.shape), 0, -1)) - carina, axis=-1) < 70
        mask = segment(ct, region.with_array(near), model, EXACT, 0.875, landmark=carina).mask
        points = Voxels.of(mask).points
        masks.append(set(map(tuple, points[np.linalg.norm(points - carina, axis=1) < 30].round(3).tolist())))
        assert np.linalg.norm(carina - phantom.tubes[0].end) < 12
    assert len(masks[0]) > 5000 and masks[0] == masks[1]


def test_the_lumen_on_the_networks_grid_is_the_masks_and_grows_with_lenience(phantom, chest):
    ct = phantom.ct.crop(np.s_[110:170, 60:140, 110:200])
    prediction = segment(ct, chest.region, load_model(BUILT_IN_FOLDER), EXACT, 0.875, landmark=np.zeros(3))
    strict, lenient = prediction.likely(0), prediction.likely(1)
    assert len(strict) * strict.grid.voxel_mm3 == pytest.approx(prediction.mask.array.sum() * ct.voxel_mm3, rel=0.05)
    assert prediction.mask.at(strict.points).mean() > 0.9
    assert (lenient.find(strict.indices) >= 0).all() and len(strict) < len(lenient) < 1.5 * len(strict)


def test_windows_that_miss_the_region_are_skipped(hilum, tmp_path):
    model, region, windows = load_model(random_model(tmp_path)), everywhere(hilum), []
    region.array[5:] = region.array[:, 5:] = region.array[:, :, 5:] = False
    assert not segment(hilum, region, model, EXACT, 0.5, progress=windows.append).mask.array[~region.array].any()
    assert len(windows) == 1


def test_a_model_trained_in_ras_is_shown_ras(hilum, tmp_path):
    plans = {"dataset_name": "Dataset117_lung_airways_arteries_veins_282subj"}
    folder = random_model(tmp_path, plans=plans)
    theirs = predict(folder, hilum.oriented(RAS), "cpu", 0.5, False).oriented(hilum.affine).array == 1
    edit_checkpoint(folder, trainer_name="nnUNetTrainerSkeletonRecall")
    assert dice(segment(hilum, everywhere(hilum), load_model(folder), EXACT, 0.5).mask.array, theirs) > 0.997


@pytest.mark.parametrize("module", [b"numpy._core.multiarray", b"numpy.core.multiarray"])
def test_a_checkpoint_with_the_trainers_numpy_logs_loads(tmp_path, module):
    logs = {"ema_fg_dice": [np.float64(0.9)], "train_losses": [np.float32(0.1)], "dice": np.ones(2)}
    arguments = {"configuration": "3d_fullres", "device": torch.device("cuda")}
    edit_checkpoint(random_model(tmp_path), logging=logs, _best_ema=np.float64(0.9), init_args=arguments)
    path = tmp_path / "fold_0" / "checkpoint_final.pth"
    with zipfile.ZipFile(shutil.move(path, tmp_path / "old")) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"numpy._core.multiarray", module))
    assert len(load_model(tmp_path).folds) == 1


def test_the_safetensors_of_nnunet_2_9_give_the_same_model_and_outrank_a_pickle(tmp_path):
    checkpoints = pytest.importorskip("nnunetv2.utilities.checkpoints", reason="nnunetv2 is older than 2.9")
    expected = load_model(random_model(tmp_path, folds=2)).folds[1].state_dict()
    newer = tmp_path / "fold_0" / "checkpoint_final.safetensors"
    checkpoints.save_checkpoint_file(torch.load(tmp_path / "fold_1" / "checkpoint_final.pth"), str(newer))
    for network in load_model(tmp_path).folds:
        torch.testing.assert_close(network.state_dict(), expected)
    newer.write_bytes(newer.read_bytes()[:-50])
    with pytest.raises(InputError, match="damaged"):
        load_model(tmp_path)


def test_with_an_older_nnunet_safetensors_are_refused_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "nnunetv2.utilities.checkpoints", None)
    (random_model(tmp_path) / "fold_0" / "checkpoint_final.safetensors").touch()
    with pytest.raises(InputError, match="upgrade nnunetv2"):
        load_model(tmp_path)


def test_neither_a_checkpoint_nor_the_plans_can_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    edit_checkpoint(random_model(tmp_path / "pickled"), logging=MakesAFolder())
    with pytest.raises(InputError, match="could run code"):
        load_model(tmp_path / "pickled")
    design = architecture([4, 8, 8], "os.mkdir")
    with pytest.raises(InputError, match=r"name os\.mkdir"):
        load_model(random_model(tmp_path / "planned", architecture=design))
    assert not (tmp_path / "ran").exists()


def test_the_lumen_is_found_by_name_or_asked_for(tmp_path):
    labels = {"background": 0, "bronchial_artery": 1, "airway_wall": 2, "Trachea": 3, "bronchi": 4}
    assert load_model(random_model(tmp_path / "named", labels)).lumen.channels == [2, 3]
    folder = random_model(tmp_path / "unnamed", {"background": 0, "a": 1, "b": 2})
    with pytest.raises(InputError, match="--lumen"):
        load_model(folder)
    assert load_model(folder, "b").lumen.channels == load_model(folder, "2").lumen.channels == [1]


@pytest.mark.parametrize("name", ["plans.json", "dataset.json", "fold_0/checkpoint_final.pth"])
def test_a_damaged_model_is_refused(tmp_path, name):
    path = random_model(tmp_path) / name
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(InputError, match=r"damaged|not a whole"):
        load_model(tmp_path)


@pytest.mark.parametrize(
    ("failures", "device", "said"), [(0, "cuda", ""), (1, "cuda", "one window at a time"), (2, "cpu", "the CPU ran")]
)
def test_a_gpu_that_runs_out_of_memory_goes_on_in_a_smaller_form_and_says_so(failures, device, said):
    tried = []

    def job(hardware):
        tried.append(hardware)
        if len(tried) <= failures:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return hardware.storage.type

    storage, hardware, warnings = within_memory(job, Hardware(torch.device("cuda"), torch.float16))
    assert (hardware.device.type, storage) == (device, "cpu" if failures else "cuda")
    assert len(warnings) == bool(failures)
    assert said in "".join(warnings)


def test_another_failure_of_the_gpu_is_not_hidden():
    def job(hardware):
        raise RuntimeError("CUDA error: no kernel image is available")

    with pytest.raises(RuntimeError, match="no kernel image"):
        within_memory(job, Hardware(torch.device("cuda"), torch.float16))
