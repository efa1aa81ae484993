"""The flow from one event to the next, with derivatives that include the shift of its ends."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ...kernels.lanes import Mode
from ...model import Model
from ...model.kinetics import kinetics
from ...solvers.solver import AbstractLaneSolver
from ..integrate import Resumption, Run, solve_one
from ..ode import ODE
from .search import Crossing, search
from .watch import Scalar, Vigil, Watch

State = Float[Array, " species"]


def flow(
    mode: Mode, vigil: Vigil, model: Model, t0: Scalar, ts: Array, method: ODE, resumed: Resumption
) -> Run:
    """As `search`. For derivatives, or by a solver of the user's, the stretch is solved again."""
    fixed, start, times, steering = jax.lax.stop_gradient((model, t0, ts, resumed))
    ours = method.dt is None and isinstance(method.solver, AbstractLaneSolver | None)
    if mode == "value" and ours:
        return search(vigil, fixed, start, times, method, steering)[0]
    found, crossing = search(vigil, fixed, start, times[-1:], method, steering)
    assert found.stop is not None
    end, stopped = found.stop.t, crossing.atom >= 0
    times = jnp.where(found.failure == 0, jnp.minimum(times, end), start)
    if mode != "value":
        model = model.holding(model.values, _drifted(model, t0, model.y0, start - t0))
    run = solve_one(mode, model, start, times, method, steering)
    outputs, y = run.ys[:-1], _with_value(run.ys[-1], found.ys[0])
    if mode != "value":
        shifts = _change(ts)
        outputs = jax.vmap(lambda *x: _drifted(model, *x))(times[:-1], outputs, shifts[:-1])
        # A law may jump at the crossing, so the field is the one just before it.
        t, near = jnp.where(stopped, crossing.t, end), jnp.where(stopped, crossing.y, found.ys[0])
        near = _with_value(y, near)
        shift = jnp.where(stopped, _shift(vigil.watch, model, crossing, t, near), shifts[-1])
        end, y = end + shift, _with_value(_drifted(model, t, near, shift), y)
    result, failure = jax.tree.map(
        lambda *x: jnp.where(found.failure == 0, *x),
        (run.result, run.failure),
        (found.result, found.failure),
    )
    ys = jnp.concatenate([outputs, y[None]])
    return Run(ys, result, failure, run.stats, stop=found.stop._replace(t=end))


def _change(x: Array) -> Array:
    """Zero, with the derivatives of `x`."""
    return x - jax.lax.stop_gradient(x)


def _with_value(x: Array, value: Array) -> Array:
    return jax.lax.stop_gradient(value) + _change(x)


def _drifted(model: Model, t: Scalar, y: State, shift: Scalar) -> State:
    """The state a `shift` later. That is zero, and the midpoint rule gives two derivatives."""
    field = kinetics(model.network).field
    middle = y + shift / 2 * field(model.values, t, y)
    return y + shift * field(model.values, t + shift / 2, middle)


def _shift(watch: Watch, model: Model, crossing: Crossing, t: Scalar, y: State) -> Scalar:
    """Zero, with two derivatives of the time of the crossing: each Newton step gives one."""

    def gap(values: Array, t: Scalar, y: State) -> Scalar:
        return watch.gaps(watch.scope(values, t, y[watch.rows]), crossing.atom)[crossing.atom]

    values, state = jax.lax.stop_gradient((model.values, y))
    speeds = jnp.ones_like(t), kinetics(model.network).field(values, t, state)
    slope = jax.jvp(lambda *x: gap(values, *x), (t, state), speeds)[1]
    slope = jnp.where((crossing.atom >= 0) & (slope != 0), slope, jnp.inf)
    shift = -_change(gap(model.values, t, y)) / slope
    return shift - _change(gap(model.values, t + shift, _drifted(model, t, y, shift))) / slope
