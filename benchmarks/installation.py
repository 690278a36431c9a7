"""Install the last commit from a wheel and from its git URL, and use each with a read-only installation and home."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from training.data import DATA, SET_ASIDE_SCANS

URL = f"git+{Path(__file__).resolve().parents[1].as_uri()}"
# Root ignores permissions unless it gives that right up.
OBEYING = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


def check(source: str, folder: Path) -> None:
    environment, home, work = (folder / name for name in ("env", "home", "Müller 胸部"))
    home.mkdir()
    work.mkdir()
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    pip = environment / "bin" / "pip"
    if source == "wheel":
        subprocess.run([pip, "wheel", "--quiet", "--no-deps", URL], cwd=work, check=True)
    subprocess.run([pip, "install", "--quiet", next(work.glob("*.whl"), URL)], check=True)
    subprocess.run(["chmod", "-R", "a-w", environment, home], check=True)
    scan = DATA / "ct" / f"{SET_ASIDE_SCANS[0]}.nii.gz"
    for arguments in (
        ["--help"],
        ["demo", "-o", "demo"],
        ["run", str(scan), "-o", "case"],
        ["export", "case", "-o", "out"],
    ):
        started = time.perf_counter()
        command = [*OBEYING, str(environment / "bin" / "repair"), *arguments]
        variables = {"HOME": str(home), "PATH": os.defpath}
        subprocess.run(command, cwd=work, env=variables, check=True, stdout=subprocess.DEVNULL)
        print(f"| {source} | {arguments[0]} | {time.perf_counter() - started:.2f} s |", flush=True)
    if any(home.iterdir()):
        raise RuntimeError("the home folder was not read-only")


if __name__ == "__main__":
    for source in ("wheel", "git"):
        with tempfile.TemporaryDirectory() as temporary:
            check(source, Path(temporary))
