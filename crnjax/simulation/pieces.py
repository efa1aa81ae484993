"""A run that is cut wherever an input or a condition on the clock changes anything.

Within a piece all is smooth, so no solver can step over a change, and derivatives in its time
come from those in the ends of the pieces.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..model import Model
from ..model.rate_laws import evaluate_constant
from ..network import Network, Operation
from ..network.switches import with_ramps, with_switches
from .amounts import from_amounts, to_amounts
from .failure import Failure
from .inputs import AbstractInput, AbstractJump, AbstractSignal, Changes, Interpolated
from .integrate import RESULTS, Resumption, Run, good_times
from .scale import least_scale


class _Piece(NamedTuple):
    start: Float[Array, ""]
    end: Float[Array, ""]
    first: Int[Array, ""]  # of its outputs
    stop: Int[Array, ""]
    jump: Int[Array, ""]  # which of the jumps happens at its start, counting from 1; or 0
    place: Int[Array, ""]  # among the times of that jump


# Runs a model from a time to others, as the piece with that number.
Runner = Callable[[Model, Array, Array, Resumption, Array], Run]


def run_in_pieces(
    runner: Runner,
    model: Model,
    t0: Array,
    ts: Array,
    inputs: tuple[AbstractInput, ...],
    whole: Network,
    first: Resumption,
) -> tuple[Run, Float[Array, "times parameters"] | None]:
    """The run; and the parameters at each time, if inputs may change them.

    Args:
        model: in amounts.
        whole: its network in values, on which doses and changes act.
    """
    network, dtype = model.network, model.y0.dtype
    inputs = jax.tree.map(lambda x: x.astype(dtype) if eqx.is_inexact_array(x) else x, inputs)
    signals = [each for each in inputs if isinstance(each, AbstractSignal)]
    jumps = [each for each in inputs if isinstance(each, AbstractJump)]
    driven = [each.name for each in signals]
    changes = any(isinstance(each, Changes) for each in jumps)
    varying = network.parameters if changes else {*driven, *network.followers(driven)}
    conditions = with_switches(network).conditions
    if not inputs and not conditions:
        return runner(model, t0, ts, first, jnp.asarray(0)), None

    switched = with_switches(network, frozenset(varying))
    lines = [each for each in signals if isinstance(each, Interpolated)]
    smooth = with_ramps(switched.network, tuple(each.name for each in lines))
    first = first._replace(span=jax.lax.stop_gradient(ts[-1] - t0))
    cuts = [*(each.cuts for each in signals), *(_moment(model, x) for x in conditions)]
    pieces, width = _cut(t0, ts, cuts, jumps)
    valid = good_times(t0, ts)
    for each in inputs:
        valid &= jnp.all(jnp.diff(each.times) >= 0) & jnp.isfinite(each.cuts).all()

    def jumped(jump: AbstractJump, before: Model, piece: _Piece) -> Model:
        changed = jump.apply(from_amounts(whole, before, piece.start), piece.place)
        changed = to_amounts(changed.holding(changed.values, changed.y0, whole), piece.start)
        return before.holding(changed.values, changed.y0)

    def advance(carry: tuple, numbered: tuple[Array, _Piece]) -> tuple[tuple, tuple]:
        (before, largest, agenda), (number, piece) = carry, numbered
        effects = [lambda x, _: x, *(partial(jumped, each) for each in jumps)]
        before = jax.lax.switch(piece.jump, effects, before, piece)
        now = _driven(before, model, signals, piece.start)
        outputs = piece.first + jnp.arange(width + 1)
        times = jnp.where(outputs < piece.stop, ts[outputs], piece.end)

        middle = jax.lax.stop_gradient(piece.start + piece.end) / 2
        more = [evaluate_constant(x, now.__getitem__, dtype, middle) for x in switched.conditions]
        if lines:
            more += [
                piece.start,
                *(now[x.name] for x in lines),
                *(x.slope(piece.start) for x in lines),
            ]
        during = Model(
            smooth, jnp.append(now.values, jnp.asarray(more, dtype)), now.y0, dtype=dtype
        )
        resumption = first._replace(
            least_scale=least_scale(largest, model.y0, first.units), agenda=agenda
        )
        run = runner(during, piece.start, times, resumption, number)

        def at_output(t: Array, y: Array) -> Model:
            return _driven(now.holding(now.values, y), model, lines, t)

        shown = jax.vmap(at_output)(times, run.ys)
        after = now.holding(now.values, run.ys[-1])
        return (after, jnp.maximum(largest, jnp.abs(now.y0)), run.agenda), (
            run._replace(ys=shown.y0, agenda=None),
            shown.values,
        )

    numbered = jnp.arange(len(pieces.start)), pieces
    _, (runs, values) = jax.lax.scan(advance, (model, jnp.abs(model.y0), first.agenda), numbered)
    owner = jnp.searchsorted(pieces.first, jnp.arange(len(ts)), side="right") - 1
    place = owner, jnp.arange(len(ts)) - pieces.first[owner]
    failed = jnp.argmax(runs.failure != int(Failure.NONE))
    result = jax.tree.map(lambda x: x[failed], runs.result)
    run = Run(
        runs.ys[place],
        RESULTS.where(valid, result, RESULTS.nonfinite_input),
        jnp.where(valid, runs.failure[failed], int(Failure.TIMES)),
        jax.tree.map(lambda x: x.sum(dtype=x.dtype), runs.stats),
        None if runs.log_weight is None else runs.log_weight.sum(),
    )
    return run, values[place] if signals or changes else None


def _cut(t0: Array, ts: Array, cuts: list[Array], jumps: list[AbstractJump]) -> tuple[_Piece, int]:
    """The pieces, and the most outputs that any has.

    Shapes cannot depend on the times. So a piece also starts at every `width`-th output, which
    keeps the work in proportion to the cuts plus the outputs.
    """
    times = jnp.concatenate([t0[None], *cuts, *(each.times for each in jumps)])
    counts = [1 + sum(map(len, cuts)), *(len(each.times) for each in jumps)]
    jump = np.repeat(np.arange(len(counts)), counts)
    index = np.concatenate([np.arange(count) for count in counts])
    jump = jnp.where((times >= t0) & (times <= ts[-1]), jump, 0)
    first = jnp.searchsorted(*jax.lax.stop_gradient((ts, times)))
    times = jnp.where(times < t0, t0, jnp.where(times > ts[-1], ts[-1], times))

    width = -(-len(ts) // len(times))
    marks = np.arange(width, len(ts), width)
    times, first = jnp.concatenate([times, ts[marks]]), jnp.concatenate([first, marks])
    jump, index = (jnp.pad(x, (0, len(marks))) for x in (jump, index))
    order = jnp.lexsort((jax.lax.stop_gradient(times), first))
    start, first, jump, index = (x[order] for x in (times, first, jump, index))
    end, stop = jnp.append(start[1:], ts[-1]), jnp.append(first[1:], len(ts))
    return _Piece(start, end, first, stop, jump, index), width


def _moment(model: Model, condition: Operation) -> Float[Array, " 1"]:
    """When the two sides, which are linear in time, are equal."""
    left, right = condition.operands
    gap = Operation("+", (left, Operation("-", (right,))))
    zero = jnp.zeros((), model.y0.dtype)
    value, slope = jax.jvp(
        lambda t: evaluate_constant(gap, model.__getitem__, zero.dtype, t), (zero,), (zero + 1,)
    )
    return (-value / jnp.where(slope == 0, 1, slope))[None]


def _driven(model: Model, own: Model, signals: Sequence[AbstractSignal], t: Array) -> Model:
    """The model with its signals' values just after `t`."""
    changed = model.replace({each.name: each.at(t, own[each.name]) for each in signals})
    # A parameter may set an initial value, but that must not reset a species in mid-run.
    constant = np.array([name in model.network.constant for name in model.species])
    return model.holding(changed.values, jnp.where(constant, changed.y0, model.y0))
