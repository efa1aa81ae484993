"""Sums of products of rows, worked through from a table by one loop.

The loop compiles in the same time whatever the table's length, and each of its operations
covers all lanes.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching
from jaxtyping import Array, Float, Int

from .fusion import register_fused
from .rows import row, with_row

Rows = Float[Array, "rows lanes"]
Indices = Int[np.ndarray, " terms"]

# The cost of a term, in vectorised operations that are written out.
TERM_COST = 7
# The cost of an iteration of the loop, in terms.
_OVERHEAD = 3


@dataclass(frozen=True, eq=False)
class Schedule:
    """Each entry adds the same number of terms to one row.

    Attributes:
        table: the target row, the row of each factor of each term, and the divisor's row if any.
    """

    table: Int[np.ndarray, "entries columns"]
    weights: Float[np.ndarray, "entries width"] | None
    width: int

    def __call__(self, x: Rows, *operands: Rows | None) -> Rows:
        """`x[target] += weight * product of operand[index]`; the operand `None` is `x` itself.

        It has no derivatives.
        """
        if len(self.table) == 0:
            return x
        given = [u for u in operands if u is not None]
        return _work.bind(x, *given, schedule=self, own=tuple(u is None for u in operands))[0]

    def run(self, x: Rows, *operands: Rows | None) -> Rows:
        targets = np.append(self.table[:1, 0], self.table[:, 0])
        weights = None if self.weights is None else self.weights.astype(x.dtype)

        # A row is stored an iteration late: XLA does not vectorise an update that reads its array.
        def advance(i: Array, carry: tuple[Rows, Array]) -> tuple[Rows, Array]:
            x = with_row(carry[0], row(targets, i), carry[1])
            target, *indices = row(self.table, i)
            terms = []
            for k in range(self.width):
                factors = [row(x if u is None else u, indices.pop(0)) for u in operands]
                if weights is not None:
                    factors.append(row(weights, i)[k])
                terms.append(reduce(operator.mul, factors))
            total = _pairwise_sum(terms)
            total = row(x, target) - total if weights is None else row(x, target) + total
            return x, total / row(x, indices[0]) if indices else total

        x, last = jax.lax.fori_loop(0, len(self.table), advance, (x, x[targets[0]]))
        return with_row(x, targets[-1], last)


def schedule(
    targets: Indices,
    factors: Sequence[Indices],
    *,
    weights: Float[np.ndarray, " terms"] | None = None,
    zero: int = 0,
    stages: Int[np.ndarray, " rows"] | None = None,
    divisors: Int[np.ndarray, " rows"] | None = None,
    one: int = 0,
) -> Schedule:
    """Arrange terms in entries.

    Args:
        weights: if there are none, the terms are subtracted, and row `zero` of the first
            operand must hold zeros.
        stages: rows are finished in the order of these.
        divisors: the row by which each row is divided once it is finished. Row `one` holds ones.
    """
    order = np.argsort(targets, kind="stable")
    counts = np.bincount(targets, minlength=0 if divisors is None else len(divisors))
    width = min((2, 3, 4, 6, 8), key=lambda w: (-(-counts // w)).sum() * (w + _OVERHEAD))
    chunks = -(-counts // width)
    if divisors is not None:
        chunks = np.maximum(chunks, divisors != one)
    owner = np.repeat(np.arange(len(counts)), chunks)
    chunk = np.arange(len(owner)) - (np.cumsum(chunks) - chunks)[owner]
    # Neighbouring entries go to different rows where they can, so that none waits for another.
    sequence = np.lexsort((chunk, owner // 8 if stages is None else stages[owner]))
    owner, chunk = owner[sequence], chunk[sequence]

    place = (chunk * width)[:, None] + np.arange(width)
    real = place < counts[owner, None]
    place = np.minimum(
        place + (np.cumsum(counts) - counts)[owner, None], np.cumsum(counts)[owner, None] - 1
    )
    terms = np.append(order, len(order))[place]
    columns = [np.append(indices, zero)[terms] for indices in factors]
    if weights is None:
        columns[0] = np.where(real, columns[0], zero)
    else:
        weights = np.where(real, np.append(weights, 0)[terms], 0)
    table = np.column_stack(
        [owner, np.stack(columns, -1).reshape(len(owner), width * len(columns))]
    )
    if divisors is not None:
        table = np.column_stack([table, np.where(chunk == chunks[owner] - 1, divisors[owner], one)])
    return Schedule(
        table.astype(np.uint16 if table.max(initial=0) < 2**16 else np.uint32), weights, width
    )


def _pairwise_sum(terms: list[Array]) -> Array:
    half = len(terms) // 2
    return terms[0] if half == 0 else _pairwise_sum(terms[:half]) + _pairwise_sum(terms[half:])


def _run(x: Rows, *given: Rows, schedule: Schedule, own: tuple[bool, ...]) -> list[Rows]:
    """Any axes of lanes become one, which has length 1 in an operand that they all share."""
    lanes = x.shape[1:]
    flat = (
        (u if len(u) == u.size else jnp.broadcast_to(u, (len(u), *lanes))).reshape(len(u), -1)
        for u in given
    )
    operands = [None if is_own else next(flat) for is_own in own]
    return [schedule.run(x.reshape(len(x), -1), *operands).reshape(x.shape)]


def batch_last(arrays: Sequence[Array], axes: Sequence[int | None]) -> list[Array]:
    """The arguments of a batching rule, with the batch as one more axis of lanes."""
    pairs = zip(arrays, axes, strict=True)
    return [x[..., None] if axis is None else jnp.moveaxis(x, axis, -1) for x, axis in pairs]


def _batch(arrays: Sequence[Array], axes: Sequence[int | None], **parameters: Any):
    x, *given = batch_last(arrays, axes)
    lanes = np.broadcast_shapes(*(u.shape[1:] for u in (x, *given)))
    return _work.bind(jnp.broadcast_to(x, (len(x), *lanes)), *given, **parameters), [len(lanes)]


_work = Primitive("schedule")
_work.multiple_results = True
_work.def_impl(jax.jit(_work.bind, static_argnames=("schedule", "own")))
_work.def_abstract_eval(lambda x, *_, **__: [x])
register_fused(_work, _run)
batching.primitive_batchers[_work] = _batch
