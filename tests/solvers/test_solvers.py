import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from crnjax.solvers import BDF, Dopri5, Rodas5P, Switching


def field(t, y, rate):
    """Nonlinear, coupled and not autonomous, with a pytree for its state."""
    a, b = y["a"], y["b"]
    return {"a": -rate * t * a**2, "b": jnp.array([a * b[0], jnp.cos(t)])}


def exact(t):
    return np.stack([1 / (1 + t**2), np.exp(np.arctan(t)), np.sin(t)], axis=-1)


def solve(solver, t0, t1, dt, ts, **options):
    start = exact(np.asarray(t0))
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(field), solver, t0, t1, dt, {"a": start[0], "b": start[1:]}, 2.0,
        saveat=diffrax.SaveAt(ts=ts), **options,
    )  # fmt: skip
    return jnp.column_stack([solution.ys["a"], solution.ys["b"]])


@pytest.mark.parametrize("solver", [Dopri5(), Rodas5P()], ids=["Dopri5", "Rodas5P"])
def test_order_five_at_the_steps_and_between_them(solver):
    ts, steps = np.linspace(0, 2, 998), np.array([1 / 8, 1 / 16, 1 / 32])
    errors = np.abs(jax.vmap(lambda dt: solve(solver, 0.0, 2.0, dt, ts))(steps) - exact(ts))
    for error in (errors[:, -1].max(axis=1), errors.max(axis=(1, 2))):
        assert np.polyfit(np.log(steps), np.log(error), 1)[0] > 4.7
        assert error[-1] < 1e-8


def test_the_unrolled_form_that_accelerators_take(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    ts, controller = np.array([0.7, 2.0]), diffrax.PIDController(1e-9, 1e-9)
    got = solve(Rodas5P(), 0.0, 2.0, None, ts, stepsize_controller=controller)
    assert_allclose(got, exact(ts), atol=1e-7)


def test_backwards_in_time_with_the_stock_controller():
    ts, controller = np.array([1.5, 0.2, 0.0]), diffrax.PIDController(1e-9, 1e-9)
    got = solve(Switching(), 2.0, 0.0, None, ts, stepsize_controller=controller)
    assert_allclose(got, exact(ts), atol=1e-7)


def test_switching_returns_to_explicit_steps_when_stiffness_ends():
    def fading(t, y, args):
        return -1e8 * jnp.exp(-5 * t) * (y - jnp.cos(t)) - jnp.sin(t)

    def run(end):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(fading), Switching(), 0.0, end, 1e-9, 1.1,
            stepsize_controller=diffrax.PIDController(1e-7, 1e-7),
            saveat=diffrax.SaveAt(t1=True, solver_state=True),
        )  # fmt: skip

    solutions = jax.vmap(run)(jnp.array([1.0, 30.0]))
    assert (solutions.solver_state.tally < 0).tolist() == [True, False]
    assert_allclose(solutions.ys[:, 0], np.cos([1, 30]), atol=1e-5)


@pytest.mark.parametrize("backwards", [False, True])
def test_bdf_with_the_stock_controller(backwards):
    ts = np.linspace(0, 2, 50)[:: -1 if backwards else 1]

    def error(tolerance):
        controller = diffrax.PIDController(tolerance, tolerance)
        solver = BDF(rtol=tolerance, atol=tolerance)
        # Only high orders get by on so few steps.
        got = solve(solver, ts[0], ts[-1], None, ts, stepsize_controller=controller, max_steps=300)
        return jnp.abs(got - exact(ts)).max()

    tolerances = np.array([1e-4, 1e-7, 1e-10])
    assert np.all(jax.vmap(error)(tolerances) < 20 * tolerances ** (5 / 6))  # as order 5 gives
