"""Exact distances between barcodes, compiled.

A bar is its middle and its half length. The larger of two bars' differences in birth and in death is then the sum of
their differences in those two, and a bar that is left unmatched costs its half length. Nearly all of an airway's bars
are short, and both searches draw their speed from that.
"""

import numpy as np

from repair.compiled import compiled

_FREE = -1


@compiled()
def _apart(first: np.ndarray, row: int, second: np.ndarray, column: int) -> float:
    return abs(first[row, 0] - second[column, 0]) + abs(first[row, 1] - second[column, 1])


@compiled(inline="always")
def _shorten(column: int, way: float, reach: np.ndarray, columns: np.ndarray, seen: int) -> int:
    """Note a shorter way to a column, and give how many `columns` have been reached."""
    if reach[column] == np.inf:
        columns[seen] = column
        seen += 1
    reach[column] = way
    return seen


@compiled()
def _take_nearest(columns: np.ndarray, done: int, seen: int, reach: np.ndarray, bound: float) -> int:
    """Move the nearest of `columns[done:seen]` to `done` and give it, if it is nearer than `bound`."""
    nearest = _FREE
    for place in range(done, seen):
        if reach[columns[place]] < bound:
            nearest, bound = place, reach[columns[place]]
    if nearest == _FREE:
        return _FREE
    columns[done], columns[nearest] = columns[nearest], columns[done]
    return columns[done]


@compiled()
def _augment(end: tuple[int, int], partner: np.ndarray, owner: np.ndarray, came_from: np.ndarray) -> None:
    """Give a row a column, or none. Its old column goes to the row that reached that, and so on to the new row."""
    row, column = end
    while True:
        partner[row], given_up = column, partner[row]
        if column != _FREE:
            owner[column] = row
        if given_up == _FREE:
            return
        row, column = came_from[given_up], given_up


@compiled()
def _cover(first: np.ndarray, second: np.ndarray, limit: float) -> float:
    """The least distance, from `limit` up, within which each bar of `first` that costs more has a partner.

    The bars come longest first, so the search ends with the first that is too short to matter.
    """
    partner, owner = np.full(len(first), _FREE), np.full(len(second), _FREE)
    reach, came_from, columns = np.full(len(second), np.inf), np.empty_like(owner), np.empty_like(owner)
    for new in range(len(first)):
        if first[new, 1] <= limit:
            break
        row, so_far, best, end, done, seen = new, limit, np.inf, (new, _FREE), 0, 0
        while True:
            if max(so_far, first[row, 1]) < best:
                best, end = max(so_far, first[row, 1]), (row, _FREE)
            for column in range(len(second)):
                if best <= so_far or first[row, 1] - second[column, 1] >= best:
                    break
                way = max(so_far, _apart(first, row, second, column))
                if way >= min(best, reach[column]):
                    continue
                if owner[column] == _FREE:
                    best, end = way, (row, column)
                else:
                    seen, came_from[column] = _shorten(column, way, reach, columns, seen), row
            column = _take_nearest(columns, done, seen, reach, best)
            if column == _FREE:
                break
            row, so_far, done = owner[column], reach[column], done + 1
        _augment(end, partner, owner, came_from)
        for place in range(seen):
            reach[columns[place]] = np.inf
        limit = best
    return limit


@compiled()
def _bottleneck(first: np.ndarray, second: np.ndarray) -> float:
    """If the long bars of each side can be matched, those of both can be at once (Mendelsohn and Dulmage)."""
    return _cover(second, first, _cover(first, second, 0.0))


@compiled()
def _squared_wasserstein(first: np.ndarray, second: np.ndarray) -> float:
    """Shortest augmenting paths over what each match saves. `second` must be in the order of its middles.

    A match saves something only if the middles are within the root of two times either half length.
    """
    partner, owner, prices = np.full(len(first), _FREE), np.full(len(second), _FREE), np.zeros(len(second))
    reach, came_from, columns = np.full(len(second), np.inf), np.empty_like(owner), np.empty_like(owner)
    middles, settled = second[:, 0].copy(), np.zeros(len(second), np.bool_)
    lows = np.searchsorted(middles, first[:, 0] - np.sqrt(2) * first[:, 1])
    highs = np.searchsorted(middles, first[:, 0] + np.sqrt(2) * first[:, 1])
    for new in range(len(first)):
        row, so_far, best, end, done, seen = new, 0.0, np.inf, (new, _FREE), 0, 0
        while True:
            if so_far + first[row, 1] ** 2 < best:
                best, end = so_far + first[row, 1] ** 2, (row, _FREE)
            for column in range(lows[row], highs[row]):
                way = so_far + _apart(first, row, second, column) ** 2 - second[column, 1] ** 2 + prices[column]
                if way >= best or way >= reach[column] or settled[column]:
                    continue
                if owner[column] == _FREE:
                    best, end = way, (row, column)
                else:
                    seen, came_from[column] = _shorten(column, way, reach, columns, seen), row
            column = _take_nearest(columns, done, seen, reach, best)
            if column == _FREE:
                break
            row, settled[column], done = owner[column], True, done + 1
            so_far = reach[column] - (_apart(first, row, second, column) ** 2 - second[column, 1] ** 2 + prices[column])
        _augment(end, partner, owner, came_from)
        for place in range(seen):
            column = columns[place]
            prices[column] += (best - reach[column]) * settled[column]
            reach[column], settled[column] = np.inf, False
    return _squared_cost(first, second, partner, owner)


@compiled()
def _squared_cost(first: np.ndarray, second: np.ndarray, partner: np.ndarray, owner: np.ndarray) -> float:
    """Summed afresh, since the savings would cancel each other's digits."""
    total = 0.0
    for row, column in enumerate(partner):
        total += (first[row, 1] if column == _FREE else _apart(first, row, second, column)) ** 2
    for column, row in enumerate(owner):
        total += second[column, 1] ** 2 * (row == _FREE)
    return total


@compiled(nogil=True)
def distances_from(bars: np.ndarray, starts: np.ndarray, one: int, others: np.ndarray, wasserstein: bool) -> np.ndarray:
    """Barcode `b` is the rows `starts[b]` to `starts[b + 1]` of `bars`, longest first."""
    own, distances = bars[starts[one] : starts[one + 1]], np.empty(len(others))
    by_middle = own[np.argsort(own[:, 0])] if wasserstein else own
    for place, other in enumerate(others):
        theirs = bars[starts[other] : starts[other + 1]]
        distances[place] = np.sqrt(_squared_wasserstein(theirs, by_middle)) if wasserstein else _bottleneck(own, theirs)
    return distances
