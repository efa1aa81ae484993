"""A block of events of Gillespie's direct method, in every lane at once.

Rates that depend on time are thinned: events are proposed at a bound of the total rate over a
window of time, and kept with the probability that the true rate bears to it.
"""

import itertools
import operator
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from ...kernels.lanes import Mode, count_lanes, map_lanes, widen
from ...kernels.random import key_of, random_words, uniform_pair
from ...kernels.rows import computed_once, row, sum_rows, with_row
from ...model.intervals import bounder
from ...model.kinetics import Kinetics, kinetics
from ...network import Network

BLOCK = 64
# Up to this many reactions the choice among them is written out.
_MAX_WRITTEN = 400
# Up to this many changes of species, comparing with each reaction beats looking one up.
_MAX_COMPARED = 60

PerLane = Float[Array, " lanes"]


class Walk(NamedTuple):
    t: PerLane  # past the end once the walk is over; NaN if a propensity was invalid
    counts: Float[Array, "species lanes"]
    events: PerLane
    window: PerLane | None
    # The derivatives of the path's log probability, in the parameters and the constant species.
    score: tuple[Float[Array, "parameters lanes"], Float[Array, "species lanes"] | None] | None


def block_of_events(
    mode: Mode,
    network: Network,
    signed: bool,
    recorded: bool,
    values: Float[Array, "parameters lanes"],
    t0: PerLane,
    end: PerLane,
    key: UInt32[Array, "2 lanes"],
    block: Array,
    walk: Walk,
) -> tuple[Walk, tuple[Array, Array] | None]:
    """The walk after the block; and if `recorded`, each event's time and the counts before it.

    The random numbers depend on the key and the block alone, so lanes do not affect each other.

    Args:
        signed: whether a propensity might turn negative on the way.
    """
    lanes = count_lanes((values, t0, end, key, walk))
    walk, compiled = jax.tree.map(lambda x: widen(x, lanes), walk), kinetics(network)
    streams = 1 + (walk.score is not None and not network.autonomous)
    words = random_words(widen(map_lanes(_seed, key, block), lanes), streams * BLOCK)
    # The logarithm is vectorised in single precision, which is ample for a random number.
    waits = jnp.maximum(-jnp.log(uniform_pair(words[:BLOCK])[0].astype(jnp.float32)), 2.0**-26)

    def advance(i: Array, carry: tuple) -> tuple:
        walk, history = carry
        uniforms = [uniform_pair(row(words, i + k * BLOCK))[1] for k in range(streams)]
        after = _event(
            compiled, signed, values, t0, end, walk, row(waits, i).astype(float), *uniforms
        )
        return after, history and (
            with_row(history[0], i, after.t),
            with_row(history[1], i, walk.counts),
        )

    history = tuple(jnp.zeros((BLOCK, *x.shape), x.dtype) for x in (walk.t, walk.counts))
    return jax.lax.fori_loop(0, BLOCK, advance, (walk, history if recorded else None))


def state_at(mode: Mode, times: Array, states: Array, t: PerLane) -> Float[Array, "species lanes"]:
    """The counts at a time within a block."""
    passed = sum_rows(jnp.where(times <= t[None], 1.0, 0.0)).astype(jnp.int32)
    return jnp.take_along_axis(widen(states, len(passed)), passed[None, None], 0, mode="clip")[0]


def _seed(key: UInt32[Array, " 2"], block: Array) -> Array:
    key = key_of(key ^ (block >> 32).astype(jnp.uint32))
    return jax.random.bits(jax.random.fold_in(key, block.astype(jnp.uint32)), (), jnp.uint64)


def _event(
    compiled: Kinetics,
    signed: bool,
    values: Array,
    t0: PerLane,
    end: PerLane,
    walk: Walk,
    wait: PerLane,
    choice: PerLane,
    *moment: PerLane,
) -> Walk:
    network, counts, window = compiled.network, walk.counts, walk.window
    if window is None:
        rates = _propensities(compiled, values, t0, counts)
        total = computed_once(_total(rates, signed))
        t, proposed = computed_once(walk.t + wait / total), True
    else:
        stop = jnp.minimum(walk.t + window, end)
        total = computed_once(_bound(compiled, values, t0 + walk.t, t0 + stop, counts))
        # Without a bound the window is halved, for as long as the clock can tell.
        bounded = total < jnp.inf
        t = jnp.where(bounded, walk.t + wait / total, jnp.where(stop > walk.t, walk.t, jnp.nan))
        proposed = bounded & (t <= stop)
        t = jnp.where(
            t <= stop, t, jnp.where((t > stop) & (stop >= end), jnp.inf, stop + 0 * jnp.sign(t))
        )
        rates = _propensities(compiled, values, t0 + jnp.minimum(t, end), counts)
        t = computed_once(t + jnp.where(proposed, 0 * _total(rates, signed), 0))
    running = walk.t <= end
    t = jnp.where(running, t, walk.t)

    count = len(network.reactions)
    chosen = _choose(rates, choice * total)
    chosen = computed_once(jnp.where(proposed & (t <= end), chosen, count))
    fired = chosen < count
    if window is not None:
        factor = jnp.where(fired, 1, jnp.where(proposed | ~(total < jnp.inf), 0.5, 2))
        least = jnp.where(total < jnp.inf, 2.0**-48 * jnp.minimum(t, end), 0)
        window = jnp.minimum(jnp.maximum(factor * window, least), end)
    score = walk.score
    if score is not None:
        elapsed = jnp.where(running, jnp.minimum(t, end) - walk.t, 0)
        times = (
            t0 + jnp.minimum(t, end),
            *(t0 + jnp.minimum(walk.t, end) + x * elapsed for x in moment),
        )
        score = jax.tree.map(
            jnp.add, score, _score(compiled, values, counts, chosen, elapsed, *times)
        )
    return Walk(
        t, _fire(compiled, counts, chosen), walk.events + jnp.where(fired, 1.0, 0.0), window, score
    )


