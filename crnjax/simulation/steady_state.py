"""`steady_state`: where a model comes to rest, and how that depends on its numbers."""

from typing import NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Complex, Float

from ..errors import InputError
from ..model import Model
from ..model.arrays import is_traced
from ..model.kinetics import kinetics
from ..network.amounts import in_amounts
from ..solvers.roots import PseudoInverse, dot, implicit_shift, pseudo_inverse
from ..structure.stoichiometry import is_consistent
from .amounts import for_amounts, from_amounts, measured, needs_conversion, to_amounts, units_of
from .failure import poison, raise_on_failure
from .integrate import integrate, suits_bdf
from .ode import ODE, tolerances
from .scale import initial_speed, rounding_of_totals, species_scale
from .settle import Scalar, State, Verdict, settle, settling_method, time_scale
from .simulate import model_and_method
from .system import ReactionSystem

MAX_STEPS = 100_000


class SteadyState(eqx.Module):
    """The state at which a model comes to rest.

    Attributes:
        y: the state, in the order of `model.species`; NaN unless `ok`.
        ok: whether the model came to rest.
        stable: whether small disturbances that keep the conserved totals do not grow.
        eigenvalues: of the Jacobian within the conservation class. They have no derivatives.
    """

    model: Model
    y: Float[Array, "*members species"]
    ok: Bool[Array, "*members"]
    stable: Bool[Array, "*members"]
    eigenvalues: Complex[Array, "*members rank"]

    def __getitem__(self, name: str) -> Float[Array, "*members"]:
        """A species or a parameter."""
        return self.model.read(name, self.y)

    def concentration(self, name: str) -> Float[Array, "*members"]:
        return measured(self, name, as_amount=False)

    def amount(self, name: str) -> Float[Array, "*members"]:
        return measured(self, name, as_amount=True)

    def __str__(self) -> str:
        if is_traced(self) or self.ok.ndim:
            return repr(self)
        kind = "no" if not self.ok else "stable" if self.stable else "unstable"
        values = zip(self.model.species, self.y.tolist(), strict=True)
        return "\n".join([f"{kind} steady state", *(f"  {name} = {y:.7g}" for name, y in values)])


def steady_state(model: Model, method: ODE | None = None, *, throw: bool = True) -> SteadyState:
    """The steady state that a model reaches from its initial values.

    Integration finds the basin and Newton's method polishes the result, so conserved totals
    are kept. Derivatives, in parameters and initial values, are implicit: forward, reverse
    and of higher order.

    Args:
        method: for the integration; `ODE(rtol=1e-8)` by default.
        throw: whether it raises if the model never comes to rest. If not, the result has `ok`
            false, and NaN for its values and derivatives.

    Example:
        >>> print(crn.steady_state(crn.parse("A <=> B [2, 1]; A = 3"))["B"].round(12))
        2.0
    """
    model, method = model_and_method(model, ODE(rtol=1e-8) if method is None else method)
    if model.network.events:
        raise InputError("steady_state does not take events; pass model.without_events()")
    if not (
        in_amounts(model.network).network if needs_conversion(model.network) else model.network
    ).autonomous:
        raise InputError("a model whose rates depend on time has no steady state")
    state, failures = _steady_state(model, method)
    return raise_on_failure(state, list(zip(failures, _CAUSES, strict=True))) if throw else state


_CAUSES = (
    "no steady state: the solution blows up to infinity, or a rate becomes undefined (NaN)",
    "no steady state: the model was still changing at the limit on the number of steps, "
    "ODE(max_steps=...); it may oscillate",
    "no steady state: the model never stops changing; a species may grow without bound",
)


class _Newton(NamedTuple):
    step: State
    solvable: Bool[Array, ""]  # whether the step would cancel all of the field
    jacobian: Float[Array, "rank rank"]
    inverse: PseudoInverse


def _newton(model: Model, y: State) -> _Newton:
    """A Newton step on the independent rate equations, within the conservation class."""
    independent, link = kinetics(model.network).subspace
    link = link.toarray().astype(y.dtype)
    field = model(0.0, y)[independent]
    jacobian = kinetics(model.network).restricted_jacobian(model.values, y)
    inverse = pseudo_inverse(jacobian, 1e-14)
    step = -inverse.apply(field)
    turnover = kinetics(model.network).turnover(model.values, 0.0, y)[independent]
    reach = jnp.abs(jacobian * inverse.column_scale[None]).max(1, initial=0)
    noise = turnover + reach * jnp.abs(step / inverse.column_scale).max(initial=0)
    solvable = jnp.abs(field + dot(jacobian, step)) <= 1e3 * jnp.finfo(y.dtype).eps * noise
    return _Newton(dot(link, step), solvable.all(), jacobian, inverse)


def _growth(eigenvalues: Array) -> Float[Array, " rank"]:
    """The real parts that are positive beyond rounding, with 0 for the others."""
    noise = 64 * jnp.finfo(eigenvalues.dtype).eps * jnp.abs(eigenvalues).max(initial=0)
    return jnp.where(eigenvalues.real > noise, eigenvalues.real, 0)


