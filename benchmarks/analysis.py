"""How steady the measures are under resampling, and how true the lumen and wall are on tubes."""

import argparse
from itertools import product

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from benchmarks.labels import traced
from repair.imaging.curves import unit
from repair.imaging.files import read_mask
from repair.imaging.volume import Volume, bounding_box
from repair.imaging.voxels import Voxels
from repair.topology.barcodes import directional_barcode, proximity_barcode
from repair.tree.ct_measures import sections_along
from repair.tree.labels import label_tree
from repair.tree.measures import Branch, measure_branches
from repair.tree.skeleton import trace_tree
from training.data import DATA

# Voxel size and the standard deviation of the blur, both (k, j, i) in mm, and the noise in HU.
SCANNERS = {
    "0.5 mm slices, sharp": ((0.5, 0.55, 0.55), (0.4, 0.35, 0.35), 60),
    "1 mm slices, standard": ((1.0, 0.7, 0.7), (0.55, 0.5, 0.5), 30),
    "1.25 mm slices, soft": ((1.25, 0.7, 0.7), (0.7, 0.65, 0.65), 20),
}


def shape_measures(mask: Volume) -> np.ndarray:
    """Length, upwards complexity and proximity."""
    tree = traced(mask)
    return np.array([tree.steps_mm.sum(), len(directional_barcode(tree).finite), proximity_barcode(tree).total_mm])


def thicker(mask: Volume, order: int) -> Volume:
    """On 1 mm slices, by the nearest slice (0) or by linear interpolation (1)."""
    factors = np.array([1 / mask.spacing[0], 1, 1])
    shape = (np.array(mask.shape) / factors).astype(int)
    array = ndimage.affine_transform(mask.array.view(np.uint8), factors, (factors - 1) / 2, shape, np.float32, order)
    return mask.rescaled(array >= 0.5, factors)


def tilted(mask: Volume) -> Volume:
    """The same anatomy on a grid turned by some 20 degrees."""
    affine = mask.affine.copy()
    affine[:3, :3] = Rotation.from_euler("xyz", [12, -9, 14], degrees=True).as_matrix() @ affine[:3, :3]
    shape = (1.4 * np.array(mask.shape)).astype(int)
    affine[:3, 3] = mask.to_ras(np.array(mask.shape) / 2) - affine[:3, :3] @ (shape[::-1] / 2)
    return mask.resampled_like(Volume(np.broadcast_to(False, shape), affine))


def scanned_tube(diameter: float, wall: float, scanner: str, rng: np.random.Generator) -> Branch:
    """A tube in any direction, with a vessel along it, measured from a mask that is 0.3 mm too thin or too thick."""
    spacing, blur, noise = SCANNERS[scanner]
    axis, fine = unit(rng.normal(size=3)), np.array(spacing) / 3
    shape = 3 * ((26 + 1.5 * diameter) / np.array(spacing)).astype(int)
    z, y, x = np.ix_(
        *(
            (np.arange(size, dtype=np.float32) - size / 2 + rng.random()) * step
            for size, step in zip(shape, fine, strict=True)
        )
    )

    def distance(through: np.ndarray) -> np.ndarray:
        offsets = [line - np.float32(at) for line, at in zip((z, y, x), through, strict=True)]
        along = sum(offset * np.float32(share) for offset, share in zip(offsets, axis, strict=True))
        return np.sqrt(np.maximum(sum(offset**2 for offset in offsets) - along**2, 0))

    radial = distance(np.zeros(3))
    hounsfield = np.full(shape, -870, np.float32)
    hounsfield[distance(unit(np.cross(axis, rng.normal(size=3))) * (diameter + wall)) < diameter / 2] = 40
    hounsfield[radial < diameter / 2 + wall] = rng.uniform(-80, 40)
    hounsfield[radial < diameter / 2] = -1000
    centres = np.s_[1::3, 1::3, 1::3]
    image = ndimage.gaussian_filter(hounsfield, blur / fine, truncate=3)[centres]
    ct = Volume((image + rng.normal(0, noise, image.shape)).astype(np.int16), np.diag([*spacing[::-1], 1]))
    mask = ct.with_array(radial[centres] < diameter / 2 + rng.choice([-0.15, 0.15]))
    tree, _ = trace_tree(Voxels.of(mask).largest_piece())
    return max(measure_branches(tree, label_tree(tree), sections_along(ct, tree)), key=lambda branch: branch.length_mm)


def tubes() -> None:
    rng = np.random.default_rng(0)
    print(
        "| scanner | lumen error, mean (largest) | walls measured | wall error, mean ± SD (largest) |\n"
        + "|---" * 4
        + "|"
    )
    for scanner in SCANNERS:
        sizes = [
            (lumen, round(share * (0.45 + 0.15 * lumen), 2))
            for lumen, share in product((2, 2.5, 3, 4, 6, 10), (0.7, 1, 1.3))
        ]
        rows = [scanned_tube(*size, scanner, rng) for size in sizes]
        errors = np.array([(row.diameter_mm, row.wall_thickness_mm) for row in rows], float) - sizes
        lumen, wall = errors[:, 0], errors[np.isfinite(errors[:, 1]), 1]
        print(
            f"| {scanner} | {lumen.mean():+.2f} ({np.abs(lumen).max():.2f}) | {len(wall)} of {len(rows)} "
            f"| {wall.mean():+.2f} ± {wall.std():.2f} ({np.abs(wall).max():.2f}) |"
        )


def steadiness() -> None:
    print("| mask | length, upwards, proximity | 1 mm, nearest | 1 mm, linear | tilted grid |\n|---|---|---|---|---|")
    for path in [*sorted(DATA.glob("trees/ATM-224*")), DATA / "trees" / "AeroPath-1.nii.gz"]:
        mask = read_mask(path)
        mask = mask.crop(bounding_box(mask.array, 4))
        before = shape_measures(mask)
        changes = (shape_measures(other) / before - 1 for other in (thicker(mask, 0), thicker(mask, 1), tilted(mask)))
        cells = [
            ", ".join(f"{value:.0f}" for value in before),
            *(", ".join(f"{share:+.0%}" for share in row) for row in changes),
        ]
        print(f"| {path.name.removesuffix('.nii.gz')} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parts = {"tubes": tubes, "steadiness": steadiness}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=list(parts))
    parts[parser.parse_args().part]()
