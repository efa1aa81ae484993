"""Loops and reductions over the rows of an array, whose last axis is the lanes."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

from .fusion import MAX_REDUCED
from .hardware import on_cpu


def loop(count: int, body: Callable[[Any, Any], Any], carry: Any) -> Any:
    """`carry = body(i, carry)` for each i below `count`.

    On a CPU the loop stays rolled, which compiles sooner and runs as fast. On an accelerator
    each iteration would cost more kernel launches.
    """
    if on_cpu():
        return jax.lax.fori_loop(0, count, body, carry)
    for index in range(count):
        carry = jax.tree.map(computed_once, body(index, carry))
    return carry


def row(array: Any, index: Any) -> Array:
    return jax.lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def with_row(array: Array, index: Any, value: Array) -> Array:
    return jax.lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)


def sum_rows(rows: Array) -> Array:
    return _fold(jnp.add, jnp.sum, rows)


def max_rows(rows: Array) -> Array:
    return _fold(jnp.maximum, jnp.max, rows)


def _fold(pair: Callable, whole: Callable, rows: Array) -> Array:
    """A reduction over the rows. XLA's own would not be vectorised along the lanes."""
    if len(rows) <= 16:
        return reduce(pair, rows)
    if not on_cpu() or (rows[0].size < 8 and rows.size <= MAX_REDUCED):
        return whole(rows, axis=0)
    return jax.lax.fori_loop(1, len(rows), lambda i, total: pair(total, row(rows, i)), rows[0])


def computed_once(x: Array) -> Array:
    """`x`, stored in memory. XLA would otherwise work it out again for every use."""
    return _once.bind(x)


def _once_on_cpu(x: Array) -> Array:
    if jax.__version_info__ >= (0, 12):
        return jax.lax.optimization_barrier(x)
    # Older releases drop barriers before they fuse loops, but never repeat a division.
    return x / jnp.where(jnp.isnan(x), jnp.full_like(x, 2), jnp.ones_like(x))


_once = Primitive("computed_once")
_once.def_impl(lambda x: x)
_once.def_abstract_eval(lambda x: x)
ad.deflinear2(_once, lambda cotangent, _: [computed_once(cotangent)])
batching.defvectorized(_once)
mlir.register_lowering(_once, mlir.lower_fun(jax.lax.optimization_barrier, False))
mlir.register_lowering(_once, mlir.lower_fun(_once_on_cpu, False), platform="cpu")
