"""Augmented patches for the segmentation network, cut from the training scans."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage.morphology import skeletonize
from torch.nn import functional

from repair.imaging.chest import find_chest
from repair.imaging.volume import Volume, voxel_indices
from repair.segment.resample import interpolation_matrix, resample

SPACING_MM = np.array([0.8, 0.7, 0.7])
WINDOW_HU = (-1024, 400)
MEAN_HU, STD_HU = -600, 400
# Where patches are centred, and how often.
SHARES = {"centreline": 0.52, "lumen": 0.16, "other air": 0.14, "lung": 0.14, "anywhere": 0.04}


@dataclass(frozen=True)
class Subject:
    """`channels` is (4, k, j, i) at `SPACING_MM`: HU, lumen, trust in that label, and thin centreline."""

    channels: torch.Tensor
    centres: dict[str, np.ndarray]
    slice_mm: float


def prepare(ct: Volume, consensus: Volume, single_pass: Volume) -> Subject:
    chest = find_chest(ct)
    shape = np.rint(ct.shape * ct.spacing / SPACING_MM).astype(int)

    def on_grid(array: np.ndarray, order: int = 1) -> np.ndarray:
        matrices = [interpolation_matrix(old, new, order) for old, new in zip(array.shape, shape, strict=True)]
        return resample(torch.from_numpy(array.astype(np.float32)), matrices).numpy()

    grid = ct.rescaled(on_grid(ct.array.clip(*WINDOW_HU), 3).clip(*WINDOW_HU), np.divide(ct.shape, shape))
    lumen = on_grid(consensus.array)
    inside = lumen > 0.45
    centreline = skeletonize(inside)
    near_lumen = ndimage.maximum_filter(inside, 5)

    # What the consensus leaves out is not proven background: distrust what the single pass adds inside the lungs,
    # the continuation of each tip, and any stretch of trachea that it lacks.
    doubtful = np.zeros(shape, bool)
    added = voxel_indices(on_grid(single_pass.array) > 0.3)
    doubtful[tuple(added[chest.lungs.at(grid.to_ras(added))].T)] = True
    tips = centreline & (ndimage.uniform_filter(centreline * np.float32(27), 3) < 2.5)
    doubtful = (ndimage.maximum_filter(doubtful, 3) | ndimage.maximum_filter(tips, 9)) & ~ndimage.maximum_filter(
        inside, 3
    )
    trachea = chest.trachea.with_array(ndimage.maximum_filter(chest.trachea.array, 3))
    air = voxel_indices((grid.array < -500) & ~near_lumen)
    air_points = grid.to_ras(air)
    doubtful[tuple(air[trachea.at(air_points)].T)] = True

    near_lung = chest.lungs.with_array(ndimage.maximum_filter(chest.lungs.array, 3)).at(air_points)
    other_air = air[~near_lung & ~trachea.at(air_points)]
    # Gas near the lungs (oesophagus, stomach, under the skin) is scarce beside room air, and matters more.
    in_region = chest.region.at(grid.to_ras(other_air))
    rng = np.random.default_rng(0)
    centres = {
        "centreline": voxel_indices(centreline),
        "lumen": voxel_indices(inside),
        "other air": np.concatenate([rng.choice(other_air[in_region], 6000), rng.choice(other_air, 4000)]),
        "lung": rng.choice(air[near_lung], 50_000),
        "anywhere": rng.integers(0, shape, (10_000, 3)),
    }
    thin_centreline = centreline & ~ndimage.minimum_filter(inside, 5)
    channels = np.stack([grid.array, lumen, ~doubtful, thin_centreline], dtype=np.float16)
    return Subject(torch.from_numpy(channels), centres, float(ct.spacing[0]))


def draw_patch(subject: Subject, side: int, rng: np.random.Generator, mistakes: np.ndarray | None) -> torch.Tensor:
    """A (4, side, side, side) patch whose first channel is normalised as the plans say.

    With `mistakes`, the places where the network took other air for airway, the lesson is harder: those places come
    up more often, and so do grainy scans and tracheas wider than any in the training scans.
    """
    kind = rng.choice(list(SHARES), p=list(SHARES.values()))
    centres = subject.centres[kind]
    if mistakes is not None and len(mistakes) and kind in ("other air", "anywhere") and rng.random() < 0.6:
        centres = mistakes
    widening = rng.uniform(1, 1.8) if mistakes is not None and kind == "lumen" and rng.random() < 0.6 else 1
    centre = centres[rng.integers(len(centres))] + rng.integers(-side // 3, side // 3, 3) // widening
    patch = _cut(subject, centre, side, widening, rng)
    hu = _as_another_scanner(patch[0], subject.slice_mm, rng)
    if mistakes is not None and rng.random() < (0.6 if kind == "lung" else 0.25):
        hu += _grain(side, rng)
    patch[0] = normalised(hu)
    return patch


def normalised(hu: torch.Tensor) -> torch.Tensor:
    return (hu.clamp(*WINDOW_HU) - MEAN_HU) / STD_HU


def _grain(side: int, rng: np.random.Generator) -> torch.Tensor:
    """A sharp kernel's noise: dark specks with bright rims, which thick slices draw out into what look like tubes."""
    white = rng.standard_normal((side,) * 3, np.float32)
    width = rng.uniform(0.5, 1.0)
    noise = ndimage.gaussian_filter(white, (rng.uniform(0.3, 1.6), width, width))
    noise -= rng.uniform(0.3, 1) * ndimage.gaussian_filter(noise, (0, 1.3, 1.3))
    return torch.from_numpy(noise * np.float32(rng.uniform(30, 140) / noise.std()))


