"""A sweep under `jax.distributed`: hosts take turns at the chunks, and all get all results."""

import io
import itertools
import json
import signal
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import jax
import numpy as np

from ...errors import ComputationError, InputError
from .folder import read_arrays, write_arrays
from .launch import MemberError, Part

# Exchanges start small, so that progress shows soon, and grow to this many chunks or bytes a host.
_MOST_CHUNKS, _MOST_BYTES = 64, 2**26
_ERRORS = (KeyboardInterrupt, InputError, MemberError, BaseException)


@contextmanager
def agreeing(together: bool) -> Iterator[dict[str, Any]]:
    """Raise on every host if the block raises on one, or they fill the dictionary differently."""
    terms: dict[str, Any] = {}
    if not together:
        yield terms
        return
    try:
        yield terms
    except BaseException as error:
        _exchange(error)
        raise
    everyone = [json.loads(x) for x in _exchange(json.dumps(terms).encode())]
    for host, theirs in enumerate(everyone):
        for name in everyone[0]:
            if theirs[name] != everyone[0][name]:
                raise InputError(
                    f"processes 0 and {host} called ensemble with different {name}. Every process "
                    "must make the same calls; for work of its own, use jax.default_device"
                )


def parts(
    run: Callable[[Sequence[int]], Generator[Part, None, None]], firsts: Sequence[int]
) -> Generator[Part, None, None]:
    """What `run(firsts)` would give, with only every n-th chunk run here."""
    hosts, left, count = jax.process_count(), len(firsts), 1
    with closing(run(firsts[jax.process_index() :: hosts])) as own, _deferred_interrupt() as check:
        while left:
            arrays, file = [], io.BytesIO()
            try:
                for part in itertools.islice(own, count):
                    arrays += part
                    check()
                write_arrays(file, arrays)
            except BaseException as error:
                _exchange(error)
                raise
            messages = _exchange(file.getvalue())
            shares, taken = [read_arrays(io.BytesIO(x)) for x in messages], min(left, count * hosts)
            each = sum(map(len, shares)) // taken
            for turn, host in (divmod(i, hosts) for i in range(taken)):
                yield shares[host][turn * each : (turn + 1) * each]
            left -= taken
            if count < _MOST_CHUNKS and 2 * len(messages[0]) <= _MOST_BYTES:
                count *= 2


def _exchange(message: bytes | BaseException) -> list[bytes]:
    """Every host's message. Another's error is raised here too, so that none is left waiting."""
    kind, failed = -1, isinstance(message, BaseException)
    if isinstance(message, BaseException):
        kind = next(i for i, error in enumerate(_ERRORS) if isinstance(message, error))
        message = (str(message) or type(message).__name__).encode()
    kinds, lengths = _gathered(np.array([kind, len(message)], np.int32)).T
    # Few different lengths mean few compilations.
    padded = message.ljust(1 << int(lengths.max()).bit_length(), b"\0")
    rows = _gathered(np.frombuffer(padded, np.uint8))
    messages = [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]
    for host in () if failed else np.flatnonzero(kinds >= 0):
        error = ComputationError if _ERRORS[kinds[host]] is BaseException else _ERRORS[kinds[host]]
        raise error(f"on process {host}: {messages[host].decode()}")
    return messages


def _gathered(array: np.ndarray) -> np.ndarray:
    from jax.experimental.multihost_utils import process_allgather

    try:
        return np.asarray(process_allgather(array))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise ComputationError(f"the ensemble lost contact with another process: {cause}") from None


@contextmanager
def _deferred_interrupt() -> Iterator[Callable[[], None]]:
    """Ctrl-C takes effect only at a `check`, as one within an exchange would strand the others."""
    pressed = threading.Event()

    def check() -> None:
        if pressed.is_set():
            raise KeyboardInterrupt

    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not (usual and threading.current_thread() is threading.main_thread()):
        yield check
        return

    def note(*_: Any) -> None:
        check()  # a second press does not wait
        pressed.set()

    signal.signal(signal.SIGINT, note)
    try:
        yield check
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    check()
