"""Newton steps and implicit derivatives for equations that may be singular or badly scaled."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

Residual = Callable[[Float[Array, " unknowns"]], Float[Array, " equations"]]


class PseudoInverse(NamedTuple):
    """A pseudo-inverse that does not depend on the units of the equations.

    It stays in factors, since their product would spread the rounding error of one weak
    direction over all the others.
    """

    row_scale: Float[Array, " equations"]
    column_scale: Float[Array, " unknowns"]
    left: Float[Array, "equations unknowns"]
    inverse_values: Float[Array, " unknowns"]
    right: Float[Array, "unknowns unknowns"]

    @property
    def rank(self) -> Array:
        return (self.inverse_values != 0).sum()

    def apply(self, b: Float[Array, " equations"]) -> Float[Array, " unknowns"]:
        weights = self.inverse_values * dot(self.row_scale * b, self.left)
        return self.column_scale * dot(weights, self.right)


def dot(a: ArrayLike, b: ArrayLike) -> Array:
    """A matrix product in full precision, which a GPU otherwise lowers for float32."""
    return jnp.matmul(a, b, precision="highest")


def pseudo_inverse(matrix: Float[Array, "equations unknowns"], cutoff: float) -> PseudoInverse:
    """Singular values below `cutoff`, once rows and columns are scaled to 1, count as zero."""

    def scale(matrix: Array, axis: int) -> Array:
        largest = jnp.abs(matrix).max(axis, initial=0)
        return 1 / jnp.where(largest > jnp.finfo(matrix.dtype).tiny, largest, 1)

    matrix = jax.lax.stop_gradient(jnp.where(jnp.isfinite(matrix), matrix, 0))
    rows = scale(matrix, 1)
    columns = scale(rows[:, None] * matrix, 0)
    left, values, right = jnp.linalg.svd(rows[:, None] * matrix * columns[None], False)
    cutoff = max(cutoff, 8 * float(jnp.finfo(matrix.dtype).eps))
    return PseudoInverse(rows, columns, left, jnp.where(values > cutoff, 1 / values, 0), right)


def implicit_shift(residual: Residual, inverse: PseudoInverse) -> Float[Array, " unknowns"]:
    """Zero, with the derivatives (of any order) of the root of `residual`, which is at zero.

    Args:
        inverse: of the Jacobian at the root. The root does not move along its null space.
    """

    def square_system(scaled: Array) -> Array:
        flat = jnp.where(inverse.inverse_values == 0, dot(inverse.right, scaled), 0)
        step = inverse.apply(residual(inverse.column_scale * scaled)) / inverse.column_scale
        return step + dot(flat, inverse.right)

    def solve_tangent(linear: Residual, b: Array) -> Array:
        return jnp.linalg.solve(jax.jacfwd(linear)(jnp.zeros_like(b)), b)

    zero = jnp.zeros_like(inverse.column_scale)
    if zero.size == 0:
        return zero
    # Under `vmap` the guess must be a batch if the system is, or reverse derivatives fail.
    zero = zero + jax.lax.stop_gradient(square_system(zero))[:0].sum()
    root = jax.lax.custom_root(square_system, zero, lambda _, guess: guess, solve_tangent)
    return inverse.column_scale * root
