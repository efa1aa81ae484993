"""The methods, and the switch between them, as diffrax solvers."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from ..kernels.lanes import Mode, count_lanes, lanewise, widen
from ..kernels.rows import computed_once
from . import bdf
from .controller import WAITING
from .explicit import explicit_step
from .probe import Probe, Variables, variables_after
from .rosenbrock import rosenbrock_step
from .step import PolynomialInterpolation, Step
from .switching import count, either, implicit_costs, waiting
from .system import (
    AbstractSystem,
    PerLane,
    States,
    TermSystem,
    flatten,
    unflatten,
    without_gradient,
)


class SolverState(NamedTuple):
    tally: Array | None  # negative while the method is implicit
    switched: Array | None  # 1 once it has been
    perturbation: Variables | None
    history: bdf.History | None
    cache: bdf.Cache | None


class Record(NamedTuple):
    """What is needed to take an accepted step again."""

    y0: Array
    tally: Array | None
    history: bdf.History | None
    polynomial: Array | None


class AbstractLaneSolver(diffrax.AbstractAdaptiveSolver):
    """A solver whose step handles a whole batch, which `vmap` would otherwise hide from it."""

    term_structure: ClassVar = diffrax.AbstractTerm
    interpolation_cls: ClassVar = PolynomialInterpolation
    explicit: ClassVar[bool]
    implicit: ClassVar[bool]

    # Whether implicit steps are by BDF, and not by Rodas5P.
    multistep: bool = eqx.field(default=False, static=True, kw_only=True)
    # Whether the solution is wanted between steps. If not, it is interpolated linearly.
    dense: bool = eqx.field(default=True, static=True, kw_only=True)
    probe: Probe | None = eqx.field(default=None, kw_only=True)
    # The last time of the solve, if it is known: a switch of method shortly before does not pay.
    end: Array | None = eqx.field(default=None, kw_only=True)
    # The controller's, by which a multistep method chooses its order and judges its iterations.
    rtol: Any = eqx.field(default=1e-6, kw_only=True)
    atol: Any = eqx.field(default=1e-12, kw_only=True)
    # Whether the controller is `patient`, so that a lane may wait for others.
    patient: bool = eqx.field(default=False, static=True, kw_only=True)
    # If set, dense output holds a `Record` of each step; if true, with its polynomial.
    records: bool | None = eqx.field(default=None, static=True, kw_only=True)

    def order(self, terms: Any) -> int:
        return 5

    def error_order(self, terms: Any) -> int:
        return 5

    @property
    def degree(self) -> int:
        """Of the polynomial within a step."""
        return bdf.MAX_ORDER if self.multistep else 4

    def with_options(self, **options: Any) -> Self:
        return dataclasses.replace(self, **options)

    def func(self, terms: Any, t0: Any, y0: PyTree, args: Any) -> PyTree:
        return terms.vf(t0, y0, args)

    def init(self, terms: Any, t0: Any, t1: Any, y0: PyTree, args: Any) -> SolverState:
        y = flatten(y0)
        tally = jnp.zeros((), y.dtype) if self.explicit and self.implicit else None
        history = cache = perturbation = None
        if self.multistep:
            arguments = without_gradient((*_system_and_step(terms, t0, t1, y0, args), y))
            one_lane = jax.tree.map(
                lambda x: jnp.asarray(x)[..., None] if eqx.is_array(x) else x, arguments
            )
            history, cache = jax.tree.map(
                lambda x: x[..., 0], bdf.start(*one_lane, at_once=not self.explicit)
            )
        if self.probe is not None:
            differences = None if history is None else jnp.zeros_like(history.differences)
            perturbation = Variables(self.probe.start(), differences)
        return SolverState(tally, tally, perturbation, history, cache)

    def step(
        self,
        terms: Any,
        t0: Any,
        t1: Any,
        y0: PyTree,
        args: Any,
        solver_state: SolverState,
        made_jump: Any,
    ) -> tuple:
        y = flatten(y0)
        polynomial = jax.ShapeDtypeStruct((self.degree, len(y)), y.dtype) if self.dense else None
        solver = self.with_options(rtol=jnp.asarray(self.rtol), atol=jnp.reshape(self.atol, -1))
        system, t, h = _system_and_step(terms, t0, t1, y0, args)
        start = _steering(solver_state)
        if start.history is not None:
            # Factoring may call LAPACK, which would keep the rest from being one kernel.
            inputs = without_gradient((system, t, _implicit_part(start.tally, h), y, start.history))
            chord = lanewise(_in_all_lanes, bdf.choose_chord, *inputs, like=start.history.chord)
            cache = lanewise(
                _in_all_lanes,
                bdf.refresh,
                inputs[0],
                chord,
                start.cache,
                inputs[2],
                like=start.cache,
            )
            start = start._replace(history=start.history._replace(chord=chord), cache=cache)
        y1, error, polynomial, state = lanewise(
            _step, solver, system, t, h, y0, start,
            like=(y0, y0, polynomial, start._replace(cache=None)),
        )  # fmt: skip
        dense = {
            "y0": y0,
            "polynomial": (flatten(y1) - y)[None] if polynomial is None else polynomial,
        }
        if self.records is not None:
            record = Record(y, start.tally, start.history, polynomial if self.records else None)
            dense = {"y0": None, "polynomial": None, "record": record}
        error = jax.lax.stop_gradient(error)
        return (
            y1,
            error,
            dense,
            _steering(state._replace(cache=start.cache)),
            diffrax.RESULTS.successful,
        )

    def pull_back(
        self,
        system: AbstractSystem,
        t0: Array,
        t1: Array,
        record: Record,
        cache: bdf.Cache | None,
        cotangents: tuple[Variables, Array | None],
    ) -> tuple[Variables, AbstractSystem, bdf.Cache | None]:
        """From the cotangents of a step's end and polynomial: those of its start and `system`."""
        solver = self.with_options(rtol=jnp.asarray(self.rtol), atol=jnp.reshape(self.atol, -1))
        if record.history is not None:
            inputs = system, record.history.chord, cache, _implicit_part(record.tally, t1 - t0)
            cache = lanewise(_in_all_lanes, bdf.refresh, *without_gradient(inputs), like=cache)
        return *lanewise(
            _pull_back, solver, system, t0, t1 - t0, record, cache, cotangents,
            like=(cotangents[0], system),
        ), cache  # fmt: skip


