"""Compartments and rate rules through every verb."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import crnjax as crn

TWO = "A <=> B [k, r]; k = 1; r = 0; A = 1; u = 1; w = 4; A @in u; B @in w"


@pytest.mark.parametrize("unit", [1.0, 1e-18])
def test_a_flux_moves_an_amount(unit):
    model = crn.parse(TWO).replace({"u": unit, "w": 4 * unit, "k": unit})
    solution = crn.simulate(model, [1.0])
    np.testing.assert_allclose(solution.ys[0], [0.367879, 0.158030], atol=1e-6)
    np.testing.assert_allclose(solution.amount("A") + solution.amount("B"), unit, rtol=1e-13)


def test_a_growing_compartment_dilutes():
    model = crn.parse("""
        A -> [rate = A * V]; A = 1; F @constant 3; N @initial 2; V @rate V / 2; V = 1
        A @in V; F @in V; N @amount_in V
    """)
    solution, growth = crn.simulate(model, [2.0]), np.e
    exact = [np.exp(-2) / growth, growth, 3 / growth, 2]
    np.testing.assert_allclose(solution.ys[0], exact, rtol=1e-5)
    np.testing.assert_allclose(solution.concentration("N"), 2 / growth, rtol=1e-5)
    stock = diffrax.diffeqsolve(diffrax.ODETerm(model), diffrax.Tsit5(), 0, 2, 0.05, model.y0)
    np.testing.assert_allclose(stock.ys[0], exact, rtol=1e-6)
    with pytest.raises(crn.InputError, match=r"V molecular noise.*rate rule"):
        crn.simulate(model, [1.0], crn.SSA(), key=jax.random.key(0))


@pytest.mark.slow
def test_rest_and_noise_keep_the_total_amount():
    model = crn.parse(TWO).replace({"r": 1.0, "A": 50.0})

    def at_rest(w):
        return crn.steady_state(model.replace({"w": w}))["B"]

    np.testing.assert_allclose(jax.value_and_grad(at_rest)(4.0), [10, -2], rtol=1e-9)
    assert crn.steady_state(model).amount("B") == pytest.approx(40)
    curve = crn.branch(model, "w", 1, 9)
    np.testing.assert_allclose(curve["B"], 50 / (1 + curve.values), rtol=1e-8)
    # Each of 50 molecules is in the larger compartment with probability 4/5.
    assert crn.linear_noise(model).variance("B") == pytest.approx(8 / 16)
    paths = jax.vmap(lambda key: crn.simulate(model, [20.0], crn.SSA(), key=key))(
        jax.random.split(jax.random.key(0), 4000)
    )
    assert jnp.all(paths.amount("A") + paths.amount("B") == 50)
    assert paths["B"].var() == pytest.approx(8 / 16, rel=0.1)
