"""`ensemble`: `jax.vmap` for batches of any size, on every core, device and host."""

import os
from collections.abc import Callable
from typing import Any

from jaxtyping import PRNGKeyArray, PyTree

from ...errors import InputError
from ...kernels.rows import computed_once
from ...model.arrays import is_traced
from .job import prepare
from .staged import run_staged
from .sweep import run_sweep

__all__ = ["ensemble"]


def ensemble(
    fn: Callable[..., PyTree],
    batch: PyTree,
    *,
    args: tuple = (),
    key: PRNGKeyArray | None = None,
    reduce: Any = None,
    folder: str | os.PathLike[str] | None = None,
    progress: bool = True,
    chunk_size: int | None = None,
) -> PyTree:
    """What `jax.vmap(fn)(batch)` returns, computed in chunks on all cores, devices and hosts.

    Memory beyond the batch and the result does not grow with the batch. `fn` is compiled once
    for all large batches, and cached as `jax.jit` caches: by its identity, so define it once and
    pass what changes through `args`.

    Args:
        fn: `fn(member, *args)`.
        batch: arrays whose first axis is the members, in any pytree; a list of numbers is one
            array. Or a number n, and then member i is the key `jax.random.split(key, n)[i]`.
        args: passed whole to every member. New numbers in them do not recompile.
        key: the source of the members' keys, if `batch` is a number.
        reduce: what to return in place of all results, which are then not kept: `"mean"`,
            `"variance"`, one of `crnjax.reduce`, or a tuple or dictionary of those.
        folder: where to save the work as it goes, so that the same call resumes from there.
        progress: whether a run of over a second shows a bar, in a terminal or a notebook.
        chunk_size: the members that a core or a device takes at once. By default it follows
            from their cost, and from the device's memory.

    Example:
        >>> model = crn.parse("A -> [k]; k = 1; A = 1")
        >>> def final(k):
        ...     return crn.simulate(model.replace({"k": k}), [1.0])["A"][0]
        >>> print(crn.ensemble(final, [1.0, 2.0]).round(4))
        [0.3679 0.1353]
    """
    # Under `jit` every primitive gives a tracer, even if none of our arguments is one.
    traced = is_traced((fn, batch, args, key, computed_once(0.0)))  # pyright: ignore[reportArgumentType]
    job, shared, columns, size = prepare(
        fn, batch, args, key, reduce, chunk_size, folder is not None
    )
    if not (traced or is_traced(shared)):
        return run_sweep(job, shared, columns, size, folder, progress)
    if folder is not None:
        raise InputError(
            "ensemble cannot save to a folder under jit, vmap or grad; put those inside fn"
        )
    return run_staged(job, shared, columns, size)
