import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import crnjax as crn


def final(k, model):
    return crn.simulate(model.replace({"k": k}), [1.0])["X"][0]


def test_it_is_compiled_once_for_new_arguments_and_larger_batches(compilations):
    model = crn.parse("X -> [k]; k = 1; X = 1")
    ks = np.linspace(0, 5, 1000)
    assert_allclose(crn.ensemble(final, ks, args=(model,), chunk_size=300), np.exp(-ks), rtol=1e-5)
    with compilations() as count:
        again = crn.ensemble(final, ks + 1, args=(model.replace({"X": 2}),), chunk_size=300)
    assert count == []
    assert_allclose(again, 2 * np.exp(-ks - 1), rtol=1e-5)


def test_members_do_not_depend_on_their_neighbours():
    model = crn.parse("X <=> Y [k, k]; Y ->; k = 1; X = 1")
    run = jax.jit(jax.vmap(jax.vmap(lambda k: final(k, model))))
    mixed, alike = run(jnp.array([[1.0, 1e8], [1e3, 1.0]])), run(jnp.ones((2, 2)))
    assert mixed[0, 0] == mixed[1, 1] == alike[0, 0]
    assert_allclose(mixed[0, 1], np.exp(-0.5) / 2, rtol=1e-5)


@pytest.mark.parametrize("size", [0, 1, 7, 8, 9, 30])
def test_it_returns_what_vmap_returns(size):
    def fn(member, shift):
        return {"sum": member["a"].sum() + shift, "pair": (member["b"] > 3, member["a"] * 2)}

    batch = {"a": jnp.arange(size * 2.0).reshape(size, 2), "b": np.arange(size)}
    expected = jax.vmap(lambda member: fn(member, 0.5))(batch)

    def run(batch):
        return crn.ensemble(fn, batch, args=(0.5,), chunk_size=8)

    for got in (run(batch), jax.jit(run)(batch)):
        jax.tree.map(assert_array_equal, got, expected)


def test_gradients_pass_through_uneven_chunks():
    def total(ks, a):
        return crn.ensemble(lambda k, a: a * jnp.exp(-k), ks, args=(a,), chunk_size=3).sum()

    ks = jnp.arange(1.0, 8.0)
    by_ks, by_a = jax.grad(total, (0, 1))(ks, 2.0)
    assert_allclose(by_ks, -2 * np.exp(-ks))
    assert_allclose(by_a, np.exp(-ks).sum())


def test_a_number_of_members_gives_each_a_key():
    key = jax.random.key(0)
    expected = jax.vmap(jax.random.normal)(jax.random.split(key, 20))
    assert_allclose(crn.ensemble(jax.random.normal, 20, key=key, chunk_size=6), expected)


def test_bad_batches():
    with pytest.raises(crn.InputError, match="share their first axis"):
        crn.ensemble(sum, (np.ones(3), np.ones(4)))
    with pytest.raises(crn.InputError, match="and a key"):
        crn.ensemble(sum, 10)
