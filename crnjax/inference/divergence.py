"""The divergence that the networks descend, and its rate of change."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float


def divergence(x: ArrayLike, y: ArrayLike) -> Float[Array, ""]:
    """The extended relative entropy `D(x || y) = sum(x log(x / y) - x + y)`, with 0 log 0 = 0."""
    x, y = jnp.abs(jnp.asarray(x) * 1.0), jnp.abs(jnp.asarray(y) * 1.0)
    negligible = jnp.finfo(x.dtype).eps * x.sum()
    return (_times_log_ratio(x, x, y, negligible) - (x - y)).sum()


def exchange_rate(
    forward: Float[Array, " moves"], backward: Float[Array, " moves"]
) -> Float[Array, ""]:
    """dD/dt due to the E network, from the fluxes of its reversible pairs (Theorem 7)."""
    forward, backward = jnp.abs(forward), jnp.abs(backward)
    larger, smaller = jnp.maximum(forward, backward), jnp.minimum(forward, backward)
    negligible = jnp.finfo(larger.dtype).tiny ** 0.5
    return -_times_log_ratio(larger - smaller, larger, smaller, negligible).sum()


def learning_rate(
    theta: Float[Array, " parameters"], velocity: Float[Array, " parameters"]
) -> Float[Array, ""]:
    """dD/dt due to the M network: `-sum(velocity^2 / theta)` (Theorem 11)."""
    empty = theta == 0
    filling = empty & (jnp.abs(velocity) > jnp.finfo(theta.dtype).tiny ** 0.25)
    terms = jnp.where(empty, 0, velocity**2) / jnp.where(empty, 1, jnp.abs(theta))
    return -jnp.where(filling, jnp.inf, terms).sum()


def _times_log_ratio(weight: Array, a: Array, b: Array, negligible: ArrayLike) -> Array:
    """`weight * log(a / b)`. Where b is zero it is infinite, unless a is but rounding error."""
    usable = (a != 0) & (b != 0)
    safe_a, safe_b = jnp.where(usable, a, 1), jnp.where(usable, b, 1)
    close = jnp.abs(safe_a - safe_b) < safe_b / 2  # where two logarithms would cancel
    near = jnp.log1p(jnp.where(close, safe_a - safe_b, 0) / jnp.where(close, safe_b, 1))
    logarithm = jnp.where(close, near, jnp.log(safe_a) - jnp.log(safe_b))
    return jnp.where((b == 0) & (a > negligible), jnp.inf, weight * logarithm)
