"""A network compiled to JAX functions of its parameter values and its state.

Every function here takes `values` of shape (parameters, *lanes) and `y` of shape
(species, *lanes), so that a batch of runs can lie along the last axis, where it vectorises.
"""

import operator
from functools import cached_property, lru_cache, reduce

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..network import Network, Reaction, Symbol
from ..structure.stoichiometry import (
    StoichiometricSubspace,
    channels,
    graded_coordinates,
    stoichiometric_matrix,
    stoichiometric_subspace,
)
from .rate_laws import Scope, evaluate
from .sparse import SparseMatrix, stack, take

# Past this many terms, writing the field out costs more to compile than it saves.
MAX_WRITTEN_TERMS = 200

Values = Float[Array, "parameters *lanes"]
State = Float[Array, "species *lanes"]
Reduced = Float[Array, "rank *lanes"]


@lru_cache(maxsize=64)
def kinetics(network: Network) -> "Kinetics":
    return Kinetics(network)


class Kinetics:
    """The fluxes and the vector field of one network. Get it from `kinetics`, which caches."""

    def __init__(self, network: Network):
        self.network = network
        self._stoichiometry = stoichiometric_matrix(network)
        self._changes, self._net = map(SparseMatrix, channels(network))
        factors = sum(len(reaction.reactants) for reaction in network.reactions)
        self.terms = len(network.species) + factors + self._stoichiometry.nnz
        self.written_out = self.terms <= MAX_WRITTEN_TERMS

    @cached_property
    def subspace(self) -> StoichiometricSubspace:
        return stoichiometric_subspace(self.network)

    @cached_property
    def _graded(self) -> tuple[SparseMatrix, SparseMatrix]:
        basis, coordinates = graded_coordinates(self.network, self.subspace)
        return SparseMatrix(basis), SparseMatrix(coordinates)

    def field(self, values: Values, t: ArrayLike, y: State) -> State:
        """dy/dt."""
        return self._combine_channels(self._changes, values, t, y)

    def reduced_field(self, values: Values, t: ArrayLike, y: State) -> Reduced:
        """dy/dt, in coordinates of the stoichiometric subspace."""
        return self._combine_channels(self._graded[1], values, t, y)

    def prolong(self, change: Reduced) -> State:
        """From those coordinates to the change of each species."""
        basis, zero = self._graded[0], jnp.zeros((), change.dtype)
        if not self.written_out:
            return basis @ change
        return stack(basis.rows(jnp.unstack(change), zero), change.shape[1:])

    def _combine_channels(
        self, matrix: SparseMatrix, values: Values, t: ArrayLike, y: State
    ) -> Array:
        if not self.written_out:
            return matrix @ (self._net @ self.fluxes(values, t, y))
        zero = jnp.zeros((), y.dtype)
        fluxes = self._written_fluxes(self.network.reactions, values, t, y)
        return stack(matrix.rows(self._net.rows(fluxes, zero), zero), y.shape[1:])

    def turnover(self, values: Values, t: ArrayLike, y: State) -> State:
        """Production plus consumption: the size against which dy/dt is small or not."""
        return SparseMatrix(abs(self._stoichiometry)) @ jnp.abs(self.fluxes(values, t, y))

    def fluxes(self, values: Values, t: ArrayLike, y: State) -> Float[Array, "reactions *lanes"]:
        """The rate of every reaction."""
        tables, lanes = self._tables, y.shape[1:]
        powers = [take(y, species) ** order for order, species in tables.powers.items()]
        factors = jnp.concatenate([jnp.ones((1, *lanes), y.dtype), y, *powers])
        fluxes = take(values, tables.constants)
        for column in tables.factors.T:
            fluxes = fluxes * take(factors, column)
        fluxes = jnp.broadcast_to(fluxes, (len(fluxes), *lanes))
        if not tables.others:
            return fluxes
        others = stack(self._written_fluxes(tables.others, values, t, y), lanes)
        return take(jnp.concatenate([fluxes, others]), tables.order)

    def _written_fluxes(
        self, reactions: tuple[Reaction, ...], values: Values, t: ArrayLike, y: State
    ) -> list[Array]:
        species, parameters = self.network.species_index, self.network.parameter_index

        # The reverse derivative of unstacking is one stack; that of indexing pads every row.
        state, numbers = (jnp.unstack(x) if self.written_out and len(x) else x for x in (y, values))

        def lookup(name: str) -> Array:
            return state[species[name]] if name in species else numbers[parameters[name]]

        scope = Scope(lookup, species.__contains__, jnp.asarray(t, y.dtype))

        def flux(reaction: Reaction) -> Array:
            orders = reaction.reactants if reaction.mass_action else ()
            powers = (lookup(name) if n == 1 else lookup(name) ** n for name, n in orders)
            return reduce(operator.mul, powers, evaluate(reaction.rate, scope))

        return [flux(reaction) for reaction in reactions]

    @cached_property
    def _tables(self) -> "_FluxTables":
        return _FluxTables(self.network)


class _FluxTables:
    """Index tables for the reactions whose flux is one parameter times a monomial."""

    def __init__(self, network: Network):
        constants, monomials, others, is_other = [], [], [], []
        for reaction in network.reactions:
            if reaction.mass_action and isinstance(reaction.rate, Symbol):
                constants.append(network.parameter_index[reaction.rate.name])
                monomials.append([(n, network.species_index[s]) for s, n in reaction.reactants])
            else:
                others.append(reaction)
            is_other.append(bool(others) and others[-1] is reaction)
        self.constants = np.array(constants, dtype=np.int32)
        self.others = tuple(others)
        self.order = np.argsort(np.argsort(is_other, kind="stable"))

        # The rows of the factors are: a 1 for padding, the species, and their higher powers.
        higher = sorted({pair for monomial in monomials for pair in monomial if pair[0] > 1})
        first_powers = [(1, species) for species in range(len(network.species))]
        row_of = {pair: row for row, pair in enumerate(first_powers + higher, start=1)}
        self.powers = {
            order: np.array([species for n, species in higher if n == order])
            for order in sorted({n for n, _ in higher})
        }
        self.factors = np.zeros((len(monomials), max(map(len, monomials), default=0)), np.int32)
        for row, monomial in zip(self.factors, monomials, strict=True):
            row[: len(monomial)] = [row_of[pair] for pair in monomial]
