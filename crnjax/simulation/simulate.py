"""`simulate`: a model's trajectory at given times."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ..errors import InputError
from ..model import Model
from ..model.arrays import checked, checked_key, is_traced, require
from .amounts import for_amounts, in_values, needs_conversion, to_amounts, units_of
from .clock import moves_a_jump
from .failure import Failure, Tree, poison, raise_on_failure
from .inputs import AbstractInput, checked_inputs
from .integrate import Resumption, Run, integrate
from .ode import ODE
from .pieces import run_in_pieces
from .solution import Solution
from .stochastic import AbstractStochastic
from .stochastic.method import zero_with_slopes
from .triggers.agenda import MAX_DELAYED, empty_agenda
from .triggers.loop import MAX_STALLS, run_with_events
from .triggers.watch import watch


def simulate(
    model: Model,
    ts: Any,
    method: ODE | AbstractStochastic | None = None,
    *,
    key: PRNGKeyArray | None = None,
    t0: Any = 0.0,
    inputs: Sequence[AbstractInput] = (),
    throw: bool = True,
) -> Solution:
    """Run a model from its initial values.

    It works under `jit`, `vmap` and `grad`, in the model's numbers and in the times.

    Args:
        model: what to run.
        ts: the output times, in order, and none before `t0`. They may repeat.
        method: `ODE()` by default; or `SSA()`, `CLE()` or `Hybrid(...)`.
        key: the JAX random key of a stochastic method. The same key gives the same path. Under
            `ODE` it only orders simultaneous events of equal priority.
        t0: the time of the initial values.
        inputs: signals, doses and other changes at given times, from `crnjax.inputs`.
        throw: whether a failure raises. If not, the solution has `ok` false, and NaN for its
            values and derivatives. The other members of a batch are untouched.

    Example:
        >>> model = crn.parse("A -> B [k]; k = 0.5; A = 1")
        >>> print(crn.simulate(model, [0.0, 2.0])["A"].round(4))
        [1.     0.3679]
    """
    arguments = checked_run(model, t0, ts, method, inputs)
    if not isinstance(method, AbstractStochastic):
        key = checked_key(key) if key is not None and arguments[0].network.events else None
    elif key is None:
        raise InputError("a stochastic method needs a key, such as key=jax.random.key(0)")
    else:
        key = checked_key(key)
    solution, failure, _ = solve(*arguments, key=key, scored=False)
    return raise_for(solution, failure) if throw else solution


def checked_run(model: Any, t0: Any, ts: Any, method: Any, inputs: Any) -> tuple:
    """The first arguments of `solve`."""
    if isinstance(method, AbstractStochastic):
        model = model_and_method(model, None)[0]
    else:
        model, method = model_and_method(model, method)
    t0 = checked("t0", t0, (), model.y0.dtype)
    ts = checked("ts", ts, (None,), model.y0.dtype)
    if len(ts) == 0:
        raise InputError("ts must hold at least one time")
    if not is_traced(ts):
        require("ts", ts, np.diff(ts, prepend=ts[0]) >= 0, "in increasing order")
        if not is_traced(t0):
            require("ts", ts, ts >= t0, f"at or after t0 = {t0:g}")
    if isinstance(method, AbstractStochastic):
        method.check_network(model.network)
        method.check(to_amounts(model, t0) if needs_conversion(model.network) else model)
    return model, t0, ts, method, checked_inputs(model, inputs)


def raise_for(result: Tree, failure: Any) -> Tree:
    failure = failure if is_traced(failure) else np.asarray(failure)
    return raise_on_failure(result, [(failure == int(x), cause) for x, cause in _CAUSES.items()])


def model_and_method(model: Any, method: Any) -> tuple[Model, ODE]:
    """Check the two arguments that all verbs share. A scheme may stand for its model."""
    model = getattr(model, "model", model)
    if not isinstance(model, Model):
        raise InputError(f"expected a model from crnjax.parse or crnjax.load, got {model!r:.60}")
    if model.y0.ndim != 1:
        raise InputError("this is a batch of models: use jax.vmap or crnjax.ensemble over it")
    if not (method is None or isinstance(method, ODE)):
        raise InputError(
            f"method must be crnjax.ODE(...), got {method!r:.60}; a diffrax solver goes inside it, "
            "as crnjax.ODE(solver=...), and simulate also takes SSA(), CLE() or Hybrid(...)"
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
    "ODE(max_steps=...), or of events",
    Failure.NEGATIVE: "the simulation failed: a species fell far below the absolute tolerance, "
    "and the error drove it negative; pass a smaller one, such as ODE(atol=1e-40)",
    Failure.OTHER: "the simulation failed: the solution blows up to infinity, or a rate is "
    "undefined (NaN) or changes too abruptly for the tolerances, before the last output time",
    Failure.COUNTS: "the count of a species, which is its value times the volume, is not a whole "
    "number from 0 to 2^53, at the start or after a dose",
    Failure.PROPENSITY: "the simulation failed: a propensity is negative, infinite or NaN. Write "
    "a reversible law as two reactions",
    Failure.EXPLOSION: "the simulation failed: the counts explode, or events come too fast for "
    "the clock to tell them apart",
    Failure.EVENT: "the simulation failed: an event has a negative or undefined delay, or assigns "
    "a value that is NaN or infinite",
    Failure.CROWDED: f"the simulation failed: more than {MAX_DELAYED} events are waiting at once",
    Failure.STALLED: f"the simulation failed: {MAX_STALLS:,} events happened in next to no time; "
    "they set each other off without end",
    Failure.CONSTRAINT: "the simulation failed: a constraint of the model does not hold",
}


@eqx.filter_jit
def solve(
    model: Model,
    t0: Array,
    ts: Array,
    method: ODE | AbstractStochastic,
    inputs: tuple[AbstractInput, ...],
    key: Any,
    scored: bool,
) -> tuple[Solution, Array, Array]:
    """The solution, its `Failure`, and if `scored` the log weight of a random path."""
    bare, units = to_amounts(model, t0), units_of(model, t0)
    start, weight, volume = bare, jnp.zeros((), model.y0.dtype), None
    if isinstance(method, ODE):
        method, key = for_amounts(method, model, units), jax.random.key(0) if key is None else key
    else:
        first, key = jax.random.split(key)
        (start, weight), volume = method.start(bare, first, scored), method.volume
    follows_jumps = isinstance(method, ODE) and not method.adjoint_solves

    def runner(model: Model, t0: Array, ts: Array, resumed: Resumption, piece: Array) -> Run:
        if model.network.events or (follows_jumps and watch(model.network, True).has_jumps):
            settings: Any = method, resumed, jax.random.fold_in(key, piece), scored
            return run_with_events(model, t0, ts, *settings)
        if isinstance(method, ODE):
            return integrate(model, t0, ts, method, resumed)
        return method.run(model, t0, ts, jax.random.fold_in(key, piece), scored)

    first = Resumption(units=units, agenda=empty_agenda(bare) if bare.network.events else None)
    run, values = run_in_pieces(runner, start, t0, ts, inputs, model.network, first)
    ok = run.failure == int(Failure.NONE)
    ys = poison(run.ys, ok, (model, t0, ts, inputs))
    if not follows_jumps and (moving := moves_a_jump(bare.network)).any():
        unknown = jnp.where(moving, jnp.nan, 0 * jax.lax.stop_gradient(bare.values))
        zero = zero_with_slopes(bare.values, unknown).astype(ys.dtype)
        ys, weight = ys + zero, weight + zero
    ys, values = in_values(model, bare, ts, ys, values)
    weight = jnp.asarray(weight) + (0 if run.log_weight is None else run.log_weight)
    return Solution(model, ts, ys, ok, run.result, run.stats, values, volume), run.failure, weight
