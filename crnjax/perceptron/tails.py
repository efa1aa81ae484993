"""The density of the weighted sum far in its lower tail, where it is smaller than rounding.

Multiplied by exp(−μy), it is the density of a sum of truncated exponentials. With the right μ
that has its peak at the place of interest, where a Fourier series has good relative accuracy.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .roots import rising_root
from .weighted_sum import WeightedSum, harmonics

_TERMS = 256


def log_density_near(
    total: WeightedSum, centre: Array, offsets: Float[Array, " points"]
) -> tuple[Float[Array, " points"], Bool[Array, ""]]:
    """log f(centre + offsets), plus a constant, for a centre between the lower edge and the mean.

    It is −∞ where rounding hides f. The second result says whether it is known at the centre.
    """
    heights = total.integral(-1, centre + offsets)
    at_centre = total.integral(-1, centre)
    if not total.needs_series:
        return _log_above(heights, 0), at_centre > 0
    tilted, converged = _tilted(total.sizes, centre + total.half_width, offsets)
    rare = converged & (at_centre < 1e-3)
    return jnp.where(rare, tilted, _log_above(heights, 1e-14)), rare | (at_centre > 1e-12)


def _tilted(sizes: Array, distance: Array, offsets: Array) -> tuple[Array, Array]:
    """The logarithms around a point at this distance from the edge, and whether they converged."""
    sizes = jnp.maximum(sizes, 1e-30)
    known_sizes, known_distance = jax.lax.stop_gradient((sizes, distance))

    def mean(tilt: Array) -> Array:
        scaled = jnp.clip(tilt * known_sizes, 1e-4, 100)
        return jnp.minimum(known_sizes / 2, (1 - scaled / jnp.expm1(scaled)) / tilt).sum()

    tilt = jnp.exp(rising_root(lambda x: known_distance - mean(jnp.exp(x)), -5, 50))
    deviation = jnp.sqrt(jnp.minimum(known_sizes**2 / 12, tilt**-2).sum())
    first, last = -jnp.minimum(known_distance, 12 * deviation), 24 * deviation
    frequencies = 2 * np.pi * np.arange(_TERMS, 0, -1.0) / (last - first)

    def transform(rates: Array) -> Array:
        exponents = rates[:, None] * sizes[None]
        return -jnp.expm1(-exponents) / exponents

    spectrum = (transform(tilt + 1j * frequencies) / transform(tilt[None] + 0j)).prod(1)
    heights = 1 + 2 * harmonics(spectrum, frequencies[-1] * (distance + offsets)).real
    heights = jnp.where((first < offsets) & (offsets < last), heights, 0)
    return _log_above(heights, 1e-12) + tilt * offsets, jnp.abs(spectrum[0]) < 1e-5


def _log_above(heights: Array, floor: float) -> Array:
    return jnp.where(heights > floor, jnp.log(jnp.where(heights > floor, heights, 1)), -jnp.inf)
