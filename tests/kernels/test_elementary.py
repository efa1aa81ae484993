"""Vectorised powers, against the C library's."""

import jax
import numpy as np

from crnjax.kernels.elementary import quick_power


def test_powers_agree_with_numpy():
    random = np.random.default_rng(0)
    special = np.meshgrid([0, 1, -1, -2.5, np.inf, np.nan, 1e-300], [0, 1, 2, -3, 0.5, -0.5])
    base = np.append(np.exp(random.normal(0, 10, 10_000)), special[0])
    exponent = np.append(random.normal(0, 3, 10_000), special[1])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(jax.jit(quick_power)(base, exponent), base**exponent, rtol=2e-13)
