"""The order of the pivots of a sparse matrix, and the pattern of its factors."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Counting the fill exactly, among this many candidates, can halve the work on small matrices.
_CANDIDATES, _MOST_COUNTED = 24, 200


class Pivot(NamedTuple):
    place: int  # on the diagonal
    rows: list[int]  # of the entries in its column that are still to be eliminated
    columns: list[int]


def eliminate(
    size: int, rows: np.ndarray, columns: np.ndarray, worthwhile: Callable[[int, int, int], bool]
) -> list[Pivot]:
    """Diagonal pivots that cause little fill, after Markowitz.

    Args:
        rows, columns: the places of the nonzero entries.
        worthwhile: from a pivot's numbers of rows and columns, and the size of what is left,
            whether to go on.
    """
    in_row, in_column = [set() for _ in range(size)], [set() for _ in range(size)]
    for i, j in zip(rows.tolist(), columns.tolist(), strict=True):
        if i != j:
            in_row[i].add(j)
            in_column[j].add(i)

    def work(p: int) -> int:
        return len(in_row[p]) * len(in_column[p])

    def fill(p: int) -> int:
        return sum(len(in_row[p] - in_row[i]) - (i in in_row[p]) for i in in_column[p])

    known: dict[int, int] = {p: work(p) for p in range(size)}
    queue = sorted((cost, p) for p, cost in known.items())

    def choose() -> int:
        candidates: dict[int, int] = {}
        while queue and len(candidates) < _CANDIDATES:
            cost, p = heapq.heappop(queue)
            if known.get(p) == cost:
                candidates[p] = cost
                if cost > _MOST_COUNTED or size > 2000:
                    break
        for p, cost in candidates.items():
            heapq.heappush(queue, (cost, p))
        return min(candidates, key=fill) if len(candidates) > 1 else next(iter(candidates))

    pivots = []
    while known:
        p = choose()
        if not worthwhile(len(in_column[p]), len(in_row[p]), len(known)):
            break
        del known[p]
        pivots.append(Pivot(p, sorted(in_column[p]), sorted(in_row[p])))
        for lines, crossing in ((in_row, in_column), (in_column, in_row)):
            for i in crossing[p]:
                lines[i] |= lines[p]
                lines[i] -= {i, p}
        for i in in_row[p] | in_column[p]:
            known[i] = work(i)
            heapq.heappush(queue, (known[i], i))
    return pivots
