"""Installing the engine's packages into Slicer's Python, without changing any that is already there."""

import contextlib
import importlib.metadata
import io
import os
import subprocess
import sys
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path

import slicer
from packaging.requirements import Requirement

from repair.errors import InputError
from RepAirLib import settings
from RepAirLib.background import EXPECTED, Failed, explain
from RepAirLib.worker import LAST_LINES, ROOT, Event, Worker

OTHER_PYTHON = "Or name another Python that has the engine, under Engine."
# Only DICOM SEG needs these. Slicer 5.12 bundles them, and 5.10 depends on a pydicom that highdicom refuses.
_NEVER_INSTALLED = ("highdicom", "pydicom")


def missingRequirements() -> list[Requirement]:
    """Read from metadata: importing a package would lock its files."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return [
        requirement
        for requirement in map(Requirement, project["dependencies"])
        if requirement.name not in _NEVER_INSTALLED
        and not ((version := _installed(requirement.name)) and requirement.specifier.contains(version, True))
    ]


def ready() -> bool:
    return bool(settings.read(settings.PYTHON)) or not missingRequirements()


def install(worker: Worker, done: Callable[[], None], failed: Failed, progress: Callable[[Event], None]) -> None:
    """Ask, and then install. Declining counts as failing."""
    missing = missingRequirements()
    try:
        _checkPossible(missing)
        names = ", ".join(requirement.name for requirement in missing)
        if not slicer.util.confirmOkCancelDisplay(
            f"RepAir needs these Python packages: {names}.\n\nDownload and install them into Slicer now? "
            "With PyTorch this is up to 3 GB and takes some minutes. No installed package but pip will change."
        ):
            raise InputError(f"nothing was installed. Press Apply to be asked again. {OTHER_PYTHON}")
        if torch := next((requirement for requirement in missing if requirement.name == "torch"), None):
            progress({"event": "output", "text": "Installing PyTorch; the Python console shows its progress"})
            _installTorch(torch, _pinned())
        constraints = _pinned()
    except EXPECTED as error:
        failed(explain(error))
        return
    arguments = ["pip", "install", "--no-input", "--constraint", str(constraints), *map(str, missing)]
    worker.start(
        settings.slicersPython(),
        arguments,
        lambda event: done(),
        lambda cause: failed(f"The engine could not be installed. {cause}\n{OTHER_PYTHON}"),
        progress,
    )


def _checkPossible(missing: list[Requirement]) -> None:
    if sys.platform == "darwin":
        raise InputError("Slicer's Python on macOS cannot run a recent PyTorch. Name another Python, under Engine")
    for requirement in missing:
        if version := _installed(requirement.name):
            raise InputError(
                f"Slicer has {requirement.name} {version} and RepAir needs {requirement}. Other modules may depend "
                f"on the one that is there, so upgrade it yourself. {OTHER_PYTHON}"
            )


def _installTorch(requirement: Requirement, constraints: Path) -> None:
    """The PyTorch extension picks the build that suits the graphics driver."""
    try:
        import PyTorchUtils
    except ImportError as error:
        raise InputError(
            f"install the PyTorch extension from the Extensions Manager, and restart Slicer. {OTHER_PYTHON}"
        ) from error
    output = _Copy()
    try:
        with _constrained(constraints), contextlib.redirect_stdout(output):
            PyTorchUtils.PyTorchUtilsLogic().installTorch(torchVersionRequirement=str(requirement.specifier))
    except (subprocess.CalledProcessError, ImportError, RuntimeError) as error:
        cause = "\n".join(output.getvalue().splitlines()[-LAST_LINES:]) or error
        raise InputError(f"PyTorch could not be installed:\n{cause}\n{OTHER_PYTHON}") from error


class _Copy(io.StringIO):
    """Keeps what is printed, and still shows it."""

    def __init__(self) -> None:
        super().__init__()
        self._console = sys.stdout

    def write(self, text: str) -> int:
        self._console.write(text)
        return super().write(text)


@contextlib.contextmanager
def _constrained(constraints: Path) -> Iterator[None]:
    before = os.environ.pop("PIP_CONSTRAINT", "")
    os.environ["PIP_CONSTRAINT"] = f"{before} {constraints.as_uri()}".strip()  # pip splits this at spaces
    try:
        yield
    finally:
        del os.environ["PIP_CONSTRAINT"]
        if before:
            os.environ["PIP_CONSTRAINT"] = before


def _pinned() -> Path:
    """A constraints file of all that is installed now. The PyTorch extension's installer needs an older pip."""
    names = {distribution.name for distribution in importlib.metadata.distributions() if distribution.name} - {"pip"}
    path = Path(slicer.app.temporaryPath) / "RepAir-constraints.txt"
    path.write_text("\n".join(f"{name}=={_installed(name)}" for name in sorted(names) if _installed(name)), "utf-8")
    return path


def _installed(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None
