"""Timing, accuracy and tables, for all benchmarks."""

import os
import platform
import time
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version
from typing import NamedTuple

import jax
import numpy as np

TOLERANCES = [10 ** (-exponent / 2) for exponent in range(6, 23)]


class Timing(NamedTuple):
    first: float  # seconds, compilation included
    warm: float  # the best of the repeats
    result: object


def set_up() -> None:
    """Use one core and double precision, and say what the figures were measured on."""
    if hasattr(os, "sched_setaffinity") and "CRNJAX_ALL_CORES" not in os.environ:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    jax.config.update("jax_enable_x64", True)
    libraries = ", ".join(f"{name} {version(name)}" for name in ("jax", "diffrax"))
    print(f"{jax.devices()[0].device_kind}, Python {platform.python_version()}, {libraries}\n")


def measure(run: Callable[[], object], repeats: int = 3, at_least: float = 0) -> Timing:
    """Repeats go on until they have taken `at_least` seconds. With none, the first call counts."""
    times, result = [], None
    while len(times) <= repeats or (repeats and sum(times[1:]) < at_least):
        start = time.perf_counter()
        result = jax.block_until_ready(run())
        times.append(time.perf_counter() - start)
    return Timing(times[0], min(times[1:] or times), result)


def error(states: object, reference: np.ndarray) -> float:
    """The worst error of any species in any run, relative to that run's largest species."""
    states = np.asarray(states)[: len(reference)]
    worst = np.max(np.abs(states - reference) / np.abs(reference).max(axis=-1, keepdims=True))
    return float(np.nan_to_num(worst, nan=np.inf))


def loosest_tolerance(error_at: Callable[[float], float], allowed: float) -> float | None:
    """The cheapest setting at which a peer is accurate enough; None if it fails even at 1e-6."""
    for rtol in TOLERANCES:
        achieved = error_at(rtol)
        if achieved <= allowed:
            return rtol
        if achieved == np.inf and rtol <= 1e-6:
            break
    return None


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A Markdown table, a row at a time as the rows are measured."""
    print("|", " | ".join(headings), "|")
    print("|", " | ".join("---" for _ in headings), "|")
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)
    print()


def duration(seconds: float) -> str:
    if not np.isfinite(seconds):
        return "n/a"
    seconds = float(f"{seconds:.3g}")  # before the unit is chosen, or 0.9997 s would be 1e+03 ms
    unit, size = next(
        (u, s) for u, s in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= s or s == 1e-6
    )
    return f"{seconds / size:.3g} {unit}"
