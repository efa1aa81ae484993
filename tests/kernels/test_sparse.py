import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from crnjax.kernels.lanes import lanewise
from crnjax.kernels.sparse import SparseTensor


@settings(max_examples=6)
@given(st.integers(0, 10**6), st.sampled_from([0, 1, 7, 90]), st.sampled_from(["cpu", "gpu"]))
def test_a_tensor_and_its_derivatives_match_the_dense_one(seed, terms, backend):
    random, shape = np.random.default_rng(seed), (5, 4, 6)
    indices, weights = [random.integers(0, n, terms) for n in shape], random.normal(size=terms)
    dense = np.zeros(shape)
    np.add.at(dense, tuple(indices), weights)
    u, v = random.normal(size=(3, 4)), random.normal(size=6)

    def everything(product):
        def total(u, v):
            return jnp.sin(jax.vmap(product, (0, None))(u, v)).sum()

        return jax.jit(lambda: (jax.grad(total, (0, 1))(u, v), jax.jacfwd(product, 1)(u[0], v)))()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: backend)
        got = everything(SparseTensor(indices, weights, shape))
    expected = everything(lambda u, v: jnp.einsum("ijk,j,k", dense, u, v))
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-12), got, expected)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU has such kernels")
@pytest.mark.parametrize(
    ("body", "fused"),
    [
        (lambda x, unused: x * x.sum(0, keepdims=True), True),
        (lambda x, unused: x * jnp.tile(x, (64, 1)).sum(0, keepdims=True), False),
        (lambda x, unused: x.at[np.array([0, 0, 3])].add(1), False),
        (lambda x, unused: jnp.sort(x, axis=0), False),
        (lambda x, unused: (x @ x.T)[:, :1], False),
    ],
)
def test_a_loop_is_one_kernel_unless_xla_could_not_compile_that(body, fused):
    def looped(mode, x, unused):
        return jax.lax.fori_loop(0, 3, lambda _, x: body(x, unused), x)

    x = jnp.linspace(0.1, 0, 2048 if fused else 64) / 50
    lowered = jax.jit(lambda x, unused: lanewise(looped, x, unused, like=x)).lower(x, x)
    assert ("xla_cpu_small_call" in lowered.as_text()) == fused
    assert_allclose(lowered.compile()(x, x), looped(None, x[:, None], x)[:, 0], rtol=1e-11)


def test_a_kernel_with_a_constant_and_enough_work_for_several_threads():
    def run(x):
        return lanewise(lambda mode, x, ones: x * ones, x, jnp.ones(50_000), like=x)

    x = jnp.arange(50_000.0)
    assert_allclose(jax.jit(run)(x), x)
