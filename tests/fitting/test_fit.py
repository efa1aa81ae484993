import pickle

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import crnjax as crn


def by_scipy(chain, data, noise, transform=np.asarray, **options):
    """The estimate and its covariance, from the closed form."""

    def curve(_, *rates):
        return transform(np.concatenate(chain.exact(*rates, data["time"])))[present]

    measured = np.concatenate([data["A"], data["B"]])
    present = ~np.isnan(measured)
    noise = np.broadcast_to(noise, measured.shape)[present]
    options = {"p0": [0.5, 0.2], "xtol": 1e-14, "ftol": 1e-14} | options
    return optimize.curve_fit(curve, None, transform(measured[present]), sigma=noise, **options)


def test_known_noise(chain):
    data, noise = chain.data(), np.repeat([0.02, 0.05], 21)
    result = chain.fit(data, noise={"A": 0.02, "B": 0.05})
    values, covariance = by_scipy(chain, data, noise, absolute_sigma=True)
    assert result.ok and not (result.unidentifiable or result.at_bound or result.misfit)
    assert_allclose(result.values, values, rtol=1e-5)
    assert_allclose(result.covariance, covariance, rtol=1e-4)
    assert_allclose(result.stderr["k2"], covariance[1, 1] ** 0.5, rtol=1e-4)
    assert result.model["k1"] == result["k1"] and result.model["A"] == 2
    assert_allclose(
        result.intervals(0.9)["k1"],
        stats.norm.interval(0.9, values[0], covariance[0, 0] ** 0.5),
        rtol=1e-5,
    )
    fitted, measured = np.concatenate(chain.exact(*values)), np.append(data["A"], data["B"])
    assert_allclose(result.log_likelihood, stats.norm.logpdf(measured, fitted, noise).sum())
    assert_allclose(result.residuals()["residual"], (measured - fitted) / noise, atol=1e-3)


def test_shared_noise_is_ordinary_least_squares(chain):
    data = chain.data()
    data["A"][[0, 3]] = data["B"][7] = np.nan
    result, (values, covariance) = chain.fit(data, noise="shared"), by_scipy(chain, data, 1.0)
    assert_allclose(result.values, values, rtol=1e-5)
    assert_allclose(result.covariance, covariance, rtol=1e-4)
    interval = stats.t.interval(0.95, 39 - 2, values[1], covariance[1, 1] ** 0.5)
    assert_allclose(result.intervals()["k2"], interval, rtol=1e-5)


def test_estimated_noise_is_restricted_maximum_likelihood(chain):
    data = chain.data(noise=(0.002, 0.1))
    result = chain.fit(data)

    def deviance(logs):
        noise = np.repeat(np.exp(logs), 21)
        values, covariance = by_scipy(chain, data, noise, absolute_sigma=True)
        residuals = np.concatenate(chain.exact(*values)) - np.append(data["A"], data["B"])
        squares = np.sum((residuals / noise) ** 2)
        return squares + 2 * np.log(noise).sum() - np.linalg.slogdet(covariance)[1]

    best = optimize.minimize(deviance, np.log([0.002, 0.1]), method="Nelder-Mead")
    assert_allclose(result.noise, np.exp(best.x), rtol=5e-3)
    assert_allclose(result.values, by_scipy(chain, data, np.repeat(np.exp(best.x), 21))[0], 1e-4)


def test_noise_of_each_point(chain):
    data, noise = chain.data(), np.linspace(0.01, 0.1, 42)
    result = chain.fit(data | {"A_sd": noise[:21], "B sem": noise[21:]}, noise=5.0)
    values, covariance = by_scipy(chain, data, noise, absolute_sigma=True)
    assert_allclose(result.values, values, rtol=1e-5)
    assert_allclose(result.covariance, covariance, rtol=1e-4)


def test_relative_noise(chain):
    ts = chain.ts + 1
    a, b = chain.exact(0.5, 0.2, ts) * np.random.default_rng(0).lognormal(0, 0.1, (2, 21))
    data = {"time": ts, "A": a, "B": b}
    result = chain.fit(data, relative=True, noise=0.1)
    values, covariance = by_scipy(chain, data, 0.1, np.log, absolute_sigma=True)
    assert_allclose(result.values, values, rtol=1e-5)
    assert_allclose(result.covariance, covariance, rtol=1e-4)
    medians = np.concatenate(chain.exact(*values, ts))
    assert_allclose(result.log_likelihood, stats.lognorm.logpdf([*a, *b], 0.1, 0, medians).sum())


