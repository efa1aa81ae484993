"""Random numbers for every lane at once.

JAX's generator costs as much as a whole reaction event. So it only seeds short runs of SplitMix64
(Steele, Lea and Flood, 2014), which takes a sixth of the operations.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, UInt32, UInt64


def seed_of(key: PRNGKeyArray) -> UInt32[Array, " 2"]:
    """Plain bits, which can have lanes where a key of any generator cannot."""
    return jax.random.bits(key, (2,), jnp.uint32)


def key_of(seed: UInt32[Array, " 2"]) -> PRNGKeyArray:
    return jax.random.wrap_key_data(seed, impl="threefry2x32")


def random_words(seeds: UInt64[Array, " lanes"], count: int) -> UInt64[Array, "count lanes"]:
    x = seeds[None] + np.arange(1, count + 1, dtype=np.uint64)[:, None] * np.uint64(
        0x9E3779B97F4A7C15
    )
    x = (x ^ x >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> 27) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> 31


def uniform_pair(words: UInt64[Array, "*shape"]) -> list[Float[Array, "*shape"]]:
    """Two numbers strictly between 0 and 1, of 32 bits each."""
    # As the fraction of a number from 1 to 2, bits need no conversion.
    fractions = (x << 20 | 0x3FF00000_00080000 for x in (words >> 32, words & 0xFFFFFFFF))
    return [jax.lax.bitcast_convert_type(x, jnp.float64) - 1 for x in fractions]
