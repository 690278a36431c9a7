"""What the CT shows along a link."""

from dataclasses import dataclass

import numpy as np

from repair.gaps.link import Link
from repair.imaging.curves import arc_lengths, cross_planes, evenly_spaced, lengths, smoothed, unit
from repair.imaging.files import AIR_HU
from repair.imaging.volume import Volume
from repair.tree.centerlines import Centerlines

CONTEXT_MM = 8
PIXEL_MM = 0.2
# The right, up and normal of the usual axial, coronal and sagittal views, one a column.
_USUAL_VIEWS = np.array(
    [[[-1, 0, 0], [0, 1, 0], [0, 0, 1]], [[-1, 0, 0], [0, 0, 1], [0, 1, 0]], [[0, 0, -1], [-1, 0, 0], [0, 1, 0]]], float
)


@dataclass(frozen=True)
class Reformat:
    """Two sheets at right angles through a link and the airway on either side, pulled straight.

    `points` is (2, across, along, 3) in RAS, the proximal side first; `gap` is the link's own stretch of `along`.
    """

    points: np.ndarray
    gap: slice

    def sample(self, ct: Volume) -> np.ndarray:
        return ct.interpolated(self.points, AIR_HU)


def airway_through(link: Link, lines: Centerlines, context_mm: float) -> np.ndarray:
    """The link, with `context_mm` of airway before and after it. Where the centreline ends, it runs straight on."""
    path = np.array(link.points)
    for _ in range(2):
        start = int(np.linalg.norm(lines.anchors - path[-1], axis=1).argmin())
        on_line = np.linalg.norm(lines.anchors[start] - path[-1]) < 0.01
        onward = lines.points[lines.walk(start, context_mm)[2:] if on_line else []]
        longer = _even(np.vstack([path, onward]), PIXEL_MM)
        heading = unit(longer[-1] - longer[-min(len(longer), int(5 / PIXEL_MM))])
        longer = np.vstack([longer, longer[-1] + context_mm * heading])
        wanted = np.append(np.arange(0, lengths(path) + context_mm, PIXEL_MM), lengths(path) + context_mm)
        path = np.column_stack([np.interp(wanted, arc_lengths(longer), axis) for axis in longer.T])[::-1]
    return path


def straighten(link: Link, lines: Centerlines, aspect: float) -> Reformat:
    """The airway on either side is shown for long enough to make each sheet `aspect` times as long as it is wide."""
    half_mm = max(3.5 + 1.5 * link.radius_mm, (link.length_mm / 2 + CONTEXT_MM) / aspect)
    context_mm = aspect * half_mm - link.length_mm / 2
    line = smoothed(_even(airway_through(link, lines, context_mm), PIXEL_MM)[None], 20)
    across = np.linspace(-half_mm, half_mm, 2 * int(half_mm / PIXEL_MM) + 1)
    # The sheets turn more gently than the line, or they would fold over at each bend.
    points = line[0] + cross_planes(smoothed(line, 150))[0].transpose(1, 0, 2)[:, None] * across[:, None, None]
    margin = round(line.shape[1] * context_mm / (2 * aspect * half_mm))
    return Reformat(points, slice(margin, line.shape[1] - margin))


def blockage(link: Link, ct: Volume) -> tuple[np.ndarray, float, float]:
    """The centre, length and mean HU of the stretch of a link that is over half way from air to its densest point."""
    path = _even(np.array(link.points), PIXEL_MM)
    hounsfield = ct.interpolated(path, AIR_HU)
    dense = hounsfield >= (hounsfield.max() + AIR_HU) / 2
    return path[dense].mean(axis=0), float(dense.mean() * link.length_mm), float(hounsfield[dense].mean())


def view_planes(points: np.ndarray) -> np.ndarray:
    """(3, 4, 4) slice-to-RAS matrices: along a link in the plane of its bend, along it at right angles, and across it.

    Each is the nearest usual view tilted, never mirrored, so the patient's right stays on the screen's left.
    """
    points = evenly_spaced(points[None], 21)[0]
    axis, centre = unit(points[-1] - points[0]), points.mean(axis=0)
    bend = np.cross(axis, points[10] - points[0])
    flat = unit(
        bend if np.linalg.norm(bend) > 0.5 else np.cross(axis, np.cross(np.eye(3)[np.abs(axis).argmin()], axis))
    )
    planes = np.tile(np.eye(4), (3, 1, 1))
    for plane, normal, origin in zip(
        planes, (flat, np.cross(axis, flat), axis), (centre, centre, points[10]), strict=True
    ):
        usual = _USUAL_VIEWS[np.abs(_USUAL_VIEWS[:, :, 2] @ normal).argmax()]
        normal = normal * np.sign(normal @ usual[:, 2])
        right = unit(usual[:, 0] - normal * (usual[:, 0] @ normal))
        up = np.cross(normal, right)
        plane[:3] = np.column_stack([right, up * np.sign(up @ usual[:, 1]), normal, origin])
    return planes


def clearest_direction(points: np.ndarray, obstacles: np.ndarray, distance_mm: float) -> np.ndarray:
    """The way to a camera that sees a link side on, past the fewest `obstacles`, from the front if it can."""
    axis, centre = unit(points[-1] - points[0]), points.mean(axis=0)
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    ways = unit(np.array([[np.sin(a), np.cos(a), rise] for a in angles for rise in (-0.6, 0, 0.6)]))
    offsets = obstacles - centre
    offsets = offsets[np.einsum("ij,ij->i", offsets, offsets) < distance_mm**2]
    depths = offsets @ ways.T
    hiding = (depths > 4) & (np.einsum("ij,ij->i", offsets, offsets)[:, None] - depths**2 < 6**2)
    return ways[(np.log1p(hiding.sum(axis=0)) + 4 * (ways @ axis) ** 2 - 0.5 * ways[:, 1]).argmin()]


def _even(path: np.ndarray, step_mm: float) -> np.ndarray:
    return evenly_spaced(path[None], int(lengths(path) / step_mm) + 2)[0]
