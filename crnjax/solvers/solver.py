"""The explicit and the Rosenbrock method, and the switch between them, as diffrax solvers."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from .explicit import explicit_step
from .kernels import computed_once, sum_rows
from .lanes import Mode, count_lanes, lanewise, widen
from .rosenbrock import rosenbrock_step
from .step import PolynomialInterpolation, Step
from .system import AbstractSystem, PerLane, States, TermSystem, flatten, unflatten

Method = Callable[[AbstractSystem, PerLane, PerLane, States, bool, bool], Step]


class Probe(eqx.Module):
    """Asks a solver to keep derivatives accurate, as well as the solution.

    A solution that rests at a steady state, or at zero, has no error to limit the step, while
    its derivatives go through a whole transient. So the solver also carries one small
    perturbation of all components, and counts its error too.

    Args:
        scale: the typical size of each component.
        floor: `atol / rtol` of the step controller, for each component.
    """

    scale: Float[Array, " size"]
    floor: Float[Array, " size"]


class _State(NamedTuple):
    # Counts the steps that favoured the other method; negative while the method is implicit.
    tally: Array | None
    perturbation: Array | None


class _Outcome(NamedTuple):
    y1: States
    error: States
    polynomial: Array | None
    stiffness: PerLane  # the step size times the fastest rate, squared
    perturbation: States | None


class _AbstractSolver(diffrax.AbstractAdaptiveSolver):
    term_structure: ClassVar = diffrax.AbstractTerm
    interpolation_cls: ClassVar = PolynomialInterpolation
    methods: ClassVar[tuple[Method, ...]]

    # Whether the solution is wanted between steps. If not, it is interpolated linearly.
    dense: bool = eqx.field(default=True, static=True)
    probe: Probe | None = None
    # The last time of the solve, if it is known: a switch of method shortly before does not pay.
    end: Array | None = None

    def order(self, terms: Any) -> int:
        return 5

    def error_order(self, terms: Any) -> int:
        return 5

    def func(self, terms: Any, t0: Any, y0: PyTree, args: Any) -> PyTree:
        return terms.vf(t0, y0, args)

    def init(self, terms: Any, t0: Any, t1: Any, y0: PyTree, args: Any) -> _State:
        y = flatten(y0)
        tally = jnp.zeros((), y.dtype) if len(self.methods) > 1 else None
        if self.probe is None:
            return _State(tally, None)
        # No two weights are alike, so that no symmetry of the system hides a mode.
        weights = 1 + jnp.cos(jnp.arange(len(y), dtype=y.dtype) * 2.4) / 2
        return _State(tally, jax.lax.stop_gradient(weights * self.probe.scale))

    def step(
        self,
        terms: Any,
        t0: Any,
        t1: Any,
        y0: PyTree,
        args: Any,
        solver_state: _State,
        made_jump: Any,
    ) -> tuple:
        system = getattr(getattr(terms, "term", terms), "vector_field", None)
        if isinstance(system, AbstractSystem):
            direction = terms.contr(0, 1)
            t, h = t0 * direction, (t1 - t0) * direction
        else:
            system, t, h = TermSystem(terms, args, jax.lax.stop_gradient(y0)), t0, t1 - t0

        y = flatten(y0)
        polynomial = jax.ShapeDtypeStruct((4, len(y)), y.dtype) if self.dense else None
        y1, error, polynomial, state = lanewise(
            _step, self, system, t, h, y0, jax.lax.stop_gradient(solver_state),
            like=(y0, y0, polynomial, solver_state),
        )  # fmt: skip
        error, state = jax.lax.stop_gradient((error, state))
        if polynomial is None:
            polynomial = (flatten(y1) - y)[None]
        return y1, error, {"y0": y0, "polynomial": polynomial}, state, diffrax.RESULTS.successful


class Dopri5(_AbstractSolver):
    """An explicit method of order 5, for systems that are not stiff."""

    methods: ClassVar = (explicit_step,)


class Rodas5P(_AbstractSolver):
    """A Rosenbrock method of order 5, for stiff systems."""

    methods: ClassVar = (rosenbrock_step,)


class Switching(_AbstractSolver):
    """`Dopri5` while the system is not stiff, and `Rodas5P` while it is.

    Each member of a batch switches on its own evidence alone.
    """

    methods: ClassVar = (explicit_step, rosenbrock_step)


def _step(
    mode: Mode,
    solver: _AbstractSolver,
    system: AbstractSystem,
    t: PerLane,
    h: PerLane,
    y0: PyTree,
    state: _State,
) -> tuple[PyTree, PyTree, Array | None, _State]:
    lanes = count_lanes((solver, system, t, h, y0, state))
    t, h, y0, state = jax.tree.map(lambda x: widen(x, lanes), (t, h, y0, state))
    y = flatten(y0, (lanes,))
    # The probe only steers the step size, so it has no part in the step's own derivative.
    probe = solver.probe if mode == "value" else None

    def attempt(method: Method, h: PerLane) -> _Outcome:
        def step_from(y: States) -> Step:
            return method(system, t, h, y, solver.dense, mode == "reverse")

        if probe is not None and state.perturbation is not None:
            return _probed(step_from, y, state.perturbation, probe)
        step = step_from(y)
        return _Outcome(step.y1, step.error, step.polynomial, _stiffness(step), state.perturbation)

    if state.tally is None:
        outcome, tally = attempt(solver.methods[0], h), None
    else:
        outcome = _either(attempt, state.tally < 0, h)
        steps_left = jnp.inf if solver.end is None else (solver.end - t) / h
        tally = _count(state.tally, outcome.stiffness, _relative_cost(system, len(y)), steps_left)
    if (overshoot := system.overshoot(*jax.lax.stop_gradient((t + h, y, outcome.y1)))) is not None:
        outcome = outcome._replace(error=jnp.maximum(jnp.abs(outcome.error), overshoot))
    y1, error = (unflatten(computed_once(x), y0, (lanes,)) for x in (outcome.y1, outcome.error))
    error, state = jax.lax.stop_gradient((error, _State(tally, outcome.perturbation)))
    return y1, error, outcome.polynomial, state


def _stiffness(step: Step) -> PerLane:
    stretched, unstretched = jax.lax.stop_gradient((step.stretched, step.unstretched))
    return _sum_squares(stretched) / (_sum_squares(unstretched) + jnp.finfo(step.y1.dtype).tiny)


def _sum_squares(rows: States) -> PerLane:
    return sum_rows(rows**2)


def _probed(
    step_from: Callable[[States], Step], y: States, perturbation: States, probe: Probe
) -> _Outcome:
    step, tangent = jax.jvp(step_from, (y,), (perturbation,))
    unit = probe.scale + jnp.abs(step.y1)
    size = jnp.sqrt(_sum_squares(tangent.y1 / unit))
    # The perturbation may err ten times more than the solution, down to a thousandth of its start.
    error = jnp.sqrt(_sum_squares(tangent.error / unit)) / (10 * (size + 1e-3))
    return _Outcome(
        step.y1,
        jnp.maximum(jnp.abs(step.error), error[None] * (probe.floor + jnp.abs(step.y1))),
        step.polynomial,
        jnp.maximum(_stiffness(step), _stiffness(tangent)),
        tangent.y1 / jnp.maximum(size, 1)[None],
    )


def _either(
    attempt: Callable[[Method, PerLane], _Outcome], implicit: Bool[Array, " lanes"], h: PerLane
) -> _Outcome:
    """Each lane's step by its own method. A method that no running lane needs is skipped."""
    explicit_h, implicit_h = jnp.where(implicit, 0, h), jnp.where(implicit, h, 0)

    def with_implicit(others: _Outcome) -> _Outcome:
        def choose(a: Array, b: Array) -> Array:
            return jnp.where(jnp.broadcast_to(implicit, a.shape), a, b)

        return jax.tree.map(choose, attempt(rosenbrock_step, implicit_h), others)

    explicit = jax.jit(lambda: attempt(explicit_step, explicit_h))

    def unused() -> _Outcome:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(explicit))

    any_implicit = jnp.any(implicit_h != 0)
    outcome = jax.lax.cond(jnp.any(explicit_h != 0) | ~any_implicit, explicit, unused)
    return jax.lax.cond(any_implicit, with_implicit, lambda outcome: outcome, outcome)


def _relative_cost(system: AbstractSystem, size: int) -> float:
    """Roughly how many explicit steps cost as much as one implicit step."""
    rank, field = system.rank(size), system.cost(size)
    return 1.3 + (rank * field + 9 * rank**2 + rank**3 / 30) / (7 * field + 50 * size)


def _count(tally: PerLane, stiffness: PerLane, cost: float, steps_left: Any) -> PerLane:
    """Switch method after a run of steps that the other method would have done for less.

    Explicit steps become unstable past 3.3 times the fastest time scale. It holds them back
    from about 1, and at tight tolerances from a third, so shorter steps count a little too.
    Implicit steps pay only if they are longer than that by their relative cost. The way back is
    slow, because a batch that needs both methods pays for both.
    """
    explicit = tally + jnp.minimum(stiffness, 1) ** 3
    implicit = jnp.where(stiffness < (cost / 3) ** 2, tally - 1, jnp.minimum(tally + 1, -1))
    return jnp.where(
        tally < 0,
        jnp.where(implicit < -24, 0, implicit),
        jnp.where((explicit > cost) & (steps_left > 20 * cost), -1, explicit),
    )
