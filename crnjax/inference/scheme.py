"""What the three schemes share."""

import dataclasses
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..errors import InputError
from ..model import Model
from ..model.arrays import as_array, is_traced, require
from ..model.kinetics import kinetics
from ..model.modules import AbstractCompiler
from ..network.notation import format_reactions
from ..simulation.failure import poison, raise_on_failure
from ..simulation.inputs import Changes
from ..simulation.ode import ODE
from ..simulation.settle import time_scale
from ..simulation.simulate import model_and_method, simulate
from ..structure.moves import markov_basis, sufficient_moves
from .divergence import divergence, exchange_rate, learning_rate
from .limit import Rest, limit_at, run_to_rest
from .observation import AbstractPartial, Margins
from .problem import Problem, checked_moves
from .profile import Profile
from .reactions import compile_problem, rate_constants
from .results import Limit, Status, Trajectory


class AbstractScheme(AbstractCompiler):
    """A statistical problem, and the mass-action network that solves it.

    The matrices are static; the weights, the start of the parameters and the data are leaves.
    """

    problem: Problem = eqx.field(static=True)
    base: Float[Array, " outcomes"]
    theta0: Float[Array, " parameters"]
    data: Float[Array, " _"]
    # Whether `data` holds the observations; if not, it holds the start of the outcomes.
    from_observed: bool = eqx.field(static=True)
    chooses_moves: bool = eqx.field(static=True)

    # What this scheme's users call the base weights, and the outcomes' start.
    _base_name: ClassVar[str] = "base"
    _x0_name: ClassVar[str] = "x0"

    def _fields(
        self, problem: Problem, moves: Any, dtype: np.dtype, base: Any, theta0: Any,
        observed: Any, x0: Any,
    ) -> dict[str, Any]:  # fmt: skip
        """The fields, checked as far as their values are known."""
        parameters, cells = problem.design.shape
        if (observed is None) == (x0 is None):
            raise InputError("give either observed or x0, but not both")
        base = np.ones(cells) if base is None else base
        theta0 = np.ones(parameters) if theta0 is None else theta0
        observation = problem.observation
        if x0 is None and isinstance(observation, AbstractPartial):
            data = as_array("observed", observed, (len(observation.sensitivity),), dtype)
            known = not is_traced(data)
            occupied = observation.support(np.asarray(data), problem.outcomes) if known else None
        else:
            data = as_array(
                self._x0_name, observed if x0 is None else x0, (cells,), dtype, "non-negative"
            )
            occupied = None if is_traced(data) else np.asarray(data) > 0
        return {
            "base": as_array(self._base_name, base, (cells,), dtype, "positive"),
            "theta0": as_array("theta0", theta0, (parameters,), dtype, "non-negative"),
            "problem": _with_moves(problem, moves, occupied),
            "data": data,
            "from_observed": x0 is None,
            "chooses_moves": moves is None,
        }

    def replace(
        self, *, observed: Any = None, x0: Any = None, theta0: Any = None, base: Any = None
    ) -> Self:
        """A copy with other numbers, which may be traced. Nothing is compiled again.

        A start that was derived from `observed` is derived anew.
        """
        if observed is None and x0 is None:
            observed, x0 = (self.data, None) if self.from_observed else (None, self.data)
        theta0 = self.theta0 if theta0 is None else theta0
        base = self.base if base is None else base
        moves = None if self.chooses_moves else self.problem.moves
        return self._rebuilt(moves, base, theta0, observed, x0)

    def _rebuilt(self, moves: Any, base: Any, theta0: Any, observed: Any, x0: Any) -> Self:
        copy = object.__new__(type(self))
        vars(copy).update(
            self._fields(self.problem, moves, self.base.dtype, base, theta0, observed, x0)
        )
        return copy

    @property
    def moves(self) -> np.ndarray:
        """The moves of the E network, one in each row."""
        return self.problem.moves

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the entries of `theta`."""
        return self.problem.parameters

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The names of the entries of `x` and `fitted`."""
        return self.problem.outcomes

    @property
    def observed(self) -> Float[Array, " observations"]:
        return self.data if self.from_observed else self.problem.observation.observe(self.data)

    @property
    def x0(self) -> Float[Array, " outcomes"]:
        """The start of the outcomes.

        Unless it was given, it is what the observations imply for the parameters' start: each
        count is spread over its outcomes in proportion to y(theta0), or evenly in an
        E-projection.
        """
        return _start(self) if self.from_observed else self.data

    @property
    def model(self) -> Model:
        """The network as an ordinary model: the outcomes' species, then the parameters'."""
        network = compile_problem(self.problem).network
        return Model(network, *_model_numbers(self), dtype=self.base.dtype)

    def __str__(self) -> str:
        """The reactions, with their rate constants."""
        if is_traced(self) or self.base.ndim != 1:
            return repr(self)
        model = self.model
        return "\n".join(format_reactions(model.network, model.values.tolist()))

    def trajectory(self, ts: Any, method: ODE | None = None, *, throw: bool = True) -> Trajectory:
        """The network at the times `ts`, from time 0. The arguments are those of `simulate`."""
        model, valid = self.model, _is_valid(self)
        solution = simulate(model, ts, method, throw=throw)
        trajectory = _read_trajectory(self, solution.ts, solution.ys, solution.ok & valid)
        failure = (~valid, Status[Status.impossible])
        return raise_on_failure(trajectory, [failure]) if throw else trajectory

    def track(
        self, times: Any, observed: Any, ts: Any, method: ODE | None = None, *, throw: bool = True
    ) -> Trajectory:
        """The network at the times `ts`, as new observations stream in (section 5.2).

        At each of `times` the outcomes are moved to the nearest counts that agree with that row
        of `observed`; grouped counts are just rescaled. Nothing else is touched, so the
        parameters follow by the reactions alone. It is differentiable in all its numbers.
        """
        observed = as_array("observed", observed, (None, len(self.observed)), self.base.dtype)
        observation = self.problem.observation
        for row in () if is_traced(observed) else np.asarray(observed):
            if isinstance(observation, AbstractPartial):
                observation.support(row, self.outcomes)
            else:
                require("observed", row, row >= 0, "non-negative")
        arrivals = Changes(eqx.Partial(_observe, self), times, observed)
        solution = simulate(self.model, ts, method, inputs=[arrivals], throw=throw)
        nearest = jax.vmap(observation.project, (None, 0))(self.base, observed)
        valid = _is_valid(self) & jax.vmap(observation.agrees)(nearest, observed).all()
        passed = jnp.searchsorted(arrivals.times, solution.ts, side="right")
        in_force = jnp.concatenate([self.observed[None], observed])[passed]
        trajectory = _read_trajectory(self, solution.ts, solution.ys, solution.ok & valid, in_force)
        failure = (~valid, Status[Status.impossible])
        return raise_on_failure(trajectory, [failure]) if throw else trajectory

    def solve(self, method: ODE | None = None, *, throw: bool = True) -> Limit:
        """Run the network to its limit, and say what kind of point that is.

        The last digits come from Newton's method. The limit has derivatives of any order, in
        either mode, in the observations, the weights and the start.

        Args:
            method: for the integration; `ODE(rtol=1e-8)` by default.
            throw: whether it raises if there is no limit. If not, the result has `ok` false,
                and NaN for its values and derivatives.
        """
        limit = _solve(self, self._settling(method))
        return raise_on_failure(limit, failures(limit.status)) if throw else limit

    def approach(self, limit: Limit, points: int = 300) -> Trajectory:
        """The trajectory to `limit`, at times that suit a plot: evenly spaced in log time.

        It ends soon after the last visible change, so it cannot be used under `jit`.
        """
        first = float(time_scale(self.model)) / 100
        last = max(float(limit.time) if limit.ok else 1e10 * first, 1e3 * first)
        ts = np.geomspace(first, last, points)
        states = np.asarray(simulate(self.model, ts).ys)
        moving = (np.abs(states - states[-1]) > 1e-3 * np.ptp(states, axis=0)).any(axis=1)
        end = min(last, 3 * ts[moving].max(initial=100 * first))
        return self.trajectory(np.geomspace(first, end, points))

    def _settling(self, method: ODE | None) -> ODE:
        return _SETTLING if method is None else model_and_method(self.model, method)[1]

    def _profile(self) -> Profile:
        return Profile(self.problem, self.base, self.observed, self.theta0)

    def _run_to_rest(self, method: ODE) -> Rest:
        return run_to_rest(self._profile(), self.model, _is_valid(self), method)


