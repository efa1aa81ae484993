"""Events against closed forms: their order, their times, and the shift of those in derivatives."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import crnjax as crn

RESET = crn.parse("X -> [k]; k = 1; X = 1; level = 0.5; @when X < level: X = 1")


def reset(k, level, t=1.0):
    return jnp.exp(-k * t - jnp.floor(k * t / -jnp.log(level)) * jnp.log(level))


def after_resets(k, level, method=None):
    return crn.simulate(RESET.replace({"k": k, "level": level}), [1.0], method)["X"][0]


def test_members_of_a_batch_have_their_own_events():
    ks = jnp.array([0.1, 1.0, 5.0, 300.0])
    found = jax.jit(jax.vmap(lambda k: after_resets(k, 0.5, crn.ODE(1e-8))))(ks)
    np.testing.assert_allclose(found, reset(ks, 0.5), rtol=1e-5)


def test_a_gradient_includes_the_shift_of_the_event():
    gradient = jax.grad(after_resets, (0, 1))(1.0, 0.5)
    np.testing.assert_allclose(gradient, [-0.735759, -2 * 0.735759], rtol=1e-5)


@pytest.mark.slow
def test_second_derivatives_and_other_solvers():
    hessian = jax.jacfwd(jax.jacfwd(lambda x: after_resets(*x)))(jnp.array([2.0, 0.4]))
    np.testing.assert_allclose(
        hessian, jax.hessian(lambda x: reset(*x))(jnp.array([2.0, 0.4])), rtol=1e-4
    )
    method = crn.ODE(solver=diffrax.Tsit5(), adjoint=diffrax.ForwardMode())
    found = jax.jvp(lambda k: after_resets(k, 0.5, method), (1.0,), (1.0,))
    np.testing.assert_allclose(found, [0.735759, -0.735759], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_derivatives_in_delays_trigger_times_and_output_times(mode):
    model = crn.parse(
        "X -> [k]; k = 0; X = 1; T = 1; d = 0.5; r = 2; @when time >= T: k = r * time [delay = d]"
    )

    def final(x):
        return crn.simulate(model.replace({"T": x[0], "d": x[1], "r": x[2]}), x[3:], crn.ODE(1e-8))[
            "X"
        ][-1]

    def exact(x):
        return jnp.exp(-x[2] * x[0] * (x[4] - x[0] - x[1]))

    x = jnp.array([0.7, 0.5, 2.0, 1.0, 2.0])
    np.testing.assert_allclose(mode(final)(x), jax.grad(exact)(x), rtol=1e-5, atol=1e-9)


def test_a_derivative_follows_a_jump_of_a_rate_law():
    model = crn.parse(
        "-> X [rate = if(X < c, 1, 3)]; c = 0.5; -> Y [rate = abs(time - 1) < w]; w = 0.1"
    )

    def final(x):
        return crn.simulate(model.replace({"c": x[0], "w": x[1]}), [2.0]).ys[0]

    np.testing.assert_allclose(
        jax.jacfwd(final)(jnp.array([0.5, 0.1])), [[-2, 0], [0, 2]], atol=1e-5
    )


def test_brief_triggers_are_not_stepped_over():
    model = crn.parse("""
        x @rate v; v @rate -x; v = 1; z @rate 1
        a = 0; b = 0; c = 0; d = 0; e = 0; f = 0
        @when time > 5 && time < 5.000001: a = a + 1
        @when x > 0.9999: b = b + 1
        @when abs(z - 77) < 1e-6: c = c + 1
        @when z == 3.3: d = d + 1
        @when sin(time) > 0.99999: e = e + 1
        @when time - 10 * floor(time / 10) < 1e-4: f = f + 1
    """)
    solution = crn.simulate(model, [99.0])
    assert [solution[name][0] for name in "abcdef"] == [1, 16, 1, 1, 16, 9]


def test_priorities_persistence_and_the_time_of_values():
    model = crn.parse("""
        z @rate 1; log = 0; early = 0; later = 0; dropped = 0; kept = 0; first = 0
        @when time >= 1: log = 10 * log + 1 [priority = 1, late]
        @when time >= 1: log = 10 * log + 3 [priority = 3, late]
        @when log == 3: log = 10 * log + 2 [priority = 2, late]
        @when z > 1.5: early = z [delay = 1]
        @when z > 1.5: later = z [delay = 1, late]
        @when z > 1.5 && z < 2: dropped = 1 [delay = 1, cancellable]
        @when z > 1.5 && z < 2: kept = 1 [delay = 1]
        @when z >= 0: first = first + 1 [at_start]
        @when z >= 0: first = first + 10
    """)
    solution = crn.simulate(model, [0.0, 1.0, 1.0, 3.0])
    assert solution["log"].tolist() == [0, 321, 321, 321]
    assert solution["first"].tolist() == [1] * 4
    final = [solution[name][-1] for name in ("early", "later", "dropped", "kept")]
    np.testing.assert_allclose(final, [1.5, 2.5, 0, 1], rtol=1e-9)


def test_waiting_events_outlast_inputs_and_many_outputs():
    model = crn.parse("A @initial 0; V = 2; A @in V; @when A > 1: V = 4 [delay = 2]")
    doses, ts = crn.inputs.Doses("A", [1.0, 2.0], 2.0), np.linspace(0.001, 4.001, 1001)
    solution = crn.simulate(model, ts, inputs=[doses])
    np.testing.assert_allclose(solution["A"], np.select([ts < 1, ts < 2, ts < 3], [0, 2, 4], 2))
    np.testing.assert_allclose(solution.amount("A")[-1], 8)


def test_failures_name_their_cause_and_spare_the_batch():
    model = crn.parse("""
        x @rate 1; case = 0; n = 0
        @when case == 1 && x > 0.5: n = 1 [delay = -1]
        @when case == 2 && n == 0: n = 1 [at_start]
        @when case == 2 && n == 1: n = 0
        @when case == 3 && x > 1e-3: x = 0
        @when case == 3 && x > 5e-4: n = 1 [delay = 5]
        @fail case == 4 && x > 0.5
    """)
    for case, cause in enumerate(["negative", "without end", "waiting", "constraint"], start=1):
        with pytest.raises(crn.ComputationError, match=cause):
            crn.simulate(model.replace({"case": case}), [1.0])
    run = jax.vmap(lambda case: crn.simulate(model.replace({"case": case}), [1.0], throw=False))
    np.testing.assert_allclose(run(jnp.array([0.0, 1.0, 4.0]))["x"][:, 0], [1, np.nan, np.nan])


def test_verbs_that_would_leave_events_out_refuse():
    key = jax.random.key(0)
    for call in (
        lambda: RESET(0.0, RESET.y0),
        lambda: crn.steady_state(RESET),
        lambda: crn.linear_noise(RESET),
        lambda: crn.structure.conservation_laws(RESET),
        lambda: crn.simulate(RESET, [1.0], crn.CLE(), key=key),
    ):
        with pytest.raises(crn.InputError, match="events"):
            call()
    assert RESET.without_events()(0.0, RESET.y0) == -1


def test_an_exact_path_stops_at_the_very_molecule():
    model = crn.parse("""
        -> X [4]; reached = 0; Y @initial 0; -> Y [r]; r = 0
        @when X >= 3 && reached == 0: reached = time, X = 0
        @when time >= 9: r = 5
    """)
    paths = crn.ensemble(
        lambda key: crn.simulate(model, [10.0], crn.SSA(), key=key), 4000, key=jax.random.key(0)
    )
    # The third arrival has a gamma distribution, and the counts are Poisson less three.
    for name, mean, variance in (("reached", 3 / 4, 3 / 16), ("X", 37, 40), ("Y", 5, 5)):
        assert abs(paths[name].mean() - mean) < 4 * (variance / 4000) ** 0.5
        assert paths[name].var() == pytest.approx(variance, rel=0.15)


@pytest.mark.slow
def test_the_gradient_of_a_mean_passes_through_events():
    model = crn.parse("-> X [k]; k = 2; r = 3; T = 1; @when time >= T: k = r")

    def mean(changes):
        options = {"key": jax.random.key(0), "samples": 20_000}
        return crn.expectation(
            lambda s: s["X"][0], model.replace(changes), [3.0], crn.SSA(), **options
        ).mean

    gradient = jax.grad(mean)({"k": 2.0, "r": 3.0, "T": 1.0})
    np.testing.assert_allclose([gradient["k"], gradient["r"]], [1, 2], atol=0.2)
    assert np.isnan(gradient["T"])
