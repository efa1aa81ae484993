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
from ..solvers import BDF, Rodas5P
from .integrate import Resumption, integrate
from .ode import ODE

State = Float[Array, " species"]
Scalar = Float[Array, ""]

MAX_STAGES = 100


class Verdict(NamedTuple):
    """How a state stands to the nearest steady state."""

    near: Bool[Array, ""]
    growth: Scalar  # the rate of the fastest unstable mode, or 0
    departure: Scalar  # the state's relative distance from it along unstable modes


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
    growth: Scalar
    rounding: Scalar  # what rounding errors may have grown to along unstable modes


def settling_method(method: ODE, atol: State, max_steps: int, multistep: bool = False) -> ODE:
    """`method`, with what it leaves open chosen for very long runs."""
    return ODE(
        method.rtol,
        atol,
        solver=method.solver or (BDF() if multistep else Rodas5P()),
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
    dtype, limits = model.y0.dtype, jnp.finfo(model.y0.dtype)
    zero, first_span = jnp.zeros((), dtype), time_scale(model)
    longest = jnp.minimum(limits.max**0.5, first_span / limits.eps**4)

    def unfinished(progress: _Progress) -> Bool[Array, ""]:
        healthy = progress.settled.result == diffrax.RESULTS.successful
        in_time = (progress.stage < MAX_STAGES) & (progress.span < longest)
        return healthy & in_time & ~progress.settled.arrived

    def advance(progress: _Progress) -> _Progress:
        before = progress.settled
        # Under vmap, members that have finished would otherwise run their stage again.
        span = jnp.where(unfinished(progress), progress.span, 0)
        max_step = jnp.minimum(method.max_step, progress.max_step)
        limited = eqx.tree_at(lambda method: method.max_step, method, max_step)
        start = model.replace(y0=before.y)
        run = integrate(start, zero, span[None], limited, Resumption(first_step=span / 100))
        # Rounding below zero could run away, and exactly zero could trap the state.
        y = jnp.where(jnp.abs(run.ys[0]) < method.atol, jnp.abs(run.ys[0]), run.ys[0])
        near, growth, departure = judge(y, before.y)

        # A symmetric start ends on a saddle, and only rounding would carry it away. So stages
        # stay short there, and a departure counts only if rounding cannot explain it.
        rounding = progress.rounding * jnp.exp(span * jnp.minimum(growth, progress.growth))
        rounding = jnp.minimum(rounding, limits.eps ** (1 / 3))
        departing = ~(departure <= rounding)
        next_span = jnp.clip(2 / growth, 2 * span, 30 * span)
        # Long implicit steps would damp a real departure.
        max_step = jnp.maximum(1 / jnp.where(departing, growth, 0), next_span / 200)

        arrived = (run.result == diffrax.RESULTS.successful) & near & ~departing
        settled = Settled(y, before.y, before.time + span, arrived, run.result)
        return _Progress(settled, progress.stage + 1, next_span, max_step, growth, rounding)

    start = Settled(model.y0, model.y0, zero, jnp.asarray(False), diffrax.RESULTS.successful)
    progress = _Progress(
        start, jnp.asarray(0), first_span, zero + jnp.inf, zero, zero + 1e3 * limits.eps
    )
    return jax.lax.while_loop(unfinished, advance, progress).settled