_SETTLING = ODE(rtol=1e-8)


def failures(status: Status) -> list[tuple[Bool[Array, ""], str]]:
    kinds = (Status.impossible, Status.stuck, Status.not_converged)
    return [(status == kind, Status[kind]) for kind in kinds]


def _with_moves(problem: Problem, moves: Any, occupied: np.ndarray | None) -> Problem:
    sensitivity = problem.sensitivity
    if sensitivity is None or moves is problem.moves:
        return problem
    if moves is None:
        needs_no_more = (
            occupied is None or occupied.all() or not isinstance(problem.observation, Margins)
        )
        if needs_no_more and len(problem.moves):
            return problem
        moves = sufficient_moves(sensitivity, occupied)
    elif isinstance(moves, str):
        if moves != "markov":
            raise InputError(f'moves must be a matrix or "markov", got {moves!r}')
        moves = markov_basis(sensitivity)
    changed = dataclasses.replace(problem, moves=checked_moves(moves, sensitivity))
    return problem if changed == problem else changed


@jax.jit
def _start(scheme: AbstractScheme) -> Float[Array, " outcomes"]:
    weights = jnp.ones_like(scheme.base)
    if len(scheme.theta0):
        theta = jnp.where(jnp.all(scheme.theta0 > 0), scheme.theta0, 1)
        weights = scheme.problem.fitted(scheme.base, theta)
    return scheme.problem.observation.project(weights, scheme.data)


