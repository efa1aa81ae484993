"""Constant sparse matrices, applied along the first axis of an array."""

import itertools
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import sparse


class SparseMatrix:
    """A fixed matrix, applied either term by term or from index tables.

    Written out term by term, a product is a few fused vector instructions, but compile time
    grows with its size. The tables compile in constant time.
    """

    def __init__(self, matrix: Any):
        self.matrix = sparse.csr_array(matrix, dtype=float)

    def rows(self, x: Sequence[Array] | Array, zero: Array) -> list[Array]:
        """The rows of the product, written out."""
        starts, columns, weights = self.matrix.indptr, self.matrix.indices, self.matrix.data

        def term(entry: int) -> Array:
            value, weight = x[int(columns[entry])], float(weights[entry])
            return value if weight == 1 else weight * value

        return [
            reduce(operator.add, map(term, range(start, stop))) if stop > start else zero
            for start, stop in itertools.pairwise(starts)
        ]

    def __matmul__(self, x: Float[Array, "columns *lanes"]) -> Float[Array, "rows *lanes"]:
        entries = self.matrix.tocoo()
        weights = entries.data.astype(x.dtype).reshape(-1, *[1] * (x.ndim - 1))
        return jax.ops.segment_sum(
            weights * take(x, entries.col),
            entries.row,
            num_segments=len(self.matrix.indptr) - 1,
            indices_are_sorted=True,
            mode="promise_in_bounds",
        )


def take(x: Array, rows: np.ndarray) -> Array:
    return x.at[rows].get(mode="promise_in_bounds")


def stack(rows: Sequence[Array], lanes: tuple[int, ...]) -> Array:
    return jnp.stack([jnp.broadcast_to(row, lanes) for row in rows])
