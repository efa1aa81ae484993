"""Traced programs: what they would cost, and their arrays outside JAX."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun, jaxprs_in_params

# A loop of unknown length is taken to turn this often.
_TURNS = 100
_IN_LIBRARIES = {"cholesky", "eig", "eigh", "fft", "lu", "qr", "svd", "triangular_solve"}


def nanoseconds(jaxpr: Any) -> float:
    """A guess at the running time on one core, good to a factor of ten for short simulations."""
    total = 0.0
    for equation in jaxpr.eqns:
        name, inner = equation.primitive.name, list(jaxprs_in_params(equation.params))
        if name == "lanewise":  # a whole solve, whose content is unknown until it is compiled
            numbers = sum(map(_size, equation.invars))
            total += numbers * (300 + 10 * min(numbers, 1000))
        elif inner:
            turns = _TURNS if name == "while" else equation.params.get("length", 1)
            total += turns * sum(map(nanoseconds, inner))
        else:
            total += sum(map(_size, equation.outvars))
    return total


def largest_bytes(jaxpr: Any) -> int:
    """The size of the largest result of any one operation."""
    return max((8 * sum(map(_size, x.outvars)) for x in _equations(jaxpr)), default=0)


def calls_back(jaxpr: Any) -> bool:
    """Whether it may call Python, which is how a compiled program raises."""
    return any("callback" in equation.primitive.name for equation in _equations(jaxpr))


def calls_library(jaxpr: Any) -> bool:
    """Whether it has an operation that a CPU hands to a library with threads of its own."""
    return any(equation.primitive.name in _IN_LIBRARIES for equation in _equations(jaxpr))


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from _equations(inner)


def _size(variable: Any) -> int:
    return math.prod(getattr(variable.aval, "shape", ()))


def is_key(x: Any) -> bool:
    return hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def raw(x: Any) -> Any:
    """The array in a form that NumPy can hold: a random key as its bits."""
    return jax.random.key_data(x) if is_key(x) else x


def typed(x: Any, like: Any) -> Any:
    """The inverse of `raw`."""
    return jax.random.wrap_key_data(x, dtype=like.dtype) if is_key(like) else x


def raw_shape(like: Any, *leading: int) -> jax.ShapeDtypeStruct:
    """The shape and dtype of `raw(like)`, behind some more axes."""
    if is_key(like):
        like = jax.eval_shape(raw, jax.ShapeDtypeStruct(like.shape, like.dtype))
    return jax.ShapeDtypeStruct((*leading, *like.shape), like.dtype)


def on_raw_arrays(program: ClosedJaxpr) -> Callable[..., Sequence[Any]]:
    def run(*arrays: Any) -> list[Any]:
        return list(map(raw, jaxpr_as_fun(program)(*map(typed, arrays, program.in_avals))))

    return run