def _cut(subject: Subject, centre: np.ndarray, side: int, widening: float, rng: np.random.Generator) -> torch.Tensor:
    # Interpolation blurs, so half the patches keep the grid and only mirror.
    transform = np.diag([1, rng.choice([1, -1], p=[0.8, 0.2]), rng.choice([1, -1])]) / [1, widening, widening]
    if rng.random() < 0.5:
        turn = Rotation.from_rotvec(rng.normal(0, [0.5, 0.2, 0.2])).as_matrix()
        transform = transform @ turn * np.exp(rng.uniform(-0.22, 0.3))
    offsets = np.moveaxis(np.indices((side,) * 3, np.float32), 0, -1) - side // 2
    shape = np.array(subject.channels.shape[1:])
    positions = offsets @ transform.T.astype(np.float32) + centre.clip(4, shape - 5)
    low = np.floor(positions.min(axis=(0, 1, 2))).astype(int).clip(0)
    high = np.minimum(np.ceil(positions.max(axis=(0, 1, 2))).astype(int) + 1, shape)
    block = subject.channels[:, low[0] : high[0], low[1] : high[1], low[2] : high[2]].float()
    block[0] -= MEAN_HU  # so that beyond the scan lies the zero that nnU-Net pads with
    grid = torch.from_numpy(((positions - low) / (high - low - 1) * 2 - 1)[..., ::-1].astype(np.float32))
    patch = functional.grid_sample(block[None], grid[None], align_corners=True)[0]
    patch[0] += MEAN_HU
    return patch


def _as_another_scanner(hu: torch.Tensor, slice_mm: float, rng: np.random.Generator) -> torch.Tensor:
    """Vary the kernel, dose, slice thickness and density of the lung."""
    array = hu.numpy()
    if rng.random() < 0.5:
        array = array + rng.uniform(-0.7, 1.6) * (array - ndimage.gaussian_filter(array, (0, 0.9, 0.9)))
    if rng.random() < 0.5:
        noise = ndimage.gaussian_filter(rng.standard_normal(array.shape, np.float32), rng.uniform(0.3, 0.8, 3))
        array = array + noise * (rng.uniform(0, 1) ** 2 * 130 / noise.std())
    if slice_mm < 1.5 and rng.random() < 0.2:
        thickness = rng.uniform(1.5, 3.2) / SPACING_MM[0]
        side, slices = len(array), round(len(array) / thickness)
        slabs = ndimage.gaussian_filter1d(np.eye(side), 0.3 * thickness, axis=0)
        through = interpolation_matrix(slices, side, 3) @ interpolation_matrix(side, slices, 1) @ slabs
        array = np.tensordot(through.astype(np.float32), array, 1)
    return torch.from_numpy((array * rng.uniform(0.93, 1.06) + rng.uniform(-25, 25)).astype(np.float32))
