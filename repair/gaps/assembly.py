"""The tree that links, decisions and edits make of a mask. It needs only NumPy and SciPy, so it runs inside Slicer."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from repair.errors import InputError
from repair.gaps.bridges import bridge
from repair.gaps.edits import Edits
from repair.gaps.link import Link
from repair.gaps.pieces import Pieces
from repair.imaging.volume import Volume
from repair.imaging.voxels import FACES, Voxels, components


@dataclass(frozen=True)
class Assembly:
    """`joined` says which pieces are in the tree, and `added` lists its voxels outside them.

    `forest` holds the links in force, whether or not they hang from the trachea; `links` holds all, `applied` set.
    """

    joined: np.ndarray
    added: Voxels
    forest: list[Link]
    links: list[Link]


@dataclass(frozen=True)
class _Addition:
    """Voxels outside the pieces; (n, 4) contacts, each a voxel's index and a piece beside it; and pieces it enters."""

    indices: np.ndarray
    contacts: np.ndarray
    entered: list[int]


class Assembler:
    """Pieces are single nodes and bridges are kept once drawn, so assembling again takes milliseconds.

    Its `pieces` are those of the initial mask, less what was erased.
    """

    def __init__(self, initial: Pieces, root: np.ndarray, edits: Edits | None = None) -> None:
        self.initial, self.edits = initial, edits or Edits()
        self.grid = initial.voxels.grid
        self._erased = Voxels.from_flat(self.grid, self.edits.erased)
        kept = self._erased.find(initial.voxels.indices) < 0
        self.pieces = initial if kept.all() else Pieces(initial.voxels.subset(kept))
        # Erasing may split the trachea's piece or take the root itself; its largest part carries on.
        parts = self.pieces.labels[initial.labels[kept] == initial.at(root)]
        if not len(parts):
            raise InputError("the trachea's piece of the mask is missing or wholly erased")
        self.root_piece = int(np.bincount(parts).argmax())
        self._painted = self._addition(Voxels.from_flat(self.grid, self.edits.painted).indices)
        self._ends: dict[tuple, tuple[int, int]] = {}
        self._bridges: dict[tuple, _Addition] = {}

    def ends(self, link: Link) -> tuple[int, int]:
        """The proximal and the distal piece; -1 for an end that was erased."""
        if link.key not in self._ends:
            points = np.array([link.points[0], link.points[-1]])
            if self.initial.at(points).min() < 0:
                raise InputError(f"link {link.id} does not start and end inside the initial mask")
            self._ends[link.key] = tuple(self.pieces.at(points).tolist())
        return self._ends[link.key]

    def entered(self, link: Link) -> list[int]:
        """The link's own two pieces, and any other that its axis runs through, which it then joins too."""
        return self._bridge(link).entered

    def forest(self, links: list[Link]) -> list[Link]:
        """Accepted links first, then the automatic ones, less each that would close a cycle."""
        accepted = [link for link in links if link.decision == "accepted"]
        replaced = {link.alternative_to for link in accepted}
        automatic = sorted((link for link in links if link.automatic), key=lambda link: link.id in replaced)
        usable = [link for link in accepted + automatic if min(self.ends(link)) >= 0]
        sets = DisjointSet(piece for link in usable for piece in self.ends(link))
        return [link for link in usable if sets.merge(*self.ends(link))]

    def assemble(self, links: list[Link]) -> Assembly:
        forest, count = self.forest(links), len(self.pieces.sizes)
        joins = [(self.ends(link)[0], piece) for link in forest for piece in self.entered(link)]
        groups = components(count, *np.array(joins, int).reshape(-1, 2).T)
        seeds = [self.root_piece, *np.unique(self._painted.contacts[:, 3]), *self._painted.entered]
        reached = np.isin(groups, groups[seeds])
        bridged = [link for link in forest if reached[self.ends(link)[0]]]

        additions = [self._painted, *map(self._bridge, bridged)]
        added = Voxels(self.grid, np.concatenate([addition.indices for addition in additions]))
        contacts = np.concatenate([addition.contacts for addition in additions])
        contacts = contacts[(reached | self.pieces.specks)[contacts[:, 3]]]  # a touched speck comes along
        first, second = added.edges(FACES)
        labels = components(
            count + len(added),
            np.concatenate([first, added.find(contacts[:, :3])]) + count,
            np.concatenate([second + count, contacts[:, 3]]),
        )
        joined = labels == labels[self.root_piece]
        applied = {link.id for link in bridged if joined[list(self.ends(link))].all()}
        links = [
            replace(link, applied=not link.applied) if link.applied != (link.id in applied) else link for link in links
        ]
        return Assembly(joined[:count], added.subset(joined[count:]), forest, links)

    def tree(self, assembly: Assembly) -> Voxels:
        own = self.pieces.voxels.indices[assembly.joined[self.pieces.labels]]
        return Voxels(self.grid, np.concatenate([own, assembly.added.indices]))

    def _bridge(self, link: Link) -> _Addition:
        if link.key not in self._bridges:
            self._bridges[link.key] = self._addition(bridge(link, self.initial))
        return self._bridges[link.key]

    def _addition(self, indices: np.ndarray) -> _Addition:
        inside = self.pieces.of(self.pieces.voxels.find(indices))
        indices = indices[(inside < 0) & (self._erased.find(indices) < 0)]
        touched = self.pieces.of(self.pieces.voxels.find(indices[:, None] + np.vstack([FACES, -FACES])))
        contacts = np.column_stack([indices[np.nonzero(touched >= 0)[0]], touched[touched >= 0]])
        return _Addition(indices, contacts, np.unique(inside[inside >= 0]).tolist())


def apply_links(pieces: Pieces, root: np.ndarray, links: list[Link]) -> tuple[Volume, list[Link]]:
    """The face-connected tree that holds `root`, and the links with `applied` saying which are part of it."""
    assembler = Assembler(pieces, root)
    assembly = assembler.assemble(links)
    return assembler.tree(assembly).to_mask(), assembly.links
