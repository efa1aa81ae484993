"""An ODE solve that ends where a trigger changes. It has no derivatives.

diffrax's events look only at the ends of steps, and know one condition at a time. This loop
searches the polynomial of every step, and finds a change to the last bit.
"""

from typing import Any, NamedTuple

import diffrax
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...model import Model
from ...model.rate_laws import Scope
from ...solvers.solver import AbstractLaneSolver
from ...solvers.step import PolynomialInterpolation
from ..integrate import MAX_STEPS, RESULTS, STATS, Resumption, Run, Stop, judged, prepared
from ..ode import ODE
from ..outputs import save_passed
from .watch import Scalar, Vigil, Watch, bisect, clock

_SAMPLES = 8


class Crossing(NamedTuple):
    """What changed, and the last time and state before it did. If nothing did, `atom` is -1."""

    atom: Int[Array, ""]
    t: Scalar
    y: Float[Array, " species"]


class _Walk(NamedTuple):
    """Times count from the start."""

    last: PolynomialInterpolation  # the last accepted step
    y: Float[Array, " species"]  # at its end
    trial: Scalar  # the end of the next
    solver: Any
    control: Any
    result: diffrax.RESULTS
    counts: Int[Array, " 2"]  # of accepted and rejected steps
    saved: Int[Array, ""]
    path: Float[Array, "times species"]
    seen: Scalar  # up to here the atoms have these codes
    codes: Float[Array, " atoms"]
    found: Scalar  # a time within the step at which they have others; or infinity
    over: Bool[Array, ""]


