"""The extension as Slicer finds, builds and loads it."""

import ast
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import slicer
from skimage.color import rgb2lab

from repair.tree.anatomy import rgb
from RepAirLib import colours

ROOT = Path(__file__).parents[2]
MODULES = re.findall(r"add_subdirectory\((\w+)\)", (ROOT / "CMakeLists.txt").read_text())


def listed(folder):
    lists = re.findall(r"set\(\w+_(?:SCRIPTS|RESOURCES)\n(.*?)\)", (folder / "CMakeLists.txt").read_text(), re.DOTALL)
    return set(" ".join(lists).split())


def present(base, *folders):
    files = (path for folder in folders for path in (base / folder).rglob("*.*") if "__pycache__" not in path.parts)
    return {path.relative_to(base).as_posix() for path in files} - {"CMakeLists.txt"}


def test_the_cmake_lists_name_every_file_and_no_other():
    assert listed(ROOT) == present(ROOT, "repair", "RepAirLib") | {"pyproject.toml"}
    for name in MODULES:
        assert listed(ROOT / name) == present(ROOT / name, ".")
        assert f"Resources/Icons/{name}.png" in listed(ROOT / name)


def test_a_dropped_checkout_offers_each_module_and_the_index_entry_agrees():
    found = [
        path.stem
        for path in ROOT.glob("*/*.py")
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ClassDef) and node.name == path.stem and node.bases[0].id == "ScriptedLoadableModule"
    ]
    assert sorted(found) == sorted(MODULES)
    assert all([path.stem for path in (ROOT / name).glob("*.py")] == [name] for name in MODULES)
    entry, cmake = json.loads((ROOT / "RepAir.json").read_text()), (ROOT / "CMakeLists.txt").read_text()
    assert f"EXTENSION_DEPENDS {' '.join(entry['build_dependencies'])})" in cmake
    assert all((ROOT / path).is_file() for path in re.findall(r'(?:URLS?|HOMEPAGE) "(.*)"', cmake))


