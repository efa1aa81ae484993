"""The path that a GPU takes. Where there is none, it is forced on the CPU."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import crnjax as crn
from crnjax.kernels import hardware
from crnjax.kernels.sparse import SparseMatrix


@pytest.fixture
def forced(monkeypatch):
    """Each test must use programs of its own, as JAX's caches do not know of the variable."""
    monkeypatch.setenv(hardware.FORCE_ACCELERATOR, "1")


def for_cuda(function, *args):
    return jax.jit(function).trace(*args).lower(lowering_platforms=("cuda",)).as_text()


def ring(size, dtype=None):
    steps = (f"R{i} + R{(i + 3) % size} <=> R{(i + 1) % size} [{i + 1}, 1]" for i in range(size))
    return crn.parse("; ".join(steps), dtype=dtype)


@settings(max_examples=10)
@given(st.integers(0, 2**32), st.booleans())
def test_sparse_products_with_even_and_with_uneven_rows(seed, uneven):
    random = np.random.default_rng(seed)
    matrix = random.normal(size=(30, 40)) * (random.random((30, 40)) < (0.01 if uneven else 0.2))
    matrix[0] += uneven
    x = random.normal(size=(40, 3))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(hardware.FORCE_ACCELERATOR, "1")
        assert_allclose(SparseMatrix(matrix) @ jnp.asarray(x), matrix @ x, atol=1e-12)


def test_chunks_follow_the_memory_of_the_device(forced, monkeypatch):
    def lanes(gigabytes, bytes_each):
        device = SimpleNamespace(memory_stats=lambda: {"bytes_limit": gigabytes * 2**30})
        monkeypatch.setattr(hardware, "local_devices", lambda: [device])
        return hardware.lanes_that_fit(bytes_each)

    assert [lanes(8, 10**5), lanes(64, 10**5), lanes(64, 100), lanes(1, 10**12)] == [
        2**14, 2**17, 2**20, 1,
    ]  # fmt: skip


def test_chunks_stay_on_the_device(forced):
    def member(x, shift):
        return {"y": x.sum() + shift, "key": jax.random.key(3)}

    x = jnp.arange(22.0).reshape(11, 2)
    with jax.transfer_guard_device_to_host("disallow"):
        got = crn.ensemble(member, x, args=(0.5,), chunk_size=4)
    assert_allclose(got["y"], x.sum(1) + 0.5)
    assert (got["key"] == jax.random.key(3)).all()


@pytest.mark.slow
def test_a_wide_solve_is_one_loop_with_no_callback_and_no_loop_over_rows(forced):
    def operations(size):
        def final(y0):
            return crn.simulate(ring(size).replace(y0=y0), [1.0], throw=False).ys

        text = for_cuda(lambda x: crn.ensemble(final, x), np.ones((10_000, size)))
        assert "callback" not in text and "xla_cpu" not in text
        return Counter(re.findall(r"stablehlo\.(while|case)\b", text))

    assert operations(7) == operations(17) and operations(7)["while"] == 1


@pytest.mark.slow
def test_no_product_in_single_precision_is_left_to_tf32(forced):
    model, cell = ring(31, jnp.float32), crn.GenePerceptron([0.7, 0.6, 0.5], 1, dtype=jnp.float32)
    em = crn.EM(
        design=[[3, 1, 0], [0, 1, 2]], sensitivity=[[1, 1, 1], [1, 2, 0]], observed=[49, 24],
        dtype=jnp.float32,
    )  # fmt: skip

    def ours(x):
        changed = model.replace(y0=x)
        return (
            crn.simulate(changed, [1.0], throw=False).ys,
            jax.grad(lambda model: crn.steady_state(model, throw=False).y[0])(changed),
            cell.classify(x[:3], throw=False),
            em.replace(observed=x[:2]).solve(throw=False).theta,
        )

    def everything(xs):
        return jax.vmap(ours)(xs), crn.ensemble(lambda x: x @ xs.T, xs)

    products = re.findall(
        r"stablehlo\.dot_general.*f32>", for_cuda(everything, jnp.ones((8, 31), "f"))
    )
    assert products and [x for x in products if "HIGHEST" not in x] == []


@pytest.mark.slow
@pytest.mark.skipif(not hardware.on_cpu(), reason="every test takes that path already")
def test_other_tests_pass_unchanged_on_that_path():
    chosen = [
        "tests/simulation/ensemble/test_ensemble.py::test_it_returns_what_vmap_returns",
        "tests/simulation/ensemble/test_ensemble.py::test_members_do_not_depend_on_their_neighbours",
        "tests/simulation/ensemble/test_reduce.py",
        "tests/simulation/ensemble/test_folder.py::test_an_interrupted_sweep_resumes_with_the_same_bits",
        "tests/simulation/stochastic/test_expectation.py::test_gradients_are_unbiased[mean]",
        "tests/perceptron/test_learning.py::test_monte_carlo_agrees_with_the_exact_accuracy",
    ]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-n0", "-q", *chosen],
        cwd=Path(__file__).parents[2],
        env=os.environ | {hardware.FORCE_ACCELERATOR: "1"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout
