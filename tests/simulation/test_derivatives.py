import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import crnjax as crn
from crnjax.solvers import Dopri5


def test_hard_gradients_of_a_second_order_reaction():
    """dX/dt = (grow - 2 decay) X^2, so X(1) = X0 / (1 - (grow - 2 decay) X0)."""
    model = crn.parse("2X -> 3X [grow]; 2X -> [decay]; grow = 0; decay = 0")

    def final(p):
        changed = model.replace({"grow": p[0], "decay": p[1], "X": p[2]})
        return crn.simulate(changed, [1.0], throw=False)["X"][0]

    def exact(p):
        return p[2] / (1 - (p[0] - 2 * p[1]) * p[2])

    # A blow-up among members that are fine; steps that overflow before they are rejected; zero.
    points = jnp.array([[0.1, 0, 1], [0.2, 0, 1], [2, 0, 1], [0, 1e6, 1], [0, 1e12, 1], [1, 0, 0]])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(final)))(points)
    good = np.array([0, 1, 3, 5])
    assert_allclose(values[good], [1.111111, 1.25, 4.9999975e-7, 0], rtol=1e-5)
    assert_allclose(gradients[good], jax.vmap(jax.grad(exact))(points[good]), rtol=1e-5, atol=1e-16)
    assert_allclose(gradients[3, 1] * 1e6 / values[3], -0.9999995, rtol=1e-5)
    assert np.isfinite(gradients[4]).all()
    assert np.isnan(values[2]) and np.isnan(gradients[2]).all()


def test_gradients_at_a_steady_state_and_at_zero_and_in_the_times():
    """There the solution has no error that would keep the steps short."""
    model = crn.parse("<=> X [a, b]; a = 1; b = 1")

    def loss(p, solve):
        return jnp.sum(jnp.array([1.0, 2.0, 3.0]) * solve(p, p[3] * jnp.array([0.1, 0.5, 1.0])))

    def simulated(p, ts):
        return crn.simulate(model.replace({"a": p[0], "b": p[1], "X": p[2]}), ts)["X"]

    def exact(p, ts):
        return p[0] / p[1] + (p[2] - p[0] / p[1]) * jnp.exp(-p[1] * ts)

    points = jnp.array([[3, 1, 3, 10], [0, 1, 0, 10], [3e6, 1e6, 3, 10], [3, 0.5, 1, 2.0]])
    got, expected = (
        jax.grad(lambda ps, f=f: jax.vmap(lambda p: loss(p, f))(ps).sum())(points)
        for f in (simulated, exact)
    )
    assert_allclose(got, expected, rtol=2e-5, atol=1e-9)


def test_stiff_gradient_matches_finite_differences_of_scipy():
    model = crn.parse("A -> B [0.04]; 2B -> B + C [3e7]; B + C -> A + C [1e4]; A = 1")

    def reference(logs):
        k = np.exp(logs)

        def field(t, y):
            slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
            return [back - slow, slow - fast - back, fast]

        return solve_ivp(field, (0, 1e4), [1, 0, 0], "LSODA", rtol=1e-12, atol=1e-18).y[0, -1]

    logs = np.log(model.values)
    expected = [(reference(logs + d) - reference(logs - d)) / 2e-4 for d in 1e-4 * np.eye(3)]
    gradient = jax.grad(lambda model: crn.simulate(model, [1e4])["A"][0])(model)
    assert_allclose(gradient.values * model.values, expected, rtol=1e-5)


def decayed(k, **options):
    model = crn.parse("A -> [k]; k = 1; A = 1").replace({"k": k})
    return crn.simulate(model, [2.0], crn.ODE(**options))["A"][0]


def test_forward_mode_by_default_and_by_its_adjoint():
    assert_allclose(jax.jacfwd(decayed)(0.7), -2 * np.exp(-1.4), rtol=1e-5)
    by_adjoint = jax.jacfwd(decayed)(0.7, solver=diffrax.Dopri5(), adjoint=diffrax.ForwardMode())
    assert_allclose(by_adjoint, -2 * np.exp(-1.4), rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"adjoint": diffrax.BacksolveAdjoint(), "solver": Dopri5()},
        {"adjoint": diffrax.DirectAdjoint(), "solver": Dopri5(), "max_steps": 16},
        {"adjoint": diffrax.RecursiveCheckpointAdjoint(checkpoints=2), "solver": diffrax.Dopri5()},
    ],
    ids=lambda options: type(options["adjoint"]).__name__,
)
def test_stock_adjoints(options):
    assert_allclose(jax.grad(decayed)(0.7, **options), -2 * np.exp(-1.4), rtol=1e-5)


def test_second_derivative():
    second = jax.grad(jax.grad(lambda k: decayed(k, solver=Dopri5())))(0.7)
    assert_allclose(second, 4 * np.exp(-1.4), rtol=1e-4)
