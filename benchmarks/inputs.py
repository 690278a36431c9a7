"""Run one real scan as hospitals would send it, and at sizes that strain a machine."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.process import time_module
from benchmarks.storage import STORAGE, write_dicom
from benchmarks.variants import VARIANTS
from repair import pipeline
from repair.imaging.chest import find_chest
from repair.imaging.files import read_scan, write_volume
from repair.imaging.volume import LPS, Volume, voxel_indices
from repair.imaging.voxels import Voxels
from training.data import DICOM_SCAN, SET_ASIDE_SCANS, load_mask, load_scan


def storage(folder: Path) -> None:
    """A run depends only on the CT that is read, so equal CTs give equal trees."""
    ct = load_scan(SET_ASIDE_SCANS[0])
    for number, (way, store) in enumerate(STORAGE.items()):
        (folder / str(number)).mkdir()
        read = read_scan(store(ct, folder / str(number))).ct.oriented(ct.affine)
        print(f"| {way} | {'the same' if read.same_grid(ct) and np.array_equal(read.array, ct.array) else 'OTHER'} |")


def variants(folder: Path) -> None:
    """Dice is taken where the variant still shows the clean tree's lumen as air."""

    def tree_of(ct: Volume, name: str) -> Volume:
        write_volume(ct, folder / "ct.nii")
        return pipeline.run(folder / "ct.nii", folder / name).airways

    ct = load_scan(SET_ASIDE_SCANS[0]).oriented(LPS)
    clean = tree_of(ct, "clean")
    for number, (name, change) in enumerate({"the same again": lambda ct: ct, **VARIANTS}.items()):
        changed = change(ct)
        tree = tree_of(changed, str(number))
        if changed.array is ct.array:  # only the header differs, so voxels correspond
            changed, tree = ct, ct.with_array(tree.array)
        found, wanted = Voxels.of(tree), Voxels.of(clean.resampled_like(changed))
        found, wanted = (each.subset(_unchanged(each.points, ct, changed)) for each in (found, wanted))
        both = np.sum(wanted.find(found.indices) >= 0)
        print(f"| {name} | {2 * both / (len(found) + len(wanted)):.4f} |", flush=True)


def _unchanged(points: np.ndarray, clean: Volume, changed: Volume) -> np.ndarray:
    return (clean.at(points) != 0) & (changed.at(points) - clean.at(points) < 500)


def sizes(folder: Path) -> None:
    ct = load_scan(DICOM_SCAN)
    print("| voxels | stored as | s | peak GB | steps |")
    for shape, as_dicom in (((200, 512, 512), False), ((800, 512, 512), False), ((800, 1024, 1024), True)):
        array = ct.array
        for axis, size in enumerate(shape):
            array = array.take(((np.arange(size) + 0.5) * array.shape[axis] / size).astype(int), axis)
        larger, scan = ct.rescaled(array, np.divide(ct.shape, shape)), folder / ("dicom" if as_dicom else "ct.nii")
        write_dicom(larger, scan) if as_dicom else write_volume(larger, scan)
        del array, larger
        print(f"| {shape[::-1]} | {scan.name} | {_timed(folder, scan)} |", flush=True)


def specks(folder: Path) -> None:
    """10,000 specks, each large enough to be given a link."""
    ct, mask = load_scan(SET_ASIDE_SCANS[0]), load_mask(SET_ASIDE_SCANS[0])
    lungs = find_chest(ct).lungs
    places = np.random.default_rng(0).choice(voxel_indices(lungs.array), 10_000, replace=False)
    array = np.zeros(mask.shape, bool)
    array[tuple(np.rint(mask.to_index(lungs.to_ras(places))).astype(int).T)] = True
    write_volume(mask.with_array(mask.array | ndimage.maximum_filter(array, (1, 2, 2))), folder / "mask.nii")
    write_volume(ct, folder / "ct.nii")
    print(_timed(folder, folder / "ct.nii", "--mask", folder / "mask.nii"))


def _timed(folder: Path, *arguments: object) -> str:
    run = time_module("repair", "run", *arguments, "-o", folder / "case", "--progress", "none")
    steps = json.loads((folder / "case" / "case.json").read_bytes())["provenance"]["seconds"]
    return f"{run.seconds:.1f} | {run.peak_gb:.2f} | {steps}"


if __name__ == "__main__":
    parts = {part.__name__: part for part in (storage, variants, sizes, specks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    with tempfile.TemporaryDirectory() as temporary:
        parts[parser.parse_args().part](Path(temporary))
