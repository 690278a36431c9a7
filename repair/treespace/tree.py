"""A point of Billera-Holmes-Vogtmann tree space, a path in it, and trees packed for the compiled code."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

MAX_LEAVES = 63
Edge = frozenset[str]


class Tree:
    """A rooted tree: a vector for each edge, and each edge named by the leaves below it. A number is a 1-vector.

    >>> Tree({frozenset("ab"): 2.0, frozenset("a"): 1.0, frozenset("b"): 1.0, frozenset("c"): 4.0}).leaves
    ('a', 'b', 'c')
    """

    def __init__(self, edges: Mapping[Edge, ArrayLike]) -> None:
        self.leaves = tuple(sorted(set[str]().union(*edges)))
        if not 0 < len(self.leaves) <= MAX_LEAVES or not all(edges):
            raise ValueError(f"expected 1 to {MAX_LEAVES} leaves and some below every edge, got {len(self.leaves)}")
        vectors = [np.ravel(vector) for vector in edges.values()]
        if len(sizes := {len(vector) for vector in vectors}) > 1:
            raise ValueError(f"expected vectors of one size, got sizes {sorted(sizes)}")
        bits = {leaf: 1 << place for place, leaf in enumerate(self.leaves)}
        masks = [sum(bits[leaf] for leaf in edge) for edge in edges]
        table = np.array(vectors, float)
        if not np.isfinite(table).all():
            raise ValueError("expected finite vectors")
        # An inner edge of no length is no edge.
        real = np.logical_or(table.any(axis=1), [len(edge) == 1 for edge in edges])
        kept = sorted(np.flatnonzero(real).tolist(), key=masks.__getitem__)
        names = list(edges)
        for first, second in combinations(kept, 2):
            if masks[first] & masks[second] not in (0, masks[first]):
                raise ValueError(
                    f"expected nested or disjoint edges, got {sorted(names[first])} and {sorted(names[second])}"
                )
        self.masks, self.vectors = np.array([masks[index] for index in kept], np.int64), table[kept]
        self.vectors.flags.writeable = False
        self.edges = {frozenset(names[index]): vector for index, vector in zip(kept, self.vectors, strict=True)}

    @classmethod
    def from_masks(cls, leaves: Sequence[str], masks: np.ndarray, vectors: np.ndarray) -> Tree:
        """Bit `i` of a mask stands for `leaves[i]`. A leaf with no edge gets one of no length."""
        edges = {frozenset([leaf]): np.zeros(vectors.shape[1]) for leaf in leaves}
        for mask, vector in zip(masks.tolist(), vectors, strict=True):
            edges[frozenset(leaf for place, leaf in enumerate(leaves) if mask >> place & 1)] = vector
        return cls(edges)

    def with_vectors(self, vectors: np.ndarray) -> Tree:
        """The same topology, so it needs no checking."""
        other = copy.copy(self)
        other.vectors, other.edges = vectors, dict(zip(self.edges, vectors, strict=True))
        return other

    def to_records(self) -> list[dict[str, list]]:
        """For JSON."""
        return [{"leaves": sorted(edge), "vector": vector.tolist()} for edge, vector in self.edges.items()]

    @classmethod
    def from_records(cls, records: Iterable[Mapping[str, list]]) -> Tree:
        return cls({frozenset(record["leaves"]): record["vector"] for record in records})

    def __repr__(self) -> str:
        return f"Tree({len(self.leaves)} leaves, {len(self.edges)} edges)"


@dataclass(frozen=True)
class Geodesic:
    """The shortest path between two trees. For `ratios`, see `geodesics.from_first`."""

    start: Tree
    end: Tree
    ratios: dict[Edge, float]

    def at(self, share: float) -> Tree:
        """The tree that lies this share of the way along."""
        if not 0 <= share <= 1:
            raise ValueError(f"expected a share from 0 to 1, got {share}")
        edges: dict[Edge, np.ndarray] = {}
        for tree, weight in ((self.start, 1 - share), (self.end, share)):
            for edge, vector in tree.edges.items():
                scale = weight - (1 - weight) * self.ratios[edge]
                # Rounding must not leave both sides of a block alive where they change over.
                edges[edge] = edges.get(edge, 0) + vector * (scale if scale > 1e-12 * weight else 0)
        return Tree(edges)

    def squared_shares(self) -> dict[Edge, float]:
        """How much of the squared length each edge accounts for."""
        return {
            edge: float(np.sum((self.start.edges.get(edge, 0) - self.end.edges.get(edge, 0)) ** 2) * (1 + ratio))
            for edge, ratio in self.ratios.items()
        }


class Packed(NamedTuple):
    """Tree `t` is rows `starts[t]` to `starts[t + 1]`, by ascending mask. `squares` are the vectors' squared norms."""

    starts: np.ndarray
    masks: np.ndarray
    vectors: np.ndarray
    squares: np.ndarray


def pack(trees: Iterable[Tree]) -> Packed:
    trees = list(trees)
    if not trees:
        raise ValueError("expected at least one tree")
    for tree in trees:
        if tree.leaves != trees[0].leaves:
            raise ValueError(
                f"expected the same leaves in all trees, but {sorted({*tree.leaves} ^ {*trees[0].leaves})} differ"
            )
        if tree.vectors.shape[1] != trees[0].vectors.shape[1]:
            raise ValueError("expected vectors of one size in all trees")
    vectors = np.concatenate([tree.vectors for tree in trees])
    starts = np.cumsum([0, *(len(tree.masks) for tree in trees)])
    return Packed(starts, np.concatenate([tree.masks for tree in trees]), vectors, (vectors**2).sum(axis=1))
