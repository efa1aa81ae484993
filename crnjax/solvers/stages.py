"""The recursion that Runge-Kutta and Rosenbrock methods share."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..kernels.rows import computed_once, loop, row, with_row
from .linear import Factored
from .step import combine

Stages = Float[Array, "stages rows lanes"]


def square_table(rows: Sequence[Sequence[float] | np.ndarray]) -> np.ndarray:
    """Rows of weights, padded with zeros."""
    return np.array([np.pad(weights, (0, len(rows) - len(weights))) for weights in rows])


def run_stages(
    stage: Callable[..., Array],
    tables: Sequence[np.ndarray],
    like: Array,
    reverse: bool,
    matrix: Factored | None = None,
) -> Stages:
    """`k[i] = matrix.solve(stage(i, *(table[i] @ k for table in tables)))`, for each i in turn.

    Args:
        tables: square, and strictly lower triangular.
        like: an array with the shape and dtype of one stage.
        reverse: whether the result is about to be differentiated in reverse mode.
        matrix: the identity, if there is none.
    """
    tables = [table.astype(like.dtype) for table in tables]
    count, shape, dtype = len(tables[0]), like.shape, like.dtype

    def sums(i: Array, stages: Stages) -> list[Array]:
        return [combine(row(table[:, :-1], i), stages) for table in tables]

    def forward(stage: Callable[..., Array], matrix: Factored | None, constants: list) -> Stages:
        def advance(i: Array, stages: Stages) -> Stages:
            value = stage(i, *sums(i, stages), *constants)
            return with_row(stages, i, value if matrix is None else matrix.solve(value))

        return loop(count, advance, jnp.zeros((count, *shape), dtype))

    if not reverse:
        return forward(stage, matrix, [])

    # Differentiating the loop as it stands would rewrite the cotangents of all stages at each
    # one. The adjoint is the same recursion, backwards, with the tables transposed.
    closed, constants = jax.closure_convert(stage, 0, *(like for _ in tables))

    @jax.custom_vjp
    def recursion(matrix: Factored | None, constants: list) -> Stages:
        return forward(closed, matrix, constants)

    def remember(matrix: Factored | None, constants: list) -> tuple[Stages, tuple]:
        stages = forward(closed, matrix, constants)
        return stages, (stages, matrix, constants)

    def backward(saved: tuple, direct: Stages) -> tuple:
        stages, matrix, constants = saved

        def retreat(done: Array, carry: tuple) -> tuple:
            of_sums, totals = carry
            i, of_entries = count - 1 - done, None
            cotangent = row(direct, i)
            for table, of_sum in zip(tables, of_sums, strict=True):
                cotangent = cotangent + combine(row(table.T[:, 1:], i), of_sum[1:])
            cotangent = computed_once(cotangent)
            if matrix is not None:
                cotangent, of_entries = matrix.pull_back(row(stages, i), cotangent)
            _, pull_back = jax.vjp(lambda z, c: closed(i, *z, *c), sums(i, stages), constants)
            new_sums, of_constants = pull_back(cotangent)
            of_sums = [with_row(x, i, new) for x, new in zip(of_sums, new_sums, strict=True)]
            return of_sums, jax.tree.map(jnp.add, totals, (of_entries, of_constants))

        shapes = [stages for _ in tables], (matrix and matrix.entries, constants)
        of_entries, of_constants = loop(count, retreat, jax.tree.map(jnp.zeros_like, shapes))[1]
        of_matrix = jax.tree.map(jnp.zeros_like, matrix)
        return matrix and dataclasses.replace(of_matrix, entries=of_entries), of_constants

    recursion.defvjp(remember, backward)
    return recursion(matrix, constants)
