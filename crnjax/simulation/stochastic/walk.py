"""A whole path of exact events: block after block, until the end, a trigger or a failure."""

from functools import partial
from typing import Any

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ...kernels.hardware import lanes_that_fit, on_cpu
from ...kernels.lanes import Mode, lanewise, map_lanes
from ...kernels.rows import with_row
from ...network import Network
from ..failure import Failure
from ..outputs import save_passed
from .direct import BLOCK, Walk, block_of_events, state_at
from .lookout import Lookout
from .method import MAX_COUNT


def paths(
    setting: tuple, scored: bool, values: Array, volumes: Array, counts: Array, *rest: Any
) -> tuple:
    """The counts at each time, the `Failure`, the events, any `Stop`, and if `scored` the score."""
    values, network = jnp.concatenate([values, volumes]), setting[0]
    score = (values, counts if network.constant else None) if scored else None
    path = jax.ShapeDtypeStruct((len(rest[1]), len(counts)), counts.dtype)
    like = path, jnp.int32(0), jnp.int64(0), rest[-1] and rest[-1].at_end(), score
    return lanewise(_in_chunks, *setting, scored, values, counts, *rest, like=like)


def _in_chunks(mode: Mode, network: Network, *args: Any) -> tuple:
    size = len(network.species) + len(network.reactions) // 32
    width = max(8, min(128, 8 * (256 // size))) if on_cpu() else lanes_that_fit(24 * BLOCK * size)
    return map_lanes(_path, network, *args, width=width)


def _path(
    network: Network,
    signed: bool,
    max_events: int | None,
    scored: bool,
    values: Float[Array, " parameters"],
    counts: Float[Array, " species"],
    t0: Array,
    ts: Float[Array, " times"],
    key: Array,
    lookout: Lookout | None,
) -> tuple:
    """`ts` count from `t0`. Memory holds the outputs, and one block of events."""
    end, zero = ts[-1], jnp.zeros(())
    score = jax.tree.map(jnp.zeros_like, (values, counts if network.constant else None))
    walk = Walk(
        zero, counts, zero, None if network.autonomous else end / 16, score if scored else None
    )
    path = jnp.broadcast_to(counts, (len(ts), len(counts)))
    change: Any = lookout and lookout.unchanged(counts)
    if not network.reactions:
        if lookout:
            change = lookout.within(change, zero, (end[None] + jnp.inf, counts[None]))
        stop = lookout and lookout.located(change)
        return path, jnp.int32(0), jnp.int64(0), stop, walk.score
    recorded = len(ts) > 1 or lookout is not None
    shapes = tuple(jax.ShapeDtypeStruct((BLOCK, *x.shape), x.dtype) for x in (zero, counts))

    def advance(carry: tuple) -> tuple:
        block, before, failure, saved, path, change = carry
        walk, history = lanewise(
            block_of_events, network, signed, recorded, values, t0, end, key, block, before,
            like=(before, shapes if recorded else None),
        )  # fmt: skip
        if recorded:
            state = partial(lanewise, state_at, *history, like=counts)
            saved, path = save_passed(ts, lambda t: t < walk.t, state, saved, path)
        going = failure == 0
        if lookout:
            change = lookout.within(change, before.t, history)
            going &= change.after == jnp.inf
        frozen = (walk.t == before.t) & (walk.events > before.events)
        exploded = frozen | jnp.any(walk.counts > MAX_COUNT)
        for kind, holds in (
            (Failure.EXHAUSTED, (walk.t <= end) & (walk.events > (max_events or jnp.inf))),
            (Failure.EXPLOSION, exploded),
            (Failure.PROPENSITY, jnp.isnan(walk.t)),
        ):
            failure = jnp.where(going & (failure == 0) & holds, int(kind), failure)
        walk = walk._replace(t=jnp.where(going & (failure == 0), walk.t, jnp.inf))
        return block + 1, walk, failure, saved, path, change

    carry = jnp.int64(0), walk, jnp.int32(0), jnp.int32(0), path, change
    _, walk, failure, _, path, change = jax.lax.while_loop(
        lambda x: eqxi.unvmap_any(x[1].t <= end), advance, carry
    )
    path = path if recorded else walk.counts[None]
    if lookout:
        path = with_row(
            path, len(path) - 1, jnp.where(change.after < jnp.inf, change.counts, path[-1])
        )
    stop = lookout and lookout.located(change)
    return path, failure, walk.events.astype(jnp.int64), stop, walk.score
