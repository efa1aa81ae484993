import threading
from functools import partial
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from rich.console import Console

import crnjax as crn
from crnjax.kernels.hardware import on_cpu
from crnjax.simulation.ensemble import progress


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
    with pytest.raises(crn.InputError, match="arrays of numbers, got"):
        crn.ensemble(sum, ["a", "b"])
    with pytest.raises(crn.InputError, match="hashable"):
        crn.ensemble(sum, [1.0], args=({1, 2},))
    with pytest.raises(crn.InputError, match="differ in length"):
        crn.ensemble(sum, [[1, 2], [3]])
    with pytest.raises(crn.InputError, match="would take 8,000,000 GB"):
        crn.ensemble(lambda key: jnp.zeros(10**6), 10**9, key=jax.random.key(0))


@pytest.mark.parametrize(("count", "chunk_size"), [(1, None), (3, None), (3, 7), (40, 2)])
def test_keys_do_not_depend_on_cores_or_chunks(count, chunk_size, cores):
    cores(count)
    key, size = jax.random.key(5), 10_000 if chunk_size is None else 50
    expected = jax.random.key_data(jax.random.split(key, size))

    def run(key):
        return crn.ensemble(lambda key: key, size, key=key, chunk_size=chunk_size)

    for keys in (run(key), jax.jit(run)(key)):
        assert_array_equal(jax.random.key_data(keys), expected)


def test_large_batches_share_a_program_and_small_ones_are_not_padded(compilations, cores):
    cores(2)
    widths = []

    @jax.custom_batching.custom_vmap
    def double(x):
        return 2 * x

    @double.def_vmap
    def seeing_the_width(size, batched, x):
        widths.append(size)
        return 2 * x, True

    crn.ensemble(double, np.ones(3))
    assert widths == [3]
    crn.ensemble(double, np.ones(20_000))
    with compilations() as count:
        assert_array_equal(crn.ensemble(double, np.arange(50_001.0)), 2 * np.arange(50_001))
    assert count == [] or not on_cpu()


def slow_square(x):
    """It is dear enough to share out."""
    return jax.lax.fori_loop(0, 20_000, lambda _, y: -y, x) ** 2


@pytest.mark.skipif(not on_cpu() or jax.device_count() > 1, reason="it is about a CPU's threads")
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit, jax.grad], ids=["", "jit", "grad"])
def test_a_small_batch_of_dear_members_runs_on_all_cores_at_once(transform, cores):
    cores(3)
    barrier = threading.Barrier(3, timeout=20)

    def meet(x):
        barrier.wait()
        return np.ones_like(x)

    def member(x):
        fixed = jax.lax.stop_gradient(x)
        return slow_square(x) * jax.pure_callback(meet, fixed, fixed, vmap_method="expand_dims")

    xs = np.arange(96.0)
    total = transform(lambda xs: crn.ensemble(member, xs).sum())
    for _ in range(2):
        assert_allclose(total(xs), 2 * xs if transform is jax.grad else xs @ xs)


def wavy(member, shared):
    x, key = member
    noise = jax.random.normal(key)
    return {"y": jnp.sin(slow_square(x) * shared["a"]).sum() * noise, "n": (x > 0).sum(), "k": key}


def tangent(f):
    return lambda x, a: jax.jvp(f, (x, a), (x, a))


def twice(f):
    return lambda x, a: jax.lax.scan(lambda a, _: (a + f(x, a), None), a, length=2)[0].sum()


def over_shared(f):
    return lambda x, a: jax.vmap(f, (None, 0))(x, jnp.stack([a, 2 * a]))


def over_batch(f):
    return lambda x, a: jax.vmap(f, (2, None))(jnp.stack([x, -x, 2 * x], 2), a)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.value_and_grad(f, (0, 1)),
        tangent,
        lambda f: jax.hessian(f, 1),
        lambda f: over_shared(jax.grad(f)),
        lambda f: jax.grad(lambda x, a: over_batch(f)(x, a).prod(), 1),
        lambda f: jax.grad(jax.checkpoint(twice(f)), 1),
    ],
    ids=["grad", "jvp", "hessian", "vmap of grad", "grad of vmap", "grad of a scan"],
)
def test_transformations_agree_with_those_of_vmap(transform, cores):
    cores(2)
    keys, random = jax.random.split(jax.random.key(0), 23), np.random.default_rng(0)

    def total(run):
        def f(x, a):
            results = run((x, keys), {"a": a})
            return results["y"] @ (results["n"] + jax.vmap(jax.random.uniform)(results["k"]))

        return transform(f)

    ours = jax.jit(total(lambda batch, a: crn.ensemble(wavy, batch, args=(a,), chunk_size=8)))
    x, a = random.normal(size=(23, 2)), random.normal(size=2)
    expected = jax.jit(total(jax.vmap(wavy, (0, None))))(x, a)
    jax.tree.map(partial(assert_allclose, rtol=1e-9), ours(x, a), expected)
    assert "spread" in str(jax.make_jaxpr(ours)(x, a)) or not on_cpu()


