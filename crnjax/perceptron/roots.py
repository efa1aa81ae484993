"""Roots of functions of one number."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike


def rising_root(function: Callable[[Array], Array], low: ArrayLike, high: ArrayLike) -> Array:
    """Where a function rises through zero, by bisection, with implicit derivatives."""
    low, high = jnp.asarray(low, float), jnp.asarray(high, float)

    def bisect(function: Callable[[Array], Array], middle: Array) -> Array:
        def halve(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
            point, step = state
            return point - step * jnp.sign(function(point)), step / 2

        return jax.lax.fori_loop(0, 56, halve, (middle, (high - low) / 4))[0]

    def divide(linear: Callable[[Array], Array], value: Array) -> Array:
        slope = linear(jnp.ones_like(value))
        return value / jnp.where(slope == 0, 1, slope)  # flat only where the root is discarded

    return jax.lax.custom_root(function, (low + high) / 2, bisect, divide)
