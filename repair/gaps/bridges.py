"""The voxels of the tube that a link draws."""

import numpy as np

from repair.gaps.link import Link
from repair.gaps.pieces import Pieces
from repair.imaging.balls import best_balls
from repair.imaging.curves import arc_lengths
from repair.imaging.volume import LPS
from repair.imaging.voxels import FACES, face_steps


def bridge(link: Link, pieces: Pieces) -> np.ndarray:
    """The (n, 3) voxels of a link's tube: face-connected however thin, and clear of third pieces."""
    own_grid, points = pieces.voxels.grid, np.array(link.points)
    grid = own_grid.oriented(LPS)  # so that the file's axis order cannot change which way a diagonal step goes
    radii = np.array(link.radii_mm or [link.radius_mm] * len(points))
    arc = arc_lengths(points)
    along = np.linspace(0, arc[-1], int(4 * arc[-1] / grid.spacing.min()) + 2)
    *path, widths = (np.interp(along, arc, column) for column in (*points.T, radii))
    centres = np.column_stack(path)
    steps = np.rint(grid.to_index(centres)).astype(int)
    spine = np.concatenate([steps, face_steps(steps[:-1], steps[1:])])

    reach = np.ceil(widths.max() / grid.spacing).astype(int)
    low, high = spine.min(axis=0) - reach, spine.max(axis=0) + reach + 1
    box = np.indices(high - low).reshape(3, -1).T + low
    chosen = np.concatenate([spine, box[best_balls(centres, widths, grid.to_ras(box), True) < len(centres)]])
    chosen = np.rint(own_grid.to_index(grid.to_ras(chosen))).astype(int)
    touched = pieces.of(pieces.voxels.find(chosen[:, None] + np.vstack([FACES, -FACES, [0, 0, 0]])))
    clear = (np.isin(touched, [-1, *pieces.at(points[[0, -1]])]) | pieces.specks[touched]).all(axis=1)
    clear[: len(spine)] = True
    return chosen[clear].clip(0, np.subtract(own_grid.shape, 1))
