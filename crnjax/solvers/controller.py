"""The choice of step sizes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import optimistix
from jaxtyping import Array, PyTree

from ..kernels.lanes import Mode, lanewise, widen
from ..kernels.rows import computed_once, max_rows
from .system import PerLane, States, flatten

_SAFETY, _LEAST_FACTOR, _GREATEST_FACTOR = 0.9, 0.1, 10.0
WAITING = -jnp.inf
# A solve is stuck if this much effort gains less than this part of its span. A step counts 1,
# and a rejection more.
_PATIENCE, _PROGRESS, _REJECTION = 500_000, 1e-5, 25


def _measure(
    mode: Mode, rtol: PerLane, atol: States, y0: States, y1: States, error: States
) -> tuple[PerLane, PerLane]:
    """The largest error, as a multiple of what is allowed; and the lowest component."""
    allowed = atol + rtol[None] * jnp.maximum(jnp.abs(y0), jnp.abs(y1))
    # NaN is mapped to infinity here, since a maximum does not always pass it on.
    finite = (allowed < jnp.inf) & (jnp.abs(error) < jnp.inf)
    ratios = jnp.where(finite, jnp.abs(error), jnp.inf) / jnp.where(finite, allowed, 1)
    largest = computed_once(max_rows(ratios))
    return largest, widen(-max_rows(-y0), len(largest))


def error_for_growth(growth: Array, order: int) -> Array:
    """The error, as a part of the tolerance, at which the next step is `growth` times this one."""
    return (_SAFETY / growth) ** order


class ControllerState(NamedTuple):
    step: Array  # the size of the next one, with which a solve can be resumed
    waits: Array
    milestone: Array  # a time that was passed
    effort: Array  # since then


class StepController(diffrax.AbstractAdaptiveStepSizeController):
    """Keeps the error of every component, in every step, below `atol + rtol * |y|`.

    A mean over the components would let one of many be far off.

    It fails with `dt_min_reached` once steps are too short to advance the clock, as they
    become where a solution ends at infinity or leaves the field's domain.

    Args:
        atol: one number, or an array with one for each component.
        max_step: the longest step allowed.
        first_step: used if the solve has no `dt0`; by default a millionth of the time span.
        floor: a bound that the true solution stays above. Passing it fails with
            `nonlinear_divergence`.
        span: of the solve. With it, steps that chatter without getting on, as at a pole of the
            field, fail with `dt_min_reached` too.
        limit: shortens a step, given its start and its size.
        patient: whether an error of `WAITING` asks for the same step again. diffrax counts that
            as a rejection, so the state counts the waits.
    """

    rtol: Any  # pyright: ignore[reportIncompatibleVariableOverride]
    atol: Any  # pyright: ignore[reportIncompatibleVariableOverride]
    max_step: Any = jnp.inf
    first_step: Any = None
    floor: Any = None
    span: Any = None
    limit: Callable[[Any, Array], Array] | None = None
    patient: bool = eqx.field(default=False, static=True)
    norm: Callable[[PyTree], Array] = optimistix.max_norm  # pyright: ignore[reportIncompatibleVariableOverride]

    def wrap(self, direction: Any) -> "StepController":
        return self

    def init(
        self,
        terms: Any,
        t0: Any,
        t1: Any,
        y0: PyTree,
        dt0: Any,
        args: Any,
        func: Callable,
        error_order: Any,
    ) -> tuple[Any, ControllerState]:
        step = next(x for x in (dt0, self.first_step, 1e-6 * (t1 - t0)) if x is not None)
        step = self._limited(t0, step)
        zero, t0 = jnp.int32(0), jnp.asarray(t0)
        return t0 + step, ControllerState(
            step.astype(t0.dtype), zero, jax.lax.stop_gradient(t0), zero
        )

    def _limited(self, t: Any, step: Any) -> Array:
        step = jax.lax.stop_gradient(jnp.minimum(step, self.max_step))
        return step if self.limit is None else self.limit(t, step)

    def adapt_step_size(
        self,
        t0: Any,
        t1: Any,
        y0: PyTree,
        y1_candidate: PyTree,
        args: Any,
        y_error: PyTree,
        error_order: Any,
        controller_state: Any,
    ) -> tuple:
        states = [flatten(y) for y in (y0, y1_candidate, y_error)]
        tolerances = jnp.asarray(self.rtol), jnp.reshape(self.atol, -1)
        arrays = [jax.lax.stop_gradient(x).astype(states[0].dtype) for x in (*tolerances, *states)]
        error, lowest = lanewise(_measure, *arrays, like=(arrays[0], arrays[0]))
        accepted = error <= 1

        # Single precision is ample for a step size, and its logarithm is vectorised.
        logarithm = jnp.log(jnp.clip(error, 1e-20, 1e20).astype(jnp.float32))
        factor = _SAFETY * jnp.exp(logarithm * (-1 / error_order))
        factor = jnp.clip(factor, _LEAST_FACTOR, _GREATEST_FACTOR).astype(error.dtype)
        start = jnp.where(accepted, t1, t0)
        step = self._limited(start, (t1 - t0) * factor)

        limits = jnp.finfo(step.dtype)
        shortest = 4 * limits.eps * jnp.abs(start) + 1e4 * limits.tiny
        stalled = ~(step > shortest) & (factor < 1)
        milestone, effort = controller_state.milestone, controller_state.effort
        if self.span is not None:
            gained = start > milestone + _PROGRESS * self.span
            milestone = jax.lax.stop_gradient(jnp.where(gained, start, milestone))
            rejected = ~accepted & (states[2][0] != WAITING)
            effort = jnp.where(gained, 0, effort + _REJECTION * rejected + accepted).astype(
                jnp.int32
            )
            stalled |= effort > _PATIENCE
        results: Any = diffrax.RESULTS
        result = results.where(stalled, results.dt_min_reached, results.successful)
        if self.floor is not None:
            # A runaway can outpace the clock's resolution before it gets as far as the floor.
            below = lowest < jnp.where(stalled, 1e-7, 1) * self.floor
            result = results.where(below, results.nonlinear_divergence, result)
        step, waits = jax.lax.stop_gradient(jnp.maximum(step, shortest)), controller_state.waits
        end = start + step
        if self.patient:
            waiting = states[2][0] == WAITING
            step, end = jnp.where(waiting, controller_state.step, step), jnp.where(waiting, t1, end)
            result, waits = results.where(waiting, results.successful, result), waits + waiting
            # A member that has failed must not look as if others should wait for it.
            end = jnp.where(result == results.successful, end, start)
        return (
            accepted,
            start,
            end,
            False,
            ControllerState(step, waits, milestone, effort),
            result,
        )
