"""A run with events, in stretches that end where a trigger changes or an event is due."""

from typing import Any, NamedTuple

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ...kernels.lanes import Mode, lanewise, map_lanes
from ...kernels.random import key_of, seed_of
from ...model import Model
from ..clock import step_limit
from ..failure import Failure
from ..integrate import RESULTS, STATS, Resumption, Run, chunk_width, good_times, solve_one
from ..ode import ODE
from ..scale import least_scale
from ..stochastic import SSA
from ..stochastic.method import zero_with_slopes
from .agenda import Agenda, executed, noted
from .flow import flow
from .watch import Scalar, Vigil, watch

# A stretch has this many outputs at most, so that the work is not events times outputs.
_WINDOW = 128
# A run fails after this many stops in a row that each gain less than this part of its span.
MAX_STALLS, _STALL = 10_000, 1e-10


class _Progress(NamedTuple):
    t: Scalar
    y: Float[Array, " species"]
    crossed: Bool[Array, " atoms"]
    agenda: Agenda | None
    saved: Int[Array, ""]
    run: Run  # so far
    largest: Float[Array, " species"]
    stops: Int[Array, ""]
    stalls: Int[Array, ""]
    misses: Int[Array, ""]


def run_with_events(
    model: Model,
    t0: Scalar,
    ts: Float[Array, " times"],
    method: ODE | SSA,
    resumed: Resumption,
    key: PRNGKeyArray,
    scored: bool,
) -> Run:
    """Derivatives of an ODE run also stop at every jump of a rate law, to follow its shift."""
    like = jax.eval_shape(lambda: _unstarted(model, ts, method, resumed.agenda))
    seed = seed_of(key)
    return lanewise(_in_chunks, model, t0, ts, method, resumed, seed, scored, like=like)


def _in_chunks(mode: Mode, model: Model, *args: Any) -> Run:
    return map_lanes(_run, mode, model, *args, width=chunk_width(mode, model))


def _unstarted(model: Model, ts: Array, method: ODE | SSA, agenda: Agenda | None) -> Run:
    ys, random = jnp.zeros((len(ts), len(model.y0)), model.y0.dtype), isinstance(method, SSA)
    stats = dict.fromkeys(STATS, jnp.zeros((), jnp.int64 if random else jnp.int32))
    result = jax.tree.map(lambda x: jnp.asarray(x, jnp.int32), RESULTS.successful)
    return Run(ys, result, jnp.int32(0), stats, jnp.zeros(()) if random else None, agenda=agenda)


def _run(
    mode: Mode,
    model: Model,
    t0: Scalar,
    ts: Array,
    method: ODE | SSA,
    resumed: Resumption,
    seed: Array,
    scored: bool,
) -> Run:
    if isinstance(method, ODE) and mode == "value" and not model.network.events:
        return solve_one(mode, model, t0, ts, method, resumed)
    watched = watch(model.network, isinstance(method, ODE) and mode != "value")
    key, window = key_of(seed), min(len(ts), _WINDOW)
    padded, span = jnp.append(ts, jnp.full(window, ts[-1])), jax.lax.stop_gradient(ts[-1] - t0)
    agenda, resumed = resumed.agenda, resumed._replace(agenda=None)
    resumed = resumed._replace(span=span if resumed.span is None else resumed.span)

    def unfinished(now: _Progress) -> Array:
        return (now.saved < len(ts)) & (now.run.failure == 0)

    def proceed(now: _Progress) -> _Progress:
        """Carry out one event, or else go on for a stretch."""
        lot, path = jax.random.split(jax.random.fold_in(key, now.stops))
        scope = watched.scope(*jax.lax.stop_gradient((model.values, now.t, now.y[watched.rows])))
        vigil = Vigil(watched, watched.codes(scope), now.misses)
        holds = watched.triggers(scope, vigil.codes, now.crossed)
        agenda, y, busy, failure = _event(model.holding(model.values, now.y), holds, now, lot)
        here, busy = model.holding(model.values, y), busy | ~unfinished(now) | (failure != 0)
        times = jax.lax.dynamic_slice_in_dim(padded, now.saved, window + 1)
        horizon = times[-1] if agenda is None else _earlier(_earliest(agenda.due), times[-1])
        horizon = jnp.where(busy, now.t, horizon)
        asked = jnp.append(_earlier(times[:-1], horizon), horizon)
        if isinstance(method, ODE):
            steering = resumed._replace(
                least_scale=least_scale(now.largest, model.y0, resumed.units)
            )
            part = flow(mode, vigil, here, now.t, asked, method, steering)
        else:
            part = _jump(vigil, here, now.t, asked, method, path, scored, span)
        assert part.stop is not None
        t = part.stop.t
        reached = ~busy & ((times[:-1] < t) | (times[:-1] == now.t))
        stalls = jnp.where(t - now.t > _STALL * span, 0, now.stalls + ~reached.any())
        failure = jnp.where(stalls > MAX_STALLS, int(Failure.STALLED), failure)
        run = _joined(now.run, part, now.saved, failure, method)
        largest = jnp.maximum(now.largest, jax.lax.stop_gradient(jnp.abs(y)))
        saved = now.saved + reached.sum(dtype=jnp.int32)
        return _Progress(
            t,
            part.ys[-1],
            part.stop.crossed,
            agenda,
            saved,
            run,
            largest,
            now.stops + 1,
            stalls,
            jnp.where(busy | (stalls <= now.stalls), 0, now.misses + 1),
        )

    valid, count = good_times(t0, ts), jnp.int32(0)
    run = _unstarted(model, padded, method, None)
    run = run._replace(failure=jnp.where(valid, count, int(Failure.TIMES)))
    largest = jax.lax.stop_gradient(jnp.abs(model.y0))
    largest = (
        largest if resumed.least_scale is None else jax.lax.stop_gradient(1e3 * resumed.least_scale)
    )
    none = jnp.zeros(len(watched.atoms), bool)
    start = _Progress(t0, model.y0, none, agenda, count, run, largest, count, count, count)
    if mode == "reverse":
        last = eqxi.while_loop(unfinished, proceed, start, kind="checkpointed", checkpoints=32)
    else:
        last = jax.lax.while_loop(unfinished, proceed, start)
    run, ok = last.run, last.run.failure == 0
    result = RESULTS.where(~ok & (run.result == RESULTS.successful), RESULTS.nonfinite, run.result)
    # A search for jumps, which only a derivative makes, may fail where the value did not.
    ys = run.ys[: len(ts)] * jnp.where(ok, 1, jnp.nan).astype(run.ys.dtype)
    return run._replace(ys=ys, result=result, agenda=last.agenda)


