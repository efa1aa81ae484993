"""Powers that vectorise. XLA calls the C library for each `pow`, and for each double `log`."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .rows import computed_once

_SQRT_HALF = 0x3FE6A09E_667F3BCD  # its bits


def _log(x: Array) -> Array:
    """Of a positive double: that of its power of two, plus 2 atanh(s) for the rest."""
    bits = jax.lax.bitcast_convert_type(x, jnp.int64)
    whole = (bits - _SQRT_HALF) & (-1 << 52)
    rest = jax.lax.bitcast_convert_type(bits - whole, jnp.float64)
    s = (rest - 1) / (rest + 1)
    square, series = s * s, 0.0
    for k in range(19, 0, -2):
        series = series * square + 2 / k
    return (whole >> 52).astype(jnp.int32) * math.log(2) + s * series


def quick_power(base: Array, exponent: Array) -> Array:
    """`base ** exponent`, to about as many roundings as the logarithm of the result."""
    if base.dtype != jnp.float64:
        return base**exponent
    size = jnp.abs(base)
    ordinary = (size > 0) & (size < jnp.inf)
    logarithm = jnp.where(ordinary, _log(size), jnp.where(size == 0, -jnp.inf, size))
    value = jnp.exp(jnp.where(exponent == 0, 0, exponent * logarithm))
    half = exponent / 2
    sign = jnp.where(
        half == jnp.floor(half), 1, jnp.where(exponent == jnp.floor(exponent), -1, jnp.nan)
    )
    return computed_once(jnp.where(base < 0, sign * value, value))
