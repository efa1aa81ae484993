"""Linear systems, one in each lane."""

import operator
from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jaxtyping import Array, Float

from .kernels import computed_once, loop, row
from .system import Reduced

# Up to this size, arithmetic across the lanes beats one LAPACK call for each lane.
MAX_INVERTED = 28

Columns = Float[Array, "rank rank lanes"]


def factor(columns: Columns) -> Callable[[Reduced], Reduced]:
    """A differentiable function that solves `matrix @ x = b`, given the matrix's columns."""
    method = _by_inverse if len(columns) <= MAX_INVERTED else _by_lapack
    solve, solve_transposed = method(jax.lax.stop_gradient(columns))
    return lambda b: jax.lax.custom_linear_solve(
        lambda x: multiply(columns, x), b, lambda _, b: solve(b), lambda _, b: solve_transposed(b)
    )


def multiply(columns: Columns, x: Reduced) -> Reduced:
    if len(columns) > MAX_INVERTED:
        return (columns * x[:, None]).sum(0)
    pairs = zip(jnp.unstack(columns), jnp.unstack(computed_once(x)), strict=True)
    return reduce(operator.add, (column * entry[None] for column, entry in pairs))


def _by_inverse(columns: Columns) -> tuple[Callable, Callable]:
    """Gauss-Jordan elimination with diagonal pivots.

    A bad pivot spoils the step's error estimate. The step is then rejected, and a shorter one
    brings the matrix closer to the identity.
    """
    index = jnp.arange(len(columns))

    def eliminate(pivot: Array, matrix: Columns) -> Columns:
        is_pivot = (index == pivot)[:, None]
        pivot_row = row(matrix, pivot)
        scaled = jnp.where(is_pivot, 1, pivot_row) / row(pivot_row, pivot)[None]
        multipliers = jax.lax.dynamic_slice_in_dim(
            matrix, pivot, 1, 1, allow_negative_indices=False
        )
        others = jnp.where(is_pivot[None], 0, matrix) - multipliers * scaled[None]
        return jnp.where(is_pivot[:, None], scaled[None], others)

    inverse = loop(len(columns), eliminate, columns)
    return lambda b: multiply(inverse, b), lambda b: multiply(inverse.swapaxes(0, 1), b)


def _by_lapack(columns: Columns) -> tuple[Callable, Callable]:
    matrices = columns.T
    # Rows differ by many orders of magnitude, which would mislead the choice of pivots.
    scale = 1 / jnp.abs(matrices).max(axis=2)
    factors = jax.vmap(jax.scipy.linalg.lu_factor)(matrices * scale[:, :, None])

    def substitute(b: Array, transposed: int) -> Array:
        return jax.vmap(lambda lu, b: jax.scipy.linalg.lu_solve(lu, b, transposed))(factors, b)

    return lambda b: substitute(b.T * scale, 0).T, lambda b: (substitute(b.T, 1) * scale).T
