"""Between a model's values and the amounts that the solvers take. Lanes come last."""

from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from ..network import Network, Symbol
from ..network.amounts import in_amounts
from ..network.expression import ONE
from .formulas import Formulas, State, Values
from .kinetics import kinetics


@lru_cache(maxsize=64)
def conversion(network: Network) -> "Conversion":
    return Conversion(network)


class Conversion:
    """Get it from `conversion`, which caches.

    Attributes:
        bare: the network in amounts.
        assigned: the places of the parameters that are species there.
        kept: the places of the others.
    """

    def __init__(self, network: Network):
        self.network, (self.bare, self.scaled, values) = network, in_amounts(network)
        index = network.parameter_index
        self.assigned = np.array([index[x] for x in self.bare.species if x in index], int)
        self.kept = np.array([index[name] for name in self.bare.parameters], int)
        sizes = [Symbol(self.scaled[x]) if x in self.scaled else ONE for x in self.bare.species]
        self._sizes = Formulas(network, list(map(network.expanded, sizes)))
        self._values = Formulas(self.bare, list(map(self.bare.formula, values)))

    def sizes(self, values: Values, t: ArrayLike, y: State) -> State:
        """The amount of each species of `bare` at a value of 1."""
        return self._sizes.in_order(values, t, y)

    def to_amounts(self, values: Values, t: ArrayLike, y: State) -> tuple[Values, State]:
        state = jnp.concatenate([y, values[self.assigned]])
        state = state if len(state) else jnp.zeros((1, *y.shape[1:]), y.dtype)
        return values[self.kept], state * self.sizes(values, t, y)

    def from_amounts(self, values: Values, t: ArrayLike, amounts: State) -> tuple[Values, State]:
        state, count = self._values.in_order(values, t, amounts), len(self.network.species)
        joined = jnp.concatenate([values, state[count : count + len(self.assigned)]])
        return joined[np.argsort(np.append(self.kept, self.assigned))], state[:count]

    def field(self, values: Values, t: ArrayLike, y: State) -> State:
        """The rate of change of the values, dilution included."""
        t = jnp.asarray(t, y.dtype)
        values, amounts = self.to_amounts(values, t, y)
        speeds = jnp.ones_like(t), kinetics(self.bare).field(values, t, amounts)
        return jax.jvp(lambda *x: self.from_amounts(values, *x)[1], (t, amounts), speeds)[1]
