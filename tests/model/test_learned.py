"""Modules as rate laws."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.integrate import solve_ivp

import crnjax as crn

OPEN = crn.parse("uptake: S -> P [rate = 0]; P -> [k]; k = 0.3; S = 2")


def perceptron(seed):
    return eqx.nn.MLP(1, "scalar", 8, 1, jnp.tanh, jax.nn.softplus, key=jax.random.key(seed))


def test_it_runs_as_the_module_says_and_new_weights_do_not_recompile(compilations):
    crn.simulate(OPEN.with_module("uptake", perceptron(0), "S"), [1.0])
    net = perceptron(1)
    with compilations() as seen:
        model = OPEN.with_module("uptake", net, "S")
        solution = crn.simulate(model, [1.0])
    assert seen == []
    rate = lambda x: float(eqx.filter_jit(net)(x))  # noqa: E731
    exact = solve_ivp(
        lambda t, y: rate(y[:1]) * np.array([-1, 1]) - [0, 0.3 * y[1]], (0, 1), [2, 0], rtol=1e-10
    )
    np.testing.assert_allclose(solution.ys[0], exact.y[:, -1], rtol=1e-5)
    assert eqx.tree_equal(model.module("uptake"), net)


def test_one_module_gives_several_constants_in_a_large_network():
    chain = crn.parse(
        "; ".join(f"X{i} -> X{i + 1} [{'ab'[i % 2]}]" for i in range(80)) + "; a = 0; b = 0"
    )
    linear = eqx.nn.Linear(2, 2, key=jax.random.key(0))
    model, y = chain.with_module(["a", "b"], linear, ["X0", "time"]), jnp.linspace(1, 2, 81)
    a, b = linear(jnp.array([1.0, 0.5]))
    np.testing.assert_allclose(model(0.5, y), chain.replace({"a": a, "b": b})(0.5, y), atol=1e-14)


def test_mistakes_are_named(tmp_path):
    for arguments, cause in (
        (("uptak", jnp.sum, "S"), "did you mean 'uptake'"),
        (("k", jnp.sin, ["S", "P"]), "gives 2 numbers, for 1"),
        (("k", jnp.sum, "k"), "in terms of itself"),
        (("k", perceptron(0), ["S", "P"]), "does not take a vector of 2"),
        (("k", 3, "S"), "expected a function"),
    ):
        with pytest.raises(crn.InputError, match=cause):
            OPEN.with_module(*arguments)
    for name in ("model.crn", "model.xml"):
        with pytest.raises(crn.InputError, match="module"):
            crn.save(OPEN.with_module("k", jnp.sum, "S"), tmp_path / name)


@pytest.mark.slow
def test_it_learns_an_unknown_law_and_runs_under_noise():
    ts = jnp.linspace(0.25, 3, 12)
    data = crn.simulate(OPEN.with_module("uptake", lambda s: s / (1 + s), "S"), ts).ys
    optimiser = optax.adam(0.03)

    @eqx.filter_jit
    def step(net, state):
        def loss(net):
            return jnp.mean((crn.simulate(OPEN.with_module("uptake", net, "S"), ts).ys - data) ** 2)

        updates, state = optimiser.update(eqx.filter_grad(loss)(net), state)
        return eqx.apply_updates(net, updates), state

    net = perceptron(0)
    state = optimiser.init(eqx.filter(net, eqx.is_array))
    for _ in range(300):
        net, state = step(net, state)
    assert net(jnp.ones(1)) == pytest.approx(0.5, abs=0.02)
    model = OPEN.with_module("uptake", net, "S")
    path = crn.simulate(model, ts, crn.SSA(volume=1e4), key=jax.random.key(0))
    np.testing.assert_allclose(path.ys, data, atol=0.05)
