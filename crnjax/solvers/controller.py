"""The choice of step sizes."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

_SAFETY, _LEAST_FACTOR, _GREATEST_FACTOR = 0.9, 0.1, 10.0


def max_norm(tree: PyTree) -> Array:
    """The largest magnitude. A mean would let one of many components be far off."""
    squares = (jnp.square(leaf) for leaf in jax.tree.leaves(tree) if jnp.size(leaf))
    # XLA recomputes cheap operations wherever their result is used, but not a square root.
    return jnp.sqrt(reduce(jnp.maximum, (x.max() if x.ndim else x for x in squares)))


class StepController(diffrax.AbstractAdaptiveStepSizeController):
    """Keeps the error of every component, in every step, below `atol + rtol * |y|`.

    It fails with `dt_min_reached` once steps are too short to advance the clock, as they
    become where a solution ends at infinity or leaves the field's domain.

    Args:
        atol: one number, or one for each component, in the structure of the state.
        max_step: the longest step allowed.
        first_step: used if the solve has no `dt0`; by default a millionth of the time span.
        floor: a bound that the true solution stays above. Passing it fails with
            `nonlinear_divergence`.
    """

    rtol: Any  # pyright: ignore[reportIncompatibleVariableOverride]
    atol: Any  # pyright: ignore[reportIncompatibleVariableOverride]
    max_step: Any = jnp.inf
    first_step: Any = None
    floor: Any = None
    norm: Callable[[PyTree], Array] = max_norm  # pyright: ignore[reportIncompatibleVariableOverride]

    def wrap(self, direction: Any) -> "StepController":
        return self

    def init(self, terms, t0, t1, y0, dt0, args, func, error_order) -> tuple[Any, None]:
        step = next(x for x in (dt0, self.first_step, 1e-6 * (t1 - t0)) if x is not None)
        step = jax.lax.stop_gradient(jnp.minimum(step, self.max_step))
        return t0 + step, None

    def adapt_step_size(
        self, t0, t1, y0, y1_candidate, args, y_error, error_order, controller_state
    ):
        def ratio(atol: Any, y0: Array, y1: Array, error: Array) -> Array:
            allowed = atol + self.rtol * jnp.maximum(jnp.abs(y0), jnp.abs(y1))
            # NaN is mapped to infinity here, since a maximum does not always pass it on.
            finite = (allowed < jnp.inf) & (jnp.abs(error) < jnp.inf)
            return jnp.where(finite, error / allowed, jnp.inf)

        atol = jax.tree.broadcast(self.atol, y0)
        ratios = jax.tree.map(ratio, *jax.lax.stop_gradient((atol, y0, y1_candidate, y_error)))
        error = self.norm(jax.lax.stop_gradient(ratios))
        accepted = error <= 1

        # Single precision is ample for a step size, and its logarithm is vectorised.
        logarithm = jnp.log(jnp.clip(error, 1e-20, 1e20).astype(jnp.float32))
        factor = _SAFETY * jnp.exp(logarithm * (-1 / error_order))
        factor = jnp.clip(factor, _LEAST_FACTOR, _GREATEST_FACTOR).astype(error.dtype)
        step = jax.lax.stop_gradient(jnp.minimum((t1 - t0) * factor, self.max_step))

        start = jnp.where(accepted, t1, t0)
        limits = jnp.finfo(step.dtype)
        shortest = 4 * limits.eps * jnp.abs(start) + 1e4 * limits.tiny
        stalled = ~(step > shortest) & (factor < 1)
        results: Any = diffrax.RESULTS
        result = results.where(stalled, results.dt_min_reached, results.successful)
        if self.floor is not None:
            below = reduce(jnp.logical_or, (jnp.any(y < self.floor) for y in jax.tree.leaves(y0)))
            result = results.where(below, results.nonlinear_divergence, result)
        return accepted, start, start + jnp.maximum(step, shortest), False, None, result
