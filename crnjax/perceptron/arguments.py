"""Checks of the arguments that the perceptron's functions share."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, PyTree

from ..errors import InputError, UnknownNameError
from ..kernels.lanes import map_chunks
from ..model.arrays import Sign, checked, is_traced, require, resolve_dtype

MAX_INPUTS = 200


def rank(value: Any) -> int:
    """The number of axes of an array, or of nested lists that may hold tracers."""
    if isinstance(value, list | tuple):
        return 1 + (rank(value[0]) if value else 0)
    return np.ndim(value)


def checked_weights(weights: Any, dtype: DTypeLike | None = None) -> Any:
    weights = checked("weights", weights, (None,), resolve_dtype(dtype))
    if not 1 <= len(weights) <= MAX_INPUTS:
        raise InputError(f"there must be 1 to {MAX_INPUTS} weights, got {len(weights)}")
    return weights


def checked_numbers(name: str, value: Any, sign: Sign = "any") -> Any:
    """One number, or an array of any shape."""
    return checked(name, value, (None,) * rank(value), sign=sign)


def checked_variances(variance: Any) -> Any:
    return checked_numbers("variance", variance, "non-negative")


def checked_limits(name: str, value: Any, sign: Sign = "any") -> Any:
    """As `checked_numbers`, but an infinite optimum may come back in, as a huge number."""
    huge = 1e100
    if is_traced(value):
        return jnp.clip(checked_numbers(name, value), -huge, huge)
    with suppress(TypeError, ValueError):  # the check says what is wrong with such a value
        value = np.clip(value, -huge, huge)
    return checked_numbers(name, value, sign)


def checked_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not (isinstance(value, str) and value in choices):
        raise UnknownNameError(value, choices, name)
    return value


def checked_examples(inputs: Any, labels: Any, size: int) -> tuple[Any, Any]:
    """Rows of `size` inputs, and a label of 0 or 1 for each."""
    inputs = checked("inputs", inputs, (None, size))
    labels = checked("labels", labels, (len(inputs),))
    if len(inputs) == 0:
        raise InputError("inputs must have at least one row")
    if not is_traced(labels):
        require("labels", labels, (labels == 0) | (labels == 1), "0 or 1 (or False or True)")
    return inputs, labels


def elementwise(function: Callable[..., PyTree], *arrays: Array, chunk: int = 64) -> PyTree:
    """Apply a function of numbers to arrays that broadcast together, a chunk at a time."""
    try:
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        shapes = " and ".join(str(array.shape) for array in arrays if array.ndim)
        raise InputError(f"arrays of shapes {shapes} do not broadcast together") from None
    if shape == ():
        return function(*arrays)
    columns = [jnp.broadcast_to(array, shape).ravel() for array in arrays]
    if len(columns[0]) <= chunk:
        results = jax.vmap(function)(*columns)
    elif chunk == 1:
        results = jax.lax.map(lambda member: function(*member), columns)
    else:
        results = map_chunks(lambda member: function(*member), columns, chunk)
    return jax.tree.map(lambda x: x.reshape((*shape, *x.shape[1:])), results)


def nan_unless(valid: Array, value: Array) -> Array:
    """For traced arguments, which no check can refuse: NaN in the value and its derivatives."""
    return value * jnp.where(valid, 1, jnp.nan)
