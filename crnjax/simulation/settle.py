"""Following a model until it comes to rest, however long that takes."""

from collections.abc import Callable
from typing import NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..model import Model
from ..model.kinetics import kinetics
from ..solvers import Rodas5P
from .ode import ODE, integrate

State = Float[Array, " species"]
Scalar = Float[Array, ""]

MAX_STAGES = 100


class Verdict(NamedTuple):
    """How a state stands to the nearest steady state."""

    near: Bool[Array, ""]
    # The rate of the fastest unstable mode, or 0; and whether the state has any part in one.
    growth: Scalar
    departing: Bool[Array, ""]


class Settled(NamedTuple):
    y: State
    earlier: State  # at the start of the last stage
    time: Scalar
    arrived: Bool[Array, ""]
    result: diffrax.RESULTS  # of the last stage


class _Progress(NamedTuple):
    settled: Settled
    stage: Array
    span: Scalar
    max_step: Scalar


def settling_method(method: ODE, atol: State, max_steps: int) -> ODE:
    """`method`, with what it leaves open chosen for very long runs."""
    return ODE(
        method.rtol,
        atol,
        solver=method.solver or Rodas5P(),
        adjoint=method.adjoint,
        max_step=jnp.finfo(atol.dtype).max if method.max_step is None else method.max_step,
        max_steps=method.max_steps or max_steps,
    )


@jax.jit
def time_scale(model: Model) -> Scalar:
    """About the time that the fastest reactions need to change the initial state."""
    turnover = kinetics(model.network).turnover(model.values, 0.0, model.y0)
    size = jnp.abs(model.y0).max()
    jacobian = jax.jacfwd(lambda y: model(0.0, y))(model.y0)
    relaxation = jnp.sqrt(jnp.abs(jacobian * jacobian.T).sum())  # in any units of the species
    time = 1 / jnp.maximum(jnp.where(size > 0, turnover.max() / size, 0), relaxation)
    return jnp.where((time > 0) & (time < jnp.inf), time, 1)


def settle(model: Model, method: ODE, judge: Callable[[State, State], Verdict]) -> Settled:
    """Integrate in ever longer stages until `judge(y, earlier)` finds a steady state at hand.

    Nothing here is differentiable: pass the model, and all that `judge` uses, without gradient.

    Args:
        method: from `settling_method`.
    """
    dtype = model.y0.dtype
    longest = jnp.finfo(dtype).max ** 0.5
    first_span = time_scale(model)

    def unfinished(progress: _Progress) -> Bool[Array, ""]:
        healthy = progress.settled.result == diffrax.RESULTS.successful
        in_time = (progress.stage < MAX_STAGES) & (progress.span < jnp.minimum(longest, 1e60 * first_span))  # fmt: skip
        return healthy & in_time & ~progress.settled.arrived

    def advance(progress: _Progress) -> _Progress:
        before, span = progress.settled, progress.span
        # Under vmap, members that have finished would otherwise run their stage again.
        span = jnp.where(unfinished(progress), span, 0)
        limited = eqx.tree_at(lambda m: m.max_step, method, jnp.minimum(method.max_step, progress.max_step))  # fmt: skip
        run = integrate(model.replace(y0=before.y), jnp.zeros((), dtype), span[None], limited, span / 100)  # fmt: skip
        # Rounding below zero could run away, and exactly zero could trap the state.
        y = jnp.where(jnp.abs(run.ys[0]) < method.atol, jnp.abs(run.ys[0]), run.ys[0])
        verdict = judge(y, before.y)
        healthy = run.result == diffrax.RESULTS.successful
        arrived = healthy & verdict.near & ~verdict.departing
        # Near a saddle, short stages keep rounding from growing into a departure, and short
        # steps keep the solver from damping a real one.
        next_span = jnp.clip(2 / verdict.growth, 2 * span, 30 * span)
        max_step = jnp.maximum(1 / jnp.where(verdict.departing, verdict.growth, 0), next_span / 200)
        settled = Settled(y, before.y, before.time + span, arrived, run.result)
        return _Progress(settled, progress.stage + 1, next_span, max_step)

    zero, no = jnp.zeros((), dtype), jnp.asarray(False)
    start = Settled(model.y0, model.y0, zero, no, diffrax.RESULTS.successful)
    progress = _Progress(start, jnp.asarray(0), first_span, jnp.asarray(jnp.inf, dtype))
    return jax.lax.while_loop(unfinished, advance, progress).settled