class Dopri5(AbstractLaneSolver):
    """An explicit method of order 5, for systems that are not stiff."""

    explicit: ClassVar = True
    implicit: ClassVar = False


class Rodas5P(AbstractLaneSolver):
    """A Rosenbrock method of order 5, for stiff systems."""

    explicit: ClassVar = False
    implicit: ClassVar = True


class BDF(AbstractLaneSolver):
    """Backward differentiation formulas of orders 1 to 5, for large stiff systems.

    Many steps share one factorisation. Give it the `rtol` and `atol` of the step controller.
    """

    explicit: ClassVar = False
    implicit: ClassVar = True
    multistep: bool = eqx.field(default=True, static=True, kw_only=True)


class Switching(AbstractLaneSolver):
    """`Dopri5` while the system is not stiff; while it is, `Rodas5P`, or `BDF` if `multistep`.

    Each member of a batch switches on its own evidence alone.
    """

    explicit: ClassVar = True
    implicit: ClassVar = True


def _system_and_step(
    terms: Any, t0: Any, t1: Any, y0: PyTree, args: Any
) -> tuple[AbstractSystem, Array, Array]:
    system = getattr(getattr(terms, "term", terms), "vector_field", None)
    if isinstance(system, AbstractSystem):
        direction = terms.contr(0, 1)
        return system, t0 * direction, (t1 - t0) * direction
    return TermSystem(terms, args, jax.lax.stop_gradient(y0)), t0, t1 - t0


def _steering(state: SolverState) -> SolverState:
    """Only the past of the solution has derivatives. The rest steers the solve."""
    fixed = jax.lax.stop_gradient(state)
    if fixed.history is None or state.history is None:
        return fixed
    return fixed._replace(history=fixed.history._replace(differences=state.history.differences))


def _variables(y: States, history: bdf.History | None) -> Variables:
    return Variables(y, None if history is None else history.differences)


def _advance(
    solver: AbstractLaneSolver,
    implicit: bool,
    reverse: bool,
    t: PerLane,
    h: PerLane,
    history: bdf.History | None,
    cache: bdf.Cache | None,
    system: AbstractSystem,
    start: Variables,
) -> Step:
    """One step of one method."""
    method = rosenbrock_step if implicit else explicit_step
    if history is None or cache is None or start.differences is None:
        return method(system, t, h, start.y, solver.dense, reverse)
    history = history._replace(differences=start.differences)
    if implicit:
        return bdf.bdf_step(
            system, t, h, start.y, solver.dense, history, cache, _allowed(solver, start.y)
        )
    step = method(system, t, h, start.y, solver.dense, reverse)
    if step.polynomial is not None:
        step = step._replace(polynomial=jnp.pad(step.polynomial, [(0, 1), (0, 0), (0, 0)]))
    return step._replace(history=bdf.remember(history, h, system.restrict(step.y1 - start.y)))


