"""Deterministic kinetics: the settings of an ODE solve, and the solve itself."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..errors import InputError
from ..model import Model
from ..model.arrays import checked, checked_count
from ..model.kinetics import kinetics
from ..network import Expression, Number, Operation
from ..network.expression import nodes
from ..solvers import Dopri5, Probe, StepController, Switching
from ..solvers.adjoints import PlainLoop
from ..solvers.replay import pull_back
from ..solvers.solver import AbstractLaneSolver
from ..solvers.switching import prefers_bdf
from ..kernels.lanes import Mode, lanewise, map_lanes
from .scale import first_step, species_scale
from .system import ReactionSystem

MAX_STEPS = 10**8


class ODE(eqx.Module):
    """Deterministic kinetics, solved by diffrax.

    The default takes explicit steps, and switches to a Rosenbrock method while the model is
    stiff. It supports forward and reverse derivatives, and controls their error too.

    Args:
        rtol: the relative error allowed in one step, for each species.
        atol: the absolute error allowed: one number, or one for each species. By default,
            a millionth of the species' own scale (so that units do not matter), times `rtol`
            or 1e-6, whichever is less.
        solver: any diffrax solver, in place of the default.
        adjoint: any diffrax adjoint, in place of the default.
        dt: a fixed step size, which turns error control off.
        max_step: the longest step. By default there is no limit, or a hundredth of the time
            span if a rate depends on time.
        max_steps: the number of steps after which the solve fails.
    """

    rtol: Any
    atol: Any
    solver: diffrax.AbstractSolver | None
    adjoint: diffrax.AbstractAdjoint | None
    dt: Any
    max_step: Any
    max_steps: int | None = eqx.field(static=True)

    def __init__(
        self,
        rtol: Any = 1e-6,
        atol: Any = None,
        *,
        solver: diffrax.AbstractSolver | None = None,
        adjoint: diffrax.AbstractAdjoint | None = None,
        dt: Any = None,
        max_step: Any = None,
        max_steps: int | None = None,
    ):
        def positive(name: str, value: Any, shape: tuple[None, ...] = ()) -> Any:
            return None if value is None else checked(name, value, shape, sign="positive")

        if not (solver is None or isinstance(solver, diffrax.AbstractSolver)):
            raise InputError(f"solver must be a solver such as diffrax.Dopri8(), got {solver!r}")
        if not (adjoint is None or isinstance(adjoint, diffrax.AbstractAdjoint)):
            raise InputError(f"adjoint must be one such as diffrax.ForwardMode(), got {adjoint!r}")
        if max_steps is not None:
            max_steps = checked_count("max_steps", max_steps, 2**31 - 1)
        if dt is None and solver and not isinstance(solver, diffrax.AbstractAdaptiveSolver):
            solver = diffrax.HalfSolver(solver)  # gives it the error estimate that it lacks
        self.rtol = checked("rtol", rtol, (), sign="positive")
        if isinstance(atol, Mapping):
            raise InputError("atol must be one number, or a list in the order of model.species")
        self.atol = positive("atol", atol, (None,) * min(np.ndim(atol), 1))
        self.dt, self.max_step = positive("dt", dt), positive("max_step", max_step)
        self.solver, self.adjoint, self.max_steps = solver, adjoint, max_steps

    @property
    def adjoint_solves(self) -> bool:
        """Whether derivatives come from equations of their own, and not from the steps taken."""
        return isinstance(self.adjoint, diffrax.BacksolveAdjoint | diffrax.ImplicitAdjoint)


class Run(NamedTuple):
    """What a solve gives, before failures are dealt with."""

    ys: Float[Array, "times species"]
    result: diffrax.RESULTS
    accepted: Int[Array, ""]
    rejected: Int[Array, ""]


def integrate(model: Model, t0: Array, ts: Array, method: ODE, dt0: Array | None = None) -> Run:
    """Solve from `model.y0` at `t0` to the sorted times `ts`.

    Under `vmap` the batch is solved in chunks that fit the processor's cache, and a slow
    member holds up only its own chunk.
    """
    size, dtype = len(model.species), model.y0.dtype
    tolerances(method, model.y0)  # refuses a wrong shape now, and not while compiling
    implicit = isinstance(method.adjoint, diffrax.ImplicitAdjoint)
    if implicit and len(kinetics(model.network).subspace.independent) < size:
        raise InputError(
            "ImplicitAdjoint gives wrong derivatives for a model with conserved totals; "
            "crnjax.steady_state gives the right ones"
        )
    count = jax.ShapeDtypeStruct((), jnp.int32)
    result = jax.tree.map(lambda _: count, diffrax.RESULTS.successful)
    like = Run(jax.ShapeDtypeStruct((len(ts), size), dtype), result, count, count)  # pyright: ignore[reportArgumentType]
    return lanewise(_solve_lanes, model, t0, ts, method, dt0, like=like)


def _solve_lanes(mode: Mode, model: Model, *args: Any) -> Run:
    return map_lanes(_solve, mode, model, *args, width=_chunk_width(model))


def _chunk_width(model: Model) -> int:
    import os

    if "W" in os.environ:
        return int(os.environ["W"])
    species = len(model.species)
    if jax.default_backend() != "cpu":
        return max(1, 2**25 // (species**2 + 32 * species))
    if prefers_bdf(ReactionSystem(model.network, model.values, model.values), species):
        return 1
    return min(136, max(32, 8 * (256 // species)))


def _solve(mode: Mode, model: Model, t0: Array, ts: Array, method: ODE, dt0: Array | None) -> Run:
    y0, dtype, ts = model.y0, model.y0.dtype, ts - t0
    system, span = ReactionSystem(model.network, model.values, t0), ts[-1]
    scale = species_scale(*jax.lax.stop_gradient((system, y0, span)))
    rtol, atol = tolerances(method, scale)
    system = ReactionSystem(model.network, model.values, t0, atol)
    if dt0 is None:
        dt0 = first_step(*jax.lax.stop_gradient((system, y0, span, scale, rtol)))

    solver = method.solver
    if system.rank(len(y0)) == 0:
        solver = Dopri5()  # nothing moves, and there is no matrix to factor
    elif solver is None:
        own_steps = method.dt is None and not method.adjoint_solves
        solver = Switching(multistep=own_steps and prefers_bdf(system, len(y0)))
    if ours := isinstance(solver, AbstractLaneSolver):
        unprobed = mode == "value" or method.adjoint_solves or method.dt is not None
        solver = solver.with_options(
            dense=len(ts) > 1,
            probe=None if unprobed else Probe(scale, atol / rtol),
            end=jax.lax.stop_gradient(span),
            rtol=rtol,
            atol=atol.min() if method.adjoint_solves else atol,
        )
    if not ours or method.adjoint_solves:
        atol = atol.min()  # these use it for states of other shapes too

    longest = jnp.inf if system.autonomous else jax.lax.stop_gradient(span) / 100
    longest = longest if method.max_step is None else method.max_step.astype(dtype)
    floor = None if method.adjoint_solves else _floor(model, (atol + rtol * scale).max())
    controller, dt0 = (
        StepController(rtol, atol, max_step=longest, first_step=dt0, floor=floor),
        None,
    )
    if method.dt is not None:
        controller, dt0 = diffrax.ConstantStepSize(), method.dt.astype(dtype)
    elif not ours and len(ts) > 1:
        # Many solvers interpolate far less accurately than they step.
        controller = diffrax.ClipStepSizeController(controller, step_ts=jax.lax.stop_gradient(ts))

    if mode == "reverse" and ours and method.adjoint is None and method.dt is None:
        return _replayed((system, y0, ts), solver, controller, method.max_steps or MAX_STEPS)
    return _run(system, y0, ts, solver, controller, dt0, mode, method.adjoint, method.max_steps)


def _run(
    system: ReactionSystem,
    y0: Array,
    ts: Array,
    solver: diffrax.AbstractSolver,
    controller: diffrax.AbstractStepSizeController,
    dt0: Array | None,
    mode: Mode,
    adjoint: diffrax.AbstractAdjoint | None,
    max_steps: int | None,
) -> Run:
    saveat = diffrax.SaveAt(ts=ts) if len(ts) > 1 else diffrax.SaveAt(t1=True)
    if mode == "value" or (mode == "forward" and adjoint is None):
        adjoint = PlainLoop(saveat)
    elif adjoint is None or adjoint == diffrax.RecursiveCheckpointAdjoint():
        adjoint = diffrax.RecursiveCheckpointAdjoint(checkpoints=256)
    # DirectAdjoint compiles one nested loop for each factor of 16 in the limit.
    limit = 16**4 if isinstance(adjoint, diffrax.DirectAdjoint) else MAX_STEPS
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(system), solver, jnp.zeros_like(ts[0]), ts[-1], dt0, y0,
        saveat=saveat, stepsize_controller=controller, adjoint=adjoint,
        max_steps=max_steps or limit, throw=False,
    )  # fmt: skip
    counts = solution.result, *(solution.stats[f"num_{k}_steps"] for k in ("accepted", "rejected"))
    return Run(jnp.asarray(solution.ys), *jax.tree.map(lambda x: jnp.asarray(x, jnp.int32), counts))


@eqx.filter_custom_vjp
def _replayed(problem: tuple, solver: Any, controller: StepController, max_steps: int) -> Run:
    """A solve of (system, y0, ts), whose reverse derivatives come from its recorded steps."""
    return _run(*problem, solver, controller, None, "value", None, max_steps)


@_replayed.def_fwd
def _replayed_forward(perturbed: tuple, problem: tuple, *options: Any) -> tuple[Run, None]:
    return _replayed.fn(problem, *options), None


@_replayed.def_bwd
def _replayed_backward(
    _: None, cotangent: Run, perturbed: tuple, problem: tuple, solver: Any, *options: Any
) -> tuple:
    (controller, max_steps), in_times = options, perturbed[2]
    solver = solver.with_options(dense=solver.dense or in_times)
    return pull_back(solver, controller, *problem, cotangent.ys, max_steps, in_times)


def tolerances(method: ODE, scale: Array) -> tuple[Array, Array]:
    """`rtol`, and `atol` for each species, given the species' typical sizes."""
    if np.shape(method.atol) not in ((), scale.shape):
        raise InputError(f"atol must be one number or {len(scale)}, one for each species")
    dtype = scale.dtype
    rtol = jnp.maximum(method.rtol.astype(dtype), 100 * jnp.finfo(dtype).eps)
    depth = 1e-6 if dtype == jnp.float64 else 1e-3
    atol = (
        depth * jnp.minimum(rtol, depth) * scale
        if method.atol is None
        else method.atol.astype(dtype)
    )
    atol = jnp.maximum(jnp.broadcast_to(atol, scale.shape), jnp.finfo(dtype).tiny)
    return jax.lax.stop_gradient((rtol, atol))


def _positive(node: Expression) -> bool:
    """Whether a part of a formula keeps it positive, if its parameters and species are."""
    match node:
        case Number(value):
            return value >= 0
        case Operation(operator):
            return operator in ("+", "*", "/", "^")
    return True


def _floor(model: Model, tolerance: Array) -> Array | None:
    """How low a species can honestly go, if mass action keeps them all non-negative.

    Once a species is smaller than `atol`, an error can make it negative. A reaction such as
    `2A -> B` then drives it further down, to values that are finite but wrong.
    """
    network = model.network
    in_laws = (node for law in network.laws.values() for node in nodes(law))
    if not all(each.mass_action for each in network.reactions) or not all(map(_positive, in_laws)):
        return None
    physical = jnp.all(model.y0 >= 0) & jnp.all(model.values >= 0)
    return jnp.where(physical, -100 * tolerance, -jnp.inf)
