"""Exact accuracy under input noise, for inputs that are uniform on [0, 1].

Thresholds and variances may be arrays, which broadcast together.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm
from jaxtyping import Array, Float

from .arguments import (
    checked_limits,
    checked_numbers,
    checked_variances,
    checked_weights,
    elementwise,
    nan_unless,
)
from .weighted_sum import WeightedSum


def accuracy(
    weights: Any, true_threshold: Any, threshold: Any, variance: Any
) -> Float[Array, "*batch"]:
    """The chance that a perceptron with noisy inputs gives the right answer.

        accuracy = 1 − E |F(T₂ + sZ) − F(T₁)|,        s² = σ² ‖w‖²,

    where F is the distribution function of w·x and Z is standard normal. It is right to 1e-8,
    and differentiable in every argument. Its slope in the variance is −∞ if there is no noise
    and the thresholds are equal.

    Args:
        weights: w.
        true_threshold: T₁. The right answer is whether w·x > T₁, without noise.
        threshold: T₂, the threshold in use. It may be infinite.
        variance: σ², of the Gaussian noise on each input.

    Example:
        >>> print(crn.perceptron.accuracy([0.7, 0.7], 1.0, 1.3, [0.0, 0.044, 0.2]).round(4))
        [0.8469 0.8678 0.8247]
    """
    return _accuracy(
        checked_weights(weights),
        checked_numbers("true_threshold", true_threshold),
        checked_limits("threshold", threshold),
        checked_limits("variance", variance, "non-negative"),
    )


def baseline_accuracy(weights: Any, true_threshold: Any) -> Float[Array, "*batch"]:
    """The accuracy of ignoring the inputs, and always giving the commoner answer."""
    always_off = accuracy(weights, true_threshold, float("inf"), 0.0)
    return jnp.maximum(always_off, 1 - always_off)


def density(weights: Any, value: Any, variance: Any = 0.0) -> Float[Array, "*batch"]:
    """The probability density of w·x at `value`, with noise of this variance on each input."""
    return _density(
        checked_weights(weights), checked_numbers("value", value), checked_variances(variance)
    )


def error_rate(total: WeightedSum, truth: Array, used: Array, variance: Array) -> Array:
    """1 − accuracy, with the thresholds as positions on the scale of `total`."""
    truly_off = total.integral(0, truth)
    faint, deviation = total.noise(variance)
    z, weights = total.quadrature(used, deviation, truth)
    # F rises, so the sign is known without the rounding of a difference.
    side = jnp.sign(used - truth + deviation * z)
    gaps = side * (total.integral(0, used + deviation * z) - truly_off)

    faint_gap = jnp.sign(used - truth) * (total.faintly_noisy(0, used, variance) - truly_off)
    crowding = total.integral(-1, truth)
    tied = faint & (used == truth) & (crowding > 0)
    mean_shift = jnp.sqrt(jnp.where(tied, variance, 1)) * jnp.sqrt(jnp.where(tied, total.gain, 1))
    faint_gap += jnp.where(tied, crowding * mean_shift * jnp.sqrt(2 / jnp.pi), 0)
    return jnp.where(faint, faint_gap, (weights * norm.pdf(z)) @ gaps)


@jax.jit
def _accuracy(weights: Array, *numbers: Array) -> Array:
    total = WeightedSum(weights)

    def one(true_threshold: Array, threshold: Array, variance: Array) -> Array:
        truth, used = total.position(true_threshold), total.position(threshold)
        value = 1 - error_rate(total, truth, used, variance)
        value += jax.lax.stop_gradient(jnp.clip(value, 0, 1) - value)  # rounding
        return nan_unless((variance >= 0) & ~jnp.isnan(truth + used), value)

    return elementwise(one, *numbers)


@jax.jit
def _density(weights: Array, *numbers: Array) -> Array:
    total = WeightedSum(weights)

    def one(value: Array, variance: Array) -> Array:
        position = total.position(value)
        height = jnp.maximum(total.noisy(-1, position, variance), 0) / total.unit
        height = jnp.where((total.gain == 0) & (position == 0), jnp.inf, height)
        return nan_unless((variance >= 0) & ~jnp.isnan(position), height)

    return elementwise(one, *numbers)
