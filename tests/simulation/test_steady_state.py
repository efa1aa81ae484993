import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.special import lambertw

import crnjax as crn
from experiments.benchmarks.networks import brusselator, cascade


def test_conservation_and_its_derivatives_in_every_mode():
    model = crn.parse("A <=> B [k1, k2]; k1 = 2; k2 = 1; A = 3")

    def b(p):
        return crn.steady_state(model.replace({"k1": p[0], "k2": p[1], "A": p[2]}))["B"]

    point = jnp.array([2.0, 1.0, 3.0])
    assert_allclose(b(point), 2, rtol=1e-14)
    assert_allclose(jax.grad(b)(point), [1 / 3, -2 / 3, 2 / 3], rtol=1e-12)
    assert_allclose(jax.jacfwd(b)(point), [1 / 3, -2 / 3, 2 / 3], rtol=1e-12)
    exact = jax.hessian(lambda p: p[2] * p[0] / (p[0] + p[1]))(point)
    assert_allclose(jax.hessian(b)(point), exact, atol=1e-12)


def test_a_nonlinear_conservation_class():
    model = crn.parse("A <=> 2B; A = 1")
    slope = jax.grad(lambda a: crn.steady_state(model.replace({"A": a}))["B"])(1.0)
    assert_allclose(slope, 2 / np.sqrt(17), rtol=1e-12)  # 2 B^2 + B = 2 A0


def test_under_jit_vmap_and_grad_with_a_member_that_never_settles():
    model = crn.parse("<=> X [a, b]; a = 3; b = 1")

    def x(p):
        return crn.steady_state(model.replace({"a": p[0], "b": p[1], "X": p[2]}), throw=False)["X"]

    points = jnp.array([[3.0, 1, 0], [3, 1, 3], [1, 0, 0], [3e-20, 1e-9, 0]])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(x)))(points)
    assert_allclose(values, [3, 3, np.nan, 3e-11], rtol=1e-13)
    expected = [[1, -3, 0], [1, -3, 0], [np.nan] * 3, [1e9, -3e-2, 0]]
    assert_allclose(gradients, expected, rtol=1e-12, atol=1e-15)


def test_the_physical_root_or_a_failure():
    model = crn.parse("-> A [1]; 2A -> [k]; k = 0.5")
    state = crn.steady_state(model)
    assert_allclose([state["A"], state.eigenvalues[0]], [1, -2], rtol=1e-13)
    with pytest.raises(crn.ComputationError, match="grow without bound"):
        crn.steady_state(model.replace({"k": 0}))
    with pytest.raises(crn.InputError, match="depend on time"):
        crn.steady_state(crn.parse("-> A [rate = time]"))


@pytest.mark.parametrize(
    ("start", "end", "stable"),
    [(1.9, 1, True), (2.1, 3, True), (2 + 1e-10, 3, True), (2 - 1e-10, 1, True), (2, 2, False)],
)
def test_the_basin_of_the_start(start, end, stable):
    model = crn.parse("-> x [rate = -(x - 1) * (x - 2) * (x - 3)]").replace({"x": start})
    state = crn.steady_state(model)
    assert_allclose(state["x"], end, rtol=1e-13)
    assert state.stable == stable


def test_a_symmetric_switch_rests_on_its_saddle():
    model = crn.parse("-> U [rate = 10 / (1 + V^2)]; -> V [rate = 10 / (1 + U^2)]; U ->; V ->")
    state = crn.steady_state(model)
    assert_allclose(state.y, [2, 2], rtol=1e-12)
    assert state.ok and not state.stable
    tipped = crn.steady_state(model.replace({"U": 1e-6}))
    assert_allclose(tipped.y, [5 + 24**0.5, 5 - 24**0.5], rtol=1e-12)


def test_a_slow_manifold_is_not_taken_for_rest():
    state = crn.steady_state(crn.parse("A <=> B [1e4, 1e4]; B <=> C [2e-8, 1e-8]; A = 4"))
    assert_allclose(state.y, [1, 1, 2], rtol=1e-9)
    assert state.stable


def test_a_limit_that_is_approached_like_one_over_time():
    state = crn.steady_state(crn.parse("2A -> B; A = 1"))
    assert_allclose(state.y, [0, 0.5], atol=1e-12)
    assert state.stable


def test_an_end_that_depends_on_the_path():
    model = crn.parse("S + I -> 2I [beta]; I -> R; beta = 2; S = 0.99; I = 0.01")

    def final_size(beta):
        return -lambertw(-beta * 0.99 * np.exp(-beta)).real / beta

    value, slope = jax.value_and_grad(
        lambda beta: crn.steady_state(model.replace({"beta": beta}))["S"]
    )(2.0)
    assert_allclose(value, final_size(2.0), rtol=1e-7)
    assert_allclose(slope, (final_size(2 + 1e-6) - final_size(2 - 1e-6)) / 2e-6, rtol=1e-6)


def test_an_oscillator_has_no_steady_state():
    model = crn.parse("-> X; 2X + Y -> 3X; X -> Y [3]; X ->; X = 1")
    with pytest.raises(crn.ComputationError, match="may oscillate"):
        crn.steady_state(model)


def test_a_long_cascade_settles_without_resolving_rounding_errors():
    model = crn.parse(cascade(30))
    rest = crn.steady_state(model, crn.ODE(1e-8, max_steps=3000))
    field, slopes = jax.jit(model.__call__), jax.jit(jax.jacfwd(model.__call__, 1))
    expected = solve_ivp(field, (0, 1e4), model.y0, "LSODA", jac=slopes, rtol=1e-10, atol=1e-13)
    assert rest.stable
    assert_allclose(rest.y, expected.y[:, -1], rtol=1e-7)


@pytest.mark.slow
def test_large_networks_keep_their_derivatives_and_their_oscillations():
    model = crn.parse(cascade(30))

    def last(rate):
        return crn.steady_state(model.replace({"k3": rate}))["A1"]

    assert_allclose(jax.grad(last)(0.5), (last(0.50001) - last(0.49999)) / 2e-5, rtol=1e-6)
    with pytest.raises(crn.ComputationError, match="it may oscillate"):
        crn.steady_state(crn.parse(brusselator(50)))
