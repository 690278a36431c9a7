"""What ITK gets wrong about NIfTI: it overlooks short files, and squares the grid of a tilted gantry."""

import gzip
import os
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import IO

import numpy as np
import SimpleITK as sitk

HEADER_BYTES = 352
_SFORM = slice(280, 328)  # three rows of four float32
_PERMISSIVE = "ITK_NIFTI_SFORM_PERMISSIVE"


@contextmanager
def allowing_shear() -> Iterator[None]:
    """ITK refuses a sheared sform that has no qform beside it. Left set, this would change how Slicer loads files."""
    os.environ[_PERMISSIVE] = "ON"
    try:
        yield
    finally:
        del os.environ[_PERMISSIVE]


def is_refused_shear(error: RuntimeError) -> bool:
    return "orthonormal" in str(error) and _PERMISSIVE not in os.environ


def is_nifti(reader: sitk.ImageFileReader) -> bool:
    return bool(reader.HasMetaDataKey("nifti_type") and reader.GetMetaData("nifti_type") == "1")


def promised_bytes(reader: sitk.ImageFileReader) -> int:
    return (
        int(float(reader.GetMetaData("vox_offset"))) + prod(reader.GetSize()) * int(reader.GetMetaData("bitpix")) // 8
    )


def check_whole(path: Path, size: int) -> None:
    """ITK reads a truncated file without complaint, and makes up the rest."""
    with _open(path) as file:
        while isinstance(file, gzip.GzipFile) and file.read(1 << 18):  # to the end, where gzip verifies its checksum
            pass
        if file.seek(0, os.SEEK_END) < size:
            raise EOFError("the file ends before its last voxel")


def written_bytes(path: Path) -> int:
    """ITK does not report a write that failed. A gzip file ends with its unpacked size."""
    if path.suffix != ".gz":
        return path.stat().st_size
    return int.from_bytes(path.read_bytes()[-4:], "little")


def sform(path: Path, reader: sitk.ImageFileReader) -> np.ndarray | None:
    """The file's general affine, if it has one."""
    if reader.GetMetaData("sform_code") == "0":
        return None
    with _open(path) as file:
        header = file.read(HEADER_BYTES)
    order = "<" if int.from_bytes(header[:4], "little") == 348 else ">"
    return np.vstack([np.frombuffer(header[_SFORM], f"{order}f4").reshape(3, 4), [0, 0, 0, 1]])


def set_sform(path: Path, affine: np.ndarray) -> None:
    """In a file that ITK has just written."""
    with _open(path) as file:
        content = bytearray(file.read())
    content[_SFORM] = affine[:3].astype(np.float32).tobytes()
    path.write_bytes(gzip.compress(content, 1, mtime=0) if path.suffix == ".gz" else content)


def _open(path: Path) -> IO[bytes] | gzip.GzipFile:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")
