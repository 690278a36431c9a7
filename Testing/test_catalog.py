import hashlib
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from repair.cli import main
from repair.segment import catalog
from repair.segment.model import load_model

NAME = "totalsegmentator"


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """A zip laid out as TotalSegmentator's, served on loopback in place of it."""
    inner = Path("Dataset117_lung") / "nnUNetTrainerSkeletonRecall__nnUNetPlans__3d_fullres"
    shutil.copytree(catalog.BUILT_IN_FOLDER, tmp_path / "content" / inner)
    (tmp_path / "content" / "__MACOSX" / inner).mkdir(parents=True)
    (tmp_path / "content" / "__MACOSX" / inner / "._plans.json").write_bytes(b"\0")
    path = Path(shutil.make_archive(tmp_path / "model", "zip", tmp_path / "content"))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url, content = f"http://127.0.0.1:{server.server_port}/model.zip", path.read_bytes()
        source = replace(
            catalog.DOWNLOADS[NAME], url=url, size=len(content), sha256=hashlib.sha256(content).hexdigest()
        )
        monkeypatch.setitem(catalog.DOWNLOADS, NAME, source)
        monkeypatch.setenv("REPAIR_MODELS", str(tmp_path / "models"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield path
        server.shutdown()


def test_a_download_is_installed_listed_and_loads(archive, capsys):
    assert main(["models", "download", NAME, "--progress", "json"]) == 0
    assert '"fraction": 1.0' in capsys.readouterr().out
    assert main(["models"]) == 0
    assert "to download" not in capsys.readouterr().out
    assert load_model(catalog.find_model(NAME)).sha256 == load_model(catalog.BUILT_IN_FOLDER).sha256


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-9])])
def test_a_failed_download_leaves_nothing_and_says_what_to_do(archive, refusal, spoil):
    spoil(archive)
    assert "pass the folder to --model" in refusal("models", "download", NAME)
    assert not any(catalog.models_home().iterdir())


def test_a_run_never_downloads(archive, files, tmp_path, refusal):
    assert "repair models download" in refusal("run", files / "ct.nii", "--model", NAME, "-o", tmp_path / "case")
    assert not catalog.models_home().exists()


def test_the_folder_that_a_user_unpacked_into_will_do(archive):
    assert catalog.find_model(archive.parent / "content").name.endswith("3d_fullres")