def _allowed(solver: AbstractLaneSolver, y: States) -> States:
    return jax.lax.stop_gradient(solver.atol + solver.rtol[None] * jnp.abs(y)).astype(y.dtype)


def _by_method(solver: AbstractLaneSolver, tally: Array | None, attempt: Any, h: PerLane) -> Any:
    return attempt(solver.implicit, h) if tally is None else either(attempt, tally < 0, h)


def _implicit_part(tally: Array | None, h: PerLane) -> PerLane:
    return h if tally is None else jnp.where(tally < 0, h, 0)


def _in_all_lanes(mode: Mode, function: Callable, system: AbstractSystem, *args: Any) -> Any:
    lanes = count_lanes((system, args))
    return function(system, *jax.tree.map(lambda x: widen(x, lanes), args))


def _step(
    mode: Mode,
    solver: AbstractLaneSolver,
    system: AbstractSystem,
    t: PerLane,
    h: PerLane,
    y0: PyTree,
    state: SolverState,
) -> tuple[PyTree, PyTree, Array | None, SolverState]:
    lanes = count_lanes((solver, system, t, h, y0, state))
    t, h, y0, state = jax.tree.map(lambda x: widen(x, lanes), (t, h, y0, state))
    y, (tally, switched, perturbation, history, cache) = flatten(y0, (lanes,)), state
    waits = None
    if (
        solver.patient
        and mode == "value"
        and lanes > 1
        and tally is not None
        and switched is not None
    ):
        waits = waiting(tally, switched, h)
        h = jnp.where(waits, 0, h)

    # The probe only steers the step size, so it has no part in the step's own derivative.
    probe = solver.probe if mode == "value" else None

    def attempt(implicit: bool, h: PerLane) -> tuple:
        def step_from(start: Variables) -> Step:
            return _advance(
                solver, implicit, mode == "reverse", t, h, history, cache, system, start
            )

        start, extra, stiffness, following = _variables(y, history), 0, 0, perturbation
        if probe is None or perturbation is None:
            step = step_from(start)
        else:
            step, extra, stiffness, following = probe.follow(step_from, start, perturbation)
        allowed = _allowed(solver, jnp.maximum(jnp.abs(y), jnp.abs(step.y1)))
        error = jnp.abs(step.error) if step.verdict is None else step.verdict[None] * allowed
        stiffness = jnp.maximum(stiffness, step.stiffness(1.0 if implicit else allowed))
        error = jnp.maximum(error, extra)
        return step.y1, error, step.polynomial, stiffness, following, step.history

    y1, error, polynomial, stiffness, perturbation, history = _by_method(solver, tally, attempt, h)
    if tally is not None and switched is not None:
        steps_left = jnp.inf if solver.end is None else (solver.end - t) / h
        tally = count(
            tally, stiffness, implicit_costs(system, len(y))[solver.multistep], steps_left
        )
        switched = jnp.where(tally < 0, 1, switched)
    if (overshoot := system.overshoot(*jax.lax.stop_gradient((t, h, y, y1)))) is not None:
        error = jnp.maximum(error, overshoot)
    if waits is not None:
        error = jnp.where(waits[None], WAITING, error)
    y1, error = (unflatten(computed_once(x), y0, (lanes,)) for x in (y1, error))
    state = _steering(SolverState(tally, switched, perturbation, history, None))
    return y1, jax.lax.stop_gradient(error), polynomial, state


def _pull_back(
    mode: Mode,
    solver: AbstractLaneSolver,
    system: AbstractSystem,
    t: PerLane,
    h: PerLane,
    record: Record,
    cache: bdf.Cache | None,
    cotangents: tuple[Variables, Array | None],
) -> tuple[Variables, AbstractSystem]:
    arguments = system, t, h, record, cache, cotangents
    lanes = count_lanes(arguments)
    system, t, h, record, cache, cotangents = jax.tree.map(lambda x: widen(x, lanes), arguments)

    def attempt(implicit: bool, h: PerLane) -> tuple[AbstractSystem, Variables]:
        def outputs(system: AbstractSystem, start: Variables) -> tuple[Variables, Array | None]:
            step = _advance(solver, implicit, True, t, h, record.history, cache, system, start)
            return variables_after(step), step.polynomial

        return jax.vjp(outputs, system, _variables(record.y0, record.history))[1](cotangents)

    of_system, of_start = _by_method(solver, record.tally, attempt, h)
    return of_start, of_system
