"""Augmented patches for the segmentation network.

Most are shrunk and blurred again. The labelled airways then become as faint as those that no teacher found, in real
tissue and with their own vessels, while the unlabelled ones sink below the resolution.
"""

import numpy as np
from numba import njit
from scipy import ndimage
from scipy.spatial.transform import Rotation

from repair.imaging.curves import unit
from repair.imaging.morphology import dilated, eroded
from repair.imaging.volume import Volume
from repair.segment.resample import interpolation_matrix
from repair.train import scanners
from repair.tree.centerlines import Centerlines, worth_keeping
from training import disease
from training.labels import FAINTEST_WALL_HU, Subject
from training.model_folder import MEAN_HU, SPACING_MM, STD_HU, WINDOW_HU
from training.twigs import with_twigs
from training.walls import tangents, wall_contrast

# Where patches are centred, and how often.
SHARES = {"centreline": 0.51, "trunk": 0.19, "other air": 0.04, "lung": 0.18, "mistake": 0.08}
THINNEST_MM = 0.68  # the network then draws about 0.85, at which a tube stays joined by faces on a scan's grid
_AXIS_MM = 0.47  # a voxel this near the centreline is part of it
_DOUBT = 0.7  # wholly ignored, the network's own false specks would multiply from round to round
_ADRIFT = 5  # the weight of background far from any airway: a guess is worth more at a tip than there
# On thick slices a guess is more often wrong. For thin and for thick ones: the wall that a twig must show, in HU; the
# weight for its axis then; and the weight against an axis without one.
_DEMANDS = (FAINTEST_WALL_HU, 1, 0.4), (1.6 * FAINTEST_WALL_HU, 0.2, 7)
_FADED = 0.4  # the weight against the rest of such a twig
_GRID = np.diag([*SPACING_MM[::-1], 1])
_NEARBY = np.argwhere(np.linalg.norm((np.indices((7, 5, 5)).T - [3, 2, 2]) / [1.4, 1, 1], axis=-1).T < 2.5) - [3, 2, 2]


