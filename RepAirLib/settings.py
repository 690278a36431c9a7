"""What RepAir remembers between Slicer sessions: which Python runs the engine, where cases go, and the atlas."""

import os
import sys
import tempfile
from pathlib import Path

import qt
import slicer

from repair.errors import InputError
from RepAirLib.worker import Python

PYTHON, CASES, ATLAS = "RepAir/Python", "RepAir/Cases", "RepAir/Atlas"


def read(key: str) -> str:
    return str(slicer.util.settingsValue(key, ""))


def write(key: str, value: str) -> None:
    qt.QSettings().setValue(key, value.strip().strip('"'))  # Windows' "Copy as path" adds quotes


def casesHome() -> Path:
    """By default not under Documents, which is often copied to a cloud."""
    local = qt.QStandardPaths.writableLocation(qt.QStandardPaths.GenericDataLocation)
    return Path(read(CASES) or Path(local) / "RepAir" / "cases").expanduser().absolute()


def newScratch() -> Path:
    return Path(tempfile.mkdtemp(prefix="RepAir-", dir=slicer.app.temporaryPath))


def slicersPython() -> Python:
    return Python(sys.executable, dict(os.environ))


def enginePython() -> Python:
    """The user may name a program or an environment's folder. Links stay unresolved, or a venv would be lost."""
    if not read(PYTHON):
        return slicersPython()
    named = Path(read(PYTHON)).expanduser()
    inside = (named / name for name in ("bin/python", "Scripts/python.exe", "python.exe"))
    return Python(str(next(filter(Path.is_file, inside), named)), slicer.util.startupEnvironment())


def atlasOptions() -> list[str]:
    """For `repair analyze`. An atlas that has gone is refused once, and then forgotten."""
    path = read(ATLAS)
    if path and not Path(path).is_file():
        write(ATLAS, "")
        raise InputError(f"the atlas {path} is no longer there. From now on, the starter atlas is used")
    return [f"--atlas={path}"] * bool(path)
