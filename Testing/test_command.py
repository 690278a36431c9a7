import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from repair import pipeline
from repair.analysis import job
from repair.case import read_case, read_links
from repair.cli import main
from repair.evaluation import evaluate
from repair.imaging.files import read_mask, read_scan, write_volume
from repair.imaging.volume import RAS, Volume


def decide(folder, label, decision):
    content = json.loads((folder / "links.json").read_bytes())
    next(link for link in content["links"] if link["label"] == label and link["alternative_to"] is None)["decision"] = (
        decision
    )
    (folder / "links.json").write_text(json.dumps(content), encoding="utf-8-sig")  # as Notepad saves it


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_the_demo_finds_the_phantoms_tree_and_plug_and_reports_json_lines(phantom, tmp_path):
    command = [sys.executable, "-m", "repair", "demo", "-o", tmp_path / "case", "--progress", "json"]
    events = [json.loads(line) for line in subprocess.run(command, check=True, capture_output=True).stdout.splitlines()]
    assert [event["step"] for event in events if event.get("fraction") == 1] == [
        "read",
        "lungs",
        "segment",
        "repair",
        "analyze",
        "write",
    ]
    assert events[-1]["event"] == "done"
    case = read_case(tmp_path / "case")
    scores = evaluate(case.airways, phantom.lumen)
    assert scores.dice > 0.85
    assert case.initial.array.sum() < 1.1 * phantom.lumen.array.sum()  # its smooth lung must not pass for a trachea
    assert scores.tree_detected > 0.9
    assert ndimage.label(case.airways.array)[1] == 1
    plugs = [np.mean(link.points, axis=0) for link in case.links if link.label == "obstruction"]
    assert np.linalg.norm(plugs - (phantom.plug.start + phantom.plug.end) / 2, axis=1).min() < 3
    assert len(case.provenance["model"]["sha256"]) == 64


def test_links_json_has_the_documented_fields(case_folder):
    for link in json.loads((case_folder / "links.json").read_text())["links"]:
        assert link.keys() >= {"id", "points", "radius_mm", "label", "probabilities", "decision", "applied"}
        assert link["decision"] is None
        assert sum(link["probabilities"].values()) == pytest.approx(1, abs=1e-4)
        assert link["label"] == max(link["probabilities"], key=link["probabilities"].get)


def test_another_axis_order_gives_the_same_tree_on_its_own_grid(phantom, files, tmp_path):
    turned = read_scan(files / "ct.nii").ct.oriented(RAS[:, [2, 0, 1]] * [-1, 1, 1])
    write_volume(turned, tmp_path / "ct.mha")
    pipeline.run(tmp_path / "ct.mha", tmp_path / "case", files / "mask.nii.gz")
    tree = read_mask(tmp_path / "case" / "airways.nii.gz")
    assert tree.same_grid(turned)
    assert np.array_equal(tree.oriented(phantom.ct.affine).array, read_case(files / "case").airways.array)


def test_a_cropped_mask_valued_255_gives_the_same_tree(files, tmp_path):
    mask = read_mask(files / "mask.nii.gz").crop(np.s_[5:230, 9:215, 11:300])
    write_volume(mask.with_array(mask.array * np.uint8(255)), tmp_path / "mask.nrrd")
    case = pipeline.run(files / "ct.nii", tmp_path / "case", tmp_path / "mask.nrrd")
    assert np.array_equal(case.airways.array, read_case(files / "case").airways.array)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda mask, ct: mask.with_array(mask.array & False), "empty"),
        (lambda mask, ct: Volume(mask.array, mask.affine + np.outer([900, 0, 0, 0], [0, 0, 0, 1])), "outside the CT"),
        (lambda mask, ct: mask.with_array(mask.array & (np.arange(230) < 100)[:, None, None]), "trachea"),
        (lambda mask, ct: mask.with_array(ct.array > -500), "mL"),
    ],
)
def test_an_unusable_mask_is_refused(phantom, files, tmp_path, refusal, change, cause):
    write_volume(change(phantom.lumen, phantom.ct), tmp_path / "mask.nii.gz")
    assert cause in refusal("run", files / "ct.nii", "--mask", tmp_path / "mask.nii.gz", "-o", tmp_path / "case")
    assert not (tmp_path / "case").exists()


def test_a_lost_lung_is_reported_on_its_own_side(phantom, files, tmp_path):
    write_volume(phantom.lumen.with_array(phantom.lumen.array & (np.arange(320) < 172)), tmp_path / "mask.nii.gz")
    warnings = pipeline.run(files / "ct.nii", tmp_path / "case", tmp_path / "mask.nii.gz").warnings
    assert [warning.split(".")[0] for warning in warnings] == ["The tree does not reach the left lung"]


def test_analyze_follows_the_decisions_and_can_be_undone(phantom, case_folder):
    before, left_hilum = read_case(case_folder).airways, phantom.tubes[2].end
    assert before.at(left_hilum)
    decide(case_folder, "airway", "rejected")
    assert main(["analyze", str(case_folder)]) == 0
    assert not read_case(case_folder).airways.at(left_hilum)
    assert [link.decision for link in read_links(case_folder)].count("rejected") == 1
    decide(case_folder, "airway", None)
    assert np.array_equal(pipeline.analyze(case_folder).airways.array, before.array)
    decide(case_folder, "obstruction", "accepted")
    assert (
        pipeline.analyze(case_folder).airways.array[phantom.lumen.array].mean()
        > before.array[phantom.lumen.array].mean()
    )


