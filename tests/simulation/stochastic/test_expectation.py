import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from typer.testing import CliRunner

import crnjax as crn
from crnjax.cli import app

KEY = jax.random.key(1)
BIRTH = crn.parse("<=> X [k, g]; k = 5; g = 1")


def assert_within_error(estimate, truth, most):
    assert np.all(np.abs(estimate.mean - truth) < 4 * estimate.stderr)
    assert np.all(estimate.stderr < most)


def mean_of(k, g):
    return k / g * (1 - jnp.exp(-2 * g))


@pytest.mark.parametrize(
    ("fn", "exact"),
    [
        (lambda s: s["X"][0], mean_of),
        (
            lambda s: (s["X"][0] <= 1) * s["k"][0],
            lambda k, g: k * jnp.exp(-mean_of(k, g)) * (1 + mean_of(k, g)),
        ),
    ],
    ids=["mean", "indicator"],
)
def test_gradients_are_unbiased(fn, exact):
    def estimate(values):
        model = BIRTH.replace({"k": values[0], "g": values[1]})
        return crn.expectation(fn, model, [2.0], crn.SSA(), key=KEY, samples=20_000)

    assert_within_error(estimate(BIRTH.values), exact(5.0, 1.0), 0.02)
    slopes = crn.gradient(estimate)(BIRTH.values)
    assert_within_error(slopes, np.array(jax.grad(exact, (0, 1))(5.0, 1.0)), 0.08)
    assert_allclose(jax.grad(lambda x: estimate(x).mean)(BIRTH.values), slopes.mean)


def test_gradients_through_time_inputs_constant_species_and_a_poisson_start():
    model = crn.parse(
        "F -> F + X [f]; f := 1 + sin(w * time); X -> [g]; F @constant 1; w = 1; g = 0"
    )

    def estimate(p):
        changed, method = (
            model.replace({"w": p[0], "F": p[1], "X": p[2]}),
            crn.SSA(2, initial="poisson"),
        )
        inputs = [crn.inputs.Steps("g", [1.0], p[3])]
        return crn.expectation(
            lambda s: s["X"][0], changed, [2.0], method, key=KEY, samples=40_000, inputs=inputs
        )

    def exact(p):
        def made(t):
            return p[1] * (1 + np.sin(p[0] * t)) * np.exp(-p[3] * min(1, 2 - t))

        return quad(made, 0, 2, points=[1])[0] + p[2] * np.exp(-p[3])

    point = np.array([2.0, 1.5, 3.0, 0.5])
    expected = np.array([exact(point + d) - exact(point - d) for d in 1e-5 * np.eye(4)]) / 2e-5
    assert_within_error(crn.gradient(estimate)(point), expected, 0.06)


def test_derivatives_that_no_path_shows_are_never_given_as_numbers():
    def mean(model):
        return crn.expectation(
            lambda s: s["X"][0], model, [2.0], crn.SSA(), key=KEY, samples=64
        ).mean

    slopes = jax.grad(mean)(BIRTH.replace({"g": 0}))
    assert np.isfinite(slopes["k"]) and np.isnan(slopes["g"]) and np.isnan(slopes["X"])
    with pytest.raises(crn.InputError, match="first derivative"):
        jax.hessian(lambda k: mean(BIRTH.replace({"k": k})))(5.0)


def test_the_langevin_equation():
    def moments(k, fn=lambda s: jnp.stack([s["X"][1], (s["X"][1] - 100) ** 2])):
        return crn.expectation(
            fn, BIRTH.replace({"k": k}), [0.0, 10.0], crn.CLE(), key=KEY, samples=3000
        )

    assert_within_error(moments(100.0), 100, 3)
    slope = jax.grad(lambda k: moments(k).mean[0])
    assert_allclose(
        slope(100.0), (moments(100.0001).mean[0] - moments(99.9999).mean[0]) / 2e-4, rtol=1e-5
    )
    assert np.isfinite(slope(1.0)) and 0.8 < moments(1.0).mean[0] < 1.2
    with pytest.raises(crn.InputError, match="would be biased"):
        jax.grad(lambda k: moments(k, lambda s: s["X"][1] > 100).mean)(100.0)


def test_a_hybrid_jumps_at_a_rate_that_flows():
    """Y = 1 - exp(-t) switches the gene on, and P then counts the time since."""
    model = crn.parse("<=> Y; Off + Y -> On + Y; On -> On + P; Off = 1")

    def read(solution):
        return jnp.stack([solution["Off"][0], solution["P"][1]])

    estimate = crn.expectation(
        read, model, [1.0, 3.0], crn.Hybrid(["Off", "On"]), key=KEY, samples=3000
    )
    off = lambda t: np.exp(1 - t - np.exp(-t))  # noqa: E731
    assert_within_error(estimate, np.array([off(1), 3 - quad(off, 0, 3)[0]]), 0.02)


def test_linear_noise_is_exact_for_linear_networks():
    model, ts = crn.parse("A <=> B [k, 1]; k = 2; A = 3"), np.array([0.2, 1.0])

    def got(k):
        changed = model.replace({"k": k})
        over_time, at_rest = (
            crn.linear_noise(changed, ts, volume=10),
            crn.linear_noise(changed, volume=10),
        )
        return jnp.concatenate([over_time["B"], over_time.variance("B"), at_rest.covariance[0]])

    def exact(k):
        p, rest = k / (k + 1) * (1 - jnp.exp(-(k + 1) * ts)), 0.3 * k / (k + 1) ** 2
        return jnp.concatenate([3 * p, 0.3 * p * (1 - p), jnp.stack([rest, -rest])])

    assert_allclose(got(2.0), exact(2.0), rtol=1e-6)
    assert_allclose(
        jax.grad(lambda k: got(k) @ np.arange(6.0))(2.0),
        jax.jacfwd(exact)(2.0) @ np.arange(6.0),
        rtol=1e-5,
    )


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.crn").write_text("<=> X [5, 1]; twice := 2 * X")

    def run(options):
        return CliRunner().invoke(app, f"simulate m.crn {options}", catch_exceptions=False)

    report = json.loads(
        run("--method ssa --samples 300 --volume 2 --json --csv m.csv --plot m.png").stdout
    )
    assert (
        abs(report["mean"][-1][0] - 5) < 4 * (2.5 / 300) ** 0.5
        and abs(report["std"][-1][0] - 2.5**0.5) < 0.3
    )
    assert_allclose(pandas.read_csv("m.csv")["twice mean"], 2 * np.ravel(report["mean"]))
    assert "its error" in run("--method CLE --samples 1").stdout
    assert run("--samples 5").exit_code == run("--method tau").exit_code == 2


def test_gradient_takes_a_whole_number():
    def mean(k):
        model = BIRTH.replace({"k": k})
        return crn.expectation(lambda s: s["X"][0], model, [2.0], crn.SSA(), key=jax.random.key(0))

    slope = crn.gradient(mean)(5)
    assert abs(slope.mean - (1 - np.exp(-2))) < 4 * slope.stderr


def test_estimates_print_their_numbers():
    model = crn.parse("<=> X [6, 2]")
    found = crn.expectation(lambda s: s["X"][0], model, [9.0], crn.SSA(), key=jax.random.key(0))
    assert str(found) == f"{found.mean:.7g} ± {found.stderr:.2g}"
    assert str(crn.linear_noise(model, volume=10)).split()[-2:] == ["3.0", "0.3"]
