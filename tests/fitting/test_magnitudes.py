import pytest
from numpy.testing import assert_allclose

import crnjax as crn
from crnjax.fitting.magnitudes import natural_sizes
from crnjax.network import Symbol


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("S -> [k]; k = 0", {"k": 1 / 50}),
        ("2S -> [k]; k = 1", {"k": 1 / (50 * 1e-6)}),
        ("-> S [k]; k = 1", {"k": 1e-6 / 50}),
        ("S + E -> [k]; k = 1; E = 1e-3", {"k": 1 / (50 * 1e-3)}),
        ("S -> [rate = V * S / (K + S)]; V = 1; K = 1", {"V": 1e-6 / 50, "K": 1e-6}),
        ("-> S [rate = V / (1 + (S / K)^n)]; V = 1; n = 3; K = 1", {"V": 1e-6 / 50, "K": 1e-6}),
        ("S -> [rate = S * exp(-r * time) / 50]; r = 7", {"r": 1 / 50}),
        ("S -> [k]; k = 10 * q; q = 1", {"q": 1 / 500}),
        ("S -> ; P @initial P0; P0 = 1", {"P0": 1e-6}),
        ("S -> ; unused @parameter 3", {"unused": 3}),
    ],
)
def test_sizes_follow_from_dimensions(text, expected):
    model = crn.parse(f"{text}; S = 1e-6")
    values = {name: float(model[name]) for name in model.parameters + model.species}
    sizes = natural_sizes(model.network, values, list(expected), {Symbol("S"): 1e-6}, 50)
    assert_allclose(sizes, list(expected.values()))