@settings(max_examples=12)
@given(*[st.sampled_from([0.0, 1e-9, 1e-3, 1.0, 1e4, 1e9])] * 2, *[st.integers(-9, 9)] * 2)
def test_any_guess_in_any_units(chain, k1, k2, time_decade, amount_decade):
    data, unit, amount = chain.data(), 10.0**time_decade, 10.0**amount_decade
    scaled = {"time": unit * chain.ts, "A": amount * data["A"], "B": amount * data["B"]}
    model = chain.model.replace({"k1": k1, "k2": k2, "A": 2 * amount})
    result, (values, covariance) = (
        crn.fit(model, scaled, ["k1", "k2"], noise="shared"),
        by_scipy(chain, data, 1.0),
    )
    assert_allclose(np.array(result.values) * unit, values, rtol=1e-5)
    assert_allclose(result.covariance * unit**2, covariance, rtol=1e-4)


@pytest.mark.parametrize("log", [True, False])
@pytest.mark.parametrize("limits", [(0.25, 3.0), (0.0, 0.15), (0.19, 0.21), (-1.0, 1.0)])
def test_bounds(chain, limits, log):
    data = chain.data()
    result = chain.fit(data, bounds={"k2": limits}, noise=0.05, log=log)
    box = [0, limits[0]], [np.inf, limits[1]]
    values, _ = by_scipy(chain, data, 0.05, bounds=box, p0=[0.5, np.mean(limits)])
    assert_allclose(result.values, values, rtol=1e-5)
    assert result.at_bound == (("k2",) if np.isclose(values[1], limits).any() else ())
    assert limits[0] <= min(result.intervals()["k2"]) < max(result.intervals()["k2"]) <= limits[1]


def test_an_optimum_at_zero(chain):
    data = chain.data(rates=(0.5, -0.003))
    result = chain.fit(data)
    assert result["k2"] == 0 and result.at_bound == ("k2",) and not result.unidentifiable
    assert_allclose(chain.fit(data, bounds={"k2": (-np.inf, None)})["k2"], -0.003, atol=1.5e-3)


def test_exact_data(chain):
    result = chain.fit(chain.data(noise=(0, 0)))
    assert_allclose(result.values, [0.5, 0.2], rtol=1e-7)
    assert result.starts.total == 8 and not (result.unidentifiable or result.misfit)


def test_one_exact_column_does_not_drown_the_other(chain):
    data = chain.data(noise=(0, 0.05))
    result = chain.fit(data)
    (k2,), ((variance,),) = optimize.curve_fit(
        lambda t, k: chain.exact(0.5, k)[1], None, data["B"], 0.2
    )
    assert_allclose([*result.values.values(), result.stderr["k2"]], [0.5, k2, variance**0.5], 1e-3)


def test_a_quantity_measured_once_borrows_its_noise(chain):
    data = chain.data(noise=(0.02, 0.02))
    data["B"][chain.ts != 5] = np.nan
    result = chain.fit(data)
    assert 0.01 < result.noise["B"] < 0.08 and abs(result["k2"] - 0.2) < 3 * result.stderr["k2"]


def test_as_many_measurements_as_unknowns(chain):
    data = chain.data(noise=(0, 0))
    data["A"][chain.ts != 2] = data["B"][chain.ts != 5] = np.nan
    result = chain.fit(data)
    assert_allclose(result.values, [0.5, 0.2], rtol=1e-6)
    assert np.isinf(result.stderr).all() and np.isnan(result.noise).all()
    assert np.isfinite(chain.fit(data, noise=0.01).stderr).all()


def test_a_rate_too_fast_to_see(chain):
    result = chain.fit(chain.data(rates=(1e3, 0.2)))
    assert result.ok and result.unidentifiable == ("k1",) and "cannot identify: k1" in str(result)
    (slowest, fastest), _ = result.intervals(profile=True).values()
    assert 2 < slowest < 10 and fastest == np.inf


def test_profiles(chain):
    data = chain.data(noise=(0.4, 0.4))
    result = chain.fit(data, noise=0.4)
    measured = np.append(data["A"], data["B"])

    def rise(k1):
        def cost(k2):
            return np.sum((np.concatenate(chain.exact(k1, k2)) - measured) ** 2) / 0.4**2

        return optimize.minimize_scalar(cost, bounds=(0.01, 3)).fun - result.chi_square

    lower, upper = result.intervals(profile=True)["k1"]
    assert lower < result["k1"] < upper
    assert_allclose([rise(lower), rise(upper)], stats.chi2.ppf(0.95, 1), rtol=5e-3)