def draw_patch(subject: Subject, side: int, rng: np.random.Generator) -> np.ndarray:
    """(4, side, side, side): the CT normalised as the plans say, lumen, that label's weight, and thin centreline."""
    kind = str(rng.choice(list(SHARES), p=list(SHARES.values())))
    centres = subject.centres[kind if len(subject.centres[kind]) else "lung"]
    shrink = rng.uniform(1.1, 1.9) if rng.random() < {"trunk": 0.3, "other air": 0}.get(kind, 0.6) else 1
    matrix = shrink * _turn(kind, subject.slice_mm, shrink, rng)
    centre = np.rint(centres[rng.integers(len(centres))] + rng.integers(-side // 3, side // 3, 3) @ matrix.T)
    offset = centre - matrix @ np.full(3, side // 2)

    hu, lumen, trust = _cut(subject.ct.array, subject.lumen, subject.doubtful, matrix.astype(float), offset, side)
    indices = (subject.ct.to_index(subject.lines.points) - offset) @ np.linalg.inv(matrix).T
    points = Volume(hu, _GRID).to_ras(indices)
    inside = np.all((indices > -1) & (indices < side), axis=1)
    hollow = kind == "lung" and rng.random() < 0.35
    if hollow:
        hu, lumen[:], trust[:], inside[:] = disease.cavity(hu, rng), 0, 1, False
    lines = Centerlines(points, points, subject.lines.parents, subject.lines.radii / shrink).subset(inside)
    if kind in ("centreline", "lung") and not hollow and rng.random() < 0.6:
        blur_mm = np.array([max(0.42 * subject.slice_mm, 0.4), *[rng.uniform(0.25, 0.65)] * 2]) / shrink
        hu, lumen, lines = with_twigs(Volume(hu, _GRID), lumen, lines, blur_mm, rng)

    hu, mucus = _blocked(_diseased(hu, lumen, lines, rng), lumen, lines, rng)
    hu = disease.with_streaks(hu, rng) if rng.random() < (0.45 if kind == "trunk" else 0.04) else hu
    clean, hu, slice_mm = _rescanned(hu, subject.slice_mm / shrink, shrink, rng)

    centreline = np.zeros_like(hu)
    if len(lines.points):
        faintest, for_axis, against_axis = _DEMANDS[int(slice_mm > 1.5)]
        visible = _visible(Volume(clean, _GRID), lines, max(faintest, 0.8 * float((hu - clean).std())))
        seen, unseen = (_tube_distances(lines, chosen, hu.shape, slice_mm) for chosen in (visible, ~visible))
        faded = (unseen < 2.2) & (unseen < seen) & (seen > THINNEST_MM)
        lumen = np.maximum(lumen, np.clip(0.5 + (THINNEST_MM - seen) / 0.5, 0, 1))
        lumen[faded] = 0
        trust = np.where(faded, np.where(unseen < _AXIS_MM, against_axis, _FADED), np.maximum(trust, seen < 1.6))
        centreline = for_axis * (seen < _AXIS_MM) * ~eroded(lumen > 0.45, 2) * (mucus < 0.3)
    trust = np.where(dilated((lumen > 0.1) | (trust < 1), 4), trust, _ADRIFT)
    image = (hu.clip(*WINDOW_HU) - MEAN_HU) / STD_HU
    return np.stack([image, lumen * (mucus < 0.6), trust, centreline], dtype=np.float32)


@njit(cache=True, fastmath=True)
def _cut(
    hu: np.ndarray, lumen: np.ndarray, doubtful: np.ndarray, matrix: np.ndarray, offset: np.ndarray, side: int
) -> np.ndarray:
    """HU, lumen and trust, trilinear. SciPy takes a tenth of a training step over this."""
    patch = np.zeros((3, side, side, side), np.float32)
    for place in np.ndindex(side, side, side):
        z = matrix[0, 0] * place[0] + matrix[0, 1] * place[1] + matrix[0, 2] * place[2] + offset[0]
        y = matrix[1, 0] * place[0] + matrix[1, 1] * place[1] + matrix[1, 2] * place[2] + offset[1]
        x = matrix[2, 0] * place[0] + matrix[2, 1] * place[1] + matrix[2, 2] * place[2] + offset[2]
        value, share, trust = float(MEAN_HU), 0.0, 1.0  # beyond the scan lies what nnU-Net pads with
        if 0 <= z < hu.shape[0] - 1 and 0 <= y < hu.shape[1] - 1 and 0 <= x < hu.shape[2] - 1:
            value, trust = 0.0, 1.0 - _DOUBT * doubtful[int(z + 0.5), int(y + 0.5), int(x + 0.5)]
            for corner in range(8):
                k, j, i = int(z) + corner // 4, int(y) + corner // 2 % 2, int(x) + corner % 2
                weight = (1 - abs(z - k)) * (1 - abs(y - j)) * (1 - abs(x - i))
                value += weight * hu[k, j, i]
                share += weight * lumen[k, j, i] / 255
        patch[0][place], patch[1][place], patch[2][place] = value, share, trust
    return patch


def _turn(kind: str, slice_mm: float, shrink: float, rng: np.random.Generator) -> np.ndarray:
    """Interpolation blurs, so many patches at full size keep the grid and only mirror."""
    matrix = np.diag([rng.choice([1, -1]) if kind == "centreline" else 1, rng.choice([1, -1]), rng.choice([1, -1])])
    if kind == "trunk" and shrink == 1 and rng.random() < 0.7:  # tracheas wider than any in the training scans
        matrix = matrix / np.array([1, *rng.uniform(1, 1.55) * rng.uniform(0.85, 1.15, 2)])
    if shrink > 1 or rng.random() < 0.4:
        tilt = 1.0 if kind == "centreline" and slice_mm < 1.5 else 0.15
        matrix = matrix @ Rotation.from_rotvec(rng.normal(0, [1, tilt, tilt])).as_matrix()
        matrix = matrix * np.exp(rng.normal(0, 0.07, 3))  # six trees are few enough to learn by heart
    return matrix


def _diseased(hu: np.ndarray, lumen: np.ndarray, lines: Centerlines, rng: np.random.Generator) -> np.ndarray:
    """Holes come most often in dense lung, where they look most like bronchograms."""
    dense, holes, septa = rng.random(3) < [0.24, 0.1, 0.16]
    holes |= dense and rng.random() < 0.7
    if not (dense or holes or septa):
        return hu
    lumen = np.maximum(lumen, _tube_distances(lines, lines.radii > 0, hu.shape, 1) < THINNEST_MM)
    spared = ndimage.gaussian_filter(ndimage.maximum_filter(lumen, 5), 0.7, truncate=2)
    hu = disease.with_dense_lung(hu, lumen, rng) if dense else hu
    hu = disease.with_emphysema(hu, spared, rng) if holes else hu
    return disease.with_septa(hu, spared, rng) if septa else hu


def _blocked(
    hu: np.ndarray, lumen: np.ndarray, lines: Centerlines, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The patch, perhaps with something in an airway, and the share of each voxel that is then no longer lumen."""
    filled, chance = np.zeros_like(hu), rng.random()
    if len(lines.radii) and lines.radii.max() > 3.5 and chance < 0.5:
        wide = lines.points[lines.radii > 0.75 * lines.radii.max(), ::-1] / SPACING_MM
        point, radius = wide.mean(axis=0), lines.radii.max() / SPACING_MM[1]
        along = np.linalg.svd(wide - point)[2][0]
        if radius > 7.5 and chance < 0.35:
            return disease.with_tube(hu, lumen, point + rng.normal(0, 1.5, 3), along, rng), filled
        width = radius * rng.uniform(0.7, 2)
        behind = unit(np.cross(along, rng.normal(size=3))) * (width + radius * rng.uniform(-0.2, 0.6))
        filled = disease.dent(lumen, point + behind, along, width)
    elif len(lines.radii) and 0.72 < chance <= 0.92:
        filled = disease.narrowing(lumen, rng)
    elif len(lines.radii) and chance > 0.92:
        chosen = rng.integers(len(lines.radii))
        point, radius = lines.points[chosen, ::-1] / SPACING_MM, lines.radii[chosen] / SPACING_MM[1]
        filled = disease.plug(lumen, point, radius + rng.uniform(2, 6))
    return hu + filled * np.maximum(rng.uniform(-100, 60) - hu, 0), filled


def _rescanned(
    hu: np.ndarray, slice_mm: float, shrink: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float]:
    """The patch from another scanner, without and with its noise, and that scanner's slice thickness."""
    if shrink > 1:  # shrinking took away this share of the scanner's own blur
        blur = np.sqrt(1 - shrink**-2) * rng.uniform(0.35, 0.85) * np.array([rng.uniform(0.8, 1.3), 1, 1])
        hu = ndimage.gaussian_filter(hu, blur, truncate=3)
    sharp = rng.random() < 0.45
    if sharp or rng.random() < 0.2:
        hu = scanners.sharpened(hu, rng.uniform(0.3, 2.5) if sharp else rng.uniform(-0.6, 0))
    hu = hu * np.float32(rng.uniform(0.95, 1.05)) + np.float32(rng.uniform(-25, 25))
    deviation = 15 + 125 * rng.random() ** 1.5 if sharp else 30 * (1 - 1 / shrink) + 50 * rng.random() ** 4
    both = np.stack([hu, hu + scanners.noise(hu.shape, deviation, sharp, rng)])
    if slice_mm < 1.5 and rng.random() < (0.4 if sharp else 0.22):
        slice_mm = rng.uniform(1.5, 3.0)
        thick = scanners.slabs(len(hu), slice_mm / SPACING_MM[0])
        through = interpolation_matrix(len(thick), len(hu), 3) @ thick
        both = (through @ both.reshape(2, len(hu), -1)).reshape(both.shape)
    return both[0], both[1], max(slice_mm, 1.0)


def _visible(ct: Volume, lines: Centerlines, faintest: float) -> np.ndarray:
    """The network is to leave a twig that blur has wiped out; it could only learn to guess."""
    contrast = wall_contrast(ct, lines.points, tangents(lines), lines.radii)
    gains = np.where(lines.radii > 1.3, 1, np.clip(contrast / faintest - 1, -1, 1))
    return worth_keeping(lines, gains) | (lines.radii > 1.3)


def _tube_distances(lines: Centerlines, chosen: np.ndarray, shape: tuple[int, ...], slice_mm: float) -> np.ndarray:
    """Millimetres to the chosen centreline, out to a few. Thick slices stretch a tube, so that no slice misses it."""
    linked = chosen & (lines.parents >= 0)
    middles = (lines.points[linked] + lines.points[lines.parents[linked]]) / 2
    centres = np.concatenate([lines.points[chosen], middles])[:, ::-1] / SPACING_MM
    voxels = np.rint(centres).astype(int)[:, None] + _NEARBY
    scale = SPACING_MM / [max(1, 0.5 * slice_mm / THINNEST_MM), 1, 1]
    within = np.all((voxels >= 0) & (voxels < shape), axis=-1)
    apart = np.linalg.norm((voxels - centres[:, None])[within] * scale, axis=-1).astype(np.float32)
    distances = np.full(np.prod(shape), np.inf, np.float32)
    np.minimum.at(distances, np.ravel_multi_index(tuple(voxels[within].T), shape), apart)
    return distances.reshape(shape)
