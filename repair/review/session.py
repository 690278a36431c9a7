"""One case under review: its decisions, their undo history, and the tree that follows from them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from repair.errors import InputError
from repair.gaps.assembly import Assembler
from repair.gaps.edits import Edits
from repair.gaps.link import Decision, Link
from repair.gaps.pieces import Pieces
from repair.review.drawing import draw_link
from repair.tree.centerlines import trace_centerlines

Decisions = Mapping[int, Decision]


class Review:
    """`links` is replaced, never changed in place, so a reference to it is a snapshot."""

    def __init__(self, initial: Pieces, root: np.ndarray, links: list[Link], edits: Edits) -> None:
        self.root = root
        self.lines = trace_centerlines(initial.voxels.subset(~initial.specks[initial.labels]))
        self._undo: list[Decisions] = []
        self._redo: list[Decisions] = []
        self._use(Assembler(initial, root, edits), links)

    @property
    def links(self) -> list[Link]:
        return self.assembly.links

    def link(self, number: int) -> Link:
        return next(link for link in self.links if link.id == number)

    @property
    def length_mm(self) -> float:
        """The centreline of the pieces in the tree, and the links between them."""
        bridges = sum(link.length_mm for link in self.links if link.applied)
        return float(self._piece_mm[self.assembly.joined].sum() + bridges)

    @property
    def unrepaired_mm(self) -> float:
        return float(self._piece_mm[self.assembler.root_piece])

    def decide(self, decisions: Decisions) -> None:
        """Make some decisions as one undo step. Acceptances that would close a cycle are refused."""
        for number in decisions.keys() - self._acceptable(decisions):
            if min(self.assembler.ends(self.link(number))) < 0:
                raise InputError(f"an end of link {number} was erased, so it has nothing to join")
            raise InputError(f"link {number} would close a loop with links that you accepted; reject one of them first")
        changed = {number: value for number, value in decisions.items() if self.link(number).decision != value}
        if changed:
            self._undo.append(self._set(changed))
            self._redo.clear()

    def confident(self, threshold: float) -> Decisions:
        """Acceptances for the undecided airway links in force that are at least this probable."""
        return {link.id: "accepted" for link in self.assembly.forest if link.automatic and link.confidence >= threshold}

    def can_undo(self) -> bool:
        return bool(self._undo)

    def can_redo(self) -> bool:
        return bool(self._redo)

    def undo(self) -> list[int]:
        """Gives the links that changed."""
        return self._step(self._undo, self._redo)

    def redo(self) -> list[int]:
        return self._step(self._redo, self._undo)

    def draw(self, first: np.ndarray, second: np.ndarray) -> int:
        """Add and accept a link between the pieces at two RAS points. Undone, it stays in the list, undecided."""
        link = draw_link(self._next_id(self.links), first, second, self.assembler, self.assembly, self.lines)
        before = self.assembly
        if twin := next((known for known in self.links if known.key == link.key), None):
            link = twin
        else:
            self._use(self.assembler, [*self.links, link])
        try:
            self.decide({link.id: "accepted"})
        except InputError:
            self._use(self.assembler, before.links)
            raise
        return link.id

    def merge(self, others: list[Link]) -> int:
        """Take each decision of another copy of this case that is no older than ours, as one undo step. Gives how many.

        A decision typed into links.json keeps its old time, so a tie goes to the other copy.
        """
        links, before = {link.key: link for link in self.links}, {}
        for other in others:
            ours = links.get(other.key) or replace(
                other, id=self._next_id([*links.values()]), decision=None, decided_at=None
            )
            if _time(other) >= _time(ours):
                if other.decision != ours.decision:
                    before[ours.id] = ours.decision
                links[other.key] = replace(ours, decision=other.decision, decided_at=other.decided_at)
        self._use(self.assembler, list(links.values()))
        if before:
            self._undo.append(before)
            self._redo.clear()
        return len(before)

    def set_edits(self, edits: Edits) -> None:
        self._use(Assembler(self.assembler.initial, self.root, edits), self.links)

    def take_edits(self, added: np.ndarray, removed: np.ndarray) -> None:
        """Record that these flat positions were painted and erased. Reversing an earlier edit only cancels it."""
        old = self.assembler.edits
        rest = Edits(np.setdiff1d(old.painted, removed, True), np.setdiff1d(old.erased, added, True))
        assembler = Assembler(self.assembler.initial, self.root, rest) if old else self.assembler
        tree = assembler.tree(assembler.assemble(self.links)).flat
        present = removed[np.isin(removed, tree) | np.isin(removed, assembler.pieces.voxels.flat)]
        self.set_edits(
            Edits(np.union1d(rest.painted, np.setdiff1d(added, tree, True)), np.union1d(rest.erased, present))
        )

    def offered(self) -> list[Link]:
        """First choices, whatever has been decided, and the runners-up of a rejected link that nothing has replaced.

        Runners-up labelled parenchyma are worth a look only in place of a link that was labelled airway.
        """
        replaced = {link.alternative_to for link in self.links if link.decision == "accepted"}
        vacant = {link.id: link.label for link in self.links if link.decision == "rejected" and link.id not in replaced}
        return [
            link
            for link in self.links
            if link.first_choice
            or link.decision
            or (
                link.alternative_to in vacant
                and (link.label != "parenchyma" or vacant[link.alternative_to] == "airway")
            )
        ]

    def runner_up(self, link: Link) -> Link | None:
        """The best undecided other way to attach the same fragment, if one is offered."""
        first = link.id if link.alternative_to is None else link.alternative_to
        return next((other for other in self.offered() if other.alternative_to == first and not other.decision), None)

    @cached_property
    def stakes_mm(self) -> dict[int, float]:
        """For each link, the centreline that hangs from it, or would if it were accepted."""
        ends = self.assembler.ends
        neighbours = defaultdict(list)
        for first, second in map(ends, self.assembly.forest):
            neighbours[first].append(second)
            neighbours[second].append(first)
        tops: dict[int, int] = {}
        parents: dict[int, int] = {}
        below = self._piece_mm.tolist()
        hanging = {ends(link)[1] for link in self.assembly.forest}
        for top in [self.assembler.root_piece, *sorted(neighbours, key=hanging.__contains__)]:
            queue = [] if top in tops else [top]
            for piece in queue:
                tops[piece] = top
                children = [other for other in neighbours[piece] if other != parents.get(piece)]
                parents |= dict.fromkeys(children, piece)
                queue += children
            for piece in queue[:0:-1]:
                below[parents[piece]] += below[piece]

        def stake(near: int, far: int) -> float:
            if min(near, far) < 0:
                return 0.0
            if parents.get(near) == far or tops.get(far, far) == self.assembler.root_piece != tops.get(near, near):
                near, far = far, near
            if far == self.assembler.root_piece:
                far = near
            return float(below[far if tops.get(near, near) == tops.get(far, far) else tops.get(far, far)])

        return {link.id: stake(*ends(link)) for link in self.links}

    def priority(self, link: Link) -> float:
        """The airway length that is expected to be wrong if nobody looks. No classifier is surer than 98%."""
        return self.stakes_mm[link.id] * max(1 - link.confidence, 0.02)

    def _acceptable(self, decisions: Decisions) -> set[int]:
        sets = DisjointSet(range(len(self.assembler.pieces.sizes)))
        for link in self.assembly.forest:
            if link.decision == "accepted" and link.id not in decisions:
                sets.merge(*self.assembler.ends(link))
        return {
            number
            for number, decision in decisions.items()
            if decision != "accepted"
            or (min(ends := self.assembler.ends(self.link(number))) >= 0 and sets.merge(*ends))
        }

    def _step(self, source: list[Decisions], target: list[Decisions]) -> list[int]:
        if not source:
            return []
        target.append(self._set(source.pop()))
        return list(target[-1])

    def _set(self, decisions: Decisions) -> Decisions:
        """Gives the decisions that were replaced."""
        before = {link.id: link.decision for link in self.links if link.id in decisions}
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        self._use(
            self.assembler,
            [
                replace(link, decision=decisions[link.id], decided_at=now) if link.id in before else link
                for link in self.links
            ],
        )
        return before

    def _use(self, assembler: Assembler, links: list[Link]) -> None:
        self.assembly = assembler.assemble(links)
        if assembler is not vars(self).get("assembler"):
            owners = assembler.pieces.at(self.lines.anchors) + 1
            self._piece_mm = np.bincount(owners, self.lines.steps_mm, len(assembler.pieces.sizes) + 1)[1:]
        self.assembler = assembler
        vars(self).pop("stakes_mm", None)

    @staticmethod
    def _next_id(links: list[Link]) -> int:
        return max((link.id for link in links), default=-1) + 1


def _time(link: Link) -> float:
    return datetime.fromisoformat(link.decided_at).timestamp() if link.decided_at else 0.0