def _propensities(compiled: Kinetics, values: Array, t: PerLane, counts: Array) -> Any:
    """A list of rows, or for a large network an array."""
    if len(compiled.network.reactions) > _MAX_WRITTEN:
        return computed_once(compiled.fluxes(values, t, counts))
    return [
        widen(x[None] if x.ndim == 0 else x, counts.shape[1])
        for x in compiled.written_fluxes(values, t, counts)
    ]


def _total(rates: Any, signed: bool) -> PerLane:
    """NaN if any is infinite, or is found to be negative."""
    if not isinstance(rates, list):
        total = sum_rows(jnp.where(rates < 0, jnp.nan, rates))
    else:
        total = reduce(operator.add, rates)
        if signed:
            total = jnp.where(reduce(jnp.logical_or, (x < 0 for x in rates)), jnp.nan, total)
    return jnp.where(total < jnp.inf, jnp.abs(total), jnp.nan)


def _bound(
    compiled: Kinetics, values: Array, start: PerLane, stop: PerLane, counts: Array
) -> PerLane:
    bounds = bounder(compiled.scope(values, start, counts), stop)
    highs = [bounds(x.rate)[1] for x in compiled.network.reactions]
    total = sum(jnp.maximum(x, 0) for x in highs) * (1 + 1e-12) + 0 * start
    return jnp.where(reduce(jnp.logical_or, (x < 0 for x in highs)), jnp.nan, total)


def _choose(rates: Any, target: PerLane) -> PerLane:
    """The first reaction at which the running sum passes `target`; or their number, if none."""
    if isinstance(rates, list):
        return reduce(
            operator.add, (jnp.where(x <= target, 1.0, 0.0) for x in itertools.accumulate(rates))
        )

    def look(i: Array, carry: tuple[PerLane, PerLane]) -> tuple[PerLane, PerLane]:
        total = carry[0] + row(rates, i)
        return total, carry[1] + (total <= target)

    return jax.lax.fori_loop(0, len(rates), look, (0 * target, jnp.zeros_like(target)))[1]


def _fire(compiled: Kinetics, counts: Array, chosen: PerLane) -> Array:
    matrix = compiled.stoichiometry
    if matrix.matrix.nnz <= _MAX_COMPARED:
        fired = [jnp.where(chosen == r, 1.0, 0.0) for r in range(len(compiled.network.reactions))]
        return counts + jnp.stack(matrix.rows(fired, jnp.zeros_like(chosen)))
    # Each reaction changes few species, so the table lists those, and not a change for each.
    changes = (*compiled.network.changes, ())
    width = max(1, *map(len, changes))
    table = np.array([[*each, *[(-1, 0)] * (width - len(each))] for each in changes], float)
    index, rows = chosen.astype(jnp.int32), np.arange(len(counts), dtype=float)[:, None]
    for species, amounts in table.transpose(1, 2, 0):
        species, amounts = (
            computed_once(
                jnp.asarray(x).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
            )
            for x in (species, amounts)
        )
        counts = counts + jnp.where(rows == species[None], amounts[None], 0)
    return counts


def _score(
    compiled: Kinetics,
    values: Array,
    counts: Array,
    chosen: PerLane,
    elapsed: PerLane,
    t: PerLane,
    *moment: PerLane,
) -> tuple[Array, Array | None]:
    """The slopes of log(the rate of the event) - the integral of the total rate.

    If rates depend on time, their integral is estimated without bias from one random `moment`.
    """

    def terms(values: Array, counts: Array) -> tuple[PerLane, PerLane]:
        rates = _propensities(compiled, values, t, counts)
        during = _propensities(compiled, values, moment[0], counts) if moment else rates
        if isinstance(rates, list):
            return sum(jnp.where(chosen == r, x, 0) for r, x in enumerate(rates)), sum(during)  # pyright: ignore[reportReturnType]
        own = np.arange(len(rates))[:, None] == chosen[None]
        return sum_rows(jnp.where(own, rates, 0)), sum_rows(during)

    (rate, _), pull_back = jax.vjp(terms, widen(values, len(chosen)), counts)
    weights = jnp.where(rate > 0, 1 / rate, 0), computed_once(-elapsed)
    of_values, of_counts = pull_back((computed_once(weights[0]), weights[1]))
    return of_values, of_counts if compiled.network.constant else None