def test_a_profile_that_levels_off_just_short(chain):
    data = chain.data(rates=(2.0, 0.2), noise=(0, 0))
    instant = np.concatenate(chain.exact(1e9, 0.2)) - np.append(data["A"], data["B"])
    noise = np.sqrt(np.sum(instant**2) / 3.8)  # χ² rises by at most 3.8, and 95% needs 3.84
    result = chain.fit(data, noise=noise, bounds={"k2": (0.2 - 1e-6, 0.2 + 1e-6)})
    assert result.intervals(profile=True)["k1"][1] == np.inf


def test_a_wrong_model_is_pointed_out(chain):
    data = chain.data()
    result = chain.fit(data | {"B": data["B"] + 0.3 * np.sin(chain.ts / 2)})
    assert result.misfit and result.starts.total == 64 and "more than noise" in str(result)
    assert chain.fit(data, noise=0.001).misfit


def test_not_converging(chain):
    with pytest.raises(crn.ComputationError, match="did not converge"):
        chain.fit(chain.data(), max_iterations=0)
    result = chain.fit(chain.data(), max_iterations=0, throw=False)
    assert not result.ok and np.isnan(result.stderr).all() and "Not a fit" in str(result)


def test_new_numbers_do_not_compile(chain, compilations):
    chain.fit(chain.data(), key=jax.random.key(1))
    data, key = chain.data(1, ts=chain.ts[::-1] // 2), jax.random.key(2)
    data["B"][4] = np.nan
    with compilations() as count:
        model = crn.parse(chain.text.replace("A = 2", "A = 3"))
        crn.fit(model, data, {"k1": 7, "k2": 0}, noise={"A": 0.1}, bounds={"k1": (0, 9)}, key=key)
    assert count == []


def test_the_result_is_read_by_name_and_can_be_stored(chain):
    seen = []
    result = chain.fit(chain.data(), progress=lambda *counts: seen.append(counts))
    assert seen[-1] == (result.starts.total,) * 2 and sum(result.starts[1:]) == result.starts.total
    assert pickle.loads(pickle.dumps(result)).stderr == result.stderr
    with pytest.raises(KeyError, match="did you mean 'k1'"):
        result.stderr["K1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"free": []}, "say what to fit"),
        ({"free": ["k11"]}, "did you mean 'k1'"),
        ({"free": [1]}, "list of names"),
        ({"free": ["q*"]}, "matches no parameter"),
        ({"free": {"k1": np.nan}}, "guess for k1 must be finite"),
        ({"bounds": {"k1": (2, 1)}}, "lower bound of k1"),
        ({"bounds": {"k1": 2}}, "must be a pair"),
        ({"bounds": {"k1": (np.nan, 1)}}, "must be finite"),
        ({"bounds": {"A": (0, 1)}}, "in bounds"),
        ({"log": ["k3"]}, "in log"),
        ({"noise": 0}, "must be positive"),
        ({"noise": {"C": 1}}, "in noise"),
        ({"noise": "poisson"}, "noise must be"),
        ({"relative": True}, r"positive measurements, but A at time \d+ is -"),
        ({"starts": 10**9}, "from 1 to 10,000"),
        ({"optimizer": "adam"}, "optax.adam"),
        ({"method": crn.SSA()}, "method must be"),
        ({"observables": {"y": "A +"}}, "observable y.*syntax error"),
        ({"observables": {"y": "gain * A"}}, "unknown name 'gain'"),
        ({"observables": {"y": "__import__('os')"}}, "syntax error"),
    ],
)
def test_bad_arguments(chain, options, message):
    with pytest.raises(crn.InputError, match=message):
        chain.fit(chain.data(), **options)


def test_it_refuses_to_be_traced(chain):
    with pytest.raises(crn.InputError, match="cannot run under jit"):
        jax.grad(lambda x: chain.fit(chain.data() | {"A": x * chain.ts})["k1"])(1.0)


def test_too_many_derivatives_are_refused():
    model = crn.parse("\n".join(f"X{i} -> X{i + 1}" for i in range(100)))
    with pytest.raises(crn.InputError, match="the limits are"):
        crn.fit(model, {"time": np.arange(10_000), "X1": np.ones(10_000)}, "k*")
