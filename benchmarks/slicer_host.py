"""The tests' stand-in for the Slicer application."""

import sys
from pathlib import Path
from typing import Any


def start(home: Path) -> Any:
    sys.path.append(str(Path(__file__).parents[1] / "Testing"))
    from host.user import User

    return User(home)