def _judge(model: Model, y: State, rtol: Scalar, atol: State) -> Verdict:
    # A small field proves nothing on a slow manifold. A small Newton step does.
    cleared = jnp.where(jnp.abs(y) < atol, 0, y)
    newton = _newton(model, cleared)
    distance = cleared + newton.step - y
    near = newton.solvable & jnp.all(jnp.abs(distance) <= 100 * (atol + rtol * jnp.abs(y)))

    independent = kinetics(model.network).subspace.independent
    eigenvalues, modes = jnp.linalg.eig(jnp.nan_to_num(newton.jacobian))
    growth = _growth(eigenvalues)
    shares = jnp.linalg.solve(modes, distance[independent].astype(modes.dtype))
    unstable = jnp.abs(dot(modes, jnp.where(growth > 0, shares, 0)))
    departure = (unstable / (jnp.abs(y) + atol)[independent]).max(initial=0)
    return Verdict(near, growth.max(initial=0), jnp.where(growth.any(), departure, 0))


def _polish(model: Model, y: State, rtol: Scalar, atol: State) -> State:
    def improve(_: Array, y: State) -> State:
        step = _newton(model, y).step
        return jnp.where(jnp.all(jnp.abs(step) <= 200 * (atol + rtol * jnp.abs(y))), y + step, y)

    y = jax.lax.fori_loop(0, 3, improve, jnp.where(jnp.abs(y) < atol, 0, y))
    return jnp.where((y < 0) & (y > -atol), 0, y)


@eqx.filter_jit
def _steady_state(whole: Model, method: ODE) -> tuple[SteadyState, tuple[Bool[Array, ""], ...]]:
    zero = jnp.zeros((), whole.y0.dtype)
    model, units = to_amounts(whole, zero), units_of(whole, zero)
    method, units = for_amounts(method, whole, units), 1 if units is None else units
    fixed, fastest = jax.lax.stop_gradient((model, time_scale(model)))
    system = ReactionSystem(model.network, fixed.values, jnp.zeros_like(fastest))
    speed = initial_speed(system, fixed.y0, fastest)
    scale = units * species_scale(fixed.y0 / units, speed / units, fastest)
    rtol, atol = tolerances(method, scale)
    noise = rounding_of_totals(model.network, fixed.y0, rtol * scale) if method.atol is None else 0
    multistep = method.dt is None and not method.adjoint_solves and suits_bdf(model)
    method = settling_method(method, jnp.maximum(atol, noise), MAX_STEPS, multistep)
    settled = settle(fixed, method, lambda y, _: _judge(fixed, y, rtol, atol))
    y, ok = _polish(fixed, settled.y, rtol, atol), settled.arrived

    newton = _newton(fixed, y)
    eigenvalues = jnp.linalg.eigvals(jnp.nan_to_num(newton.jacobian))
    rates = jnp.abs(eigenvalues)
    regular = newton.inverse.rank == len(rates)
    # Where a rate is zero the Jacobian cannot decide; having been drawn here from afar can.
    stable = ok & ~_growth(eigenvalues).any() & (regular | jnp.any(y != fixed.y0))

    shift = _implicit_shift(model, y, newton.inverse)
    if is_consistent(model.network):
        shift = _without_derivatives_unless(regular, shift)
    else:
        # Where reactions run dry, the end can depend on the path, as in A -> B, A -> C.
        slowest = jnp.where(rates > 1e-14 * rates.max(initial=0), rates, jnp.inf).min(
            initial=jnp.inf
        )
        horizon = jnp.where(ok & ~regular, jnp.maximum(30 * settled.time, 40 / slowest), 0)
        shift = jnp.where(regular, shift, _shift_along_path(model, horizon, method))

    y, eigenvalues = poison(y + shift, ok, model), jnp.where(ok, eigenvalues, jnp.nan)
    exhausted = settled.result == diffrax.RESULTS.max_steps_reached
    broken = (settled.result != diffrax.RESULTS.successful) & ~exhausted
    y = from_amounts(whole.network, model.holding(model.values, y), zero).y0
    return SteadyState(whole, y, ok, stable, eigenvalues), (broken, exhausted, ~ok)


def _implicit_shift(model: Model, y: State, inverse: PseudoInverse) -> State:
    """Zero, with the derivatives of the steady state at `y`."""
    independent, link = kinetics(model.network).subspace
    link = link.toarray().astype(y.dtype)
    moved = model.y0 - jax.lax.stop_gradient(model.y0)
    across = moved - dot(link, moved[independent])  # to another conservation class

    def residual(within: Array) -> Array:
        return model(0.0, y + across + dot(link, within))[independent]

    return across + dot(link, implicit_shift(residual, inverse))


@jax.custom_jvp
def _without_derivatives_unless(known: Bool[Array, ""], shift: State) -> State:
    return shift


@_without_derivatives_unless.defjvp
def _nan_unless_known(primals: tuple, tangents: tuple) -> tuple[State, State]:
    known, shift = primals
    return shift, tangents[1] * jnp.where(known, 1, jnp.nan).astype(shift.dtype)


@eqx.filter_custom_jvp
def _shift_along_path(model: Model, horizon: Scalar, method: ODE) -> State:
    """Zero, with the derivatives of the state at time `horizon`."""
    return jnp.zeros_like(model.y0)


@_shift_along_path.def_jvp
def _shift_along_path_jvp(primals: tuple, tangents: tuple) -> tuple[State, State]:
    model, horizon, method = primals

    def final(model: Model) -> State:
        run = integrate(model, jnp.zeros_like(horizon), horizon[None], method)
        return poison(run.ys[0], run.result == diffrax.RESULTS.successful, model)

    return _shift_along_path(*primals), eqx.filter_jvp(final, (model,), tangents[:1])[1]
