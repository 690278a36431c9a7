"""The nine public scans, and which of them models may learn from."""

import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from repair.imaging.files import read_mask, read_scan
from repair.imaging.volume import Volume

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
DICOM_SCAN = "LIDC-IDRI-0002"
TRAINING_SCANS = (
    DICOM_SCAN,
    "LIDC-IDRI-0009",
    "LIDC-IDRI-0314",
    "NSCLC-Radiogenomics-R01-001",
    "LIDC-IDRI-0006",
    "NLST-101287",
)
SET_ASIDE_SCANS = ("LIDC-IDRI-0004", "COVID-19-NY-SBU-A042359", "LIDC-IDRI-0007")


@contextmanager
def scan_path(name: str) -> Iterator[Path]:
    """The scan as a user would pass it: a file, or the unpacked DICOM folder."""
    if name != DICOM_SCAN:
        yield DATA / "ct" / f"{name}.nii.gz"
        return
    with tempfile.TemporaryDirectory() as folder, tarfile.open(DATA / "ct" / f"{name}.tar.bz2") as archive:
        archive.extractall(folder, filter="data")
        yield Path(folder) / name


def mask_path(name: str, kind: str = "consensus") -> Path:
    return DATA / "masks" / f"{name}_{kind}.nii.gz"


def load_scan(name: str) -> Volume:
    with scan_path(name) as path:
        return read_scan(path).ct


def load_mask(name: str, kind: str = "consensus") -> Volume:
    return read_mask(mask_path(name, kind))
