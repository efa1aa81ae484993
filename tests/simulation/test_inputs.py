import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import crnjax as crn
from crnjax.simulation.inputs import Doses, Interpolated, Pulses, Steps
from crnjax.solvers import Dopri5

EXPLICIT = crn.ODE(1e-8, solver=Dopri5())  # it compiles soonest


def after_a_pulse(start, width):
    return 100 * (jnp.exp(width) - 1) * jnp.exp(start - 6)


def test_a_short_pulse_is_never_stepped_over():
    model = crn.parse("<=> X [k, 1]; k = 0")
    solution = crn.simulate(model, [5.0, 5.005, 6.0], inputs=Pulses("k", [5], 0.01, 100))
    assert_allclose(solution["X"][-1], 0.369725, rtol=1e-5)
    assert solution["k"].tolist() == [100, 100, 0]


def test_a_pulse_in_a_rate_law_and_the_derivatives_in_its_times():
    law = "if(time > start && 2 * (time - start) < 2 * width, 100, 0)"
    model = crn.parse(f"<=> X [rate = {law}, 1]; start = 5; width = 0.01")

    def final(start, width):
        changed = model.replace({"start": start, "width": width})
        return crn.simulate(changed, [6.0], EXPLICIT)["X"][0]

    got, expected = (jax.value_and_grad(f, (0, 1))(5.0, 1e-4) for f in (final, after_a_pulse))
    assert_allclose(jax.tree.leaves(got), jax.tree.leaves(expected), rtol=1e-4)


def test_all_kinds_together_against_scipy():
    """Changes fall before the start, on outputs, on each other, and after the end."""
    model = crn.parse("S -> S + X [a]; X -> [b]; S @constant 1; a = 1; b = 2 * c; c = 1; X = c")
    ts = np.r_[np.linspace(1, 4, 13), 4, 4]

    def inputs(shift):
        return [
            Steps("c", [0, 2, 9], [0.5, 2, 7]),
            Interpolated("S", [1.5, 2, 3], [0, 4, 1]),
            Interpolated("a", [0, 5], [1, 2]),
            Doses("X", shift + jnp.array([0.5, 1, 2, 2, 4, 5]), [9, 1, 2, 3, 4, 9]),
        ]

    def field(t, x):
        return (1 + t / 5) * np.interp(t, [1.5, 2, 3], [0, 4, 1]) - (1 if t < 2 else 4) * x

    def reference(shift):
        smooth = solve_ivp(field, (1, 4), [1.0], dense_output=True, rtol=1e-11, atol=1e-12)
        decay = np.vectorize(lambda t: min(t, 2) + 4 * max(t - 2, 0))
        doses = zip(shift + np.array([0.5, 1, 2, 2, 4, 5]), [9, 1, 2, 3, 4, 9], strict=True)
        return smooth.sol(ts)[0] + sum(
            x * (ts >= t) * np.exp(decay(t) - decay(ts)) for t, x in doses if t >= 1
        )

    shifts = np.array([0, 0.6, -0.3])
    run = jax.vmap(lambda x: crn.simulate(model, ts, EXPLICIT, t0=1.0, inputs=inputs(x)))
    solutions = run(shifts)
    assert_allclose(solutions["X"], list(map(reference, shifts)), rtol=1e-6)
    assert_allclose(solutions["S"][0], np.interp(ts, [1.5, 2, 3], [0, 4, 1]), atol=1e-14)
    assert_allclose(solutions["a"][0], 1 + ts / 5)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (lambda: [Steps("A", [1], 2)], "use Doses or Changes"),
        (lambda: [Steps("K", [1], 2)], "did you mean 'k'"),
        (lambda: [Doses("k", [1], 2)], "doses go to a species"),
        (lambda: [Steps("k", [2, 1], 2)], "increasing order"),
        (lambda: [Steps("k", [1, 2], [1, 2, 3])], "list of 2 numbers"),
        (lambda: [Steps("k", [1], 2), Pulses("k", [1], 1, 1)], "two signals"),
        (lambda: [Interpolated("half", [1, 2], [1, 2])], "define k with :="),
        (lambda: {"k": 2}, "must be a list"),
    ],
)
def test_bad_inputs(inputs, message):
    with pytest.raises(crn.InputError, match=message):
        crn.simulate(crn.parse("A -> [k]; k = 2 * half; half = 1"), [1.0], inputs=inputs())


def test_online_em_tracks_the_environment_differentiably():
    die = crn.EM([[2, 1, 0], [0, 1, 2]], sensitivity=[[1, 1, 1], [1, 1, 0]], observed=[49, 24])

    def thetas(hidden):
        observed = jnp.array([[49, 0], [49, hidden]])
        return die.track([10, 11], observed, [9.9, 10.0, 30.0]).theta

    # Side 3 gives θ2² = 49 - hidden, and then θ1² + θ1 θ2 = hidden.
    def exact(hidden):
        second = jnp.sqrt(49 - hidden)
        return jnp.array([(jnp.sqrt(second**2 + 4 * hidden) - second) / 2, second])

    got, slope = jax.jvp(thetas, (40.0,), (1.0,))
    assert_allclose(got, [[3, 5], [3, 5], exact(40.0)], rtol=1e-6)
    assert_allclose(slope[-1], jax.jacfwd(exact)(40.0), rtol=1e-5)
    with pytest.raises(crn.InputError, match="impossible"):
        die.track([1], [[49, 50]], [2.0])
