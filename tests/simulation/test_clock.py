import jax
import jax.numpy as jnp
import numpy as np
import pytest

import crnjax as crn

KEY = jax.random.key(0)
SQUARE = crn.parse("-> X [rate = if(time - floor(time) < w, k, 0)]; w = 0.3; k = 1")


@pytest.mark.parametrize(
    ("law", "end", "area"),
    [
        ("if(time - floor(time) < 0.3, 1, 0)", 1000, 300),
        ("1 + 0.01 * (sin(2 * pi * time) > 0)", 1000, 1005),
        ("exp(-((time - 5.123) / 1e-5)^2) * 1e5", 100, np.sqrt(np.pi)),
    ],
)
def test_no_pulse_is_stepped_over(law, end, area):
    assert crn.simulate(crn.parse(f"-> X [rate = {law}]"), [end])["X"] == pytest.approx(area, 1e-5)


@pytest.mark.parametrize("method", [crn.CLE(1e4), crn.Hybrid(discrete=["X"], volume=10)])
def test_nor_by_stochastic_methods(method):
    found = crn.expectation(lambda s: s["X"][0], SQUARE, [100.0], method, key=KEY, samples=16)
    assert abs(found.mean - 30) < 4 * found.stderr < 3


@pytest.mark.slow
def test_the_derivative_in_the_moment_of_a_jump_is_its_shift():
    def total(values):
        return crn.simulate(SQUARE.replace(values), [10.0])["X"][0]

    for derivative in (jax.grad, jax.jacfwd):
        slopes = derivative(total)({"w": 0.3, "k": 1.0})
        assert slopes == pytest.approx({"w": 10, "k": 3}, 1e-5)


def test_langevin_gradients_refuse_a_threshold_in_a_law():
    model = crn.parse("-> X [rate = if(X < c, 5, 0)]; c = 1")

    def mean(c):
        changed = model.replace({"c": c})
        return crn.expectation(
            lambda s: s["X"][0], changed, [1.0], crn.CLE(100), key=KEY, samples=4
        ).mean

    with pytest.raises(crn.InputError, match="biased"):
        jax.grad(mean)(jnp.ones(()))


def test_linear_noise_refuses_a_square_wave():
    with pytest.raises(crn.InputError, match="conditions on time"):
        crn.linear_noise(SQUARE, [100.0], volume=1)
