"""Array operations in the forms that XLA compiles to fast loops over the lanes."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array


def loop(count: int, body: Callable[[Any, Any], Any], carry: Any) -> Any:
    """`carry = body(i, carry)` for each i below `count`.

    On a CPU the loop stays rolled, which compiles sooner and runs as fast. On an accelerator
    each iteration would cost more kernel launches.
    """
    if jax.default_backend() == "cpu":
        return jax.lax.fori_loop(0, count, body, carry)
    for index in range(count):
        carry = jax.tree.map(computed_once, body(index, carry))
    return carry


def row(array: Any, index: Any) -> Array:
    return jax.lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def with_row(array: Array, index: Any, value: Array) -> Array:
    return jax.lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)


def sum_rows(rows: Array) -> Array:
    """`rows.sum(0)`. A reduction over a few rows would not be vectorised along the lanes."""
    return rows.sum(0) if len(rows) > 16 else reduce(operator.add, rows)


def max_rows(rows: Array) -> Array:
    """`rows.max(0)`, likewise."""
    return rows.max(0) if len(rows) > 16 else reduce(jnp.maximum, rows)


def computed_once(x: Array) -> Array:
    """`x`, stored in memory. XLA would otherwise work it out again for every use."""
    return _once.bind(x)


def _once_on_cpu(x: Array) -> Array:
    if jax.__version_info__ >= (0, 12):
        return jax.lax.optimization_barrier(x)
    # Older releases drop barriers before they fuse loops, but never repeat a division.
    return x / jnp.where(jnp.isnan(x), 2, 1).astype(x.dtype)


_once = Primitive("computed_once")
_once.def_impl(lambda x: x)
_once.def_abstract_eval(lambda x: x)
ad.deflinear2(_once, lambda cotangent, _: [computed_once(cotangent)])
batching.defvectorized(_once)
mlir.register_lowering(_once, mlir.lower_fun(jax.lax.optimization_barrier, False))
mlir.register_lowering(_once, mlir.lower_fun(_once_on_cpu, False), platform="cpu")
