"""One ODE solve: the choice of solver, tolerances and adjoint, and the call to diffrax."""

from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ..errors import InputError
from ..kernels.hardware import lanes_that_fit, on_cpu
from ..kernels.lanes import Mode, lanewise, map_lanes
from ..model import Model
from ..model.formulas import Formulas
from ..model.kinetics import kinetics
from ..network.folding import with_constants
from ..solvers import Dopri5, Probe, StepController, Switching
from ..solvers.adjoints import PlainLoop
from ..solvers.replay import RECORDED_STEPS, pull_back
from ..solvers.solver import AbstractLaneSolver
from ..solvers.switching import WAITING_COST, implicit_costs, prefers_bdf
from .clock import step_limit
from .failure import Failure
from .ode import ODE, require_atol_shape, tolerances
from .scale import first_step, initial_speed, rounding_of_totals, species_scale
from .system import ReactionSystem
from .triggers.watch import watch

MAX_STEPS = 10**8
RESULTS: Any = diffrax.RESULTS  # type checkers miss the members that it inherits


class Stop(NamedTuple):
    """Where a run that watches triggers ended; its last output is the state there."""

    t: Float[Array, ""]
    crossed: Bool[Array, " atoms"]  # the equalities that hold for this instant


class Run(NamedTuple):
    """What a solve gives, before failures are dealt with."""

    ys: Float[Array, "times species"]
    result: diffrax.RESULTS
    failure: Int[Array, ""]
    stats: dict[str, Int[Array, ""]]
    # Of a random path: zero, with the derivatives of its log probability.
    log_weight: Float[Array, ""] | None = None
    stop: Stop | None = None
    agenda: Any = None  # the events that are yet to happen


class Resumption(NamedTuple):
    """What a solve that is one of a series takes from the others."""

    first_step: Float[Array, ""] | None = None
    least_scale: Float[Array, " species"] | None = None
    span: Float[Array, ""] | None = None  # of them all
    units: Float[Array, " species"] | None = None  # of the state, at a value of 1
    agenda: Any = None


_AFRESH = Resumption()
STATS: tuple[str, ...] = ("num_steps", "num_accepted_steps", "num_rejected_steps")


def integrate(
    model: Model, t0: Array, ts: Array, method: ODE, resumed: Resumption = _AFRESH
) -> Run:
    """Solve from `model.y0` at `t0` to the times `ts`.

    Under `vmap` the batch is solved in chunks that fit the processor's cache, and a slow
    member holds up only its own chunk.
    """
    size, dtype = len(model.species), model.y0.dtype
    require_atol_shape(method, model.y0)  # now, and not while compiling
    implicit = isinstance(method.adjoint, diffrax.ImplicitAdjoint)
    if implicit and len(kinetics(model.network).subspace.independent) < size:
        raise InputError(
            "ImplicitAdjoint gives wrong derivatives for a model with conserved totals; "
            "crnjax.steady_state gives the right ones"
        )
    count: Any = jax.ShapeDtypeStruct((), jnp.int32)
    ys: Any = jax.ShapeDtypeStruct((len(ts), size), dtype)
    result = jax.tree.map(lambda _: count, RESULTS.successful)
    stats: dict[str, Any] = dict.fromkeys(STATS, count)
    like = Run(ys, result, count, stats)
    return lanewise(_solve_lanes, model, t0, ts, method, resumed, like=like)


def _solve_lanes(mode: Mode, model: Model, *args: Any) -> Run:
    return map_lanes(solve_one, mode, model, *args, width=chunk_width(mode, model))


def suits_bdf(model: Model) -> bool:
    system = ReactionSystem(with_constants(model.network).network, model.values, model.values)
    return prefers_bdf(system, len(model.species))


