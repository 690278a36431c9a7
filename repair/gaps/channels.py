"""A wide airway that is narrowed looks plugged along its middle. What tells the two apart is a channel of air."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from repair.gaps.calibre import WIDE_MM
from repair.gaps.candidates import Candidates
from repair.gaps.classifier import obstruction_as
from repair.gaps.link import LABELS
from repair.gaps.routes import STATIONS
from repair.gaps.sampler import CtSampler
from repair.imaging.curves import cross_planes, evenly_spaced, lengths, smoothed
from repair.imaging.volume import Volume
from repair.imaging.voxels import Voxels
from repair.tree.centerlines import medial_paths

_CHANNEL_HU = -700  # at -600, the seam between a plug and the wall begins to pass
_STEP_MM = 0.5
_GRID = np.diag([_STEP_MM] * 3 + [1])
_BEYOND_AIR_MM = 0.3  # from the air to the wall's true edge


def through_channels(
    candidates: Candidates, probabilities: np.ndarray, joined: np.ndarray, sampler: CtSampler
) -> tuple[Candidates, np.ndarray, np.ndarray]:
    """The candidates and their probabilities, with a wide obstruction opened where air runs past it; and their radii.

    The other obstructions between the same two `joined` pieces become parenchyma, for nothing parts those.
    """
    routes, probabilities, radii = candidates.routes.copy(), probabilities.copy(), candidates.calibres.min(axis=1)
    plugged, pairs = probabilities.argmax(axis=1) == LABELS.index("obstruction"), np.sort(joined)
    wide = np.flatnonzero(plugged & (radii >= WIDE_MM))
    for index in wide[np.argsort(-probabilities[wide].max(axis=1), kind="stable")]:
        if plugged[index] and (found := _channel(sampler, routes[index], candidates.calibres[index].max())):
            routes[index], radii[index] = found
            probabilities[index] = obstruction_as("airway", probabilities[index])
            rivals = plugged & (pairs == pairs[index]).all(axis=1)
            probabilities[rivals] = obstruction_as("parenchyma", probabilities[rivals])
            plugged &= ~rivals
    return replace(candidates, routes=routes), probabilities, radii


def _channel(sampler: CtSampler, route: np.ndarray, reach: float) -> tuple[np.ndarray, float] | None:
    """The middle of the air that joins a route's ends within `reach` of it, and its least radius."""
    side = int(reach / _STEP_MM)
    axis = evenly_spaced(route[None], 2 + int(lengths(route) / _STEP_MM))
    planes = cross_planes(smoothed(axis, 30))
    offsets = _STEP_MM * (np.moveaxis(np.indices((2 * side + 1,) * 2), 0, -1) - side)
    hu = sampler.in_planes(axis, planes, offsets.reshape(-1, 2)).reshape(-1, *offsets.shape[:2])
    labels, _ = ndimage.label((hu < _CHANNEL_HU) & (np.linalg.norm(offsets, axis=-1) <= reach))
    first, last = labels[[0, -1], side, side]
    if not first or first != last:
        return None
    air = Voxels.of(Volume(labels == first, _GRID))
    # `air.depths()` would take the two open ends for walls.
    depths = ndimage.distance_transform_edt(labels == first, _STEP_MM)[*air.indices.T]
    start, stop = air.find(np.array([[0, side, side], [len(hu) - 1, side, side]]))
    onwards, path = medial_paths(air, np.zeros(len(air)), depths, np.array([stop])), [start]
    while path[-1] != stop:
        path.append(onwards[path[-1]])
    station, row, column = air.indices[path].T
    points = axis[0, station] + np.einsum("na,nax->nx", offsets[row, column], planes[0, station])
    return evenly_spaced(smoothed(points[None], 2), STATIONS)[0], float(depths[path].min()) + _BEYOND_AIR_MM
