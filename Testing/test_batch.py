import csv
import functools
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest
from filelock import FileLock

from benchmarks.batch import results, start_batch, write_phantom_masks
from repair import pipeline
from repair.case import encode_links, read_links
from repair.cli import main
from repair.cohort.batch import make_case, run_batch
from repair.cohort.finding import find_cases, find_scans
from repair.cohort.manifest import awaiting_review
from repair.cohort.workers import in_processes
from repair.imaging.files import write_volume
from repair.segment import model

MASKS = 6


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A folder of masks and one broken file, and the batch of them that nothing disturbed."""
    scans, cases = tmp_path_factory.mktemp("scans"), tmp_path_factory.mktemp("cases")
    write_phantom_masks(scans, MASKS)
    (scans / "=1+1.tar").touch()
    assert main(["batch", str(scans), "-o", str(cases)]) == 0
    return scans, cases


def summary(cases):
    with (cases / "summary.csv").open(encoding="utf-8", newline="") as file:
        return {row["case"]: row for row in csv.DictReader(file)}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return found


def test_scans_are_found_at_any_depth_and_named_after_their_paths(tmp_path):
    dicom = b"\0" * 128 + b"DICM"
    files = {
        "007.NII.GZ": b"",
        "site/008.seg.nrrd": b"",
        "009/study/insp/IM1": dicom,
        "009/study/exp/1.dcm": b"",
        "009/DICOMDIR": dicom,
        "009.zip": b"",
        "010/stray": dicom,
        "010/series/IM1": dicom,
        "notes/readme.txt": b"",
        "._007.nii.gz": b"",
        "old/case.json": b"",
        "old/airways.nii.gz": b"",
        "site/old/case.json": b"",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "site" / "loop").symlink_to(tmp_path)
    found = {scan.name: bool(scan.refusal) for scan in find_scans(tmp_path)}
    names = ["007", "009_study_exp", "009_study_insp", "010", "010_series", "site_008"]
    assert found == {name: name == "010" for name in names}
    assert set(find_cases([tmp_path, tmp_path / "old"])) == {f"{tmp_path.name}_old", "site_old"}


def test_cts_masks_and_bad_files_each_get_a_row_and_a_reviewed_case_is_never_redone(
    phantom, finished, tmp_path, capsys
):
    scans, cases = tmp_path / "scans", tmp_path / "scans" / "cases"
    scans.mkdir()
    write_volume(phantom.ct, scans / "Müller.nii")
    write_volume(phantom.ct.with_array((phantom.ct.array + 1024).astype(np.uint16)), scans / "offset.mha")
    (scans / "cut.nii").write_bytes((scans / "Müller.nii").read_bytes()[:100_000])
    shutil.copy(finished[0] / "000.nii.gz", scans / "müller.nii.gz")
    assert main(["batch", str(scans), "-o", str(cases), "--cavity", "none"]) == 0
    assert "4 of 4, about 0:00:00 left" in capsys.readouterr().err
    rows = summary(cases)
    assert {name: row["status"] for name, row in rows.items()} == {
        "Müller": "done",
        "müller_2": "done",
        "cut": "failed",
        "offset": "failed",
    }
    assert "ends before" in rows["cut"]["cause"] and "Hounsfield" in rows["offset"]["cause"]
    metrics = json.loads((cases / "Müller" / "metrics.json").read_bytes())
    assert float(rows["Müller"]["pi10_mm"]) == metrics["pi10_mm"] and not rows["müller_2"]["pi10_mm"]
    assert awaiting_review(cases) == [(cases / "Müller", scans / "Müller.nii")]

    first, *rest = read_links(cases / "Müller")
    (cases / "Müller" / "links.json").write_bytes(encode_links([replace(first, decision="rejected"), *rest]))
    reviewed = results(cases / "Müller")
    for name in ("offset.mha", "cut.nii"):
        (scans / name).unlink()
    (scans / "Müller.nii").touch()
    shutil.copy(finished[0] / "005.nii.gz", scans / "müller.nii.gz")
    assert main(["batch", str(scans), "-o", str(cases), "--cavity", "none"]) == 0
    rows = summary(cases)
    assert [row["status"] for row in rows.values()] == ["reviewed", "done"]
    assert results(cases / "Müller") == reviewed and awaiting_review(cases) == []
    assert rows["müller_2"]["tree_length_mm"] == summary(finished[1])["005"]["tree_length_mm"]


def test_a_finished_batch_does_nothing_again_even_after_its_scans_move(finished, tmp_path):
    scans, cases = (shutil.copytree(folder, tmp_path / folder.name) for folder in finished)
    moved = json.loads((cases / "batch.json").read_bytes())
    moved["scans"] = {name: f"{path}.gone" for name, path in moved["scans"].items()}
    (cases / "batch.json").write_text(json.dumps(moved))
    totals = []
    rows = run_batch(scans, cases, progress=lambda row, ended, total: totals.append(total))
    assert totals == [0] and len(rows) == MASKS + 1 and rows[0]["scan"] == str(scans / "000.nii.gz")
    assert "archive" in summary(cases)["'=1+1"]["cause"]


def test_a_batch_from_before_the_deep_setting_resumes_only_without_it(finished, tmp_path, refusal):
    scans, cases = finished[0], shutil.copytree(finished[1], tmp_path / "cases")
    earlier = json.loads((cases / "batch.json").read_bytes())
    del earlier["options"]["deep"]
    (cases / "batch.json").write_text(json.dumps(earlier))
    assert "begun with deep False" in refusal("batch", scans, "-o", cases, "--deep")
    assert main(["batch", str(scans), "-o", str(cases)]) == 0


def test_what_would_spoil_a_whole_batch_is_refused_at_once(finished, tmp_path, refusal):
    scans, cases = finished
    assert "holds no DICOM" in refusal("batch", tmp_path, "-o", tmp_path / "out")
    assert "neither a folder" in refusal("batch", scans, "-o", tmp_path, "--model", "nothing")
    assert "1 or more workers" in refusal("batch", scans, "-o", tmp_path, "--workers", 0)
    assert "begun with mirror False" in refusal("batch", scans, "-o", cases, "--mirror")
    assert "a file or a case" in refusal("batch", scans, "-o", cases / "000")
    with FileLock(cases / ".batch.lock"):
        assert "another batch" in refusal("batch", scans, "-o", cases)
    (tmp_path / "scans.zip").touch()
    assert "no scan gave a case" in refusal("batch", tmp_path, "-o", tmp_path / "out")
    (tmp_path / "summary.csv").touch()
    assert "no batch wrote" in refusal("batch", scans, "-o", tmp_path)


def test_a_worker_loads_its_model_once(tmp_path, monkeypatch):
    loaded, folder = [], shutil.copytree(pipeline.find_model("builtin"), tmp_path / "model")
    monkeypatch.setattr(model, "load_model", lambda *arguments: loaded.append(arguments))
    job = functools.partial(make_case, tmp_path / "none.nii", tmp_path / "case", pipeline.Settings(folder), {})
    assert "does not exist" in job() == job() and len(loaded) == 1
    os.utime(folder / "plans.json", (time.time() + 9,) * 2)
    assert job() and len(loaded) == 2


def test_a_worker_that_dies_costs_only_its_own_job():
    jobs = {"before": os.getpid, "fatal": functools.partial(os._exit, 9), "after": os.getpid, "last": os.getpid}
    outcomes = dict(in_processes(jobs, 1))
    assert "worker died" in outcomes["fatal"] and outcomes["before"] != outcomes["after"] == outcomes["last"]


def test_a_killed_batch_takes_its_workers_along_and_resumes_to_the_same_files(finished, tmp_path):
    for moment in (".repair-*", ".repair-*/segments.seg.nrrd", "002"):
        earlier = set(tmp_path.glob(moment))
        with start_batch(finished[0], tmp_path, "--workers", "2") as batch:
            wait_for(lambda: set(tmp_path.glob(moment)) - earlier or batch.poll() is not None)  # noqa: B023
            workers = psutil.Process(batch.pid).children()
            batch.kill()
        wait_for(lambda: not any(map(is_running, workers)))  # noqa: B023
        assert workers and "waiting" in [row["status"] for row in summary(tmp_path).values()]
    run_batch(finished[0], tmp_path)
    assert results(tmp_path) == results(finished[1])


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_dask_cluster_gives_the_same_files_though_a_worker_is_killed_in_the_middle_of_a_scan(finished, tmp_path):
    from distributed import Client

    def dask(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", tmp_path / "scheduler.json"]
        return subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd=tmp_path)

    started, cases = [dask("scheduler", "--port", "0")], tmp_path / "cases"
    try:
        started.append(doomed := dask("worker", "--nthreads", "1", "--no-nanny"))
        with Client(scheduler_file=tmp_path / "scheduler.json", timeout=60, set_as_default=False) as client:
            started.append(batch := start_batch(finished[0], cases, "--scheduler", client.scheduler.address))
            wait_for(lambda: any(cases.glob("00?")) and any(cases.glob(".repair-*")))
            psutil.Process(doomed.pid).suspend()
            started.append(dask("worker", "--nthreads", "1", "--no-nanny"))
            client.wait_for_workers(2, 60)
            doomed.kill()
            events = list(map(json.loads, batch.communicate(timeout=120)[0].splitlines()))
    finally:
        for process in started:
            process.kill()
            process.wait()
    assert events[-1] == {"event": "done", "scans": {"done": MASKS, "failed": 1}}
    assert [event["fraction"] for event in events[:-1]] == pytest.approx(np.linspace(0, 1, MASKS + 1), abs=0.001)
    assert results(cases) == results(finished[1])