def _earlier(a: Array, b: Array) -> Array:
    """At a tie it is `a`, with its derivative, where `minimum` would mix the two."""
    return jnp.where(a <= b, a, b)


def _earliest(times: Array) -> Scalar:
    return times[jnp.argmin(times)]


def _event(model: Model, holds: Array, now: _Progress, key: PRNGKeyArray) -> tuple:
    """The agenda and the state; whether this moment needs another look; and any failure."""
    if now.agenda is None:
        return None, now.y, jnp.asarray(False), jnp.int32(0)
    agenda, failure = noted(now.agenda, model, now.t, holds)
    agenda, y, happened = executed(agenda, model, now.t, key)
    failure = jnp.where(happened & ~jnp.isfinite(y).all(), int(Failure.EVENT), failure)
    return agenda, y, happened | now.crossed.any(), failure


def _jump(
    vigil: Vigil,
    model: Model,
    t0: Scalar,
    ts: Array,
    method: SSA,
    key: PRNGKeyArray,
    scored: bool,
    span: Scalar,
) -> Run:
    """A stretch of a random path. No path shows how the chance of a trigger varies."""
    triggers = model.network.replace(reactions=())
    if limit := step_limit(triggers, model.values, t0, span, y=model.y0):
        ts = _earlier(ts, t0 + limit(0 * span, span))
    run = method.run(model, t0, ts, key, scored, vigil)
    watched = vigil.watch
    gaps = watched.gaps(watched.scope(model.values, t0, model.y0[watched.rows]))
    assert run.log_weight is not None
    return run._replace(log_weight=run.log_weight + zero_with_slopes(gaps, jnp.nan * gaps))


def _joined(run: Run, part: Run, saved: Array, failure: Array, method: ODE | SSA) -> Run:
    """Rows past the stop of `part` are written too, and later parts write over them."""
    ys = jax.lax.dynamic_update_slice_in_dim(run.ys, part.ys[:-1], saved, 0)
    stats = jax.tree.map(lambda a, b: a + b.astype(a.dtype), run.stats, part.stats)
    most = method.max_steps if isinstance(method, ODE) else method.max_events
    exhausted = jnp.where(stats["num_steps"] > (most or jnp.inf), int(Failure.EXHAUSTED), 0)
    failure = jnp.where(
        failure != 0, failure, jnp.where(part.failure != 0, part.failure, exhausted)
    )
    result = jax.tree.map(lambda x: jnp.asarray(x, jnp.int32), part.result)
    weight = None if run.log_weight is None else run.log_weight + part.log_weight  # pyright: ignore[reportOperatorIssue]
    return Run(ys, result, failure.astype(jnp.int32), stats, weight)
