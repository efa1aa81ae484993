"""Checks of what users pass, and its conversion into arrays."""

from numbers import Integral
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, PRNGKeyArray

from ..errors import InputError

Sign = Literal["any", "non-negative", "positive"]


def resolve_dtype(dtype: DTypeLike | None) -> np.dtype:
    """Double precision unless the user asks for single, and never single by accident."""
    resolved = np.dtype(np.float64 if dtype is None else dtype)
    if resolved not in (np.float32, np.float64):
        raise InputError(f"dtype must be float64 or float32, got {resolved}")
    if jax.dtypes.canonicalize_dtype(resolved) != resolved:
        raise InputError(
            "crnjax computes in double precision, which JAX has turned off. Start your program "
            'with\n    jax.config.update("jax_enable_x64", True)\n'
            "or choose single precision by passing dtype=jnp.float32."
        )
    return resolved


def is_traced(tree: Any) -> bool:
    """Whether any value is unknown because a JAX transformation is under way."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))  # pyright: ignore[reportAttributeAccessIssue]


def checked(
    name: str,
    value: Any,
    shape: tuple[int | None, ...],
    dtype: DTypeLike = float,
    sign: Sign = "any",
) -> Any:
    """`value` with the given shape (None: any length), as NumPy unless it is traced.

    Values that are known must also be finite and of the given sign.
    """
    traced = is_traced(value)
    try:
        array = jnp.asarray(value) if traced else np.asarray(value)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be {_describe(shape)}; its rows differ in length") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be {_describe(shape)}, got {value!r:.60}")
    if array.ndim != len(shape) or any(
        wanted not in (None, got) for wanted, got in zip(shape, array.shape, strict=True)
    ):
        raise InputError(f"{name} must be {_describe(shape)}, got {_describe(array.shape)}")
    array = array.astype(dtype)
    if not traced:
        require(name, array, np.isfinite(array), "finite")
        if sign != "any":
            require(name, array, array > 0 if sign == "positive" else array >= 0, sign)
    return array


def as_array(
    name: str, value: Any, shape: tuple[int | None, ...], dtype: DTypeLike, sign: Sign = "any"
) -> Array:
    """As `checked`, but a JAX array, which stays known under `jit` if `value` was."""
    with jax.ensure_compile_time_eval():
        return jnp.asarray(checked(name, value, shape, dtype, sign))


def checked_count(name: str, value: Any, most: int) -> int:
    if not (isinstance(value, Integral) and 1 <= value <= most):  # pyright: ignore[reportOperatorIssue]
        raise InputError(f"{name} must be a whole number from 1 to {most:,}, got {value!r:.60}")
    return int(value)


def checked_key(key: Any, *, batched: bool = False) -> PRNGKeyArray:
    """A random key in the typed form, or if `batched` an array of them."""
    if isinstance(key, jax.Array | np.ndarray):
        if key.dtype == np.uint32 and key.shape[-1:] == (2,):
            key = jax.random.wrap_key_data(jnp.asarray(key))
        if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and (batched or key.ndim == 0):
            return jnp.asarray(key)
    raise InputError(f"key must be a random key such as jax.random.key(0), got {key!r:.60}")


def require_optimizer(optimizer: Any) -> None:
    """One of optax, or None for the default."""
    if not (optimizer is None or (hasattr(optimizer, "init") and hasattr(optimizer, "update"))):
        raise InputError(f"optimizer must be one such as optax.adam(0.1), got {optimizer!r:.60}")


def require(name: str, array: Any, holds: Any, requirement: str) -> None:
    """Name the first entry for which a requirement fails."""
    if not np.all(holds):
        index = tuple(np.argwhere(~np.asarray(holds))[0])
        place = name + "".join(f"[{i}]" for i in index)
        found = f"{place} is" if index else "it is"
        raise InputError(f"{name} must be {requirement}, but {found} {array[index]:.10g}")


def _describe(shape: tuple[int | None, ...]) -> str:
    match shape:
        case ():
            return "a single number"
        case (None,):
            return "a list of numbers"
        case (length,):
            return f"a list of {length} number{'s' * (length != 1)}"
        case (None, None):
            return "a matrix of numbers"
        case (None, columns):
            return f"a matrix with {columns} columns"
        case _:
            return f"an array of shape {shape}"
