"""The classifier sees one link at a time. Among many false fragments, some will pass for airway by chance."""

import numpy as np

from repair.gaps.link import LABELS

USUAL_STRAYS = 20  # up to this many false fragments, the classifier's odds stand as they are
STRAY_MM3 = 20  # each such volume makes a fragment e times less likely to be false
_PARENCHYMA = LABELS.index("parenchyma")


def among_strays(probabilities: np.ndarray, joined: np.ndarray, volumes_mm3: np.ndarray) -> np.ndarray:
    """(n, 3) `probabilities`, with the odds of parenchyma raised in proportion to the mask's false fragments.

    `joined` (n, 2) are each candidate's pieces, and index `volumes_mm3`. A piece is as likely to be false as its best
    candidate is, so a mask that is only broken in many places has no strays.
    """
    falseness = np.isin(np.arange(len(volumes_mm3)), joined).astype(float)
    np.minimum.at(falseness, joined, probabilities[:, [_PARENCHYMA]])
    raised = probabilities.copy()
    rarity = np.exp(-volumes_mm3[joined].min(axis=1) / STRAY_MM3)
    raised[:, _PARENCHYMA] *= np.maximum(falseness.sum() / USUAL_STRAYS * rarity, 1)
    return raised / raised.sum(axis=1, keepdims=True)
