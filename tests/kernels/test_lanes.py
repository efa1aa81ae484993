import jax
import jax.numpy as jnp
import pytest
from numpy.testing import assert_allclose

from crnjax.kernels.lanes import lanewise, map_lanes


def plain(x, a):
    return jnp.sin(a * x) * x.sum()


def in_lanes(x, a):
    return lanewise(lambda mode, x, a: map_lanes(plain, x, a, width=2), x, a, like=x)


def total(f):
    return lambda *args: (f(*args) ** 2).sum()


X, A = jnp.arange(15.0).reshape(5, 3) / 7, jnp.array([0.5, 2.0])
TRANSFORMS = {
    "nothing": lambda f: f(X[0], A[0]),
    "nested vmap": lambda f: jax.vmap(jax.vmap(f, (0, None)), (None, 0))(X, A),
    "vmap of one": lambda f: jax.vmap(f, (0, None))(X[:1], A[0]),
    "vmap of none": lambda f: jax.vmap(f, (0, None))(X[:0], A[0]),
    "vmap of grad": lambda f: jax.vmap(jax.grad(total(f), 1), (0, None))(X, A[0]),
    "grad of vmap": lambda f: jax.grad(total(jax.vmap(f, (0, None))), 1)(X, A[0]),
    "jacfwd": lambda f: jax.jacfwd(f)(X[1], A[0]),
    "jacrev": lambda f: jax.jacrev(f)(X[1], A[0]),
    "hessian": lambda f: jax.hessian(total(f))(X[1], A[0]),
    "reverse twice": lambda f: jax.jacrev(jax.grad(total(f)), 1)(X[1], A[0]),
    "reverse over forward": lambda f: jax.jacrev(jax.jacfwd(f))(X[1], A[0]),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_it_transforms_as_a_plain_function_does(name):
    got, expected = (jax.jit(lambda f=f: TRANSFORMS[name](f))() for f in (in_lanes, plain))
    assert_allclose(got, expected, rtol=1e-12, atol=1e-12)
