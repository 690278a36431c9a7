"""Taking out of a tree what only depends on how the patient lay and how large they are."""

import numpy as np

from repair.errors import InputError
from repair.treespace import Tree, frechet_mean
from repair.treespace.encoding import curves_of

_ROUNDS = 3
_MOST_STRETCH = 3  # of one axis against another


def mapped(tree: Tree, matrix: np.ndarray) -> Tree:
    return tree.with_vectors((tree.vectors.reshape(-1, 3) @ matrix.T).reshape(tree.vectors.shape))


def registration(tree: Tree, target: Tree) -> np.ndarray:
    """The rotation and scaling, along any three axes, that brings the landmarks of shared edges closest.

    Together those are all the linear maps that do not mirror, so the least squares need no iteration.
    """
    return _fit(curves_of(tree), curves_of(target))


def register_all(trees: list[Tree]) -> tuple[list[Tree], Tree]:
    """The trees registered to their own Fréchet mean, and that mean. They keep their average size and heading."""
    curves, mean = [curves_of(tree) for tree in trees], trees[0]
    for _ in range(_ROUNDS):
        target = curves_of(mean)
        matrices = np.array([_fit(own, target) for own in curves])
        matrices = np.linalg.inv(matrices).mean(axis=0) @ matrices
        registered = [mapped(tree, matrix) for tree, matrix in zip(trees, matrices, strict=True)]
        mean = frechet_mean(registered)
    # The last word is the stored mean's, as it will be for a tree that is placed later.
    target = curves_of(mean)
    return [mapped(tree, _fit(own, target)) for tree, own in zip(trees, curves, strict=True)], mean


def plausible(matrix: np.ndarray) -> np.ndarray:
    if np.linalg.det(matrix) <= 0 or np.linalg.cond(matrix) > _MOST_STRETCH:
        raise InputError("it would have to be mirrored or flattened to fit the atlas; check its labels and orientation")
    return matrix


def _fit(curves: dict, target: dict) -> np.ndarray:
    shared = [edge for edge in curves if edge in target]
    ours, theirs = (np.concatenate([side[edge][1:] for edge in shared]) for side in (curves, target))
    return np.linalg.lstsq(ours, theirs)[0].T
