"""`fit`: parameters and initial values from time series."""

import dataclasses
from collections.abc import Collection, Mapping
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ..errors import ComputationError, InputError
from ..model import Model
from ..model.arrays import checked, checked_count, checked_key, is_traced, require_optimizer
from ..simulation import ODE, simulate
from ..simulation.simulate import model_and_method
from .arguments import checked_mapping, chosen_names, listed
from .descent import descend
from .experiments import Reading, read_experiments
from .headings import Vocabulary
from .least_squares import Status
from .measurements import Measurements
from .noise import Optimum, polished
from .objective import Linearisation, Objective
from .problem import MAX_DERIVATIVES, Problem
from .result import Fit
from .search import WAVES, Progress, Search, search

if TYPE_CHECKING:
    from optax import GradientTransformation

MAX_STARTS = 10_000
# A wild start can oscillate very fast, and must fail rather than hold up the others. The
# second limit is for a model that itself needs more than the first.
_STEP_LIMITS = 10_000, 10_000_000
_DEFAULT_METHOD = ODE(rtol=1e-8)
# With more sensitivity equations than this, a start is dear, and the default tries fewer.
_MANY_EQUATIONS = 2_000
_WIDEST = 32


def fit(
    model: Model,
    data: Any,
    free: Any = (),
    *,
    local: Any = (),
    observables: Mapping[str, str] | None = None,
    noise: Any = None,
    relative: Any = False,
    log: Any = True,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    starts: int | None = None,
    key: PRNGKeyArray | None = None,
    optimizer: "GradientTransformation | None" = None,
    steps: int = 300,
    max_iterations: int = 300,
    method: ODE | None = None,
    t0: float = 0.0,
    time: str | None = None,
    ignore: Any = (),
    decimal: str | None = None,
    progress: Progress | None = None,
    throw: bool = True,
) -> Fit:
    """Fit parameters and initial values to time series, by weighted least squares.

    It reads files and decides how long to search, so it does not run under JAX transformations.

    Args:
        model: its values are the first guess.
        data: the path of a CSV file, a DataFrame, a dict of arrays, or an `Experiment`; or a
            list of those. Columns are the time, and species, observables or formulas.
        free: what to fit: parameters, species for their initial values, or patterns such as
            `k*`. A dict also gives first guesses.
        local: the same, for what is fitted in each experiment separately.
        observables: formulas for columns, such as `{"signal": "gain * (A + B)"}`. A name
            that the model lacks is a new parameter, if it is free or local.
        noise: the standard deviation of measurements: one number, or a dict by quantity. What
            is left out is estimated for each quantity; `"shared"` estimates one for all.
        relative: whether noise is proportional to the value; or the quantities for which it is.
        log: whether to search on a log scale, from 0 upwards; or the names for which to.
        bounds: `{name: (lower, upper)}`, where None leaves that side as it is.
        starts: how many. By default 8, and up to 64 while the best fit is in doubt.
        key: the source of the random starts; a fixed one by default.
        optimizer: any from optax, which takes `steps` from each start before least squares.
        max_iterations: of least squares, for each start and for the final polish. With 0 it
            only judges the result.
        method: how to simulate; by default `ODE(rtol=1e-8)`. The fit chooses the adjoint.
        t0: the time of the initial values.
        time: the column of times, if its name does not show it.
        ignore: columns to leave out.
        decimal: the decimal mark of a file whose numbers leave it open.
        progress: called with the number of starts that have ended, and the number begun.
        throw: whether a fit that does not converge raises, or has `ok` false.
    """
    model, method = model_and_method(model, _DEFAULT_METHOD if method is None else method)
    if is_traced((model, method, key)):
        raise InputError("fit cannot run under jit, vmap or grad; see crnjax.fitting.select")
    require_optimizer(optimizer)
    steps = checked_count("steps", steps, 10**7)
    if not (isinstance(max_iterations, Integral) and max_iterations == 0):
        max_iterations = checked_count("max_iterations", max_iterations, 10**6)
    starts = None if starts is None else checked_count("starts", starts, MAX_STARTS)
    seed = 0 if key is None else np.asarray(jax.random.key_data(checked_key(key)))

    free, local = (
        x if isinstance(x, Mapping) else listed("free and local", x) for x in (free, local)
    )
    formulas = checked_mapping("observables", observables, '{"total": "A + B"}')
    vocabulary = Vocabulary(model, formulas, listed("free and local", [*free, *local]))
    local = _guesses("local", local, vocabulary)
    free = {x: guess for x, guess in _guesses("free", free, vocabulary).items() if x not in local}
    if not (free or local):
        raise InputError('say what to fit, as in free=["k1", "k2"]')
    t0, ignore = float(checked("t0", t0, ())), listed("ignore", ignore)
    series = read_experiments(data, Reading(vocabulary, {*free, *local}, t0, time, ignore, decimal))
    measurements = Measurements(series, noise, relative)

    def attempt(max_steps: int) -> tuple[Objective, Search, Optimum, str | None]:
        limited = dataclasses.replace(method, max_steps=max_steps, adjoint=None)
        problem = Problem(vocabulary, series, measurements, free, local, limited)
        totals, width = _plan(problem, starts)
        objective = Objective(problem, problem.coordinates(log, bounds), width, max_iterations)
        prepare = np.copy
        if optimizer is not None:
            prepare = partial(_in_batches, objective, totals[0], optimizer, steps)
        found = search(objective, totals, np.random.default_rng(seed), prepare, progress)
        return objective, found, *_conclude(objective, found)

    outcome = attempt(method.max_steps or _STEP_LIMITS[0])
    if method.max_steps is None and _needs_more_steps(*outcome):
        outcome = attempt(_STEP_LIMITS[1])
    result = Fit(*outcome)
    if throw and not result.ok:
        raise ComputationError(f"the fit failed: {result.failure}")
    return result


