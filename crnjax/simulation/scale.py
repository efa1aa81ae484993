"""The sizes and time scales that a model suggests for itself."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..kernels.sparse import SparseMatrix
from ..model.kinetics import kinetics
from ..network import Network
from .system import ReactionSystem

State = Float[Array, " species"]
_TRACE = 1e-12  # of the largest species


def initial_speed(system: ReactionSystem, y0: State, span: Array) -> State:
    """How fast each species changes in the initial state, at most."""
    if system.autonomous:
        return jnp.abs(system(0.0, y0, None))
    times = span * jnp.linspace(0, 1, 12, dtype=y0.dtype) ** 1.5  # uneven, against aliasing
    return jnp.abs(jax.vmap(lambda t: system(t, y0, None))(times)).max(0)


def species_scale(y0: State, speed: State, span: Array) -> State:
    """A typical size for each species, which changes with the model's units.

    It is the initial value. A species that starts at zero may take its size from any other,
    or from an inflow, so it gets the smallest of those.
    """
    # Decay can hold a species far below its total inflow.
    sizes = jnp.where(y0 == 0, 1e-3 * span * speed, jnp.abs(y0))
    known = (sizes > 0) & (sizes < jnp.inf)
    smallest = jnp.where(known, sizes, jnp.inf).min()
    # Resolving every species down to one mere trace would take many steps.
    common = jnp.where(known.any(), jnp.maximum(smallest, _TRACE * jnp.abs(y0).max()), 1)
    return jnp.where(y0 == 0, jnp.where(known, jnp.minimum(sizes, common), common), sizes)


def least_scale(largest: State, y0: State, units: State | None) -> State:
    """For a run that resumes, from each species' largest size so far and its first.

    A species that has decayed to a trace, or has only begun to rise from zero, is not followed
    ever further down.
    """
    trace = _TRACE * (largest.max() if units is None else units * (largest / units).max())
    return jnp.maximum(1e-3 * largest, jnp.where(y0 == 0, trace, 0))


def rounding_of_totals(network: Network, y0: State, most_passed: ArrayLike) -> State:
    """How well the species can be known, given that implicit steps find some from totals.

    Such a species receives the rounding errors of all others in its total, which in a large
    network would otherwise limit the step size. Reactions pass a part of that noise on to the
    rest, and up to `most_passed` of it is counted.
    """
    independent, link = kinetics(network).subspace
    dependent = ~np.isin(np.arange(len(y0)), independent)
    totals = SparseMatrix(abs(link)) @ jnp.abs(y0[independent])
    own = jnp.where(dependent, 16 * jnp.finfo(y0.dtype).eps * totals, 0)
    return jnp.maximum(own, jnp.minimum(1e-3 * own.max(), most_passed))


def first_step(speed: State, span: Array, scale: State, rtol: Array) -> Array:
    """A step in which the state changes by a small part of itself."""
    rate = speed.max() / scale.max()
    step = 0.5 * rtol**0.2 * span / (1 + span * rate)
    return jnp.where(step > 0, step, span)
