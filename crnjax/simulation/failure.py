"""What happens when a computation fails: an exception, or NaN in values and derivatives."""

import enum
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PyTree

from ..errors import ComputationError, InputError
from ..model.arrays import is_traced

Tree = TypeVar("Tree")


class Failure(enum.IntEnum):
    NONE, TIMES, MODEL, AT_START, EXHAUSTED, NEGATIVE, OTHER = range(7)
    COUNTS, PROPENSITY, EXPLOSION = range(7, 10)
    EVENT, CROWDED, STALLED, CONSTRAINT = range(10, 14)


def poison(outputs: Tree, ok: Bool[Array, ""], inputs: PyTree) -> Tree:
    """`outputs` if `ok`; if not, NaN, whose derivative in every one of `inputs` is NaN too.

    `where(ok, outputs, nan)` would quietly drop the failure from a gradient.
    """
    leaves = [x for x in jax.tree.leaves(inputs) if eqx.is_inexact_array(x)]
    zero = _zero_in(leaves)

    def spoil(x: Array) -> Array:
        return x + jnp.where(ok, 0, jnp.nan).astype(x.dtype) * jnp.asarray(zero, x.dtype)

    return jax.tree.map(spoil, outputs)


def zero_like_batch(*arrays: Array) -> Array:
    """Zero, batched if any of these is. `vmap` needs that of a value whose custom slope is."""
    return sum(
        (jnp.ravel(x)[:0].sum() for x in arrays), jnp.zeros((), jnp.result_type(float, *arrays))
    )


@jax.custom_jvp
def _zero_in(arrays: list[Array]) -> Array:
    """Zero, with a derivative of 1 in every entry."""
    return zero_like_batch(*arrays)


@_zero_in.defjvp
def _zero_in_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    zero = _zero_in(*primals)
    return zero, sum((change.sum() for change in tangents[0]), zero)


def refusing_derivatives(cause: str) -> Callable[[Tree], Tree]:
    """An identity function that raises if it is differentiated."""

    def refuse(primals: tuple, tangents: tuple) -> NoReturn:
        raise InputError(cause)

    identity = jax.custom_jvp(lambda tree: tree)
    identity.defjvp(refuse)
    return identity


def raise_on_failure(result: Tree, failures: Sequence[tuple[Bool[Array, ""], str]]) -> Tree:
    """Raise with the first message whose condition holds: now, or when traced code runs."""
    conditions, messages = zip(*failures, strict=True)
    if not is_traced(conditions):
        for condition, message in failures:
            if np.any(condition):
                raise ComputationError(message)
        return result
    failed = jnp.stack(conditions)
    # Under vmap, equinox reports the greatest index, so the members that did well give 0.
    return eqx.branched_error_if(result, failed.any(), failed.argmax(), messages)
