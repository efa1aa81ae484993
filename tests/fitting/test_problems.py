"""Problems of many kinds. Each compiles a program of its own."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.integrate import solve_ivp

import crnjax as crn
from crnjax.fitting import Experiment

pytestmark = pytest.mark.slow


def with_noise(values, level, seed=0):
    return values + level * np.random.default_rng(seed).normal(size=np.shape(values))


@pytest.mark.parametrize("noise", [None, {"A": 0.02, "B": 0.1}])
def test_intervals_cover_at_their_stated_rate(chain, noise):
    """Seven points of each quantity, so that the uncertainty of the noise matters."""
    trials, covered = 300, 0
    for seed in range(trials):
        data = chain.data(seed, (0.02, 0.1))
        data["A"][chain.ts % 3 != 1] = data["B"][chain.ts % 3 != 1] = np.nan
        result = chain.fit(data, noise=noise, starts=1)
        ends = np.array([result.intervals(level) for level in (0.68, 0.95)])
        covered += (ends[..., 0] < [0.5, 0.2]) & (ends[..., 1] > [0.5, 0.2])
    least, most = stats.binom.interval(0.999, trials, [[0.68], [0.95]])
    assert ((least <= covered) & (covered <= most)).all(), covered / trials


def test_stiff_rates_nine_decades_apart():
    def robertson(_, y):
        first, second, third = 0.04 * y[0], 3e7 * y[1] ** 2, 1e4 * y[1] * y[2]
        return [third - first, first - second - third, second]

    ts = np.geomspace(1e-4, 1e5, 30)
    ys = solve_ivp(robertson, (0, ts[-1]), [1, 0, 0], "LSODA", ts, rtol=1e-10, atol=1e-16).y
    a, b, c = with_noise(ys, 0.01 * ys.max(1, keepdims=True))
    model = crn.parse("A -> B; 2B -> B + C; B + C -> A + C; A = 1")
    result = crn.fit(model, {"time": ts, "A": a, "B": b, "C": c}, "k*")
    errors = np.array(result.stderr)
    assert (np.abs(np.array(result.values) - [0.04, 3e7, 1e4]) < 3 * errors).all()
    assert (errors < 0.03 * np.array(result.values)).all()


def test_an_oscillation_from_far_away():
    def predation(_, y):
        return [1.1 * y[0] - 0.4 * y[0] * y[1], 0.4 * y[0] * y[1] - 0.9 * y[1]]

    ts = np.linspace(0, 25, 50)
    x, y = with_noise(solve_ivp(predation, (0, 25), [5, 1], t_eval=ts, rtol=1e-10).y, 0.1)
    model = crn.parse("X -> 2X [0.01]; X + Y -> 2Y [30]; Y -> [0]; X = 5; Y = 1")
    result = crn.fit(model, {"time": ts, "X": x, "Y": y}, "k*")
    assert_allclose(result.values, [1.1, 0.4, 0.9], rtol=0.02)
    assert result.starts.worse > 0


def test_experiments_with_conditions_doses_and_local_values():
    model = crn.parse("A -> B [k]; k = 2 * half; half = 1; A = 1")
    observables = {"signal": "gain * B + offset"}
    times = np.linspace(0, 8, 12), np.linspace(1, 5, 7), np.linspace(0, 8, 9)

    def curves(_, half, gain, *offsets):
        def made(t, rate=2 * half):
            return -np.expm1(-rate * np.maximum(t, 0))

        amounts = made(times[0]) + 2 * made(times[0] - 3), 3 * made(times[1] - 1), made(times[2], 4)
        return np.concatenate(
            [gain * x + offset for x, offset in zip(amounts, offsets, strict=True)]
        )

    measured = with_noise(curves(None, 0.2, 500, -20, 0, 40), 5)
    tables = [
        {"t": t, "signal": x} for t, x in zip(times, np.split(measured, [12, 19]), strict=True)
    ]
    experiments = [
        Experiment(tables[0], inputs=[crn.inputs.Doses("A", [3], 2)], name="dosed"),
        Experiment(tables[1], {"A": 3}, t0=1),
        Experiment(tables[2], {"k": 4}),
    ]
    options = {"local": {"offset": 0}, "observables": observables, "log": ["half", "gain"]}
    result = crn.fit(model, experiments, ["half", "gain"], **options)
    values, covariance = optimize.curve_fit(curves, None, measured, [0.2, 500, 1, 1, 1])
    assert list(result.values) == ["half", "gain", "offset[dosed]", "offset[2]", "offset[3]"]
    assert_allclose(result.values, values, atol=1e-3 * np.diag(covariance).min() ** 0.5, rtol=1e-4)
    assert_allclose(result.covariance, covariance, rtol=1e-3)
    assert result.model["k"] == 2 * result["half"] == result.models["2"]["k"]
    assert (result.models["2"]["A"], result.models["3"]["k"]) == (3, 4)


def test_sbml_with_a_compartment_and_an_event(tmp_path):
    (tmp_path / "model.ant").write_text(
        "compartment cell = 1e-12; species A in cell = 1; J: A => ; cell * k * A; k = 1e4\n"
        "dose = 1; at (time > 3): A = A + dose"
    )
    crn.save(crn.load(tmp_path / "model.ant"), tmp_path / "model.xml")
    ts = np.linspace(0, 8, 12)
    amounts = np.exp(-0.4 * ts) + 2.5 * np.exp(-0.4 * (ts - 3)) * (ts > 3)
    data = {"time": ts, "J": 1e-12 * 0.4 * amounts}
    result = crn.fit(crn.load(tmp_path / "model.xml"), data, ["k", "dose"])
    assert_allclose(result.values, [0.4, 2.5], rtol=1e-6)


def test_parameters_that_the_data_cannot_identify():
    model = crn.parse("A -> B [a * b]; B -> C [later]; a = 1; b = 2; later = 1; A = 1")
    ts = np.linspace(0, 5, 15)
    data = {"time": ts, "A": with_noise(3 * np.exp(-0.7 * ts), 0.02), "A + B + C": 3 + 0 * ts}
    result = crn.fit(model, data, ["a", "b", "later", "A"], noise=0.02)
    assert result.ok and result.unidentifiable == ("a", "b", "later")
    assert np.isinf([result.stderr[name] for name in result.unidentifiable]).all()

    def curves(_, rate, start):
        return np.append(start * np.exp(-rate * ts), start + 0 * ts)

    measured = np.append(data["A"], data["A + B + C"])
    values, covariance = optimize.curve_fit(
        curves, None, measured, [1, 1], 0.02 + 0 * measured, True
    )
    assert_allclose([result["a"] * result["b"], result["A"]], values, rtol=1e-5)
    assert_allclose(result.stderr["A"], covariance[1, 1] ** 0.5, rtol=1e-4)


def test_rates_that_can_be_swapped(chain):
    data = {"time": chain.ts, "C": with_noise(2 - sum(chain.exact(1.0, 0.2)), 0.005)}
    result = chain.fit(data, free={"k1": 3, "k2": 0.1})
    assert_allclose(result.values, [1.0, 0.2], rtol=0.05)
    (other,) = result.alternatives
    assert_allclose([other["k2"], other["k1"]], result.values, rtol=1e-3)


def test_starts_that_fail_are_counted():
    model, ts = crn.parse("2X -> 3X [k]; k = 50; X = 1"), np.linspace(0, 1, 8)
    data = {"time": ts, "X": 1 / (1 - 0.6 * ts)}
    result = crn.fit(model, data, "k", starts=16)
    assert_allclose(result["k"], 0.6, rtol=1e-6)
    assert 0 < result.starts.failed < 16
    hopeless = {"starts": 16, "bounds": {"k": (2, None)}}
    with pytest.raises(crn.ComputationError, match=r"none of the 16 starts.*blows up"):
        crn.fit(model, data, "k", **hopeless)
    result = crn.fit(model, data, "k", **hopeless, throw=False)
    assert not result.ok and result.starts.failed == 16 and "Not a fit" in str(result)
    assert np.isnan([result["k"], result.model["k"], result.stderr["k"]]).all()


def test_a_model_that_needs_many_steps():
    model = crn.parse("-> X [rate = k * cos(400 * time)]; k = 1")
    ts = np.linspace(1, 30, 8)
    result = crn.fit(model, {"time": ts, "X": 3 * np.sin(400 * ts) / 400}, "k", starts=1)
    assert_allclose(result["k"], 3, rtol=1e-4)


def test_optax_alone_reaches_the_optimum(chain):
    """The formula is undefined at the start, where it is not measured."""
    data = chain.data()
    a, b = chain.exact(0.5, 0.2)
    data = {
        "time": chain.ts,
        "B": data["B"],
        "A / B": with_noise(np.append(np.nan, a[1:] / b[1:]), 0.01),
    }
    optimizer = optax.adam(optax.cosine_decay_schedule(0.2, 200))
    result = chain.fit(data, optimizer=optimizer, steps=200, max_iterations=0, noise=0.03)
    assert_allclose(result.values, chain.fit(data, noise=0.03).values, rtol=1e-3)


def test_single_precision_and_a_solution_as_data(chain):
    truth = crn.parse(chain.text, dtype=jnp.float32).replace({"k1": 0.5, "k2": 0.2})
    data = crn.simulate(truth, chain.ts).to_dataframe()
    result = crn.fit(truth.replace({"k1": 9, "k2": 0, "A": 0}), data, ["k1", "k2", "A", "B"])
    assert_allclose(result.values, [0.5, 0.2, 2, 0], atol=2e-4)
    assert result.model.y0.dtype == jnp.float32 and not result.unidentifiable
