"""Keeping BLAS to one thread while ours run. Its threads would otherwise spin for turns."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from jax.stages import Lowered

# The limit holds for the whole process, and only the thread that set it can lift it.
_keeper, _limit, _users = ThreadPoolExecutor(1, "crnjax-blas"), ExitStack(), 0


def calls_lapack(lowered: Lowered) -> bool:
    return "@lapack_" in lowered.as_text()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Blocks may overlap, on any threads."""
    try:
        _keeper.submit(_count_users, 1).result()
        yield
    finally:
        _keeper.submit(_count_users, -1).result()


def _count_users(change: int) -> None:
    global _users
    _users += change
    if _users == 0:
        _limit.close()
    elif _users == change:
        _limit.enter_context(_libraries().limit(limits=1))


@cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  # loads the LAPACK that JAX calls
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
