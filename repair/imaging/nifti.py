"""What ITK gets wrong about NIfTI: it overlooks short files, and squares the grid of a tilted gantry."""

import gzip
import os
from math import prod
from pathlib import Path
from typing import IO

import numpy as np
import SimpleITK as sitk

HEADER_BYTES = 352
_SFORM = slice(280, 328)  # three rows of four float32

# Without this, ITK refuses a grid that is not quite square. What it then makes of one is replaced by `sform`.
os.environ.setdefault("ITK_NIFTI_SFORM_PERMISSIVE", "ON")


def is_nifti(reader: sitk.ImageFileReader) -> bool:
    return bool(reader.HasMetaDataKey("nifti_type") and reader.GetMetaData("nifti_type") == "1")


def check_whole(path: Path, reader: sitk.ImageFileReader) -> None:
    """ITK reads a truncated file without complaint, and makes up the rest."""
    voxel_bytes = prod(reader.GetSize()) * int(reader.GetMetaData("bitpix")) // 8
    with _open(path) as file:
        file.seek(int(float(reader.GetMetaData("vox_offset"))) + voxel_bytes - 1)
        if not file.read(2):  # reading past the end makes gzip verify its checksum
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
