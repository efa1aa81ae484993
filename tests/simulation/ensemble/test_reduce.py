import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import crnjax as crn

KEY = jax.random.key(0)
EDGES = [-2.0, -1.0, 0.0, 0.5, 3.0]
BOTH = {"moments": crn.reduce.Moments(), "binned": crn.reduce.Histogram(EDGES)}


def identity(x):
    return x


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(8, 70), st.sampled_from([1, 3, 8]))
def test_reductions_agree_with_numpy(seed, size, chunk_size):
    random = np.random.default_rng(seed)
    values = np.round(2 * random.normal(size=(size, 2)), 1)  # some fall on an edge
    values[2:][random.random((size - 2, 2)) < 0.3] = np.nan
    got = crn.ensemble(identity, {"x": values}, reduce=BOTH, chunk_size=chunk_size)
    moments, binned, failed = got["moments"], got["binned"], np.isnan(values).sum(0)
    assert_allclose(moments.mean["x"], np.nanmean(values, 0), atol=1e-14)
    assert_allclose(moments.variance["x"], np.nanvar(values, 0), atol=1e-14)
    assert_allclose(moments.stderr["x"], stats.sem(values, nan_policy="omit"), atol=1e-14)
    assert_array_equal([moments.failed["x"], binned.failed["x"]], [failed, failed])
    assert_array_equal(moments.count["x"], size - failed)
    assert_array_equal(binned.counts["x"], [np.histogram(x, EDGES)[0] for x in values.T])
    assert_array_equal(binned.below["x"], (values < -2).sum(0))
    assert_array_equal(binned.above["x"], (values > 3).sum(0))


@pytest.mark.parametrize("chunk_size", [None, 300])
@pytest.mark.parametrize("transform", [identity, jax.jit])
def test_names_give_plain_arrays_and_a_large_mean_costs_no_digits(chunk_size, transform):
    def member(key):
        return 1e9 + jax.random.normal(key)

    def run(key):
        return crn.ensemble(
            member, 1000, key=key, reduce=("mean", "variance"), chunk_size=chunk_size
        )

    mean, variance = transform(run)(KEY)
    deviations = np.asarray(jax.vmap(member)(jax.random.split(KEY, 1000))) - 1e9
    assert isinstance(mean, jax.Array) and isinstance(variance, jax.Array)
    assert_allclose([mean - 1e9, variance], [deviations.mean(), deviations.var()], atol=1e-6)


def test_single_precision_results_are_summed_in_double():
    with jax.enable_x64(False):
        mean = crn.ensemble(
            lambda _: jnp.float32(0.1), 40_000, key=KEY, reduce="mean", chunk_size=16
        )
    assert_allclose(mean, 0.1, rtol=2e-7)


@pytest.mark.parametrize("transform", [identity, jax.jit])
def test_a_plain_mean_warns_of_failures(transform):
    run = transform(lambda x: crn.ensemble(jnp.sqrt, x, reduce="mean", chunk_size=2))
    with pytest.warns(RuntimeWarning, match="2 of the members gave NaN"):
        assert run(np.array([1.0, -1.0, 9.0, 4.0, -1.0])) == 2
        jax.effects_barrier()
    with pytest.warns(RuntimeWarning, match="5 of the members"):
        assert np.isnan(run(-np.ones(5)))
        jax.effects_barrier()


def test_gradients_of_reductions(cores):
    cores(2)

    def member(key, a):
        return jax.lax.fori_loop(0, 20_000, lambda _, y: -y, jnp.exp(a * jax.random.normal(key)))

    def run(a):
        got = crn.ensemble(member, 50, key=KEY, args=(a,), reduce=BOTH, chunk_size=16)
        return jnp.stack([got["moments"].mean, got["moments"].variance, got["binned"].counts[0]])

    z = np.asarray(jax.vmap(jax.random.normal)(jax.random.split(KEY, 50)))
    y = np.exp(0.5 * z)
    expected = [(z * y).mean(), 2 * ((y - y.mean()) * z * y).mean(), 0]
    assert_allclose(jax.jit(jax.jacrev(run))(0.5), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: crn.ensemble(identity, [1.0], reduce="meen"), "did you mean 'mean'"),
        (lambda: crn.ensemble(identity, [1.0], reduce="histogram"), r"Histogram\(edges\)"),
        (lambda: crn.ensemble(identity, [1.0], reduce=np.mean), "reduce must be"),
        (lambda: crn.ensemble(identity, [1.0], reduce=()), "reduce must be"),
        (lambda: crn.ensemble(identity, np.ones(0), reduce="mean"), "empty batch"),
        (lambda: crn.ensemble(identity, [1j], reduce="mean"), "only real numbers"),
        (lambda: crn.ensemble(identity, 3, key=KEY, reduce="mean"), "only real numbers"),
        (lambda: crn.reduce.Histogram(10), "range="),
        (lambda: crn.reduce.Histogram([0, 2, 1]), r"strictly increasing, but edges\[2\]"),
        (lambda: crn.reduce.Histogram(4, range=(1, 1)), "strictly increasing"),
        (lambda: crn.reduce.Histogram([0]), "2 to"),
    ],
)
def test_bad_reductions(call, message):
    with pytest.raises(crn.InputError, match=message):
        call()
