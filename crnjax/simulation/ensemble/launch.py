"""Running chunks on this host: on its cores, on its accelerator, or split among its devices."""

import itertools
import logging
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding

from ...errors import ComputationError, InputError
from ...kernels import hardware
from ...kernels.blas import calls_lapack
from ...kernels.programs import on_raw_arrays, raw, raw_shape
from ...kernels.spread import AXIS, SPLIT, WHOLE, is_shared_out
from ...kernels.threads import compile_for_threads, in_order, within_share
from .job import Job

# What `Job.chunk` returns, with random keys as their bits.
Part = list[Any]

_RAISED = re.compile(r"_EquinoxRuntimeError: (.*?)\n\n\n", re.S)


class MemberError(ComputationError, eqx.EquinoxRuntimeError):
    """A member raised. It is also what Equinox would have raised under `jit`."""


class Launcher:
    """Runs the chunks of one batch, each of which is named by the index of its first member."""

    def __init__(
        self, job: Job, width: int, shared: Sequence[Any], columns: Sequence[Any], size: int
    ):
        self._width, self._size = width, size
        devices = _devices()
        types = tuple((x.shape, x.dtype) for x in map(jax.typeof, shared))
        types += tuple(((width, *x.shape[1:]), x.dtype) for x in columns)
        program = _program(job, width, len(shared), types)
        self._columns = [raw(x) if stays_on_device() else on_host(x) for x in columns]
        self._threads = hardware.cores() if hardware.on_cpu() else 1
        self._group, self._mesh = 1, None
        if stays_on_device():
            self._run = program.on_device(devices[0])
            self._shared = jax.device_put(list(map(raw, shared)))
        elif len(devices) > 1 and (sharded := program.sharded(Mesh(devices, (AXIS,)))):
            self._run, self._group, self._mesh = sharded, len(devices), Mesh(devices, (AXIS,))
            self._threads = -(-self._threads // len(devices))
            place = NamedSharding(self._mesh, WHOLE)
            self._shared = jax.device_put(list(map(on_host, shared)), place)
        else:
            self._run, self._shared = program.on_cores(), list(map(on_host, shared))

    def parts(self, firsts: Sequence[int]) -> Generator[Part, None, None]:
        """The results of these chunks, in order."""
        groups = (firsts[i : i + self._group] for i in range(0, len(firsts), self._group))
        with quiet_callbacks(), closing(in_order(self._launch, groups, self._threads)) as results:
            yield from itertools.chain.from_iterable(results)

    def _launch(self, firsts: Sequence[int]) -> list[Part]:
        with naming_failures(firsts[0], min(firsts[-1] + self._width, self._size)):
            if self._mesh is None:
                return [jax.block_until_ready(self._run(*self._shared, *self._inputs(firsts[0])))]
            # Devices that have no chunk left repeat the last one.
            padded = [*firsts, *[firsts[-1]] * (self._group - len(firsts))]
            inputs = map(np.stack, zip(*map(self._inputs, padded), strict=True))
            results = list(map(np.asarray, self._run(*self._shared, *inputs)))
            return [[x[i, ...] for x in results] for i in range(len(firsts))]

    def _inputs(self, first: int) -> list[Any]:
        def rows(x: Any) -> Any:
            if isinstance(x, jax.Array):
                return _rows_on_device(x, first, self._width)
            if first + self._width <= self._size:
                return x[first : first + self._width]
            return x[np.minimum(np.arange(first, first + self._width), self._size - 1)]

        return [*map(rows, self._columns), np.array([first, self._size], np.int32)]


def stays_on_device() -> bool:
    """Whether there is one accelerator, so that no chunk need pass through the host."""
    return len(_devices()) == 1 and not hardware.on_cpu()


def _devices() -> list[Any]:
    return hardware.local_devices()[: 1 if is_shared_out() else None]


@jax.jit(static_argnums=2)
def _rows_on_device(x: jax.Array, first: int, width: int) -> jax.Array:
    return jnp.take(x, first + jnp.arange(width), axis=0, mode="clip")


def on_host(x: Any) -> np.ndarray:
    if isinstance(x, jax.Array) and not (x.is_fully_addressable or x.is_fully_replicated):
        raise InputError(
            "ensemble divides the work among hosts itself: give every host the whole batch and "
            "the whole of args, and not an array that is sharded across them"
        )
    x = raw(x)
    return np.asarray(x, jax.typeof(x).dtype)


class _Program:
    """A job's chunk on raw arrays, compiled on demand for each way of running it."""

    def __init__(self, job: Job, width: int, shared: int, types: tuple):
        def chunk(*arrays: jax.Array) -> list[jax.Array]:
            return job.chunk(width, arrays[:shared], arrays[shared:-1], arrays[-1])

        shapes = [jax.ShapeDtypeStruct(*x) for x in (*types, ((2,), np.int32))]
        program = jax.make_jaxpr(chunk)(*shapes)
        self._function = on_raw_arrays(program)
        self._shapes, self._shared = list(map(raw_shape, shapes)), shared
        self.on_cores = lru_cache(lambda: compile_for_threads(program))
        self.on_device, self.sharded = lru_cache(self._on_device), lru_cache(self._sharded)

    def _on_device(self, device: Any) -> Callable[..., Part]:
        with within_share(True), jax.default_device(device):
            return jax.jit(self._function).lower(*self._shapes).compile()

    def _sharded(self, mesh: Mesh) -> Callable[..., Part] | None:
        """A chunk for each device. None if that is unsafe, and the cores should be used."""
        shared, own = self._shapes[: self._shared], self._shapes[self._shared :]

        def on_one(*arrays: jax.Array) -> list[jax.Array]:
            chunk = (x[0] for x in arrays[len(shared) :])
            return [x[None] for x in self._function(*arrays[: len(shared)], *chunk)]

        specs = (WHOLE,) * len(shared) + (SPLIT,) * len(own)
        function = jax.shard_map(
            on_one, mesh=mesh, in_specs=specs, out_specs=SPLIT, check_vma=False
        )
        places = [NamedSharding(mesh, spec) for spec in specs]
        with within_share(True):
            shapes = [*shared, *(raw_shape(x, mesh.size) for x in own)]
            lowered = jax.jit(function, in_shardings=places).lower(*shapes)
            # See `kernels.threads` for the deadlock of LAPACK on JAX's own CPU devices.
            if hardware.on_cpu() and calls_lapack(lowered):
                return None
            return lowered.compile()


_program = lru_cache(maxsize=128)(_Program)


@contextmanager
def naming_failures(first: int, stop: int) -> Iterator[None]:
    """Turn the error of a member from `first` up to `stop` into one that says where and why."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if (cause := _RAISED.search(str(error))) is None:
            raise
        place = (
            f"one of members {first:,} to {stop - 1:,}" if stop > first + 1 else f"member {first}"
        )
        raise MemberError(
            f"{cause[1]} (in {place} of the ensemble; with throw=False inside fn, a failure costs "
            "only its own result)"
        ) from None


@contextmanager
def quiet_callbacks() -> Iterator[None]:
    """JAX logs a traceback for a member that raises, on top of the error itself."""
    logger = logging.getLogger("jax._src.callback")

    def is_news(record: logging.LogRecord) -> bool:
        return record.getMessage() != "jax.pure_callback failed"

    logger.addFilter(is_news)
    try:
        yield
    finally:
        logger.removeFilter(is_news)
