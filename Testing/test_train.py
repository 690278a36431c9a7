import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from repair.case import read_case
from repair.cli import main
from repair.cohort.pairing import pair
from repair.errors import InputError
from repair.gaps.classifier import CHANNELS, POSITIONS, WEIGHTS, load_classifier
from repair.imaging.files import read_mask, write_volume
from repair.imaging.volume import Volume
from repair.imaging.voxels import Voxels
from repair.phantom import Tube, paint
from repair.segment.hardware import choose_hardware
from repair.segment.model import load_model
from repair.segment.runner import segment
from repair.train import classifier, job
from repair.train.damage import with_thick_walls
from repair.train.mistakes import Segmenter, worse_copy
from repair.train.subject import prepare
from repair.tree.centerlines import trace_centerlines
from training.walls import tangents, wall_contrast


@pytest.fixture
def folders(phantom, tmp_path):
    """One labelled scan, coarse and shrunk so that the network soon has it done, and one without a mask."""
    for folder, volume, name in (("scans", phantom.ct, "SECRET_1_0000"), ("masks", phantom.lumen, "secret_1_label")):
        (tmp_path / folder).mkdir()
        coarse = Volume(volume.array[::2, ::2, ::2].copy(), volume.affine @ np.diag([1.3, 1.3, 1.3, 1]))
        write_volume(coarse, tmp_path / folder / f"{name}.nii.gz")
    shutil.copy(tmp_path / "scans" / "SECRET_1_0000.nii.gz", tmp_path / "scans" / "SECRET_2_0000.nii.gz")
    shutil.copy(tmp_path / "masks" / "secret_1_label.nii.gz", tmp_path / "masks" / "secret_3_label.nii.gz")
    return tmp_path / "scans", tmp_path / "masks", tmp_path / "model"


def test_training_at_toy_size_resumes_and_gives_a_model_that_runs(phantom, chest, folders, monkeypatch, capfd):
    from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

    scans, masks, model = folders
    command = ["train", str(scans), str(masks), "-o", str(model), "--steps=4", "--gpu-gb=0.03", "--link-samples=200"]
    monkeypatch.setattr(f"{nnUNetTrainer.__module__}.get_allowed_n_proc_DA", lambda: 0)  # no forks under pytest
    monkeypatch.setattr("repair.train.network._EPOCH_STEPS", 2)
    monkeypatch.setattr(nnUNetTrainer, "_maybe_plot_progress", lambda *_, **__: None, raising=False)  # 3 s a plot
    epochs, start_epoch = [], nnUNetTrainer.on_epoch_start

    def interrupted_once(trainer):
        epochs.append(trainer.current_epoch)
        if len(epochs) == 2:
            raise KeyboardInterrupt
        start_epoch(trainer)

    monkeypatch.setattr(nnUNetTrainer, "on_epoch_start", interrupted_once)
    assert main(command) == 130
    assert main([*command, "--steps=6"]) == 2
    # As a release whose classifier read fewer channels would have left them.
    np.savez(next(model.glob("*/samples.npz")), np.zeros((1, 35, POSITIONS)), np.ones((1, 3), bool))
    assert main(command) == 0
    assert epochs == [0, 1, 1]
    assert "SECRET_2_0000 has no partner" in capfd.readouterr().err

    files = {path.relative_to(model).as_posix(): path.read_bytes() for path in model.rglob("*") if path.is_file()}
    assert set(files) == {"plans.json", "dataset.json", "fold_all/checkpoint_final.pth", WEIGHTS.name}
    assert not any(b"secret_" in content.lower() for content in files.values())
    loaded = load_model(model)
    assert not loaded.window_independent  # the paper's instance norm
    assert segment(phantom.ct, chest.trachea, loaded, choose_hardware("cpu"), 1).mask.same_grid(phantom.ct)


def test_a_reviewers_decisions_change_the_classifier_that_run_then_uses(phantom, files, folders, case_folder, tmp_path):
    links = json.loads((case_folder / "links.json").read_bytes())
    for link in links["links"]:
        link["decision"] = "rejected"
    (case_folder / "links.json").write_text(json.dumps(links))
    scans, masks, model = folders
    shutil.copy(files / "ct.nii", scans / "SECRET_4_0000.nii")
    case_folder = case_folder.rename(tmp_path / "SECRET_4_0000")
    trained = job.train(scans, masks, model, case_folder, job.Plan(steps=0, link_samples=300))
    assert trained.decisions == len(links["links"])

    samples, allowed = map(torch.from_numpy, classifier.decided(phantom.ct, read_case(case_folder)))
    assert (load_classifier(model / WEIGHTS.name)(samples).softmax(dim=1) * allowed).sum(dim=1).min() > 0.5
    arguments = [str(files / "ct.nii"), "--mask", str(files / "mask.nii.gz"), "--model", str(model)]
    assert main(["run", *arguments, "-o", str(tmp_path / "new")]) == 0
    before, after = read_case(case_folder), read_case(tmp_path / "new")
    assert max(link.probabilities["airway"] for link in before.links) > 0.9
    assert max(link.probabilities["airway"] for link in after.links) < 0.5
    assert before.provenance["gap_classifier_sha256"] != after.provenance["gap_classifier_sha256"]


