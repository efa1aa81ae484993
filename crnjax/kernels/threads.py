"""Running compiled programs on all cores. XLA gives a loop one thread, so each core gets a call."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache, partial
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .blas import calls_lapack, single_threaded_blas
from .hardware import chosen_device, cores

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


def compile_for_threads(
    function: Callable[..., Sequence[Any]], shapes: Sequence[jax.ShapeDtypeStruct]
) -> Callable[..., list[np.ndarray]]:
    """`function` from NumPy arrays to NumPy arrays, safe to call from many threads at once."""
    # It is compiled on the pool, so under the settings with which it will be called.
    copies = in_order(partial(_on_device, function, shapes), _own_devices(cores()), cores())
    turns = itertools.cycle(list(copies))
    return lambda *arrays: next(turns)(*arrays)


def _on_device(
    function: Callable[..., Sequence[Any]], shapes: Sequence[jax.ShapeDtypeStruct], device: Any
) -> Callable[..., list[np.ndarray]]:
    place = NamedSharding(Mesh([device], ("device",)), PartitionSpec())
    jitted = jax.jit(function, in_shardings=place, out_shardings=place)
    with jax.default_device(None):
        lowered = jitted.lower(*shapes)
        compiled = lowered.compile()
    limit = single_threaded_blas if calls_lapack(lowered) else nullcontext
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
def _own_devices(cores: int) -> list[Any]:
    """The CPU, through a client apart from JAX's, with threads to spare.

    JAX's client has one helper thread for each core. In JAX 0.10 a batched LAPACK call occupies
    one while it waits for others, so as many such calls as cores deadlock. A program that is
    waiting for `in_order` can occupy them too. The environment is the only way to ask for more.
    """
    from jaxlib.xla_client import make_cpu_client

    with _environment_lock:
        before, os.environ["PJRT_NPROC"] = os.environ.get("PJRT_NPROC"), str(4 * cores + 1)
        try:
            count = -(-cores // _CALLS_PER_DEVICE)
            return make_cpu_client(asynchronous=False, num_devices=count).devices()
        finally:
            if before is None:
                del os.environ["PJRT_NPROC"]
            else:
                os.environ["PJRT_NPROC"] = before
