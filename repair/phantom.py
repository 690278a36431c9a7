"""A generated chest CT with a known airway tree, for the demo and the tests. It is no patient and no population."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from repair.imaging.curves import unit
from repair.imaging.volume import Volume

_SPACING = np.array([0.8, 0.8, 1.0])
_SIZE = np.array([320, 220, 230])
_LUNG_CENTRES = np.array([[58.0, 0, -25], [-60.0, 0, -25]])
_LUNG_AXES = np.array([48.0, 62, 92])


@dataclass(frozen=True)
class Tube:
    start: np.ndarray
    end: np.ndarray
    radius: float


@dataclass(frozen=True)
class Phantom:
    """`lumen` is the true airway mask, without the mucus of `plug`. `tubes` begin with the trachea."""

    ct: Volume
    lumen: Volume
    tubes: list[Tube]
    plug: Tube


def make_phantom(seed: int = 0) -> Phantom:
    """The carina is at the origin. As in a person, the left main bronchus is the longer one."""
    rng = np.random.default_rng(seed)
    affine = np.diag([*(_SPACING * [-1, -1, 1]), 1.0])
    affine[:3, 3] = [128, 88, -130]
    ct = Volume(np.full(_SIZE[::-1], -1000, np.float32), affine)
    z, y, x = np.ix_(*(affine[axis, 3] + affine[axis, axis] * np.arange(_SIZE[axis]) for axis in (2, 1, 0)))
    ct.array[:, ((x / 124) ** 2 + (y / 82) ** 2 < 1)[0]] = 30
    lungs = np.zeros(ct.shape, bool)
    for centre in _LUNG_CENTRES:
        lungs |= (
            sum(((line - at) / half) ** 2 for line, at, half in zip((x, y, z), centre, _LUNG_AXES, strict=True)) < 1
        )
    ct.array[lungs] = -870

    tubes = _airway_tree(rng)
    for tube in tubes[3:]:  # each bronchus has its artery
        beside = unit(np.cross(tube.end - tube.start, [0.3, 1, 0.2])) * (2 * tube.radius + 1.2)
        paint(ct, Tube(tube.start + beside, tube.end + beside, tube.radius), 40)
    for start in rng.permutation(ct.to_ras(np.argwhere(lungs[::4, ::4, ::4]) * 4))[:900]:
        paint(ct, Tube(start, start + rng.normal(0, 6, 3), rng.uniform(0.4, 0.9)), -100)
    for tube in tubes:
        paint(ct, Tube(tube.start, tube.end, tube.radius + 0.75 + 0.15 * tube.radius), 0)
    lumen = ct.with_array(np.zeros(ct.shape, bool))
    for tube in tubes:
        paint(lumen, tube, True)

    blocked = max(
        (tube for tube in tubes if 2 < tube.radius < 2.5), key=lambda tube: np.linalg.norm(tube.end - tube.start)
    )
    along = blocked.end - blocked.start
    plug = Tube(blocked.start + 0.42 * along, blocked.start + 0.58 * along, blocked.radius + 0.3)
    paint(lumen, plug, False)
    ct.array[lumen.array] = -1000
    blurred = ndimage.gaussian_filter(ct.array, 0.55 / ct.spacing, truncate=3)
    blurred += 18 * rng.standard_normal(ct.shape, np.float32)
    return Phantom(ct.with_array(blurred.clip(-1024).astype(np.int16)), lumen, tubes, plug)


def paint(volume: Volume, tube: Tube, value: float) -> None:
    """Set the voxels within the tube's radius of its axis."""
    ends, reach = volume.to_index(np.array([tube.start, tube.end])), tube.radius / volume.spacing + 1
    low, high = (np.clip(edge, 0, volume.shape).astype(int) for edge in (ends.min(0) - reach, ends.max(0) + reach + 1))
    offsets = volume.to_ras(np.moveaxis(np.indices(high - low), 0, -1) + low) - tube.start
    axis = tube.end - tube.start
    nearest = np.clip(offsets @ axis / (axis @ axis), 0, 1)[..., None] * axis
    volume.array[tuple(map(slice, low, high))][np.linalg.norm(offsets - nearest, axis=-1) <= tube.radius] = value


def _airway_tree(rng: np.random.Generator) -> list[Tube]:
    """Each branch heads for the middle of its share of the lung, and its children halve that share."""
    carina = np.zeros(3)
    hila = np.array([[22.0, -2, -20], [-32.0, 2, -26]])
    tubes = [Tube(np.array([0.0, 12, 105]), carina, 8.0), Tube(carina, hila[0], 6.0), Tube(carina, hila[1], 5.3)]
    growing = []
    for bronchus, centre in zip(tubes[1:], _LUNG_CENTRES, strict=True):
        ball = rng.uniform(-1, 1, (1500, 3))
        growing.append((bronchus, centre + 0.95 * _LUNG_AXES * ball[np.linalg.norm(ball, axis=1) < 1]))
    for parent, territory in growing:
        bearings = unit(territory - parent.end)
        bearings -= bearings.mean(axis=0)
        side = bearings @ np.linalg.eigh(bearings.T @ bearings)[1][:, -1] > 0
        for share in (territory[side], territory[~side]):
            end = parent.end + 0.45 * (share.mean(axis=0) - parent.end)
            tubes.append(Tube(parent.end, end, 0.72 * parent.radius))
            if tubes[-1].radius > 1.3:
                growing.append((tubes[-1], share))
    return tubes
