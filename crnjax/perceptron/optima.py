"""The best threshold for a given noise, and the best noise for a given threshold."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .arguments import (
    checked_limits,
    checked_numbers,
    checked_variances,
    checked_weights,
    elementwise,
    nan_unless,
)
from .exact import error_rate
from .roots import rising_root
from .tails import log_density_near
from .weighted_sum import WeightedSum

# Differences in accuracy below this are rounding.
_NEGLIGIBLE = 1e-12


def optimal_threshold(weights: Any, true_threshold: Any, variance: Any) -> Float[Array, "*batch"]:
    """The threshold with the greatest `accuracy`; differentiable in every argument.

    It is the noisy sum at which on and off are equally likely. The odds rise with that sum, so
    there is only one. It is +∞ if there is noise and the right answer is always off, and −∞ if
    always on.

    Example:
        >>> round(float(crn.perceptron.optimal_threshold([0.7, 0.7], 1.0, 0.1)), 4)
        1.313
    """
    return _optimal_thresholds(
        checked_weights(weights),
        checked_numbers("true_threshold", true_threshold),
        checked_variances(variance),
    )


def optimal_variance(weights: Any, true_threshold: Any, threshold: Any) -> Float[Array, "*batch"]:
    """The variance with the greatest `accuracy`; differentiable in every argument.

    It is 0 if noise cannot help. It is ∞ if the threshold is so bad that no noise does better
    than the toss of a coin, which endless noise approaches.

    Example:
        >>> round(float(crn.perceptron.optimal_variance([0.7, 0.7], 1.0, 1.3)), 4)
        0.0439
    """
    return _optimal_variances(
        checked_weights(weights),
        checked_numbers("true_threshold", true_threshold),
        checked_limits("threshold", threshold),
    )


@jax.jit
def _optimal_thresholds(weights: Array, *numbers: Array) -> Array:
    total = WeightedSum(weights)

    def one(true_threshold: Array, variance: Array) -> Array:
        truth = total.position(true_threshold)
        # By symmetry, work in the lower tail, where the density has fewer terms to cancel.
        side = jnp.where(truth > 0, -1, 1)
        shift, bounded = _best_shift(total, side * truth, variance)
        best = jnp.where(bounded, true_threshold + side * total.unit * shift, -side * jnp.inf)
        best = jnp.where(~bounded & (variance * total.gain == 0), true_threshold, best)
        return nan_unless((variance >= 0) & ~jnp.isnan(truth), best)

    return elementwise(one, *numbers)


def _best_shift(total: WeightedSum, truth: Array, variance: Array) -> tuple[Array, Array]:
    """T₂ − T₁ for a true threshold below the mean, and whether it is finite.

    Given a noisy sum of T₁ + λs², the clean sum's offset y from T₁ has a density in proportion to
    f(T₁ + y) exp(λy − y²/2s²). The tilt λ is sought at which the median of that is zero.
    """
    within = truth + total.half_width > 1e-15 * total.half_width
    truth = jnp.where(within, truth, 0)
    noise = variance * total.gain
    faint = noise < 1e-14
    blur = jnp.where(faint, 1, noise)

    # That density is narrower than the noise and than the sum, and more so near an edge.
    width = jnp.sqrt(jnp.minimum(blur, jnp.maximum(total.gain, 1) / 12))
    near_edge = truth + (truth + total.half_width) * np.exp([-0.7, 0.7, 2.1, 3.5])
    z, weights = total.quadrature(truth, width, near_edge, truth)
    logs, known = log_density_near(total, truth, width * z)
    logs -= (width * z) ** 2 / (2 * blur)

    def log_mass(logs: Array, side: Array) -> Array:
        # Where two kinks meet, a panel has no weight, but its weight has a derivative.
        logs = jnp.where(side & jnp.isfinite(logs), logs, -1e300)
        peak = jax.lax.stop_gradient(jnp.where(weights > 0, logs, -1e300).max())
        return peak + jnp.log(weights @ jnp.exp(jnp.minimum(logs - peak, 50)))

    def log_odds(compressed_tilt: Array) -> Array:
        tilted = logs + jnp.sinh(compressed_tilt) * z
        return log_mass(tilted, z > 0) - log_mass(tilted, z <= 0)

    tilt = jnp.sinh(rising_root(log_odds, -50, 50)) / width
    faint_tilt = -total.two_sided(-2, truth) / jnp.maximum(total.integral(-1, truth), 1e-14)
    return noise * jnp.where(faint, faint_tilt, tilt), within & known


@jax.jit
def _optimal_variances(weights: Array, *numbers: Array) -> Array:
    total = WeightedSum(weights)

    def one(true_threshold: Array, threshold: Array) -> Array:
        truth, used = total.position(true_threshold), total.position(threshold)
        return nan_unless(~jnp.isnan(truth + used), _best_variance(total, truth, used))

    return elementwise(one, *numbers, chunk=8)


def _best_variance(total: WeightedSum, truth: Array, used: Array) -> Array:
    def error(log_variance: Array) -> Array:
        return error_rate(total, truth, used, jnp.exp(log_variance))

    def slope(log_variance: Array) -> Array:
        return jax.jvp(error, (log_variance,), (jnp.ones(()),))[1]

    # The curve can have several dips, at scales from the thresholds' distance to the sum's range.
    least = 1e-3 * jnp.clip(jnp.abs(used - truth), 1e-6, 1)
    most = 1e4 * (1 + jnp.abs(used))
    grid = jax.lax.stop_gradient(2 * jnp.linspace(jnp.log(least), jnp.log(most), 128))
    errors = jax.lax.stop_gradient(jax.lax.map(error, jnp.append(grid, -jnp.inf)))
    errors, noiseless = errors[:-1], errors[-1]
    dips = (errors[1:-1] < errors[:-2]) & (errors[1:-1] <= errors[2:])
    deepest = 1 + jnp.argmin(jnp.where(dips, errors[1:-1], jnp.inf))

    coin = jnp.where(total.gain > 0, 0.5, noiseless)
    best = rising_root(slope, grid[deepest - 1], grid[deepest + 1])
    helps = dips.any() & (error(best) < jnp.minimum(noiseless, coin) - _NEGLIGIBLE)
    extreme = jnp.where(coin < noiseless - _NEGLIGIBLE, jnp.inf, 0)
    return jnp.where(helps, jnp.exp(jnp.where(helps, best, 0)), extreme)
