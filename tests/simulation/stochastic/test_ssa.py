"""Exact paths. Each tolerance is a few standard errors of the seeded sample."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.linalg import expm

import crnjax as crn
from crnjax.model.intervals import bounder
from crnjax.model.kinetics import kinetics
from crnjax.model.rate_laws import evaluate

KEY = jax.random.key(0)


def path(key, model, ts, method, inputs):
    return crn.simulate(model, ts, method, key=key, inputs=inputs, throw=False).ys


def paths(text, ts, method=None, samples=4000, inputs=()):
    arguments = crn.parse(text), np.array(ts, float), method or crn.SSA(), inputs
    return np.asarray(crn.ensemble(path, samples, key=KEY, args=arguments))


def assert_distributed(counts, probabilities):
    """A chi-squared test, with the rare values pooled."""
    assert_array_equal(counts, np.round(counts))
    seen = np.bincount(counts.astype(int), minlength=len(probabilities))[: len(probabilities)]
    expected = np.asarray(probabilities) * len(counts)
    common = expected > 5
    seen, expected = (np.append(x[common], len(counts) - x[common].sum()) for x in (seen, expected))
    statistic = ((seen - expected) ** 2 / np.maximum(expected, 1)).sum()
    assert stats.chi2.sf(statistic, common.sum()) > 1e-3


def poisson(mean):
    return stats.poisson.pmf(np.arange(int(mean * 3 + 20)), mean)


def test_a_dimerisation_follows_its_master_equation_and_meets_the_ode():
    assert_distributed(paths("2A <=> B [1, 1]; A = 2", [0.5, 20])[:, 1, 1], [1 / 3, 2 / 3])
    dimers, volume = np.arange(7), 4.0
    up, down = (12 - 2 * dimers) * (11 - 2 * dimers) / volume, 1.0 * dimers
    generator = np.diag(up[:-1], -1) + np.diag(down[1:], 1) - np.diag(up + down)
    got = paths("2A <=> B [1, 1]; A = 3", [0.1, 0.5], crn.SSA(volume))[:, :, 1] * volume
    for counts, t in zip(got.T, (0.1, 0.5), strict=True):
        assert_distributed(counts, expm(generator * t)[:, 0])
    large = paths("2A <=> B [1, 1]; A = 3", [0.1, 0.5], crn.SSA(2000))
    assert_allclose(
        large.mean(0), crn.simulate(crn.parse("2A <=> B; A = 3"), [0.1, 0.5]).ys, rtol=1e-3
    )


@pytest.mark.parametrize("outputs", [2, 200])
def test_a_rate_that_varies_in_time(outputs):
    counts = paths("-> X [rate = 3 * time^2]", np.linspace(0, 2, outputs))[:, :, 0]
    assert_distributed(counts[:, -1], poisson(8))
    assert np.all(np.diff(counts) >= 0)


def test_no_pulse_is_missed():
    smooth = "3e5 / sqrt(pi) * exp(-((time - 5) / 1e-5)^2)"
    square = "if(time > 1 && time < 1.001, 2000, 0)"
    text = f"-> X [rate = {smooth}]; -> Y [rate = {square}]; -> Z [k]; k = 0"
    inputs = (
        crn.inputs.Interpolated("k", [3, 3.001, 3.002], [0, 4000, 0]),
        crn.inputs.Doses("Z", [4], 1),
    )
    counts = paths(text, [9.0], inputs=inputs)[:, 0]
    for column, mean in zip((counts - [0, 0, 1]).T, (3, 2, 4), strict=True):
        assert_distributed(column, poisson(mean))


def test_a_whole_law_is_the_propensity_as_written_but_needs_its_reactants():
    text = "X -> [rate = 5]; X = 1.5; 2A -> B [rate = A^2]; A = 1; F -> F + P; F @constant 0.3"
    counts = 2 * paths(text, [0.4, 9], crn.SSA(2))
    assert counts.min() == 0 and not counts[:, 1, 0].any()
    assert_distributed(counts[:, 0, 2], [np.exp(-0.8), 1 - np.exp(-0.8)])
    assert_distributed(counts[:, 1, 4], poisson(5.4))


def test_a_key_gives_one_path_however_it_is_batched():
    model, keys = crn.parse("<=> X [50, 1]; X = 4294967296; X -> Y [0]"), jax.random.split(KEY, 300)

    def run(key):
        return crn.simulate(model, [0.0, 1e-8, 1e-7], crn.SSA(), key=key).amount("X")

    together = jax.vmap(run)(keys)
    assert_array_equal(crn.ensemble(run, keys, chunk_size=7), together)
    assert_array_equal(run(keys[299]), together[299])
    assert_distributed(2.0**32 - np.asarray(together[:, 1]), poisson(2**32 * 1e-8))
    assert abs(np.corrcoef(together[:150, 2], together[150:, 2])[0, 1]) < 4 / 150**0.5


def test_a_network_that_is_too_large_to_write_out():
    text = ";".join(f"X{i} -> X{i + 1}" for i in range(410)) + "; X0 = 2000"
    counts = paths(text, [3.0], samples=1)[0, 0]
    assert_distributed(np.repeat(np.arange(411.0), counts.astype(int)), poisson(3))


def test_what_cannot_be_done_is_refused():
    model = crn.parse("2X -> 3X [k]; k = 1; X = 0.3")
    run = lambda model, method: crn.simulate(model, [9.0], method, key=KEY)  # noqa: E731
    with pytest.raises(crn.InputError, match=r"X starts with 0\.3 molecules"):
        run(model, crn.SSA())
    with pytest.raises(crn.InputError, match="needs a key"):
        crn.simulate(model, [1.0], crn.SSA(10))
    with pytest.raises(crn.InputError, match=r"crnjax\.expectation"):
        jax.grad(lambda k: run(model.replace({"k": k}), crn.SSA(10))["X"][0])(1.0)
    limited = crn.SSA(10, max_events=1000)
    with pytest.raises(crn.ComputationError, match="limit on the number"):
        run(model.replace({"k": 100}), limited)
    with pytest.raises(crn.ComputationError, match="negative"):
        run(model.replace({"k": -1}), limited)
    with pytest.raises(crn.ComputationError, match="explode"):
        run(crn.parse("5X -> 6X; X = 5"), crn.SSA())


LAWS = st.recursive(
    st.sampled_from(["time", "time", "X", "2", "-0.7"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            "({}+{}) ({}-{}) ({}*{}) ({}/{}) ({})^2 ({})^3 ({})^-2 abs({})^({}) sin({}) cos(3*{}) "  # noqa: SIM905
            "tan({}) cosh({}) floor({}) min({},{}) if({}<={},time,1) ({}>{}||time==1) "
            "({}!={})".split()
        ),
        inner,
        inner,
    ),
    max_leaves=6,
)


@settings(max_examples=150)
@given(LAWS, st.floats(0, 3), st.floats(0, 2))
def test_bounds_hold_throughout_an_interval(law, start, length):
    model = crn.parse(f"-> X [rate = {law}]; X = 1.5")
    rate, scope = model.network.reactions[0].rate, kinetics(model.network).scope
    low, high = bounder(scope(model.values, start, model.y0), jnp.asarray(start + length))(rate)
    values = evaluate(rate, scope(model.values, np.linspace(start, start + length, 50), model.y0))
    slack = 1e-12 * np.abs(values)
    assert not np.any((values < low - slack) | (values > high + slack))
