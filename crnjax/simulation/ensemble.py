"""`ensemble`: `jax.vmap` for batches of any size."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from ..errors import InputError
from ..kernels.lanes import map_chunks
from ..model.arrays import checked_count, checked_key, is_traced


def ensemble(
    fn: Callable[..., PyTree],
    batch: PyTree,
    *,
    args: tuple = (),
    key: PRNGKeyArray | None = None,
    chunk_size: int | None = None,
) -> PyTree:
    """What `jax.vmap(fn)(batch)` returns, computed a chunk at a time.

    Memory beyond the batch and the result does not grow with the batch. `fn` is compiled once
    for all batches of at least `chunk_size` members, and cached as `jax.jit` caches: by its
    identity, so define it once and pass what changes through `args`.

    Args:
        fn: `fn(member, *args)`.
        batch: arrays whose first axis is the members, in any pytree; a list of numbers is one
            array. Or the number of members, each of which is then a random key.
        args: passed whole to every member. New numbers in them do not recompile.
        key: the source of the members' keys, if `batch` is a number.
        chunk_size: the members in memory at once: 4,096 on a CPU, and 262,144 on a GPU.

    Example:
        >>> model = crn.parse("A -> [k]; k = 1; A = 1")
        >>> def final(k):
        ...     return crn.simulate(model.replace({"k": k}), [1.0])["A"][0]
        >>> print(crn.ensemble(final, [1.0, 2.0]).round(4))
        [0.3679 0.1353]
    """
    if not callable(fn):
        raise InputError(f"ensemble takes a function and then a batch, got {fn!r:.60} first")
    if chunk_size is None:
        chunk_size = 2**12 if jax.default_backend() == "cpu" else 2**18
    chunk_size = checked_count("chunk_size", chunk_size, 10**9)
    if not isinstance(args, tuple):
        raise InputError("args must be a tuple; for one argument write args=(value,)")
    batch = _members(batch, key)
    size = _size(batch)
    args = jax.tree.map(lambda x: jnp.asarray(x) if isinstance(x, int | float) else x, args)
    if size <= chunk_size or is_traced((fn, batch, args)):
        return _run(fn, batch, args, chunk_size)

    # The last chunk overlaps the one before it, so that all have one shape.
    starts = [*range(0, size - chunk_size, chunk_size), size - chunk_size]
    results = None
    for start in starts:
        part = _run(fn, _slice(batch, np.asarray(start), chunk_size), args, chunk_size)
        if results is None:
            results = jax.tree.map(lambda x: jnp.empty_like(x, shape=(size, *x.shape[1:])), part)
        results = _place(results, part, start)
    return results


def _members(batch: PyTree, key: PRNGKeyArray | None) -> PyTree:
    if isinstance(batch, Integral) != (key is not None):
        raise InputError("pass either a batch of arrays, or the number of members and a key")
    if key is not None:
        return jax.random.split(checked_key(key), checked_count("batch", batch, 10**9))

    def is_numbers(node: Any) -> bool:
        return isinstance(node, list) and all(map(np.isscalar, jax.tree.leaves(node)))

    return jax.tree.map(jnp.asarray, batch, is_leaf=is_numbers)


def _size(batch: PyTree) -> int:
    shapes = [leaf.shape for leaf in jax.tree.leaves(batch)]
    if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
        raise InputError(f"the arrays of a batch must share their first axis, got shapes {shapes}")
    return shapes[0][0]


@eqx.filter_jit
def _run(fn: Callable[..., PyTree], batch: PyTree, args: tuple, chunk_size: int) -> PyTree:
    def member(x: PyTree) -> PyTree:
        return fn(x, *args)

    if _size(batch) <= chunk_size:
        return jax.vmap(member)(batch)
    return map_chunks(member, batch, chunk_size)


@jax.jit(static_argnums=2)
def _slice(batch: PyTree, start: Any, size: int) -> PyTree:
    return jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, size), batch)


@jax.jit(donate_argnums=0)
def _place(results: PyTree, part: PyTree, start: int) -> PyTree:
    return jax.tree.map(
        lambda x, p: jax.lax.dynamic_update_slice_in_dim(x, p, start, 0), results, part
    )
