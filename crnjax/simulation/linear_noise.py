"""The linear noise approximation: Gaussian fluctuations about the deterministic solution."""

from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..errors import InputError, UnknownNameError
from ..kernels.lanes import Mode, lanewise, map_lanes
from ..model import Model
from ..model.arrays import checked, is_traced
from ..model.conversion import conversion
from ..model.kinetics import kinetics
from ..network.amounts import varies
from ..network.expression import is_jump
from ..solvers import AbstractSystem, Probe, StepController, Switching
from ..solvers.roots import dot
from ..solvers.system import PerLane, States
from .amounts import needs_conversion, to_amounts
from .clock import clock_terms, step_limit
from .failure import poison, raise_on_failure
from .integrate import solve_system
from .ode import ODE
from .scale import initial_speed, species_scale
from .simulate import checked_run, model_and_method
from .steady_state import steady_state
from .system import ReactionSystem

MAX_SPECIES = 40
_METHOD = ODE(rtol=1e-8)


class LinearNoise(eqx.Module):
    """Means and covariances of the concentrations; at each time, unless at a steady state."""

    model: Model
    mean: Float[Array, "*times species"]
    covariance: Float[Array, "*times species species"]
    ok: Bool[Array, ""]

    def __getitem__(self, name: str) -> Float[Array, "*times"]:
        """The mean of a species."""
        return self.mean[..., self._index(name)]

    def variance(self, name: str) -> Float[Array, "*times"]:
        return self.covariance[..., self._index(name), self._index(name)]

    def __str__(self) -> str:
        if is_traced(self) or self.ok.ndim:
            return repr(self)
        import pandas

        variances = np.einsum("...ii->...i", np.asarray(self.covariance))
        tables = {
            kind: pandas.DataFrame(np.atleast_2d(x), columns=pandas.Index(self.model.species))
            for kind, x in (("mean", self.mean), ("variance", variances))
        }
        return str(pandas.concat(tables, axis=1))

    def _index(self, name: str) -> int:
        if name not in self.model.species:
            raise UnknownNameError(name, self.model.species, "species")
        return self.model.network.species_index[name]


def linear_noise(
    model: Model, ts: Any = None, *, volume: Any = 1.0, throw: bool = True
) -> LinearNoise:
    """Means and covariances for large volumes; exact if every rate is linear in the species.

    It works under `jit`, `vmap` and `grad`.

    Args:
        ts: the times, from an exactly known state at 0. Without them, the steady state.
        throw: whether a failure, or a steady state that is not stable, raises or gives NaN.

    Example:
        >>> noise = crn.linear_noise(crn.parse("<=> X [6, 2]"), volume=10)
        >>> print(f"{noise.variance('X'):.6f}")
        0.300000
    """
    model, volume = model_and_method(model, None)[0], checked("volume", volume, (), sign="positive")
    if len(model.species) > MAX_SPECIES:
        raise InputError(
            f"linear_noise takes up to {MAX_SPECIES} species, not {len(model.species):,}"
        )
    network, zero = model.network, jnp.zeros((), model.y0.dtype)
    if (
        network.events
        or network.flowing
        or any(varies(network, x) for x in network.compartments.values())
    ):
        raise InputError(
            "linear_noise does not take events, rate rules, compartments that vary, or "
            "stoichiometry that is not a fixed whole number"
        )
    bare = to_amounts(model, zero)
    if ts is None:
        rest = steady_state(bare, throw=throw)
        mean, covariance = rest.y, _at_rest(bare, rest.y)
        ok, cause = (
            jnp.all(rest.eigenvalues.real < 0),
            "the steady state is not stable, so its noise grows",
        )
    else:
        if any(is_jump(term.formula) for term in clock_terms(bare.network)):
            raise InputError("linear_noise does not take conditions on time; use crnjax.CLE()")
        mean, covariance, ok = _over_time(bare, checked_run(model, 0.0, ts, None, ())[2])
        cause = (
            "the linear noise approximation failed: the solution blows up, or a rate is undefined"
        )
    if needs_conversion(network):
        sizes = conversion(network).sizes(model.values, zero, model.y0)
        mean, covariance = mean / sizes, covariance / jnp.outer(sizes, sizes)
    result = LinearNoise(model, *poison((mean, covariance / volume), ok, model), ok)
    return raise_on_failure(result, [(~ok, cause)]) if throw else result