def test_a_networks_gap_is_learned_as_airway_and_its_false_specks_as_parenchyma(phantom, chest, cut, monkeypatch):
    subject, rng = prepare(phantom.ct, chest, phantom.lumen, phantom.lumen), np.random.default_rng(0)
    whole = Voxels.of(phantom.lumen).largest_piece().to_mask()
    specked = whole.with_array(whole.array.copy())
    for site in subject.decoy_sites[:: len(subject.decoy_sites) // 20]:
        paint(specked, Tube(site, site + 1, 1.1), True)
    masks = iter([whole, whole.with_array(whole.array & cut((2, 0.4, 0.6)).array), specked])
    monkeypatch.setattr(Segmenter, "masks", lambda *arguments: [Voxels.of(next(masks))])
    learned = [Segmenter(None, None).samples(subject, 0, rng)[1][1].any(axis=0) for _ in range(3)]
    assert not learned[0].any() and learned[1][0] and learned[2].tolist() == [False, True, False]


def test_a_worse_copy_keeps_its_tree_in_the_lumen_and_knows_its_plugs(phantom, chest):
    subject = prepare(phantom.ct, chest, phantom.lumen, phantom.lumen)
    before, copies = subject.ct.array.copy(), [worse_copy(subject, np.random.default_rng(seed)) for seed in range(4)]
    assert np.array_equal(subject.ct.array, before)
    assert min(copy.lines.steps_mm.sum() for copy in copies) < 0.8 * subject.lines.steps_mm.sum()
    plugs = []
    for copy in copies:
        hu, plugged = copy.ct.interpolated(copy.lines.points, 0), np.isfinite(copy.plug_hu)
        assert np.allclose(copy.ct.spacing[1:], subject.ct.spacing[1:], rtol=0.02)
        assert np.median(hu[~plugged & (copy.lines.radii > 2)]) < -900
        assert copy.region.at(copy.lines.points).mean() > 0.95
        plugs += [*hu[plugged]]
    assert np.median(plugs) > -400


@pytest.mark.parametrize("seed", range(3))
def test_thick_walls_grey_thin_lumens_but_leave_them_open_and_spare_wide_ones(phantom, seed):
    lines = trace_centerlines(Voxels.of(phantom.lumen))
    swollen = with_thick_walls(phantom.ct, lines, np.random.default_rng(seed))
    before, after = (wall_contrast(ct, lines.points, tangents(lines), lines.radii) for ct in (phantom.ct, swollen))
    greyed = swollen.interpolated(lines.points, 0) - phantom.ct.interpolated(lines.points, 0)
    assert np.all(swollen.array >= phantom.ct.array)
    assert greyed[lines.radii < 1.5].max() > 50 and greyed[lines.radii > 4].max() < 1
    assert np.percentile(after[before > 200], 2) > 100  # a swollen wall may cap a tip


def test_samples_keep_their_kinds_through_several_pairs():
    def part(*labels):
        return classifier.certain(np.zeros((len(labels), CHANNELS, POSITIONS)), np.array(labels, int))

    assert classifier.with_kinds((part(0, 2), part(1)), (part(), part(0, 2)))[1].tolist() == [0, 2, 4, 3, 5]


def test_only_what_a_mask_reaches_counts_as_seen_and_its_gaps_do(phantom, chest, cut):
    subject = prepare(phantom.ct, chest, phantom.lumen, phantom.lumen)
    broken = Voxels.of(cut((1, 0.4, 0.6)))
    assert subject.seen_in(broken).mean() > 0.98
    assert 0.3 < subject.seen_in(broken.largest_piece()).mean() < 0.7


def test_a_classifier_trained_without_the_sleeve_gives_what_its_own_layers_compute(tmp_path):
    network = load_classifier()
    torch.save({key: value for key, value in network.state_dict().items() if "sleeve" not in key}, tmp_path / "old.pt")
    samples = torch.randn(4, CHANNELS, POSITIONS, generator=torch.Generator().manual_seed(0))
    features = network.along(samples[:, :35])
    expected = network.verdict(torch.cat([features.amax(dim=2), features.mean(dim=2)], dim=1))
    assert torch.allclose(load_classifier(tmp_path / "old.pt")(samples), expected)


def test_a_mask_of_another_scan_is_refused_by_name_before_any_training(folders, refusal):
    scans, masks, model = folders
    mask = read_mask(masks / "secret_1_label.nii.gz")
    write_volume(mask.with_array(mask.array[::-1, ::-1]), masks / "secret_1_label.nii.gz")
    assert "SECRET_1_0000: the airways do not lie in air" in refusal("train", scans, masks, "-o", model)


def test_a_folder_that_holds_something_else_is_not_trained_into(folders, refusal):
    scans, masks, _ = folders
    assert "choose a new folder" in refusal("train", scans, masks, "-o", masks)


def test_a_classifier_that_could_run_code_is_refused(tmp_path):
    torch.save({"weights": Path("x")}, tmp_path / WEIGHTS.name)
    with pytest.raises(InputError, match="damaged"):
        load_classifier(tmp_path / WEIGHTS.name)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["ATM_001_0000", "ATM_010_0000"], ["ATM_001_0000", "ATM_010_0000"]),
        (["1_CT_HR", "10_CT_HR"], ["1_CT_HR_label_airways", "10_CT_HR_label_airways"]),
        (["ct-A7", "ct-B7"], ["Mask_a7", "Mask_b7"]),
        (["LIDC-0004_raw", "NLST-7_raw"], ["LIDC-0004_consensus", "NLST-7_consensus"]),
        (["Smith"], ["smith_seg"]),
        (["ct_7", "ct_8"], ["ct_7_mask"]),
    ],
)
def test_files_are_paired_by_whose_they_are(first, second):
    pairs, unpaired = pair(*({name: Path(name) for name in side} for side in (first, second[::-1])))
    assert [(one.name, other.name) for one, other in pairs.values()] == list(zip(first, second, strict=False))
    assert unpaired == first[len(second) :]
