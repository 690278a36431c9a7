"""A network can run through a plug, or along the seam between it and the wall. No link would then show the plug."""

import numpy as np

from repair.imaging.volume import Volume
from repair.imaging.voxels import FACES, Voxels, components

TISSUE_HU = -300  # blur alone takes an open twig past -400
POCKET_MM3 = 12  # less air than this belongs to the plug around it
LARGEST_MM3 = 100  # more tissue than this is no slip, but a tracheal tube or a model that marks walls


def cut_at_plugs(ct: Volume, mask: Voxels) -> Voxels:
    """The mask, less each clump of tissue that is all that joins the air on its two sides."""
    aerated = ct.array[tuple(mask.indices.T)] < TISSUE_HU
    edges = np.column_stack(mask.edges(FACES))

    def parts(kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        labels = components(len(mask), *edges[kinds[edges[:, 0]] == kinds[edges[:, 1]]].T)
        return labels, np.bincount(labels)[labels] * mask.grid.voxel_mm3

    aerated &= parts(aerated)[1] >= POCKET_MM3
    labels, volumes = parts(aerated)
    sides = np.unique(np.sort(labels[edges[np.not_equal(*aerated[edges].T)]]), axis=0)
    joining = np.bincount(sides.ravel(), minlength=len(mask))[labels] > 1
    return mask.subset(aerated | ~joining | (volumes > LARGEST_MM3))