def _plan(problem: Problem, starts: int | None) -> tuple[tuple[int, ...], int]:
    """The number of starts after each wave, and how many are simulated together."""
    equations = len(problem.series) * len(problem.symbols) * len(problem.model.species)
    totals = (starts,) if starts else WAVES[:2] if equations > _MANY_EQUATIONS else WAVES
    if totals[-1] * len(problem.names) ** 2 > 2 * MAX_DERIVATIVES:
        raise InputError(f"starts times unknowns squared must be at most {2 * MAX_DERIVATIVES:,}")
    return totals, max(1, min(totals[0], _WIDEST, MAX_DERIVATIVES // (4 * problem.size)))


def _needs_more_steps(objective: Objective, _: Search, optimum: Optimum, failure: Any) -> bool:
    """Whether the limit stopped the best point, or a guess on which nothing has improved."""
    here, coordinates = optimum.linearisation, objective.coordinates
    if here.exhausted:
        return True
    poor = failure or objective.problem.data.follow_a_trend(here.residuals)
    return poor and objective.at(coordinates.point(coordinates.guess)).exhausted


def _guesses(what: str, names: Collection[str], vocabulary: Vocabulary) -> dict[str, float]:
    model = vocabulary.model
    own = dict(zip(model.parameters, model.values.tolist(), strict=True))
    own |= zip(model.species, model.y0.tolist(), strict=True)
    guesses = {}
    for entry in names:
        for name in chosen_names(what, entry, model, vocabulary.extra):
            guess = names[entry] if isinstance(names, Mapping) else own.get(name, 1.0)
            guesses[name] = float(checked(f"the guess for {name}", guess, ()))
    return guesses


def _in_batches(
    objective: Objective, size: int, optimizer: Any, steps: int, starts: np.ndarray
) -> np.ndarray:
    """Later waves are cut to the size of the first, which is compiled already."""
    batches = np.split(starts, len(starts) // size)
    return np.concatenate([descend(objective, each, optimizer, steps) for each in batches])


def _conclude(objective: Objective, found: Search) -> tuple[Optimum, str | None]:
    """The optimum, and why it is none."""
    optimum = polished(objective, found.ends.points[found.best])
    here, problem = optimum.linearisation, objective.problem
    if optimum.converged:
        return optimum, None
    if found.ends.status[found.best] == Status.FAILED:
        nothing = here._replace(values=here.values * np.nan, predictions=here.predictions * np.nan)
        failure = f"none of the {len(found.excess)} starts could be simulated. At the first guess, "
        return optimum._replace(linearisation=nothing), failure + _cause(problem, here)
    if not here.finite:
        return optimum, f"at the best point that was found, {_cause(problem, here)}"
    return optimum, (
        f"the best start did not converge, in at most {objective.iterations} iterations. Allow "
        "more, or look for a parameter whose effect is not smooth, or that needs a bound to "
        "keep the simulation from failing"
    )


def _cause(problem: Problem, here: Linearisation) -> str:
    for each, model in zip(problem.series, problem.fitted_models(here.values), strict=True):
        try:
            simulate(model, each.ts, problem.predictor.method, t0=each.t0, inputs=each.inputs)
        except ComputationError as error:
            return f"in experiment {each.name}, " * (len(problem.series) > 1) + str(error)
    for index in np.flatnonzero(~np.isfinite(here.predictions)):
        return f"{problem.data.describe(index, problem.series)} is {here.predictions[index]}"
    for index, unknown in np.argwhere(~np.isfinite(here.jacobian)):
        quantity = problem.data.describe(index, problem.series)
        return f"{quantity} has no derivative in {problem.names[unknown]}"
    return "the predictions are astronomically far from the measurements"
