"""The recursion that Runge-Kutta and Rosenbrock methods share."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .kernels import computed_once, loop, row, with_row
from .step import combine

Stages = Float[Array, "stages rows lanes"]


def square_table(rows: Sequence[Sequence[float] | np.ndarray]) -> np.ndarray:
    """Rows of weights, padded with zeros."""
    return np.array([np.pad(weights, (0, len(rows) - len(weights))) for weights in rows])


def run_stages(
    stage: Callable[..., Array], tables: Sequence[np.ndarray], like: Array, reverse: bool
) -> Stages:
    """`k[i] = stage(i, *(table[i] @ k for table in tables))`, for one i after another.

    Args:
        tables: square, and strictly lower triangular.
        like: an array with the shape and dtype of one stage.
        reverse: whether the result is about to be differentiated in reverse mode.
    """
    tables = [table.astype(like.dtype) for table in tables]
    count, shape, dtype = len(tables[0]), like.shape, like.dtype

    def sums(i: Array, stages: Stages) -> list[Array]:
        return [combine(row(table[:, :-1], i), stages) for table in tables]

    def forward(stage: Callable[..., Array], *constants: Array) -> Stages:
        def advance(i: Array, stages: Stages) -> Stages:
            return with_row(stages, i, stage(i, *sums(i, stages), *constants))

        return loop(count, advance, jnp.zeros((count, *shape), dtype))

    if not reverse:
        return forward(stage)

    # Differentiating the loop as it stands would rewrite the cotangents of all stages at each
    # one. The adjoint is the same recursion, backwards, with the tables transposed.
    closed, constants = jax.closure_convert(stage, 0, *(like for _ in tables))

    @jax.custom_vjp
    def recursion(*constants: Array) -> Stages:
        return forward(closed, *constants)

    def remember(*constants: Array) -> tuple[Stages, tuple]:
        stages = forward(closed, *constants)
        return stages, (stages, constants)

    def backward(saved: tuple, direct: Stages) -> tuple[Array, ...]:
        stages, constants = saved

        def retreat(done: Array, carry: tuple) -> tuple:
            of_sums, of_constants = carry
            i = count - 1 - done
            cotangent = row(direct, i)
            for table, of_sum in zip(tables, of_sums, strict=True):
                cotangent = cotangent + combine(row(table.T[:, 1:], i), of_sum[1:])
            _, pull_back = jax.vjp(lambda z, c: closed(i, *z, *c), sums(i, stages), constants)
            new_sums, new_constants = pull_back(computed_once(cotangent))
            of_sums = [with_row(x, i, new) for x, new in zip(of_sums, new_sums, strict=True)]
            return of_sums, jax.tree.map(jnp.add, of_constants, new_constants)

        zeros = jax.tree.map(jnp.zeros_like, ([stages for _ in tables], constants))
        return loop(count, retreat, zeros)[1]

    recursion.defvjp(remember, backward)
    return recursion(*constants)
