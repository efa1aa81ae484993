"""Models and runs, to and from the amounts that the solvers take."""

from functools import lru_cache
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..errors import UnknownNameError
from ..model import Model
from ..model.conversion import conversion
from ..network import Network
from ..network.expression import names
from .ode import ODE, require_atol_shape


def needs_conversion(network: Network) -> bool:
    return not network.is_bare or bool(network.events)


@jax.jit
def to_amounts(model: Model, t: Array) -> Model:
    """`model.y0` is the state at time `t`."""
    if not needs_conversion(model.network):
        return model
    converter = conversion(model.network)
    return model.holding(*converter.to_amounts(model.values, t, model.y0), converter.bare)


def from_amounts(network: Network, bare: Model, t: Array) -> Model:
    """The model of `network` in mid-run, where no value follows a species."""
    if not needs_conversion(network):
        return bare
    arrays = conversion(network).from_amounts(bare.values, t, bare.y0)
    return bare.holding(*arrays, _in_mid_run(network))


@lru_cache(maxsize=64)
def _in_mid_run(network: Network) -> Network:
    species = network.species_index.keys()
    return network.replace(
        derived={x: f for x, f in network.derived.items() if species.isdisjoint(names(f))}
    )


def measured(result: Any, name: str, as_amount: bool) -> Array:
    """The amount or the concentration of a species, in a result that gives values by name."""
    network = result.model.network
    if name not in network.species_index and name not in network.observables:
        raise UnknownNameError(name, network.species, "species")
    if name not in network.compartments or as_amount == (name in network.amounts):
        return result[name]
    size = result[network.compartments[name]]
    return result[name] * size if as_amount else result[name] / size


def units_of(model: Model, t: Array) -> Float[Array, " species"] | None:
    """The amounts at a value of 1. Tolerances are meant in values."""
    if not needs_conversion(model.network):
        return None
    sizes = conversion(model.network).sizes(model.values, t, model.y0)
    return jax.lax.stop_gradient(jnp.abs(sizes))


def for_amounts(method: ODE, model: Model, units: Array | None) -> ODE:
    if units is None or method.atol is None:
        return method
    require_atol_shape(method, model.y0)
    atol = method.atol
    if np.ndim(atol):
        atol = jnp.pad(atol, (0, len(units) - len(atol)), constant_values=1)
    return eqx.tree_at(lambda x: x.atol, method, atol * units)


def in_values(
    model: Model, bare: Model, ts: Array, ys: Array, values: Array | None
) -> tuple[Float[Array, "times species"], Float[Array, "times parameters"] | None]:
    """The outputs of a run of `bare`; and the parameters at each, if they may have changed."""
    if not needs_conversion(model.network):
        return ys, values
    converter = conversion(model.network)
    during = (
        jnp.broadcast_to(bare.values, (len(ts), len(bare.values))) if values is None else values
    )
    during, ys = converter.from_amounts(during.T, ts, ys.T)
    return ys.T, during.T if values is not None or len(converter.assigned) else None
