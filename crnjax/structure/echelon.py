"""Exact elimination on sparse rows, for networks too large for dense matrices."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import flint
from scipy import sparse

Row = dict[int, Any]  # column: integer or rational


def rows_of(matrix: Any) -> list[Row]:
    matrix = sparse.csr_array(matrix)
    columns, values, starts = (x.tolist() for x in (matrix.indices, matrix.data, matrix.indptr))
    spans = itertools.pairwise(starts)
    return [dict(zip(columns[a:b], values[a:b], strict=True)) for a, b in spans]


def matrix_of(rows: Sequence[Row], columns: int) -> sparse.csr_array:
    places = [i for i, row in enumerate(rows) for _ in row], [j for row in rows for j in row]
    values = [float(value) for row in rows for value in row.values()]
    return sparse.csr_array((values, places), (len(rows), columns))


def echelon(rows: Iterable[Row], priority: Callable[[int], Any] | None = None) -> dict[int, Row]:
    """The reduced form: for each pivot column, the rest of its row, whose pivot is 1.

    Args:
        priority: the column for which it is least becomes a row's pivot. By default, it is the
            column that the fewest rows have, which keeps them short.
    """
    reduced: dict[int, Row] = {}
    holders: defaultdict[int, set[int]] = defaultdict(set)
    for original in rows:
        row = dict(original)
        for column in original:
            if column in reduced:
                _subtract(row, row.pop(column), reduced[column])
        if not row:
            continue
        pivot = min(row, key=priority or (lambda column: len(holders[column])))
        leading = row.pop(pivot)
        scale = leading if leading in (1, -1) else 1 / flint.fmpq(leading)
        row = {column: value * scale for column, value in row.items()}
        changed = holders.pop(pivot, set())
        for other in changed:
            _subtract(reduced[other], reduced[other].pop(pivot, 0), row)
        for column in row:
            holders[column].update(changed, [pivot])
        reduced[pivot] = row
    return reduced


def _subtract(row: Row, multiple: Any, other: Row) -> None:
    for column, value in other.items():
        row[column] = row.get(column, 0) - multiple * value
        if not row[column]:
            del row[column]


def null_space(rows: Sequence[Row], columns: int) -> list[Row]:
    """A basis of the vectors that are orthogonal to all rows."""
    reduced = echelon(_fewest_new_columns_first(rows, columns))
    basis = {column: {column: 1} for column in range(columns) if column not in reduced}
    for pivot, row in reduced.items():
        for column, value in row.items():
            basis[column][pivot] = -value
    return list(basis.values())


def _fewest_new_columns_first(rows: Sequence[Row], columns: int) -> Iterator[Row]:
    """In this order most rows only define one more column, and nothing fills in."""
    holders: list[list[int]] = [[] for _ in range(columns)]
    for index, row in enumerate(rows):
        for column in row:
            holders[column].append(index)
    unseen = [len(row) for row in rows]
    ready = deque(index for index, count in enumerate(unseen) if count == 1)

    def see(column: int) -> None:
        for index in holders[column]:
            unseen[index] -= 1
            if unseen[index] == 1:
                ready.append(index)
        holders[column] = []

    for column in sorted(range(columns), key=lambda column: -len(holders[column])):
        see(column)
        while ready:
            row = rows[ready.popleft()]
            yield row
            for each in row:
                see(each)
