"""Filling in the outputs, for the loops that diffrax does not drive."""

from collections.abc import Callable

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ..kernels.rows import row, with_row

Count = Int[Array, ""]
Path = Float[Array, "times species"]


def save_passed(
    ts: Float[Array, " times"],
    is_passed: Callable[[Array], Bool[Array, ""]],
    state_at: Callable[[Array], Float[Array, " species"]],
    saved: Count,
    path: Path,
) -> tuple[Count, Path]:
    """Add to the first `saved` rows of `path` those whose times have been passed.

    Under `vmap` it masks by itself what a member keeps, which spares copying the path.
    """

    def due(saved: Count) -> Array:
        return (saved < len(ts)) & is_passed(row(ts, saved))

    def save(carry: tuple[Count, Path]) -> tuple[Count, Path]:
        saved, path = carry
        y = jnp.where(due(saved), state_at(row(ts, saved)), row(path, saved))
        return saved + due(saved), with_row(path, saved, y)

    if len(ts) == 0:
        return saved, path
    return jax.lax.while_loop(lambda x: eqxi.unvmap_any(due(x[0])), save, (saved, path))
