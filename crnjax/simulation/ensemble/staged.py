"""An ensemble as one compiled program: under `jit`, `vmap` or `grad`, or for a small batch."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, PyTree

from ...kernels.spread import mesh_for, spread
from .job import Job
from .width import chunk_width


def run_staged(job: Job, shared: Sequence[Any], columns: Sequence[Any], size: int) -> PyTree:
    width = chunk_width(job, size)
    if width is None:
        return job.result(run_whole(job, size, shared, columns))
    mesh = mesh_for(job.member.program.jaxpr)
    return job.result(_in_chunks(job, size, width, mesh, shared, columns))


@jax.jit(static_argnums=(0, 1))
def run_whole(job: Job, size: int, shared: Sequence[Array], columns: Sequence[Array]) -> list:
    return job.chunk(size, shared, columns, jnp.array([0, size], jnp.int32))


@jax.jit(static_argnums=(0, 1, 2, 3))
def _in_chunks(
    job: Job,
    size: int,
    width: int,
    mesh: Mesh | None,
    shared: Sequence[Array],
    columns: Sequence[Array],
) -> list[Array]:
    devices, own = 1 if mesh is None else mesh.size, len(shared)
    count = devices * -(-size // (width * devices))

    def split(x: Array) -> Array:
        padding = jnp.broadcast_to(x[-1:], (count * width - size, *x.shape[1:]))
        return jnp.concatenate([x, padding]).reshape(count, width, *x.shape[1:])

    def chunk(*arrays: Array) -> list[Array]:
        return job.chunk(width, arrays[:own], arrays[own:-1], arrays[-1])

    spans = np.c_[width * np.arange(count), np.full(count, size)].astype(np.int32)
    # A gradient would otherwise keep something of every member, which a reduction must not.
    function = jax.checkpoint(chunk, prevent_cse=False) if job.reductions else chunk
    parts = spread(function, shared, [*map(split, columns), jnp.asarray(spans)], mesh)
    if job.reductions:
        return job.merged(parts)
    return [x.reshape(count * width, *x.shape[2:])[:size] for x in parts]
