"""Other acquisitions of one chest. Each takes a CT in LPS and gives another: in the same place, or the same array."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from repair.imaging.chest import find_chest
from repair.imaging.files import AIR_HU
from repair.imaging.volume import Volume, bounding_box, voxel_indices
from repair.phantom import Tube, paint


def tilted(ct: Volume, degrees: float, order: int = 3) -> Volume:
    """A tilted gantry shears the grid: each slice starts further back than the one below."""
    rows = np.tan(np.radians(degrees)) * ct.spacing[0] / ct.spacing[1]
    extra = int(rows * len(ct.array)) + 1
    matrix = np.array([[1, 0, 0, 0], [rows, 1, 0, -extra], [0, 0, 1, 0]])
    return _resampled(ct, matrix, np.add(ct.shape, [0, extra, 0]), order)


def oblique(ct: Volume) -> Volume:
    turn = Rotation.from_rotvec([0.2, 0.1, -0.15]).as_matrix() * ct.spacing / ct.spacing[:, None]
    shape = np.add(ct.shape, 60)
    return _resampled(ct, np.column_stack([turn, np.divide(ct.shape, 2) - turn @ shape / 2]), shape)


def _resampled(ct: Volume, matrix: np.ndarray, shape: np.ndarray, order: int = 3) -> Volume:
    """`matrix` takes the new indices to the old, and `order` is the spline's."""
    array = ndimage.affine_transform(ct.array, matrix, 0, tuple(shape), order=order, cval=AIR_HU).clip(AIR_HU)
    return Volume(array, ct.affine @ np.vstack([matrix[::-1][:, [2, 1, 0, 3]], [0, 0, 0, 1]]))


def rounded_cosines(ct: Volume) -> Volume:
    affine = ct.affine.copy()
    affine[:3, :3] = (np.eye(3) + 2e-4 * np.tri(3, k=-1)) @ affine[:3, :3]
    return Volume(ct.array, affine)


def turned(ct: Volume) -> Volume:
    """The same voxels under an oblique header."""
    affine = ct.affine.copy()
    affine[:3, :3] = Rotation.from_rotvec([0.2, 0.1, -0.15]).as_matrix() @ affine[:3, :3]
    return Volume(ct.array, affine)


def neck_to_pelvis(ct: Volume) -> Volume:
    """The end slices run on, by 80 mm of neck and 330 mm of an abdomen with loops of gas."""
    below, above = (round(mm / ct.spacing[0]) for mm in (330, 80))
    array = np.pad(ct.array, ((below, above), (0, 0), (0, 0)), "edge")
    array[:below] = np.where(ndimage.binary_fill_holes(array[0] > -400) & (array[0] < -200), 30, array[0])
    longer = Volume(array, ct.crop(np.s_[-below:0, 0:1, 0:1]).affine)
    rng, middle = np.random.default_rng(0), longer.to_ras(np.array([below / 2, *np.divide(ct.shape[1:], 2)]))
    for start in middle + rng.uniform(-1, 1, (25, 3)) * [80, 30, 120]:
        paint(longer, Tube(start, start + rng.normal(0, 20, 3), rng.uniform(4, 16)), -1000)
    return longer


def tight(ct: Volume) -> Volume:
    """The field of view cuts 8 mm into the lungs on every side."""
    lungs = find_chest(ct).lungs
    corners = [[side.start, side.stop] for side in bounding_box(lungs.array)]
    low, high = ct.to_index(lungs.to_ras(np.transpose(corners))) + np.outer([1, -1], 8 / ct.spacing)
    return ct.crop((slice(0, len(ct.array)), *map(slice, low[1:].astype(int), high[1:].astype(int))))


def thick_slices(ct: Volume, millimetres: float) -> Volume:
    """Each is the mean of the slices that it covers."""
    factor, old = millimetres / ct.spacing[0], np.arange(len(ct.array))
    edges = factor * np.arange(int(len(old) / factor))[:, None]
    shares = (np.minimum(edges + factor, old + 1) - np.maximum(edges, old)).clip(0) / factor
    hu = np.tensordot(shares.astype(np.float32), ct.array, 1)
    return ct.rescaled(np.rint(hu).astype(np.int16), np.array([factor, 1, 1]))


def heart_only(ct: Volume, view_mm: float = 1000) -> Volume:
    """From 130 mm below the carina to 22 mm above it, about the least that is accepted, in a round field of view."""
    carina = find_chest(ct).fork.mean(axis=0)
    low, high = ct.nearest_index(carina + np.outer([-130, 22], [0, 0, 1]))[:, 0]
    offsets = ct.to_ras(np.moveaxis(np.indices((1, *ct.shape[1:])), 0, -1)) - carina - [-20, 25, 0]
    in_view = np.linalg.norm(offsets[..., :2], axis=-1) < view_mm / 2
    return ct.with_array(np.where(in_view, ct.array, np.int16(AIR_HU))).crop(
        (slice(low, high), *bounding_box(in_view)[1:])
    )


def as_child(ct: Volume, size: float) -> Volume:
    """A smaller chest, which the scanner blurs as much as it did the adult's, with new grain."""
    small = ct.magnified(size)
    hu = ndimage.gaussian_filter(ct.array, np.sqrt(1 - size**2) * 0.4 / small.spacing, output=np.float32)
    grain = ndimage.gaussian_filter(
        np.random.default_rng(0).standard_normal(ct.shape, np.float32), 0.35 / small.spacing
    )
    return small.with_array((hu + 25 * grain / grain.std()).clip(AIR_HU).astype(np.int16))


def right_lung_only(ct: Volume) -> Volume:
    chest = find_chest(ct)
    left = int(ct.to_index(chest.trachea.to_ras(voxel_indices(chest.trachea.array)))[:, 2].mean() + 20 / ct.spacing[2])
    inside = chest.region.resampled_like(ct).array & (np.arange(ct.shape[2]) > left)
    return ct.with_array(np.where(inside, np.maximum(ct.array, 20), ct.array))


def intubated(ct: Volume) -> Volume:
    """A tube of 8 mm bore ends 30 mm above the carina."""
    trachea = find_chest(ct).trachea
    points = trachea.to_ras(voxel_indices(trachea.array))
    heights = np.arange(points[:, 2].min() + 30, points[:, 2].max(), 8)
    axis = [points[np.abs(points[:, 2] - height) < 4].mean(axis=0) for height in heights]
    axis.append(axis[-1] + [0, 0, 60])
    change = ct.with_array(np.zeros(ct.shape, np.float32))
    for radius, value, overrun in ((5.4, 1, 0), (4, 0, 6)):
        for start, end in zip([axis[0] - [0, 0, overrun], *axis[1:]], axis[1:], strict=False):
            paint(change, Tube(start, end, radius), value)
    share = ndimage.gaussian_filter(change.array, 0.5 / ct.spacing)
    return ct.with_array((ct.array + share * np.maximum(200 - ct.array, 0)).astype(np.int16))


VARIANTS: dict[str, Callable[[Volume], Volume]] = {
    "cosines rounded": rounded_cosines,
    "oblique header": turned,
    "neck to pelvis": neck_to_pelvis,
    "tight field of view": tight,
    "right lung only": right_lung_only,
    "tracheal tube": intubated,
    "gantry tilted by 15°, resampled": lambda ct: tilted(ct, 15),
    "oblique, resampled": oblique,
}