def test_a_mistyped_decision_is_refused(case_folder, refusal):
    decide(case_folder, "airway", "yes")
    assert "decision 'yes'" in refusal("analyze", case_folder)


def test_a_run_overwrites_neither_a_reviewed_case_nor_someones_folder(files, case_folder, refusal):
    decide(case_folder, "airway", "accepted")
    before = contents(case_folder)
    assert "decisions" in refusal("run", files / "ct.nii", "-o", case_folder)
    assert "neither empty nor a case" in refusal("run", files / "ct.nii", "-o", case_folder.parent)
    assert contents(case_folder) == before


def test_a_decision_made_during_a_run_survives_it(files, case_folder):
    def review(step, share):
        if step == "repair":
            decide(case_folder, "airway", "rejected")

    with pytest.raises(ValueError, match="decisions"):
        pipeline.run(files / "ct.nii", case_folder, files / "mask.nii.gz", listener=review)
    assert "rejected" in [link.decision for link in read_links(case_folder)]


def test_a_new_run_keeps_the_users_own_files_and_repeats_exactly(files, case_folder):
    (case_folder / "notes.txt").write_text("mine")
    before = contents(case_folder)
    pipeline.run(files / "ct.nii", case_folder, files / "mask.nii.gz")
    assert contents(case_folder) | {"case.json": None} == before | {"case.json": None}


def test_a_full_disk_leaves_the_earlier_case_whole(case_folder, full_disk, capsys):
    before = contents(case_folder)
    with full_disk(20_000):
        assert main(["analyze", str(case_folder)]) == 1
    assert "File too large" in capsys.readouterr().err
    assert contents(case_folder) == before
    assert len(list(case_folder.iterdir())) == len(before)


def test_a_decision_made_while_analyze_runs_survives_it(case_folder, monkeypatch, refusal):
    decide(case_folder, "airway", "rejected")
    monkeypatch.setattr(job, "write_analysis", lambda analysis, path: decide(case_folder, "obstruction", "accepted"))
    assert "run it again" in refusal("analyze", case_folder)
    assert "accepted" in [link.decision for link in read_links(case_folder)]


def test_a_case_of_the_first_release_opens_and_gives_the_same_tree(stored_case):
    before = read_case(stored_case)
    after = pipeline.analyze(stored_case)
    assert [link.decision for link in before.links].count("accepted") == 1
    assert after.links == before.links
    assert np.array_equal(after.airways.array, before.airways.array)


def test_info_lists_the_devices_and_models(capsys):
    assert main(["info", "--progress", "json"]) == 0
    info = json.loads(capsys.readouterr().out)
    assert list(info["devices"])[-1] == "cpu"
    assert info["models"]["builtin"] == 0


def test_an_update_killed_after_its_commit_is_finished_by_the_next_reader(case_folder, tmp_path, monkeypatch):
    decide(case_folder, "airway", "rejected")
    expected = pipeline.analyze(shutil.copytree(case_folder, tmp_path / "copy"))
    move, moved = Path.replace, []

    def die_at_the_second_file(path, target):
        if moved:
            raise KeyboardInterrupt
        moved.append(move(path, target))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", die_at_the_second_file)
        assert main(["analyze", str(case_folder)]) == 130
    case = read_case(case_folder)
    assert case.links == expected.links
    assert np.array_equal(case.airways.array, expected.airways.array)


KILLED_AT_EACH_STEP = """
import itertools, os, shutil, sys
from dataclasses import replace
from pathlib import Path
import numpy as np
from repair.case import read_case, write_case

folder, outcomes = Path(sys.argv[1]), []
old = read_case(folder)
small = old.initial.with_array(np.ones((4, 4, 4), bool))
write_case(old := replace(old, initial=small, airways=small), folder)
other = small.with_array(np.ones((5, 5, 5), bool))
new = replace(old, initial=other, airways=other, links=[], warnings=["new"])
for step in itertools.count():
    copy = shutil.copytree(folder, folder.with_name(f"{step}"))
    if os.fork() == 0:
        events = itertools.count()
        changing = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir")
        sys.addaudithook(lambda event, arguments: event in changing and next(events) == step and os._exit(9))
        write_case(new, copy)
        os._exit(0)
    killed, case = os.wait()[1], read_case(copy)
    print(case.initial.shape[0], case.airways.shape[0], bool(case.links), case.warnings == ["new"])
    if not killed:
        break
"""


def test_a_kill_at_any_step_of_a_write_leaves_the_earlier_case_or_the_new_one_whole(stored_case):
    done = subprocess.run([sys.executable, "-c", KILLED_AT_EACH_STEP, stored_case], capture_output=True, text=True)
    outcomes = done.stdout.splitlines()
    assert done.returncode == 0, done.stderr
    assert set(outcomes) == {"4 4 True False", "5 5 False True"} and outcomes == sorted(outcomes) and len(outcomes) > 15
