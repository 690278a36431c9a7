import resource
import shutil
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from repair.cli import main
from repair.gaps.assembly import apply_links
from repair.gaps.pieces import Pieces
from repair.imaging.chest import find_chest
from repair.imaging.files import write_volume
from repair.imaging.voxels import Voxels
from repair.phantom import Tube, make_phantom, paint


@pytest.fixture(scope="session")
def phantom():
    return make_phantom()


@pytest.fixture(scope="session")
def chest(phantom):
    return find_chest(phantom.ct)


@pytest.fixture(scope="session")
def stretch(phantom):
    """The voxels of the phantom's tube of that index between two shares of its length, and `margin` around them.

    It spares a channel of radius `hollow`, `aside` from the axis.
    """

    def indices(index, start, stop, margin, hollow=0, aside=0):
        tube, around = phantom.tubes[index], phantom.lumen.with_array(np.zeros(phantom.lumen.shape, bool))
        paint(around, Tube(tube.start, tube.end, tube.radius + margin), True)
        if hollow:
            paint(around, Tube(tube.start + aside, tube.end + aside, hollow), False)
        inside, axis = np.argwhere(around.array), tube.end - tube.start
        along = (around.to_ras(inside) - tube.start) @ axis / (axis @ axis)
        return tuple(inside[(along > start) & (along < stop)].T)

    return indices


@pytest.fixture(scope="session")
def repair(phantom, chest):
    # Imported late, so that tests which propose no link do not wait for torch.
    from repair.gaps.classifier import load_classifier
    from repair.gaps.proposal import find_root, propose_links

    def repaired(mask, ct=phantom.ct, chest=chest):
        pieces = Pieces(mask)
        root = find_root(pieces, chest)
        return apply_links(pieces, root, propose_links(ct, pieces, chest, root, load_classifier()))

    return repaired


@pytest.fixture(scope="session")
def cut(phantom, stretch):
    """The phantom's lumen with a stretch of each given tube erased."""

    def without(*stretches):
        mask = phantom.lumen.with_array(phantom.lumen.array.copy())
        for each in stretches:
            mask.array[stretch(*each, margin=0.1)] = False
        return mask

    return without


@pytest.fixture(scope="session")
def files(phantom, cut, tmp_path_factory):
    """A folder with the phantom's CT, its mask broken in the left main bronchus, and the case made from them."""
    folder = tmp_path_factory.mktemp("phantom") / "Müller 胸部"
    folder.mkdir()
    write_volume(phantom.ct, folder / "ct.nii")
    write_volume(cut((2, 0.3, 0.8)), folder / "mask.nii.gz")
    assert main(["run", str(folder / "ct.nii"), "--mask", str(folder / "mask.nii.gz"), "-o", str(folder / "case")]) == 0
    return folder


@pytest.fixture
def network_marks(monkeypatch):
    """Have the network give this mask. The list that comes back collects the scans that it is shown."""

    def marks(mask):
        prediction, shown = SimpleNamespace(mask=mask, likely=lambda _: Voxels.of(mask)), []
        monkeypatch.setattr("repair.segment.runner.segment", lambda ct, *_: shown.append(ct) or prediction)
        return shown

    return marks


@pytest.fixture
def case_folder(files, tmp_path):
    return shutil.copytree(files / "case", tmp_path / "case")


@pytest.fixture
def refusal(capsys):
    """Run a command that must be refused, and give its message."""

    def message(*arguments):
        assert main([str(argument) for argument in arguments]) == 2
        return capsys.readouterr().err.splitlines()[-1]

    return message


@pytest.fixture
def full_disk():
    """Inside this, no file can grow past the given size."""

    @contextmanager
    def limited(size):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limited


@pytest.fixture
def stored_case(tmp_path):
    """A phantom case as the first release wrote it: three airway links with runners-up, and an accepted plug."""
    return shutil.copytree(Path(__file__).parent / "stored" / "case-1", tmp_path / "stored")
