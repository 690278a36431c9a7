"""Which of many balls a point lies in."""

import numpy as np
from scipy.spatial import KDTree


def best_balls(centres: np.ndarray, radii: np.ndarray, points: np.ndarray, inside_only: bool = False) -> np.ndarray:
    """For each point, the ball that holds it best: by power distance, so a small ball takes none of a large one's.

    With `inside_only`, a point that no ball holds gets the number of balls.

    >>> best_balls(np.array([[0, 0, 0], [5, 0, 0]]), np.array([4, 1]), np.array([[3.5, 0, 0], [9, 0, 0]]), True)
    array([0, 2])
    """
    # Lifted into a fourth dimension by how much smaller they are, balls of any radius become balls of the largest.
    lifted = KDTree(np.column_stack([centres, np.sqrt((radii**2).max() - radii**2)]))
    bound, workers = radii.max() if inside_only else np.inf, -1 if len(points) > 20_000 else 1
    return lifted.query(np.pad(points, ((0, 0), (0, 1))), distance_upper_bound=bound, workers=workers)[1]