@pytest.mark.parametrize("layout", ["checkout", "installed"])
def test_the_modules_load_from_their_own_files_with_only_what_slicer_bundles(application, tmp_path, layout):
    root = tmp_path / "Rep Air é"
    for folder in ["", *MODULES]:
        for name in listed(ROOT / folder):
            target = root / (folder if layout == "checkout" else "") / name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / folder / name, target)
    code = f"""
import sys
from pathlib import Path
sys.path[:] = [{str(ROOT / "Testing")!r}, *(entry for entry in sys.path if Path(entry) != Path({str(ROOT)!r}))]
sys.modules.update(dict.fromkeys(["torch", "nnunetv2", "skimage", "platformdirs", "numba", "gudhi", "infomap"]))
sys.modules.update(dict.fromkeys(["sklearn", "openpyxl", "filelock", "distributed"]))
from host.user import User
user = User(Path({str(tmp_path)!r}), root=Path({str(root)!r}))
assert "SimpleITK" not in sys.modules, "Slicer's start must not wait for the engine"
assert all(module.helpText and module.acknowledgementText for module in user.modules.values())
panels = {{name: user.select_module(name) for name in {MODULES}}}
user.wait(lambda: not panels["RepAirSegment"].options.worker.pid)
sys.modules["GapReview"].GapReviewTest().runTest()
assert Path(sys.modules["repair"].__file__).is_relative_to({str(root)!r})
assert "is ready" in panels["RepAirSegment"].options.status.label.text
assert not user.take_problems()
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_phantom_is_offered_as_sample_data(user, monkeypatch, phantom):
    offered = {}
    logic = types.SimpleNamespace(registerCustomSampleDataSource=offered.update)
    monkeypatch.setitem(sys.modules, "SampleData", types.SimpleNamespace(SampleDataLogic=logic))
    monkeypatch.setattr(slicer.modules, "sampledata", logic, raising=False)
    user.app.startupCompleted.emit()
    assert Path(offered["thumbnailFileName"]).is_file()
    assert np.array_equal(slicer.util.arrayFromVolume(offered["customDownloader"](None)), phantom.ct.array)


def test_link_colours_stay_apart_in_each_kind_of_colour_blindness():
    # Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
    protan = [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]]
    deutan = [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]]
    tritan = [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]]
    used = [colours.TREE, colours.FRAGMENTS, *colours.CLASSES.values(), *colours.DECISIONS.values()]
    for vision in (np.eye(3), protan, deutan, tritan):
        seen = rgb2lab((np.array(list(map(rgb, used))) ** 2.2 @ np.transpose(vision)).clip(0, 1) ** (1 / 2.2))
        assert min(np.linalg.norm(a - b) for a, b in itertools.combinations(seen, 2)) > 18


@pytest.mark.parametrize(
    "mistake",
    [
        lambda qt: qt.QLabel("a property is no method").text(),
        lambda qt: qt.QLabel(text="no keywords"),
        lambda qt: qt.QLabel().setText(text="no keywords"),
        lambda qt: setattr(qt.QLabel(), "mine", 1),
        lambda qt: qt.QPushButton().connect("click()", print),
        lambda qt: qt.QProgressBar().setValue(np.int64(1)),
        lambda qt: qt.QStyleHints,
    ],
)
def test_the_facade_refuses_what_pythonqt_would(user, mistake):
    with pytest.raises((AttributeError, TypeError, ValueError)):
        mistake(sys.modules["qt"])


def test_the_host_overwrites_default_arguments_and_notices_failures(user):
    combo, got = sys.modules["qt"].QComboBox(), []
    combo.connect("currentIndexChanged(int)", lambda index="default": got.append(index) or 1 / 0)
    combo.addItem("first")
    slicer.vtkMRMLSliceNode().SetOrientation("Nowhere")
    assert got == [0]
    error, said = user.take_problems()
    assert isinstance(error, ZeroDivisionError) and "Nowhere" in said


class TestInstaller:
    """pip runs for real, offline, in a new environment that stands for Slicer's, on wheels made here."""

    @pytest.fixture
    def installing(self, user, tmp_path, monkeypatch):
        from RepAirLib import installer
        from RepAirLib.worker import Worker

        subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "slicer"], check=True)
        (packages,) = (tmp_path / "slicer").glob("lib/*/site-packages")
        (packages / "pip").symlink_to(Path(pytest.__file__).parents[1] / "pip")
        monkeypatch.setattr(sys, "executable", str(tmp_path / "slicer" / "bin" / "python"))
        monkeypatch.setattr(
            sys, "path", [str(packages), *(entry for entry in sys.path if "site-packages" not in entry)]
        )
        monkeypatch.setattr(installer, "ROOT", tmp_path)
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
        for name, version, needs in (
            ("bundled", 1, ""),
            ("bundled", 2, ""),
            ("kind", 1, "bundled"),
            ("greedy", 1, "bundled>=2"),
            ("torch", 9, ""),
            ("torch", 10, ""),
            ("picky", 1, "torch>=10"),
        ):
            info = tmp_path / "wheel" / name / str(version) / f"{name}-{version}.dist-info"
            info.mkdir(parents=True)
            (info / "METADATA").write_text(
                f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n" + f"Requires-Dist: {needs}\n" * bool(needs)
            )
            (info / "WHEEL").write_text("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            (info / "RECORD").touch()
            Path(shutil.make_archive(info.parent, "zip", info.parent)).rename(
                tmp_path / f"{name}-{version}-py3-none-any.whl"
            )
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "bundled==1"], check=True)

        def install(*requirements, agree=True):
            (tmp_path / "pyproject.toml").write_text(f"[project]\ndependencies = {list(requirements)}")
            outcomes, worker, user.answers = [], Worker(), [agree]
            installer.install(worker, lambda: outcomes.append("installed"), outcomes.append, lambda event: None)
            user.wait(lambda: outcomes)
            return outcomes[0], sorted(path.stem for path in packages.glob("*.dist-info"))

        return install

    def test_it_asks_and_then_installs_without_changing_what_is_there(self, user, installing):
        said, packages = installing("kind", agree=False)
        assert "Nothing was installed" in said and packages == ["bundled-1"]
        assert installing("kind") == ("installed", ["bundled-1", "kind-1"])
        assert "kind" in user.questions[0]
        said, packages = installing("greedy")
        assert "could not be installed" in said and "bundled==1" in said
        assert packages == ["bundled-1", "kind-1"]
        assert "Slicer has bundled 1" in installing("bundled>=2")[0]

    def test_it_neither_needs_a_newer_pydicom_nor_holds_pip_back(self, installing):
        assert installing("kind", "pydicom>=3", "highdicom") == ("installed", ["bundled-1", "kind-1"])
        (Path(sys.path[0]) / "pip-26.1.dist-info").mkdir()
        (Path(sys.path[0]) / "pip-26.1.dist-info" / "METADATA").write_text("Name: pip\nVersion: 26.1\n")
        installing("greedy")
        pins = (Path(slicer.app.temporaryPath) / "RepAir-constraints.txt").read_text().split()
        assert "kind==1" in pins and not any(pin.startswith("pip=") for pin in pins)

    def test_torch_comes_from_the_pytorch_extension_under_the_same_constraints(self, installing, monkeypatch):
        assert "PyTorch extension" in installing("torch>=2.6")[0]
        wanted, before = ["greedy"], os.environ.get("PIP_CONSTRAINT")

        def install_torch(torchVersionRequirement):
            command = [sys.executable, "-m", "pip", "install", *wanted, f"torch{torchVersionRequirement}"]
            done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            print(done.stdout)
            done.check_returncode()

        logic = types.SimpleNamespace(installTorch=install_torch)
        monkeypatch.setitem(sys.modules, "PyTorchUtils", types.SimpleNamespace(PyTorchUtilsLogic=lambda: logic))
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        assert "bundled==1" in installing("torch>=2.6")[0]
        wanted.clear()
        wanted.append("torch==9")  # the build that suits the driver, which pip must then leave alone
        said, packages = installing("torch>=2.6", "picky")
        assert "torch==9" in said and packages == ["bundled-1", "torch-9"]
        assert installing("torch>=2.6", "kind") == ("installed", ["bundled-1", "kind-1", "torch-9"])
        assert os.environ.get("PIP_CONSTRAINT") == before
