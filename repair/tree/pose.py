"""How a tree lies, judged without labels. A bent spine or an awkward posture turns both lungs together."""

import numpy as np
from scipy.spatial.transform import Rotation

from repair.imaging.curves import unit
from repair.tree.airway_tree import AirwayTree
from repair.tree.carina import Division, main_length

# From a usual tree's carina: up the trachea, and to the middles of the right and the left lung's wide airways.
_USUAL_WAYS = unit(np.array([[-0.06, 0.23, 0.96], [20.5, -3.1, -29.8], [-30.4, -5.9, -30.6]]))
_TRACHEA_POINTS, _TRACHEA_WEIGHT = 50, 0.4  # its heading varies the most, and says less the less of it was scanned
_USUAL_LEFT_MAIN_MM, _SIZES = 54, (0.4, 1.3)
_LEANS_DEGREES = 25, -25  # one lung does not show how the chest lies


def likely_poses(tree: AirwayTree, division: Division) -> list[np.ndarray]:
    """Matrices that may take row vectors in this tree to a usual one's. Disease can mislead this, so they are tried."""
    carina, tops = division.carina, division.tops
    if not all(tops.values()):
        return [Rotation.from_euler("y", lean, degrees=True).as_matrix() for lean in _LEANS_DEGREES]
    trachea = np.sort(tree.route(0, carina))[-_TRACHEA_POINTS:]
    bulk = tree.steps_mm * tree.radii**3
    lungs = [tree.points_from(tops[side][0]) for side in "RL"]
    places = [tree.points[trachea[0]], *(np.average(tree.points[lung], 0, bulk[lung]) for lung in lungs)]
    weights = [_TRACHEA_WEIGHT * len(trachea) / _TRACHEA_POINTS, 1, 1]
    turn = Rotation.align_vectors(unit(places - tree.points[carina]), _USUAL_WAYS, weights)[0]
    return [turn.as_matrix() / np.clip(main_length(tree, tops["L"][0]) / _USUAL_LEFT_MAIN_MM, *_SIZES)]