def chunk_width(mode: Mode, model: Model) -> int:
    species, multistep = len(model.species), suits_bdf(model)
    recorded = RECORDED_STEPS * (species + 2) * (8 if multistep else 1) * (mode == "reverse")
    if not on_cpu():
        # A step holds a few dense matrices, and a few dozen states.
        return lanes_that_fit(model.y0.itemsize * (4 * species**2 + 128 * species + recorded))
    width = 1 if multistep else min(136, max(32, 8 * (256 // species)))
    return max(1, min(width, 2**25 // max(1, recorded)))


def solve_one(
    mode: Mode, model: Model, t0: Array, ts: Array, method: ODE, resumed: Resumption
) -> Run:
    """`integrate`, for a caller that has the lanes in hand."""
    valid = good_times(t0, ts)
    # diffrax would raise for the whole batch over one member's times.
    t0, ts = jnp.where(valid, t0, 0), jnp.where(valid, ts - t0, 0)
    system, solver, controller = prepared(mode, model, t0, ts, method, resumed)
    outcome = solve_system(mode, (system, model.y0, ts), solver, controller, method)
    return judged(model, valid, *outcome)


def good_times(t0: Array, ts: Array) -> Bool[Array, ""]:
    return jnp.all(jnp.diff(ts, prepend=t0[None]) >= 0) & jnp.isfinite(ts[-1] - t0)


def judged(model: Model, valid_times: Array, ys: Array, result: Any, stats: dict) -> Run:
    good_model = jnp.isfinite(model.values).all() & jnp.isfinite(model.y0).all()
    finished = result == RESULTS.successful
    result = RESULTS.where(finished & ~jnp.isfinite(ys).all(), RESULTS.nonfinite, result)
    result = RESULTS.where(valid_times & good_model, result, RESULTS.nonfinite_input)
    failure = Failure.OTHER
    for kind, holds in reversed((
        (Failure.NONE, result == RESULTS.successful),
        (Failure.TIMES, ~valid_times),
        (Failure.MODEL, ~good_model),
        (Failure.EXHAUSTED, result == RESULTS.max_steps_reached),
        (Failure.AT_START, stats["num_accepted_steps"] == 0),
        (Failure.NEGATIVE, result == RESULTS.nonlinear_divergence),
    )):  # fmt: skip
        failure = jnp.where(holds, int(kind), failure)
    return Run(ys, *jax.tree.map(lambda x: jnp.asarray(x, jnp.int32), (result, failure, stats)))


def prepared(
    mode: Mode, model: Model, t0: Array, ts: Array, method: ODE, resumed: Resumption
) -> tuple:
    """The system, the solver and the controller. `ts` count from `t0`."""
    y0, dtype = model.y0, model.y0.dtype
    (network, constants), values = with_constants(model.network), model.values
    if constants:
        values = Formulas(model.network, constants).in_order(values, t0, y0)
    system = ReactionSystem(network, values, t0)
    fixed, start, span = jax.lax.stop_gradient((system, y0, ts[-1]))
    units = 1 if resumed.units is None else resumed.units
    speed = initial_speed(fixed, start, span) / units
    scale = units * species_scale(start / units, speed, span)
    if resumed.least_scale is not None:
        scale = jnp.maximum(scale, jax.lax.stop_gradient(resumed.least_scale))
    rtol, atol = tolerances(method, scale)
    solver = _solver(method, system, len(y0))
    if getattr(solver, "multistep", False) or (method.atol is None and method.solver is None):
        most_passed = rtol * scale if method.atol is None else 0
        atol = jnp.maximum(atol, rounding_of_totals(network, start, most_passed))
    system = ReactionSystem(network, values, t0, atol)

    ours = isinstance(solver, AbstractLaneSolver)
    if not ours or method.adjoint_solves:
        atol = atol.min()  # these use it for states of other shapes too
    # Waits would count against a limit on the steps that the user set.
    free = all(x is None for x in (method.dt, method.adjoint, method.max_steps))
    patient = (
        isinstance(solver, Switching)
        and free
        and implicit_costs(system, len(y0))[solver.multistep] > WAITING_COST
    )
    if ours:
        unprobed = mode == "value" or method.adjoint_solves or method.dt is not None
        probe = None if unprobed else Probe(scale, atol / rtol)
        solver = solver.with_options(
            dense=len(ts) > 1, probe=probe, end=span, rtol=rtol, atol=atol, patient=patient
        )

    dt0 = resumed.first_step
    unwatched = system.autonomous and not watch(model.network).follows_species
    longest = jnp.inf if unwatched else (span if resumed.span is None else resumed.span) / 100
    controller: Any = StepController(
        rtol,
        atol,
        max_step=longest if method.max_step is None else method.max_step.astype(dtype),
        first_step=first_step(speed, span, scale / units, rtol) if dt0 is None else dt0,
        floor=None if method.adjoint_solves else _floor(model, (atol + rtol * scale).max()),
        limit=None
        if method.adjoint_solves
        else step_limit(model.network, model.values, t0, span, y=y0),
        patient=patient,
        span=span,
    )
    if method.dt is not None:
        controller = diffrax.ConstantStepSize()
    elif not ours and len(ts) > 1:
        # Many solvers interpolate far less accurately than they step.
        controller = diffrax.ClipStepSizeController(controller, step_ts=jax.lax.stop_gradient(ts))

    return system, solver, controller


def solve_system(mode: Mode, problem: tuple, solver: Any, controller: Any, method: ODE) -> tuple:
    """The states, the result and the statistics of the problem (system, y0, ts), from time 0."""
    ours = isinstance(solver, AbstractLaneSolver)
    if mode == "reverse" and ours and method.adjoint is None and method.dt is None:
        return _replayed(problem, solver, controller, method)
    return _by_diffrax(problem, solver, controller, method, mode)


def _solver(method: ODE, system: ReactionSystem, size: int) -> diffrax.AbstractSolver:
    if system.rank(size) == 0:
        return Dopri5()  # nothing moves, and there is no matrix to factor
    # A multistep method must choose its own steps, and its past cannot be solved backwards.
    free = method.dt is None and not method.adjoint_solves
    return method.solver or Switching(multistep=free and prefers_bdf(system, size))


def _floor(model: Model, tolerance: Array) -> Array | None:
    """How low a species can honestly go, if mass action keeps them all non-negative.

    Once a species is smaller than `atol`, an error can make it negative. A reaction such as
    `2A -> B` then drives it further down, to values that are finite but wrong.
    """
    if not model.network.stays_positive:
        return None
    physical = jnp.all(model.y0 >= 0) & jnp.all(model.values >= 0)
    return jnp.where(physical, -100 * tolerance, -jnp.inf)


def _by_diffrax(problem: tuple, solver: Any, controller: Any, method: ODE, mode: Mode) -> tuple:
    (system, y0, ts), adjoint = problem, method.adjoint
    patient = getattr(controller, "patient", False)
    saveat = diffrax.SaveAt(
        ts=ts if len(ts) > 1 else None, t1=len(ts) == 1, controller_state=patient
    )
    if mode == "value" or (mode == "forward" and adjoint is None):
        adjoint = PlainLoop(saveat)
    elif adjoint is None or adjoint == diffrax.RecursiveCheckpointAdjoint():
        adjoint = diffrax.RecursiveCheckpointAdjoint(checkpoints=256)
    # DirectAdjoint compiles one nested loop for each factor of 16 in the limit.
    limit = 16**4 if isinstance(adjoint, diffrax.DirectAdjoint) else MAX_STEPS
    dt0 = None if method.dt is None else method.dt.astype(y0.dtype)
    solution: Any = diffrax.diffeqsolve(
        diffrax.ODETerm(system), solver, jnp.zeros_like(ts[0]), ts[-1], dt0, y0,
        saveat=saveat, stepsize_controller=controller, adjoint=adjoint,
        max_steps=method.max_steps or limit, throw=False,
    )  # fmt: skip
    accepted, rejected = (solution.stats[name] for name in STATS[1:])
    rejected -= solution.controller_state.waits if patient else 0
    counts = accepted + rejected, accepted, rejected
    return solution.ys, solution.result, dict(zip(STATS, counts, strict=True))


@eqx.filter_custom_vjp
def _replayed(problem: tuple, solver: Any, controller: StepController, method: ODE) -> tuple:
    """A solve whose reverse derivatives come from its recorded steps."""
    return _by_diffrax(problem, solver, controller, method, "value")


@_replayed.def_fwd
def _replayed_forward(perturbed: tuple, problem: tuple, *options: Any) -> tuple[tuple, None]:
    return _replayed.fn(problem, *options), None


@_replayed.def_bwd
def _replayed_backward(
    _: None, cotangents: tuple, perturbed: tuple, problem: tuple, *options: Any
) -> tuple:
    (solver, controller, method), in_times = options, perturbed[2]
    solver = solver.with_options(dense=solver.dense or in_times)
    limit = method.max_steps or MAX_STEPS
    system, y0, ts = problem
    return pull_back(solver, controller, system, y0, ts, cotangents[0], limit, in_times)
