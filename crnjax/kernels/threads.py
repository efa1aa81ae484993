"""Running compiled programs on all cores. XLA gives a loop one thread, so each core gets a call."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache, partial
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.stages import Lowered

from .blas import calls_lapack, single_threaded_blas
from .hardware import chosen_device, cores
from .programs import calls_library, on_raw_arrays, raw_shape

Item = TypeVar("Item")
Result = TypeVar("Result")

# True within work that has been shared out already. JAX's caches tell the two cases apart.
within_share = jax.make_user_context(False)

# JAX runs at most this many programs at once on a device.
_CALLS_PER_DEVICE = 32
_environment_lock = threading.Lock()


def in_order(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """`map` on a pool of threads, a few items ahead of its reader. Closing it drops the rest."""
    if within_share.value:
        yield from map(function, items)
        return
    x64, device = jax.config.jax_enable_x64, chosen_device()  # pyright: ignore[reportAttributeAccessIssue]

    def call(item: Item) -> Result:
        # The caller may have chosen these for its own thread alone.
        with jax.enable_x64(x64), jax.default_device(device), within_share(True):
            return function(item)

    submitted = (_pool(threads).submit(call, item) for item in items)
    pending: deque[Future[Result]] = deque()
    try:
        pending.extend(itertools.islice(submitted, 4 * threads))
        while pending:
            result = pending.popleft().result()
            pending.extend(itertools.islice(submitted, 1))
            yield result
    finally:
        for future in pending:
            future.cancel()


def compile_for_threads(program: ClosedJaxpr) -> Callable[..., list[np.ndarray]]:
    """The program on `raw` NumPy arrays, safe to call from many threads at once."""
    count, devices = cores(), range(-(-cores() // _CALLS_PER_DEVICE))
    # It is compiled on the pool, so under the settings with which it will be called.
    turns = itertools.cycle(list(in_order(partial(_on_device, program, count), devices, count)))
    return lambda *arrays: next(turns)(*arrays)


def _on_device(program: ClosedJaxpr, cores: int, index: int) -> Callable[..., list[np.ndarray]]:
    @cache
    def lower(blocks: bool) -> tuple[Any, Lowered]:
        device = _own_devices(cores, blocks)[index]
        place = NamedSharding(Mesh([device], ("device",)), PartitionSpec())
        jitted = jax.jit(
            on_raw_arrays(program), in_shardings=place, out_shardings=place,
            # The other cores are busy, so sharing a loop among them would only cost time.
            compiler_options={"xla_disable_hlo_passes": "cpu-parallel-task-assigner"},
        )  # fmt: skip
        with jax.default_device(None):
            return jitted, jitted.lower(*map(raw_shape, program.in_avals))

    # What a solver calls shows only once it is lowered.
    blocks = calls_library(program.jaxpr) or calls_lapack(lower(False)[1])
    jitted, lowered = lower(blocks)
    compiled, limit = lowered.compile(), single_threaded_blas if blocks else nullcontext
    first, warm = threading.Lock(), threading.Event()

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        # `jitted` is quicker to call, but holds all other threads until its first call has ended.
        call = jitted if warm.is_set() or first.acquire(blocking=False) else compiled
        with jax.default_device(None), limit():
            results = list(map(np.asarray, call(*arrays)))
        if call is jitted:
            warm.set()
        return results

    return run


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "crnjax")


@cache
def _own_devices(cores: int, spare_threads: bool) -> list[Any]:
    """The CPU, through a client apart from JAX's.

    A client has one helper thread for each core, and a program that waits for `in_order` can
    occupy those of JAX's own. In JAX 0.10 a batched LAPACK call also occupies one while it waits
    for others, so as many such calls as cores deadlock. Spare threads prevent that, but slow other
    work down. The environment is the only way to ask for them.
    """
    from jaxlib.xla_client import make_cpu_client

    with _environment_lock:
        before = os.environ.get("PJRT_NPROC")
        os.environ["PJRT_NPROC"] = str(4 * cores + 1 if spare_threads else cores)
        try:
            count = -(-cores // _CALLS_PER_DEVICE)
            return make_cpu_client(asynchronous=False, num_devices=count).devices()
        finally:
            if before is None:
                del os.environ["PJRT_NPROC"]
            else:
                os.environ["PJRT_NPROC"] = before