def _local(model: Model, t: Array, y: Array) -> tuple[Array, Array, Array]:
    """The field, its Jacobian, and the rate at which reactions add covariance."""
    compiled = kinetics(model.network)
    changes = compiled.stoichiometry.matrix.toarray().astype(y.dtype)
    noise = dot(changes * jnp.abs(compiled.fluxes(model.values, t, y))[None], changes.T)
    return model(t, y), jax.jacfwd(lambda y: model(t, y))(y), noise


@jax.jit
def _at_rest(model: Model, y: Array) -> Array:
    """Lyapunov's equation within the conservation class."""
    independent, link = kinetics(model.network).subspace
    link, identity = link.toarray().astype(y.dtype), np.eye(len(independent), dtype=y.dtype)
    jacobian = kinetics(model.network).restricted_jacobian(model.values, y)
    noise = _local(model, jnp.zeros((), y.dtype), y)[2][np.ix_(independent, independent)]
    operator = jnp.kron(jacobian, identity) + jnp.kron(identity, jacobian)
    return dot(dot(link, jnp.linalg.solve(operator, -noise.ravel()).reshape(noise.shape)), link.T)


class _Moments(AbstractSystem):
    """The state is the means, and then the upper triangle of the covariance."""

    model: Model

    @property
    def autonomous(self) -> bool:
        return self.model.network.autonomous

    def field(self, t: PerLane, y: States) -> States:
        def member(model: Model, t: Array, state: Array) -> Array:
            mean, covariance = _unpacked(state, len(model.species))
            field, jacobian, noise = _local(model, t, mean)
            spread = dot(jacobian, covariance)
            return jnp.concatenate([field, (spread + spread.T + noise)[np.triu_indices(len(mean))]])

        return map_lanes(member, self.model, t, y)


def _unpacked(state: Array, size: int) -> tuple[Array, Array]:
    places = np.zeros((size, size), int)
    places[np.triu_indices(size)] = size + np.arange(size * (size + 1) // 2)
    return state[..., :size], state[..., np.maximum(places, places.T)]


@jax.jit
def _over_time(model: Model, ts: Array) -> tuple[Array, Array, Array]:
    size = len(model.species)
    like = jax.ShapeDtypeStruct((len(ts), size * (size + 3) // 2), ts.dtype), jnp.asarray(True)
    states, ok = lanewise(_in_chunks, model, ts, like=like)
    return *_unpacked(states, size), ok


def _in_chunks(mode: Mode, model: Model, ts: Array) -> tuple:
    return map_lanes(_moments, mode, model, ts, width=32)


def _moments(mode: Mode, model: Model, ts: Array) -> tuple[Array, Array]:
    fixed, span = jax.lax.stop_gradient((model, ts[-1]))
    system = ReactionSystem(model.network, fixed.values, 0 * span)
    scale = species_scale(fixed.y0, initial_speed(system, fixed.y0, span), span)
    scale = jnp.concatenate([scale, jnp.sqrt(jnp.outer(scale, scale))[np.triu_indices(len(scale))]])
    rtol = jnp.asarray(max(1e-8, 100 * jnp.finfo(ts.dtype).eps), ts.dtype)
    atol, probe = 1e-4 * rtol * scale, None if mode == "value" else Probe(scale, 1e-4 * scale)
    solver = Switching(dense=len(ts) > 1, probe=probe, end=span, rtol=rtol, atol=atol)
    longest = jnp.inf if model.network.autonomous else span / 100
    limit = step_limit(model.network, fixed.values, 0 * span, span)
    controller = StepController(rtol, atol, max_step=longest, first_step=1e-6 * span, limit=limit)
    start = jnp.pad(model.y0, (0, len(scale) - len(model.y0)))
    states, result, _ = solve_system(
        mode, (_Moments(model), start, ts), solver, controller, _METHOD
    )
    return states, (result == diffrax.RESULTS.successful) & jnp.isfinite(states).all()
