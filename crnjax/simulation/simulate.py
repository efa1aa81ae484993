"""`simulate`: a model's trajectory at given times."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array

from ..errors import InputError
from ..model import Model
from ..model.arrays import checked, is_traced, require
from .failure import poison, raise_on_failure
from .inputs import AbstractInput, checked_inputs
from .integrate import Failure
from .ode import ODE
from .pieces import integrate_with_inputs
from .solution import Solution


def simulate(
    model: Model,
    ts: Any,
    method: ODE | None = None,
    *,
    t0: Any = 0.0,
    inputs: Sequence[AbstractInput] = (),
    throw: bool = True,
) -> Solution:
    """Run a model from its initial values.

    It works under `jit`, `vmap` and `grad`, in the model's numbers and in the times.

    Args:
        model: what to run.
        ts: the output times, in order, and none before `t0`. They may repeat.
        method: `ODE()` by default.
        t0: the time of the initial values.
        inputs: signals, doses and other changes at given times, from `crnjax.inputs`.
        throw: whether a failure raises. If not, the solution has `ok` false, and NaN for its
            values and derivatives. The other members of a batch are untouched.

    Example:
        >>> model = crn.parse("A -> B [k]; k = 0.5; A = 1")
        >>> print(crn.simulate(model, [0.0, 2.0])["A"].round(4))
        [1.     0.3679]
    """
    model, method = model_and_method(model, method)
    t0 = checked("t0", t0, (), model.y0.dtype)
    ts = checked("ts", ts, (None,), model.y0.dtype)
    if len(ts) == 0:
        raise InputError("ts must hold at least one time")
    if not is_traced(ts):
        require("ts", ts, np.diff(ts, prepend=ts[0]) >= 0, "in increasing order")
        if not is_traced(t0):
            require("ts", ts, ts >= t0, f"at or after t0 = {t0:g}")
    solution, failure = _simulate(model, t0, ts, method, checked_inputs(model, inputs))
    if not throw:
        return solution
    failure = failure if is_traced(failure) else np.asarray(failure)
    return raise_on_failure(solution, [(failure == int(x), cause) for x, cause in _CAUSES.items()])


def model_and_method(model: Any, method: Any) -> tuple[Model, ODE]:
    """Check the two arguments that all verbs share. A scheme may stand for its model."""
    model = getattr(model, "model", model)
    if not isinstance(model, Model):
        raise InputError(f"expected a model from crnjax.parse or crnjax.load, got {model!r:.60}")
    if model.y0.ndim != 1:
        raise InputError("this is a batch of models: use jax.vmap or crnjax.ensemble over it")
    if not (method is None or isinstance(method, ODE)):
        raise InputError(
            f"method must be crnjax.ODE(...), got {method!r:.60}; "
            "a diffrax solver goes inside it, as crnjax.ODE(solver=...)"
        )
    return model, _DEFAULT_METHOD if method is None else method


_DEFAULT_METHOD = ODE()
_CAUSES = {
    Failure.TIMES: "the output times must be finite, in increasing order, and at or after t0; "
    "those of inputs must be finite and in order",
    Failure.MODEL: "the model's parameters or initial values are NaN or infinite",
    Failure.AT_START: "the simulation failed at its start: a rate is NaN or infinite at the "
    "initial values",
    Failure.EXHAUSTED: "the simulation failed: it reached its limit on the number of steps, "
    "ODE(max_steps=...)",
    Failure.NEGATIVE: "the simulation failed: a species fell far below the absolute tolerance, "
    "and the error drove it negative; pass a smaller one, such as ODE(atol=1e-40)",
    Failure.OTHER: "the simulation failed: the solution blows up to infinity, or a rate is "
    "undefined (NaN) or changes too abruptly for the tolerances, before the last output time",
}


@eqx.filter_jit
def _simulate(
    model: Model, t0: Array, ts: Array, method: ODE, inputs: tuple[AbstractInput, ...]
) -> tuple[Solution, Array]:
    run, values = integrate_with_inputs(model, t0, ts, method, inputs)
    ok = run.failure == int(Failure.NONE)
    ys = poison(run.ys, ok, (model, t0, ts, inputs))
    return Solution(model, ts, ys, ok, run.result, run.stats, values), run.failure