def test_a_closure_over_a_tracer_and_an_ensemble_within_another(cores):
    cores(2)
    xs = np.arange(12.0)

    def total(a):
        def row(x):
            return crn.ensemble(lambda y: slow_square(a * x + y), xs, chunk_size=5).sum()

        return crn.ensemble(row, xs, chunk_size=5).sum()

    sums = 3 * xs[:, None] + xs
    assert_allclose(total(3.0), (sums**2).sum())
    assert_allclose(jax.grad(total)(3.0), (2 * sums * xs[:, None]).sum())


def test_a_slope_that_nothing_uses_does_not_spoil_the_others(cores):
    cores(2)

    def total(xs):
        def member(x):
            return slow_square(x), jnp.sqrt(0 * x), 0 * jax.lax.stop_gradient(x)

        squares, _, zeros = crn.ensemble(member, xs, chunk_size=16)
        return (squares + jnp.sqrt(zeros)).sum()

    assert_allclose(jax.grad(total)(np.arange(40.0)), 2 * np.arange(40))


RUNAWAY = crn.parse("2X -> 3X [k]; k = 1; X = 1")
EXPLICIT = crn.ODE(solver=crn.solvers.Dopri5())


def runaway(k, throw=False):
    return crn.simulate(RUNAWAY.replace({"k": k}), [1.0], EXPLICIT, throw=throw)["X"][0]


def test_a_failure_costs_only_its_own_result_or_names_its_place():
    ks = np.r_[np.linspace(0.1, 0.5, 150), 2, np.full(40, 0.2)]
    exact = np.where(ks < 1, 1 / (1 - ks), np.nan)
    assert_allclose(crn.ensemble(runaway, ks, chunk_size=64), exact, rtol=1e-5)
    with pytest.raises(crn.ComputationError, match=r"blows up.*members (128|0) to 190"):
        crn.ensemble(partial(runaway, throw=True), ks, chunk_size=64)


@pytest.mark.slow
def test_a_failure_under_jit_and_grad(cores):
    cores(2)
    ks = np.r_[np.linspace(0.1, 0.5, 150), 2, np.full(40, 0.2)]
    slopes = jax.grad(lambda ks: crn.ensemble(runaway, ks, chunk_size=64).sum())(ks)
    assert_allclose(slopes, np.where(ks < 1, 1 / (1 - ks) ** 2, np.nan), rtol=1e-4)
    raising = jax.jit(lambda ks: crn.ensemble(partial(runaway, throw=True), ks, chunk_size=64))
    with pytest.raises(jax.errors.JaxRuntimeError, match="blows up"):
        raising(ks).block_until_ready()
    assert_allclose(raising(ks / 4), 1 / (1 - ks / 4), rtol=1e-5)


def test_double_precision_that_is_set_for_one_thread_only():
    xs = 1 + np.arange(9) * 1e-12
    assert_array_equal(crn.ensemble(lambda x: x - 1, xs, chunk_size=2), xs - 1)
    with jax.enable_x64(False):
        single = crn.ensemble(lambda x: x - 1, xs, chunk_size=2)
    assert single.dtype == np.float32 and not np.asarray(single).any()


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_in_a_terminal_only(terminal, monkeypatch, capsys):
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(Console, "is_terminal", terminal)
    crn.ensemble(jnp.sin, np.ones(5000), chunk_size=1000, progress=False)
    assert capsys.readouterr().err == ""
    crn.ensemble(jnp.sin, np.ones(5000), chunk_size=1000)
    printed = capsys.readouterr()
    assert ("1,000 of 5,000" in printed.err) == terminal and printed.out == ""


def test_progress_in_a_notebook(monkeypatch):
    display = pytest.importorskip("IPython.display")
    cell = mock.Mock()
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setattr(display, "display", lambda *_, **__: cell)
    crn.ensemble(jnp.sin, np.ones(5000), chunk_size=1000)
    shown = cell.update.call_args_list[0].args[0]._repr_mimebundle_([], [])
    assert "1,000 of 5,000" in shown["text/html"]
