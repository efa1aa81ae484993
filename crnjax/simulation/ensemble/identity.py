"""Digests that tell one sweep from another."""

import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from ...kernels.threads import within_share
from .job import Job
from .launch import on_host


def digest_of_inputs(job: Job, shared: Sequence[Any], columns: Sequence[Any], size: int) -> str:
    """Of every number that goes in, those that the function closes over included."""
    results = [(x.shape, str(x.dtype)) for x in job.member.program.out_avals]
    digest = hashlib.sha256(repr((size, job.keyed, job.reductions, results)).encode())
    for array in map(on_host, (*shared, *columns)):
        digest.update(repr((array.shape, str(array.dtype))).encode())
        digest.update(np.ravel(array).view(np.uint8).data)
    return digest.hexdigest()


def digest_of_program(job: Job) -> str:
    """Of the code that XLA would be given for one member, which holds the network and method."""
    program = job.member.program
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in program.in_avals]
    with within_share(True):
        text = jax.jit(lambda *x: jaxpr_as_fun(program)(*x)).lower(*shapes).as_text()
    return hashlib.sha256(text.encode()).hexdigest()