def search(
    vigil: Vigil, model: Model, t0: Scalar, ts: Array, method: ODE, resumed: Resumption
) -> tuple[Run, Crossing]:
    """The states at `ts`, as far as they precede the stop; but the last is the state there.

    Under `vmap` the loops mask what they keep by themselves, which spares copying the outputs.
    """
    watch, offsets, span, zero = vigil.watch, ts - t0, ts[-1] - t0, jnp.zeros_like(t0)
    limit = method.max_steps or MAX_STEPS
    ours = method.solver if isinstance(method.solver, AbstractLaneSolver) else None
    method = ODE(method.rtol, method.atol, solver=ours, max_step=method.max_step, max_steps=limit)
    system, solver, controller = prepared("value", model, t0, offsets, method, resumed)
    term, solver = diffrax.ODETerm(system), solver.with_options(dense=True)
    trial, control = controller.init(term, zero, span, model.y0, None, None, solver.func, 5)

    def scope(step: PolynomialInterpolation, elapsed: Array) -> Scope:
        watched = PolynomialInterpolation(
            step.t0, step.t1, step.y0[watch.rows], step.polynomial[:, watch.rows]
        )
        y = (
            jax.vmap(watched.evaluate, out_axes=1)(elapsed)
            if elapsed.ndim
            else watched.evaluate(elapsed)
        )
        return watch.scope(model.values, clock(t0, ts[-1], elapsed), y)

    def searching(walk: _Walk) -> Array:
        return ~walk.over & (walk.found == jnp.inf)

    def step(walk: _Walk) -> _Walk:
        active, t = searching(walk), walk.last.t1
        stepping = active & (walk.seen >= t) & (t < span)
        end = jnp.where(stepping, jnp.minimum(walk.trial, span), t)
        y, error, dense, state, _ = solver.step(term, t, end, walk.y, None, walk.solver, False)
        error = jnp.where(jnp.isnan(error), jnp.inf, error)
        good, _, trial, _, control, result = controller.adapt_step_size(
            t, end, walk.y, y, None, error, 5, walk.control
        )
        new = PolynomialInterpolation(t, end, **dense), y, state
        last, y, state = _where(stepping & good, new, (walk.last, walk.y, walk.solver))
        counts = walk.counts + jnp.stack([stepping & good, stepping & ~good])
        result = RESULTS.where(
            (counts.sum() >= limit) & (last.t1 < span), RESULTS.max_steps_reached, result
        )
        old = walk.trial, walk.control, walk.result
        trial, control, result = _where(stepping, (trial, control, result), old)
        saved, path = save_passed(
            offsets[:-1], lambda x: x <= last.t1, last.evaluate, walk.saved, walk.path
        )

        change = _change(watch, lambda x: scope(last, x), walk.codes, walk.seen, last.t1)
        clear, found = active & (change == jnp.inf), jnp.where(active, change, walk.found)
        over = walk.over | clear & ((last.t1 >= span) | (result != RESULTS.successful))
        seen = jnp.where(clear, last.t1, walk.seen)
        return _Walk(
            last, y, trial, state, control, result, counts, saved, path, seen, walk.codes, found,
            over,
        )  # fmt: skip

    def locate(carry: tuple) -> tuple:
        """Walk on until an atom changes; and stop if that changes a trigger."""
        walk = jax.lax.while_loop(lambda x: eqxi.unvmap_any(searching(x)), step, carry[0])
        found = walk.found < jnp.inf
        before, after = bisect(
            lambda x: jnp.any(watch.codes(scope(walk.last, x)) != walk.codes),
            walk.seen,
            jnp.where(found, walk.found, walk.seen),
        )
        after = jnp.where(found, vigil.beyond_doubt(after, walk.found), after)
        codes = watch.codes(scope(walk.last, after))
        changed, crossed = codes != walk.codes, watch.crossed(walk.codes, codes)
        matters = jnp.any(watch.triggers(scope(walk.last, after), codes, crossed) != held)
        stops = found & (matters | jnp.any(changed & watch.in_laws))
        stop = _where(stops, (jnp.argmax(changed).astype(jnp.int32), before, crossed), carry[1])
        result = _where(stops, RESULTS.successful, walk.result)
        walk = walk._replace(seen=after, codes=codes, found=zero + jnp.inf, result=result)
        return walk._replace(over=walk.over | stops), stop

    y0, none = model.y0, jnp.zeros(len(watch.atoms), bool)
    still = PolynomialInterpolation(zero, zero, y0, jnp.zeros((solver.degree, len(y0)), y0.dtype))
    held = watch.triggers(scope(still, zero), vigil.codes, none)
    start = _Walk(
        still, y0, trial, solver.init(term, zero, trial, y0, None), control, RESULTS.successful,
        jnp.zeros(2, jnp.int32), jnp.int32(0), jnp.broadcast_to(y0, (len(ts) - 1, len(y0))),
        zero, vigil.codes, zero + jnp.inf, ~(span > 0),
    )  # fmt: skip
    walk, (atom, before, crossed) = jax.lax.while_loop(
        lambda x: eqxi.unvmap_any(~x[0].over), locate, (start, (jnp.int32(-1), zero, none))
    )
    y = jnp.where(atom >= 0, walk.last.evaluate(walk.seen), walk.y)
    stats = dict(zip(STATS, (walk.counts.sum(), *walk.counts), strict=True))
    run = judged(model, span >= 0, jnp.concatenate([walk.path, y[None]]), walk.result, stats)
    crossing = Crossing(atom, clock(t0, ts[-1], before), walk.last.evaluate(before))
    return run._replace(stop=Stop(clock(t0, ts[-1], walk.seen), crossed)), crossing


def _where(condition: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)


def _change(watch: Watch, scope: Any, codes: Array, start: Scalar, end: Scalar) -> Scalar:
    """The first of some times up to `end` at which an atom has another code; or infinity."""
    spacing = (end - start) / _SAMPLES
    times = jnp.append(start + spacing * np.arange(_SAMPLES, dtype=start.dtype), end)

    def first(times: Array) -> Scalar:
        changed = jnp.any(watch.codes(scope(times)) != codes[:, None], axis=0)
        return jnp.where(changed & (times > start), times, jnp.inf).min()

    if not watch.follows_species:
        return first(times)
    # A peak may pass the level between samples. The parabola through three of them shows where.
    gaps = watch.gaps(scope(times))
    slope, bend = (gaps[:, 2:] - gaps[:, :-2]) / 2, jnp.diff(gaps, 2, axis=1)
    place = -slope / bend
    passes = (jnp.abs(place) < 1) & ((gaps[:, 1:-1] + slope * place / 2) * gaps[:, 1:-1] < 0)
    peak = jnp.where(passes, times[None, 1:-1] + spacing * place, end).min()
    return jnp.minimum(first(times), first(peak[None]))
