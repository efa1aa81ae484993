"""Putting the chunks' results together, in the order of their members."""

import abc
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from ...errors import InputError
from ...kernels.programs import raw_shape, typed
from .job import Job
from .launch import Part

# JAX takes over memory that starts at a multiple of this, and copies any other.
_ALIGNMENT = 64


class AbstractCollector(abc.ABC):
    """It holds the results of the first `done` members."""

    def __init__(self, job: Job):
        self.job, self.done = job, 0

    @abc.abstractmethod
    def add(self, part: Part, stop: int) -> None:
        """Take in the members from `done` up to `stop`."""

    @abc.abstractmethod
    def since(self, saved: int) -> tuple[int, Part]:
        """A part that ends at `done` and starts no later than `saved`, and where it starts."""

    @abc.abstractmethod
    def result(self) -> PyTree: ...


class Stack(AbstractCollector):
    """Every member's result, in arrays that are allocated once."""

    def __init__(self, job: Job, size: int, on_device: bool):
        super().__init__(job)
        shapes = [raw_shape(x, size) for x in job.member.program.out_avals]
        try:
            self._arrays: list[Any] = [
                (jnp.zeros if on_device else _aligned)(x.shape, x.dtype) for x in shapes
            ]
        except MemoryError:
            gigabytes = sum(x.size * x.dtype.itemsize for x in shapes) / 1e9
            raise InputError(
                f"the results of {size:,} members would take {gigabytes:,.0f} GB; return less "
                "from fn, or pass reduce="
            ) from None
        self._on_device = on_device

    def add(self, part: Part, stop: int) -> None:
        if self._on_device:
            self._arrays = _placed(self._arrays, part, self.done, stop - self.done)
        else:
            for array, x in zip(self._arrays, part, strict=True):
                array[self.done : stop] = np.asarray(x).view(array.dtype)[: stop - self.done]
        self.done = stop

    def since(self, saved: int) -> tuple[int, Part]:
        return saved, [x[saved : self.done] for x in self._arrays]

    def result(self) -> PyTree:
        arrays = jax.device_put(self._arrays, may_alias=True)
        return self.job.result(list(map(typed, arrays, self.job.member.program.out_avals)))


class Fold(AbstractCollector):
    """The states of the reductions, merged on the host in double precision."""

    _state: Part | None = None

    def add(self, part: Part, stop: int) -> None:
        state = [np.asarray(x, np.float64 if x.dtype.kind == "f" else np.int64) for x in part]
        if self._state is not None:
            with np.errstate(all="ignore"):
                state = self.job.merged(list(map(np.array, zip(self._state, state, strict=True))))
        self._state, self.done = state, stop

    def since(self, saved: int) -> tuple[int, Part]:
        return 0, self._state or []

    def result(self) -> PyTree:
        with np.errstate(all="ignore"):
            return jax.device_put(self.job.result(self._state or []))


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


@jax.jit(static_argnums=3, donate_argnums=0)
def _placed(arrays: Part, part: Part, first: int, count: int) -> Part:
    pairs = zip(arrays, part, strict=True)
    return [jax.lax.dynamic_update_slice_in_dim(x, y[:count], first, 0) for x, y in pairs]
