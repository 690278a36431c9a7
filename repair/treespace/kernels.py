"""Owen and Provan's geodesic, compiled. Sets of leaves and of edges are bit masks, and the loops allocate nothing."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from repair.compiled import compiled

_SIDE = 64  # room for the inner edges of one tree
_TOLERANCE = 1e-14

# Rows of the two scratch tables. Each of the first kinds has a row for either tree.
_ROW, _CROSSES, _STACK, _CAME_FROM = 0, 2, 4, 6
_SQUARE, _SPARE, _FLOW = 0, 2, 4


@compiled()
def scratch() -> tuple[np.ndarray, np.ndarray]:
    return np.zeros((8, 2 * _SIDE), np.int64), np.zeros((_FLOW + _SIDE, _SIDE))


@compiled()
def _total(values: np.ndarray, row: int, members: int) -> float:
    total = 0.0
    while members:
        total += values[row, trailing_zeros(members)]
        members &= members - 1
    return total


@compiled(error_model="numpy")
def _reachable(
    first: int, second: int, totals: tuple[float, float], whole: np.ndarray, real: np.ndarray
) -> tuple[int, int]:
    """What the source still reaches after a maximum flow through the crossing graph of a block.

    The unreached edges of the first tree and the reached ones of the second are then a lightest vertex cover.
    """
    for side, members in enumerate((first, second)):
        while members:
            edge = trailing_zeros(members)
            members &= members - 1
            real[_SPARE + side, edge] = real[_SQUARE + side, edge] / totals[side]
            others = whole[_CROSSES, edge] & second if side == 0 else 0
            while others:
                real[_FLOW + edge, trailing_zeros(others)] = 0.0
                others &= others - 1
    while True:
        reached, reached_second, members, end = 0, 0, first, -1
        while members:
            edge = trailing_zeros(members)
            members &= members - 1
            if real[_SPARE, edge] > 0:
                reached |= 1 << edge
                whole[_CAME_FROM, edge] = -1
        front = reached
        while front and end < 0:
            members, front = front, 0
            while members and end < 0:
                edge = trailing_zeros(members)
                members &= members - 1
                others = whole[_CROSSES, edge] & second & ~reached_second
                reached_second |= others
                while others:
                    other = trailing_zeros(others)
                    others &= others - 1
                    whole[_CAME_FROM + 1, other] = edge
                    if real[_SPARE + 1, other] > 0:
                        end = other
                        break
                    senders = whole[_CROSSES + 1, other] & first & ~reached
                    while senders:
                        sender = trailing_zeros(senders)
                        senders &= senders - 1
                        if real[_FLOW + sender, other] > 0:
                            whole[_CAME_FROM, sender] = other
                            reached |= 1 << sender
                            front |= 1 << sender
        if end < 0:
            return reached, reached_second

        amount, edge = real[_SPARE + 1, end], whole[_CAME_FROM + 1, end]
        while whole[_CAME_FROM, edge] >= 0:
            other = whole[_CAME_FROM, edge]
            amount = min(amount, real[_FLOW + edge, other])
            edge = whole[_CAME_FROM + 1, other]
        amount = min(amount, real[_SPARE, edge])
        real[_SPARE, edge] -= amount
        real[_SPARE + 1, end] -= amount
        while end >= 0:
            edge = whole[_CAME_FROM + 1, end]
            real[_FLOW + edge, end] += amount
            end = whole[_CAME_FROM, edge]
            if end >= 0:
                real[_FLOW + edge, end] -= amount


@compiled(fastmath={"reassoc", "contract"}, error_model="numpy")
def squared_distance(
    starts: np.ndarray,
    masks: np.ndarray,
    vectors: np.ndarray,
    squares: np.ndarray,
    pair: tuple[int, int],
    whole: np.ndarray,
    real: np.ndarray,
    ratios: np.ndarray,
) -> float:
    """Between two packed trees. Unless `ratios` is empty, each edge that is crossed gets, at its own row, the norm
    of its block in the other tree over that in its own. Other rows are left as they are.
    """
    row, last, other_row, other_last = starts[pair[0]], starts[pair[0] + 1], starts[pair[1]], starts[pair[1] + 1]
    total, count, other_count = 0.0, 0, 0
    while row < last or other_row < other_last:
        if other_row == other_last or (row < last and masks[row] < masks[other_row]):
            whole[_ROW, count] = row
            count += 1
            row += 1
        elif row == last or masks[other_row] < masks[row]:
            whole[_ROW + 1, other_count] = other_row
            other_count += 1
            other_row += 1
        else:
            for axis in range(vectors.shape[1]):
                total += (
                    vectors[np.uint64(row), np.uint64(axis)] - vectors[np.uint64(other_row), np.uint64(axis)]
                ) ** 2
            row += 1
            other_row += 1

    # Only inner edges can cross, and there are fewer of them than bits in a mask.
    waiting = 0
    for side, size in enumerate((count, other_count)):
        inner = 0
        for place in range(size):
            row = whole[_ROW + side, place]
            if masks[row] & (masks[row] - 1) and squares[row] > 0:
                whole[_ROW + side, inner], whole[_CROSSES + side, inner] = row, 0
                real[_SQUARE + side, inner] = squares[row]
                inner += 1
            else:
                total += squares[row]
        count, other_count = (inner, other_count) if side == 0 else (count, inner)
    for edge in range(count):
        mask = masks[whole[_ROW, edge]]
        for other in range(other_count):
            other_mask = masks[whole[_ROW + 1, other]]
            shared = mask & other_mask
            crossing = np.int64((shared != 0) & (shared != mask) & (shared != other_mask))
            whole[_CROSSES, edge] |= crossing << other
            whole[_CROSSES + 1, other] |= crossing << edge
        if whole[_CROSSES, edge]:
            waiting |= 1 << edge
        else:
            total += real[_SQUARE, edge]
    for other in range(other_count):
        if not whole[_CROSSES + 1, other]:
            total += real[_SQUARE + 1, other]

    depth = 0
    while waiting:  # one connected piece of the crossing graph a turn
        first, second, members = 0, 0, waiting & -waiting
        while members:
            edge = trailing_zeros(members)
            first |= 1 << edge
            others = whole[_CROSSES, edge] & ~second
            second |= others
            while others:
                members |= whole[_CROSSES + 1, trailing_zeros(others)]
                others &= others - 1
            members &= ~first
        waiting &= ~first
        whole[_STACK, depth], whole[_STACK + 1, depth] = first, second
        depth += 1

    while depth:
        depth -= 1
        first, second = whole[_STACK, depth], whole[_STACK + 1, depth]
        totals = _total(real, _SQUARE, first), _total(real, _SQUARE + 1, second)
        if first & (first - 1) and second & (second - 1):
            late, late_second = _reachable(first, second, totals, whole, real)
            cover = (
                _total(real, _SQUARE, first & ~late) / totals[0] + _total(real, _SQUARE + 1, late_second) / totals[1]
            )
            if cover < 1 - _TOLERANCE and 0 != late != first and 0 != late_second != second:
                whole[_STACK, depth], whole[_STACK + 1, depth] = first & ~late, second & ~late_second
                whole[_STACK, depth + 1], whole[_STACK + 1, depth + 1] = late, late_second
                depth += 2
                continue
        total += totals[0] + totals[1] + 2 * np.sqrt(totals[0] * totals[1])
        if len(ratios):
            for side, members in enumerate((first, second)):
                while members:
                    ratios[whole[_ROW + side, trailing_zeros(members)]] = np.sqrt(totals[1 - side] / totals[side])
                    members &= members - 1
    return total


@compiled(nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def measure(
    starts: np.ndarray,
    masks: np.ndarray,
    vectors: np.ndarray,
    squares: np.ndarray,
    rows: np.ndarray,
    result: np.ndarray,
    ratios: np.ndarray,
    sums: np.ndarray,
) -> None:
    """For each tree in `rows`, the distance to every later tree, into `result[tree, later]`.

    Unless they are empty, `ratios` and `sums` are those of the first tree's geodesics: each later tree's own ratios,
    and for the first tree's edges, their sums over all the geodesics.
    """
    whole, real = scratch()
    for tree in rows:
        for later in range(tree + 1, len(starts) - 1):
            result[tree, later] = np.sqrt(
                squared_distance(starts, masks, vectors, squares, (tree, later), whole, real, ratios)
            )
            for row in range(len(sums)):
                sums[row] += ratios[row]
                ratios[row] = 0.0
