"""What a model predicts for experiments. This is the part of a fit that is compiled."""

from collections.abc import Collection, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..model import Model
from ..model.rate_laws import Scope, evaluate
from ..network import Expression
from ..simulation import ODE, simulate
from ..simulation.inputs import AbstractInput
from ..simulation.integrate import RESULTS
from .experiments import Series

Values = Float[Array, "experiments symbols"]
Predictions = Float[Array, "experiments times quantities"]
Flag = Bool[Array, ""]


class _Runs(eqx.Module):
    """Experiments of one structure, stacked along a first axis so that they compile once."""

    members: Any
    models: Model
    inputs: tuple[AbstractInput, ...]
    held: tuple[str, ...] = eqx.field(static=True)


class Predictor(eqx.Module):
    """Runs all experiments, each with its own values of the same symbols.

    It gives every quantity at every time, measured or not, so that other blanks in the data
    do not compile again.
    """

    runs: tuple[_Runs, ...]
    t0: Float[Array, " experiments"]
    ts: Float[Array, "experiments times"]
    measured: Bool[Array, "experiments times quantities"]
    method: ODE
    symbols: tuple[str, ...] = eqx.field(static=True)
    formulas: tuple[Expression, ...] = eqx.field(static=True)

    def __call__(self, values: Values, horizon: Any = jnp.inf) -> tuple[Predictions, Flag]:
        """The predictions, NaN for an experiment that fails; and whether one ran out of steps.

        Args:
            horizon: how long to simulate. Later times get the prediction at its end.
        """
        ts = jnp.minimum(self.ts, self.t0[:, None] + horizon)
        result, exhausted = jnp.zeros(self.measured.shape, ts.dtype), jnp.asarray(False)
        for runs in self.runs:
            own = (x[runs.members] for x in (values, self.t0, ts, self.measured))
            predictions, flags = eqx.filter_vmap(self._run)(runs, *own)
            result, exhausted = result.at[runs.members].set(predictions), exhausted | flags.any()
        return result, exhausted

    def _run(self, run: _Runs, values: Array, t0: Array, ts: Array, measured: Array) -> tuple:
        named, model = dict(zip(self.symbols, values, strict=True)), run.models
        changes = {name: value for name, value in named.items() if name in model}
        model = model.replace(changes | {name: model[name] for name in run.held})
        solution = simulate(model, ts, self.method, t0=t0, inputs=run.inputs, throw=False)

        def column(formula: Expression, measured: Array) -> Array:
            def lookup(name: str) -> Array:
                value = solution[name] if name in model else named[name]
                # A formula may be undefined where it was not measured, as A / B at the start.
                return jnp.where(measured, value, jax.lax.stop_gradient(value))

            scope = Scope(lookup, model.network.species_index.__contains__, ts)
            return jnp.broadcast_to(evaluate(formula, scope), ts.shape)

        columns = jnp.stack(list(map(column, self.formulas, measured.T)), axis=-1)
        columns *= jnp.where(solution.ok, 1, jnp.nan).astype(columns.dtype)
        return columns, solution.result == RESULTS.max_steps_reached


def with_slopes(
    member: tuple[Values, Float[Array, ""]], predictor: Predictor
) -> tuple[Predictions, Float[Array, "experiments times quantities symbols"], Flag]:
    """Each experiment is differentiated in its own values, so local ones cost no more."""
    values, horizon = member

    def shifted(shift: Array) -> tuple[Predictions, tuple[Predictions, Flag]]:
        outputs = predictor(values + shift, horizon)
        return outputs[0], outputs

    zero = jnp.zeros_like(values[0])
    slopes, (predictions, exhausted) = jax.jacfwd(shifted, has_aux=True)(zero)
    return predictions, slopes, exhausted


def stacked_runs(
    series: Sequence[Series], models: Sequence[Model], derived: Collection[str]
) -> tuple[_Runs, ...]:
    """`derived` names would follow the fitted values, unless an experiment sets them."""
    groups: dict[tuple, list[int]] = {}
    for index, each in enumerate(series):
        arrays, rest = eqx.partition(each.inputs, eqx.is_array)
        shapes = tuple(x.shape for x in jax.tree.leaves(arrays))
        held = tuple(sorted(name for name in each.conditions if name in derived))
        key = held, shapes, jax.tree.structure(each.inputs), tuple(jax.tree.leaves(rest))
        groups.setdefault(key, []).append(index)

    def stack(*leaves: Any) -> Any:
        return np.stack(leaves) if eqx.is_array(leaves[0]) else leaves[0]

    runs = (
        _Runs(np.asarray(index), models[index], series[index].inputs, held)
        for (held, *_), members in groups.items()
        for index in members
    )
    return tuple(jax.tree.map(stack, *(next(runs) for _ in x)) for x in groups.values())
