"""Linear systems whose pattern is sparse, and known beforehand."""

from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..kernels.schedule import TERM_COST, Indices, Schedule, schedule
from ..kernels.sparse import SparseTensor, take
from .elimination import eliminate
from .linear import AbstractAlgebra, Dense, Entries, Factors, Vectors

# A product in LAPACK costs this much less than one from a table.
_LAPACK_GAIN = 14
_MAX_INVERTED_BLOCK = 256


class Sparse(AbstractAlgebra):
    """An LDU factorisation from tables of operations, which ends in a dense block once it fills.

    The entries are those at `rows` and `columns`.
    """

    def __init__(self, rank: int, rows: Indices, columns: Indices):
        self.rank, self._entries = rank, (rows, columns)

        def worthwhile(height: int, width: int, left: int) -> bool:
            return left <= 64 or _LAPACK_GAIN * height * width < left * (left + 300)

        self._pivots = pivots = eliminate(rank, rows, columns, worthwhile)
        first = np.array([pivot.place for pivot in pivots], int)
        self._order = np.concatenate([first, np.setdiff1d(np.arange(rank), first)])
        self._place = np.argsort(self._order)
        self._block = Dense(rank - len(pivots), rank - len(pivots) <= _MAX_INVERTED_BLOCK)

        # From here on, rows and columns are numbered in the order of elimination.
        def edges(lines: list[list[int]]) -> tuple[Indices, Indices]:
            others = np.array([i for line in lines for i in line], int)
            return self._place[others], np.repeat(
                np.arange(len(lines)), list(map(len, lines))
            ).astype(int)

        self._lower = edges([pivot.rows for pivot in pivots])
        self._upper = edges([pivot.columns for pivot in pivots])[::-1]
        diagonal = np.arange(len(pivots))
        self._rows, self._columns = (
            np.concatenate([diagonal, self._lower[k], self._upper[k]]) for k in (0, 1)
        )
        # The slots: the diagonal, L and U; a zero and a one; the block, column by column.
        self._zero = len(self._rows)
        updates = sum(len(pivot.rows) * len(pivot.columns) for pivot in pivots)
        self.factor_cost = TERM_COST * (updates + 3 * self._zero) + 10 * self._block.factor_cost
        self.solve_cost = TERM_COST * self._zero + 5 * self._block.solve_cost

    def multiply(self, entries: Entries, x: Vectors) -> Vectors:
        return self._product(entries, x)

    @cached_property
    def _product(self) -> SparseTensor:
        rows, columns = self._entries
        shape = self.rank, len(rows), self.rank
        return SparseTensor((rows, np.arange(len(rows)), columns), 1, shape)

    def square_trace(self, entries: Entries) -> Float[Array, " lanes"]:
        return self._trace(entries, entries)[0]

    @cached_property
    def _trace(self) -> SparseTensor:
        rows, columns = self._entries
        keys = rows * self.rank + columns, columns * self.rank + rows
        _, here, opposite = np.intersect1d(*keys, return_indices=True)
        once = rows[here] <= columns[here]
        here, opposite = here[once], opposite[once]
        weights = np.where(here == opposite, 1, 2)
        return SparseTensor((0 * here, here, opposite), weights, (1, len(rows), len(rows)))

    def factor(self, entries: Entries, shift: float) -> Factors:
        count, size, lanes = len(self._pivots), self._block.rank, entries.shape[-1]
        source, constants = self._placement
        padded = jnp.concatenate([entries, jnp.zeros((1, lanes), entries.dtype)])
        offsets = constants.astype(entries.dtype)[:, None]
        slots = jnp.where(offsets == 1, shift, offsets / 2).astype(entries.dtype) - take(
            padded, source
        )
        slots = self._elimination(slots, None, None)
        pivots = slots[:count]
        owners = np.concatenate(
            [np.full(count + len(self._lower[0]), count), self._upper[0], [count]]
        )
        inverses = jnp.concatenate([1 / pivots, jnp.ones((1, lanes), entries.dtype)])
        triangles = slots[: self._zero + 1] * take(inverses, owners)
        block = slots[self._zero + 2 :].reshape(size, size, lanes)
        return triangles, inverses, *(self._block.factor(-block, 0.0) if size else ())

    def substitute(self, factors: Factors, b: Vectors, transposed: bool) -> Vectors:
        triangles, inverses, *block = factors
        count = len(self._pivots)
        if count == 0:
            return self._block.substitute(tuple(block), b, transposed)
        down, up = self._transposed_sweeps if transposed else self._sweeps
        x = down(take(b, self._order), triangles, None)
        head = x[:count] * inverses[:count]
        if block:
            head = jnp.concatenate(
                [head, self._block.substitute(tuple(block), x[count:], transposed)]
            )
        return take(up(head, triangles, None), self._place)

    def _slots(self, rows: Indices, columns: Indices) -> Indices:
        count, size = len(self._pivots), self._block.rank
        slots = self._zero + 2 + (columns - count) * size + rows - count
        keys = self._rows * self.rank + self._columns
        order, sparse = np.argsort(keys), np.minimum(rows, columns) < count
        wanted = rows[sparse] * self.rank + columns[sparse]
        slots[sparse] = order[np.searchsorted(keys[order], wanted)]
        return slots

    @cached_property
    def _placement(self) -> tuple[Indices, Indices]:
        """For each slot: its entry, and 1 if it is on the diagonal, or 2 if it is the one."""
        rows, columns = (self._place[x] for x in self._entries)
        source = np.full(self._zero + 2 + self._block.rank**2, len(rows))
        source[self._slots(rows, columns)] = np.arange(len(rows))
        constants = np.zeros(len(source), np.int8)
        constants[self._slots(np.arange(self.rank), np.arange(self.rank))] = 1
        constants[self._zero + 1] = 2
        return source, constants

    @cached_property
    def _elimination(self) -> Schedule:
        """Each entry loses the products of its row of L and its column of U."""
        count, (below, pivot), (owner, right) = len(self._pivots), self._lower, self._upper
        widths = np.bincount(owner, minlength=count)
        lower = np.repeat(np.arange(len(pivot)), widths[pivot])
        skipped = (np.cumsum(widths) - widths)[pivot] - (np.cumsum(widths[pivot]) - widths[pivot])
        upper = np.arange(len(lower)) + skipped[lower]
        total, one = self._zero + 2 + self._block.rank**2, self._zero + 1
        stages, divisors = 2 * count + np.arange(total) // 8, np.full(total, one)
        # A row of U is finished first, as its diagonal divides the column of L.
        stages[: self._zero] = np.concatenate([2 * np.arange(count), 2 * pivot + 1, 2 * owner])
        divisors[count : count + len(pivot)] = pivot
        return schedule(
            self._slots(below[lower], right[upper]),
            (count + lower, count + len(pivot) + upper),
            zero=self._zero, stages=stages, divisors=divisors, one=one,
        )  # fmt: skip

    @cached_property
    def _sweeps(self) -> tuple[Schedule, Schedule]:
        return self._sweep(self._rows, self._columns)

    @cached_property
    def _transposed_sweeps(self) -> tuple[Schedule, Schedule]:
        return self._sweep(self._columns, self._rows)

    def _sweep(self, rows: Indices, columns: Indices) -> tuple[Schedule, Schedule]:
        """Substitution through the unit triangles, first to last and then back."""

        def through(slots: Indices, order: Indices) -> Schedule:
            return schedule(rows[slots], (slots, columns[slots]), zero=self._zero, stages=order)

        order = np.arange(self.rank)
        return through(np.flatnonzero(rows > columns), order), through(
            np.flatnonzero(rows < columns), -order
        )
