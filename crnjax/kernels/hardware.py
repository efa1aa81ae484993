"""What the process has to compute on, and so which form of the code it takes."""

import os
from typing import Any

import jax

# Makes a CPU run the code that a GPU would. It is read while tracing, so set it at the start.
FORCE_ACCELERATOR = "CRNJAX_FORCE_ACCELERATOR"
MAX_LANES = 2**20
# For a device that does not report its memory, such as a CPU in the place of a GPU.
_ASSUMED_MEMORY = 2**31


def on_cpu() -> bool:
    """Whether to take the forms that suit a CPU, and not those that suit an accelerator."""
    if os.environ.get(FORCE_ACCELERATOR, "").lower() not in ("", "0", "false"):
        return False
    chosen = chosen_device()
    return (jax.default_backend() if chosen is None else chosen.platform) == "cpu"


def chosen_device() -> Any:
    """The device that `jax.default_device` names, if any."""
    chosen = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str) else chosen


def devices() -> list[Any]:
    """Those that share a batch: all on all hosts, unless one has been chosen."""
    chosen = chosen_device()
    return jax.devices() if chosen is None else [chosen]


def local_devices() -> list[Any]:
    return [device for device in devices() if device.process_index == jax.process_index()]


def hosts() -> int:
    """The number of processes that share a batch."""
    return jax.process_count() if chosen_device() is None else 1


def cores() -> int:
    """The number that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def lanes_that_fit(bytes_each: int) -> int:
    """How many lanes of this size an accelerator takes at once, in a quarter of its memory.

    It is a power of two, so that cards of one kind agree although their reports differ a little.
    """
    memory = (local_devices()[0].memory_stats() or {}).get("bytes_limit", _ASSUMED_MEMORY)
    return power_of_two_below(min(MAX_LANES, memory / 4 / max(1, bytes_each)))


def power_of_two_below(limit: float) -> int:
    """The greatest that does not exceed `limit`, but at least 1."""
    return 1 << max(0, int(limit).bit_length() - 1)