@jax.jit
def _model_numbers(scheme: AbstractScheme) -> tuple[Array, Array]:
    values = rate_constants(scheme.problem, scheme.base, scheme.data)
    if scheme.problem.sensitivity is None:
        return values, scheme.theta0
    return values, jnp.concatenate([scheme.x0, scheme.theta0])


def _observe(scheme: AbstractScheme, model: Model, observed: Array) -> Model:
    problem = scheme.problem
    if problem.sensitivity is None:  # the counts are rate constants
        return eqx.tree_at(
            lambda x: x.values, model, rate_constants(problem, scheme.base, observed)
        )
    x, theta = scheme._profile().split(model.y0)
    # A trace of every outcome lets a group that was empty fill again.
    x = jnp.abs(x) + jnp.finfo(x.dtype).eps ** 1.5 * (x.sum() + jnp.abs(observed).sum())
    return model.replace(y0=jnp.concatenate([problem.observation.project(x, observed), theta]))


@jax.jit
def _is_valid(scheme: AbstractScheme) -> Bool[Array, ""]:
    """The checks that could not be made of traced values when the scheme was built."""
    finite = jnp.all(jnp.isfinite(jnp.concatenate(jax.tree.leaves(scheme))))
    signed = jnp.all(scheme.base > 0) & jnp.all(scheme.theta0 >= 0)
    return finite & signed & scheme.problem.observation.agrees(scheme.x0, scheme.observed)


@eqx.filter_jit
def _solve(scheme: AbstractScheme, method: ODE) -> Limit:
    return limit_at(scheme._profile(), scheme._run_to_rest(method))


@jax.jit
def _read_trajectory(
    scheme: AbstractScheme, ts: Array, states: Array, ok: Array, observed: Array | None = None
) -> Trajectory:
    """`observed` has a row for each time, if the observations change."""
    compiled, profile, values = (
        compile_problem(scheme.problem),
        scheme._profile(),
        scheme.model.values,
    )

    def read(state: Array, observed: Array | None) -> tuple[Array, ...]:
        x, theta = (profile if observed is None else profile._replace(observed=observed)).split(
            state
        )
        y = scheme.problem.fitted(scheme.base, theta)
        fluxes = kinetics(compiled.network).fluxes(values, 0.0, state)[compiled.first_exchange :]
        e_rate = exchange_rate(fluxes[0::2], fluxes[1::2])
        return x, theta, y, divergence(x, y), e_rate, learning_rate(theta, profile.load(x - y))

    return Trajectory(ts, *poison(jax.vmap(read)(states, observed), ok, scheme), ok=ok)
