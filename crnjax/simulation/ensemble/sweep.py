"""An ensemble outside all transformations, where it can show progress, stop and resume."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from typing import Any

import jax
from jaxtyping import PyTree

from ...kernels import hardware
from ...kernels.spread import is_shared_out
from . import hosts
from .collect import Fold, Stack
from .folder import Folder
from .identity import digest_of_inputs, digest_of_program
from .job import Job
from .launch import Launcher, Part, naming_failures, quiet_callbacks, stays_on_device
from .progress import reporting
from .staged import run_whole
from .width import chunk_width


def run_sweep(
    job: Job, shared: Sequence[Any], columns: Sequence[Any], size: int, path: Any, progress: bool
) -> PyTree:
    width = chunk_width(job, size)
    if size == 0 or (width is None and path is None):
        return _at_once(job, shared, columns, size)
    together = hardware.hosts() > 1 and not is_shared_out()
    leads = not together or jax.process_index() == 0
    width, folder = width or size, None
    with hosts.agreeing(together) as terms:
        on_device = path is None and not together and stays_on_device()
        collector = Fold(job) if job.reductions else Stack(job, size, on_device)
        inputs = (together or path is not None) and digest_of_inputs(job, shared, columns, size)
        terms["functions, batches or arguments"] = [inputs, path is None]
        terms["chunk sizes"] = width

    with ExitStack() as stack:
        if path is not None:
            # By agreeing above, the hosts also waited for the last save of any earlier sweep.
            with hosts.agreeing(together) as terms:
                identity = {"members": size, "inputs": inputs, "program": digest_of_program(job)}
                folder = stack.enter_context(Folder(path, identity, width, collector, leads))
                width = folder.width
                terms["folders (all must see the same one)"] = [width, collector.done]

        def run(firsts: Sequence[int]) -> Generator[Part, None, None]:
            if firsts:
                yield from Launcher(job, width, shared, columns, size).parts(firsts)

        firsts = range(collector.done, size, width)
        parts = stack.enter_context(closing(hosts.parts(run, firsts) if together else run(firsts)))
        advance = stack.enter_context(reporting(size, progress and leads, collector.done))
        for first, part in zip(firsts, parts, strict=True):
            collector.add(part, min(first + width, size))
            advance(collector.done - first)
            if folder is not None:
                folder.save_if_due()
    return collector.result()


def _at_once(job: Job, shared: Sequence[Any], columns: Sequence[Any], size: int) -> PyTree:
    with quiet_callbacks(), naming_failures(0, size):
        arrays = jax.block_until_ready(run_whole(job, size, shared, columns))
    if not job.reductions:
        return job.result(arrays)
    collector = Fold(job)
    collector.add(arrays, size)
    return collector.result()
