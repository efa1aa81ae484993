"""One model and one shape of data for most tests, so that they share a compiled program."""

import numpy as np
import pytest

import crnjax as crn


class Chain:
    """A -> B -> C, with its closed form."""

    text = "A -> B [k1]; B -> C [k2]; k1 = 1; k2 = 1; A = 2"
    ts = np.linspace(0, 20, 21)

    def __init__(self):
        self.model = crn.parse(self.text)

    def exact(self, k1, k2, ts=ts, start=2.0):
        a = start * np.exp(-k1 * ts)
        return a, k1 / (k2 - k1) * (a - start * np.exp(-k2 * ts))

    def data(self, seed=0, noise=(0.02, 0.05), rates=(0.5, 0.2), ts=ts, start=2.0):
        errors = np.random.default_rng(seed).normal(size=(2, len(ts))) * np.array(noise)[:, None]
        a, b = self.exact(*rates, ts, start) + errors
        return {"time": ts, "A": a, "B": b}

    def fit(self, data, **options):
        return crn.fit(self.model, data, **{"free": ["k1", "k2"]} | options)


@pytest.fixture(scope="session")
def chain():
    return Chain()
