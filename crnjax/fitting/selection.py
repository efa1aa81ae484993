"""Some of a model's numbers, chosen by name, for a training loop of one's own."""

import math
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..errors import InputError
from ..model import Model
from ..model.arrays import is_traced
from ..simulation.simulate import model_and_method
from .arguments import checked_bounds, chosen_names, require_ordered, subset

Parameters = dict[str, Float[Array, ""]]


class Builder(eqx.Module):
    """Turns the parameters of `select` into a model. It may be an argument of `jax.jit`."""

    model: Model
    lower: Float[Array, " names"]
    upper: Float[Array, " names"]
    names: tuple[str, ...] = eqx.field(static=True)

    def __call__(self, parameters: Parameters) -> Model:
        return self.model.replace(self.values(parameters))

    def values(self, parameters: Parameters) -> Parameters:
        """The parameters in the model's own units."""
        if not isinstance(parameters, Mapping) or set(parameters) != set(self.names):
            raise InputError(f"expected a dict with the names {self.names}, got {parameters!r:.60}")
        point = jnp.stack([parameters[name] for name in self.names])
        below, above = jnp.isfinite(self.lower), jnp.isfinite(self.upper)
        # The forms that are not used must stay finite, or they would spoil gradients.
        lower, upper = jnp.where(below, self.lower, 0), jnp.where(above, self.upper, 0)
        gap = jnp.exp(jnp.where(below ^ above, point, 0))
        between = lower + (upper - lower) * jax.nn.sigmoid(point)
        values = jnp.select(
            [below & above, below, above], [between, lower + gap, upper - gap], point
        )
        return dict(zip(self.names, values, strict=True))


def select(
    model: Model, names: Any, *, log: Any = True, bounds: Any = None
) -> tuple[Parameters, Builder]:
    """Parameters for optax, and a function that puts them into the model.

    Nothing else in the model is among the parameters, so not even weight decay can move it.

    Args:
        names: parameters, species for their initial values, or patterns such as `k*`.
        log: whether they are logarithms, which keeps the values positive; or the names that are.
        bounds: `{name: (lower, upper)}`. That parameter is then the logit of the value's place
            between them; or, if one is None, the logarithm of its distance from the other.

    Example:
        >>> parameters, build = crn.fitting.select(crn.parse("A -> [k]; k = 1; A = 2"), ["k"])
        >>> print(parameters["k"], build({"k": jnp.log(3.0)})["k"].round(6))
        0.0 3.0
    """
    model = model_and_method(model, None)[0]
    if is_traced(model):
        raise InputError("call select outside jit, vmap and grad; what it returns works under them")
    names = chosen_names("names", names, model)
    if not names:
        raise InputError("select needs at least one name")
    logarithmic, bounds = subset("log", log, names), checked_bounds(bounds, names)
    parameters, limits, dtype = {}, [], model.y0.dtype
    for name in names:
        lower, upper = bounds.get(name, (None, math.inf))
        if lower is None:
            lower = 0.0 if name in logarithmic else -math.inf
        require_ordered(name, lower, upper)
        limits.append((lower, upper))
        point = _unbounded(name, float(model[name]), lower, upper)
        parameters[name] = jnp.asarray(point, dtype)
    lower, upper = map(jnp.asarray, np.array(limits, dtype).T)
    return parameters, Builder(model, lower, upper, tuple(names))


def _unbounded(name: str, value: float, lower: float, upper: float) -> float:
    if not lower < value < upper:
        raise InputError(
            f"{name} is {value:g}, but must start strictly between {lower:g} and {upper:g}; "
            "give it another value, other bounds, or log=False"
        )
    match math.isfinite(lower), math.isfinite(upper):
        case True, True:
            return math.log((value - lower) / (upper - value))
        case True, False:
            return math.log(value - lower)
        case False, True:
            return math.log(upper - value)
    return value
