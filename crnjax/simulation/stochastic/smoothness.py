"""Whether a derivative along Langevin paths would be biased, because something jumps."""

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr

from ...network import Network
from ...network.expression import is_jump, names, nodes
from .method import varying

_JUMPY = (
    "lt", "le", "gt", "ge", "eq", "ne", "floor", "ceil", "round", "sign", "argmax", "argmin", "rem",
)  # fmt: skip


def law_jumps(network: Network) -> bool:
    """Whether a rate law compares or rounds a species that varies."""
    jumps = filter(is_jump, nodes(*network.laws.values()))
    return not varying(network).isdisjoint(name for node in jumps for name in names(node))


def function_jumps(jaxpr: Jaxpr) -> bool:
    """Whether a function compares or rounds real numbers, outside those with own derivatives."""
    for equation in jaxpr.eqns:
        name, inner = equation.primitive.name, equation.params.get("jaxpr")
        real = any(
            jnp.issubdtype(getattr(x.aval, "dtype", int), jnp.floating) for x in equation.invars
        )
        to_integer = (
            name == "convert_element_type" and np.dtype(equation.params["new_dtype"]).kind in "biu"
        )
        if real and (name in _JUMPY or to_integer):
            return True
        if inner and function_jumps(getattr(inner, "jaxpr", inner)):
            return True
    return False
