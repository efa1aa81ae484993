"""A network compiled to JAX functions of its parameter values and its state.

Every function here takes `values` of shape (parameters, *lanes) and `y` of shape
(species, *lanes), so that a batch of runs can lie along the last axis, where it vectorises.
"""

import operator
from functools import cached_property, lru_cache, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from scipy import sparse

from ..kernels.sparse import SparseMatrix, stack
from ..network import Network, Operation, Reaction
from ..network.expression import nodes
from ..structure.stoichiometry import (
    StoichiometricSubspace,
    channels,
    graded_coordinates,
    stoichiometric_matrix,
    stoichiometric_subspace,
)
from .formulas import Formulas, State, Values
from .rate_laws import Scope, evaluator, scope_of

# Past these sizes, writing the field out costs more to compile than it saves.
MAX_WRITTEN_TERMS, MAX_WRITTEN_SPECIES = 1500, 72

Reduced = Float[Array, "rank *lanes"]


@lru_cache(maxsize=64)
def kinetics(network: Network) -> "Kinetics":
    return Kinetics(network)


class Kinetics:
    """The fluxes and the vector field of one network. Get it from `kinetics`, which caches."""

    def __init__(self, network: Network):
        assert network.is_bare, "compartments and rules would be left out"
        self.network = network
        self._stoichiometry = stoichiometric_matrix(network)
        self._changes, self._net = map(SparseMatrix, channels(network))
        factors = sum(len(reaction.reactants) for reaction in network.reactions)
        self.terms = len(network.species) + factors + self._stoichiometry.nnz
        in_laws = len(network.laws) + sum(
            len(x.operands) - 1 for x in nodes(*network.laws.values()) if isinstance(x, Operation)
        )
        self.written_out = (
            self.terms + in_laws <= MAX_WRITTEN_TERMS
            and len(network.species) <= MAX_WRITTEN_SPECIES
        )

    @cached_property
    def stoichiometry(self) -> SparseMatrix:
        return SparseMatrix(self._stoichiometry)

    @cached_property
    def subspace(self) -> StoichiometricSubspace:
        return stoichiometric_subspace(self.network)

    @cached_property
    def _graded(self) -> tuple[SparseMatrix, ...]:
        return tuple(map(SparseMatrix, graded_coordinates(self.network, self.subspace)))

    @cached_property
    def _formulas(self) -> Formulas:
        reactions, laws = self.network.reactions, self.network.laws
        monomials = [each.reactants if each.mass_action else () for each in reactions]
        return Formulas(self.network, [laws[each.rate] for each in reactions], monomials)

    @cached_property
    def _net_of_formulas(self) -> SparseMatrix:
        return SparseMatrix(self._net.matrix[:, self._formulas.order])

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

    def restrict(self, change: State) -> Reduced:
        return self._graded[2] @ change

    def _combine_channels(
        self, matrix: SparseMatrix, values: Values, t: ArrayLike, y: State
    ) -> Array:
        if not self.written_out:
            return matrix @ (self._net_of_formulas @ self._formulas(values, t, y))
        zero = jnp.zeros((), y.dtype)
        fluxes = self.written_fluxes(values, t, y)
        return stack(matrix.rows(self._net.rows(fluxes, zero), zero), y.shape[1:])

    @property
    def jacobian_pattern(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns in which the Jacobian of the reduced field can be nonzero."""
        return self._jacobian_assembly[0]

    def jacobian(self, values: Values, t: ArrayLike, y: State, dense: bool) -> Array:
        """Its entries, from the derivatives of the rate laws; or if `dense`, its columns."""
        partials, rank = self._formulas.partials(values, t, y), len(self.subspace.independent)
        if dense:
            return (self._dense_assembly @ partials).reshape(rank, rank, *y.shape[1:])
        return self._jacobian_assembly[1] @ partials

    def jacobian_diagonal(self, values: Values, t: ArrayLike, y: State) -> Reduced:
        return self._diagonal_assembly @ self._formulas.partials(values, t, y)

    @cached_property
    def _dense_assembly(self) -> SparseMatrix:
        (rows, columns), rank = self.jacobian_pattern, len(self.subspace.independent)
        return self._rearranged(rank**2, columns * rank + rows, np.arange(len(rows)))

    @cached_property
    def _diagonal_assembly(self) -> SparseMatrix:
        rows, columns = self.jacobian_pattern
        entries = np.flatnonzero(rows == columns)
        return self._rearranged(len(self.subspace.independent), rows[entries], entries)

    def _rearranged(self, size: int, places: np.ndarray, entries: np.ndarray) -> SparseMatrix:
        shape = size, len(self.jacobian_pattern[0])
        selection = sparse.csr_array((np.ones(len(entries)), (places, entries)), shape)
        return SparseMatrix(selection @ self._jacobian_assembly[1].matrix)

    @cached_property
    def _jacobian_assembly(self) -> tuple[tuple[np.ndarray, np.ndarray], SparseMatrix]:
        basis, coordinates, _ = (each.matrix for each in self._graded)
        fluxes, sums = self._formulas.partial_layout
        # Each partial derivative adds the outer product of its effect and its cause.
        effects = sparse.coo_array(
            sparse.csc_array(coordinates @ self._net_of_formulas.matrix)[:, fluxes].T
        )
        products = sparse.coo_array((sums @ basis)[effects.row])
        rank = len(self.subspace.independent)
        places = effects.col[products.row].astype(int) * rank + products.col
        places, entries = np.unique(places, return_inverse=True)
        weights = effects.data[products.row] * products.data
        shape = len(places), len(fluxes)
        assembly = sparse.csr_array((weights, (entries, effects.row[products.row])), shape)
        return np.divmod(places, rank), SparseMatrix(assembly)

    def restricted_jacobian(self, values: Values, y: State) -> Float[Array, "rank rank"]:
        """Of the independent species' rates, within the conservation class; for one lane."""
        independent, link = self.subspace
        _, linear = jax.linearize(lambda y: self.field(values, jnp.zeros((), y.dtype), y), y)
        return jax.vmap(linear, 1, 1)(link.toarray().astype(y.dtype))[independent]

    def turnover(self, values: Values, t: ArrayLike, y: State) -> State:
        """Production plus consumption: the size against which dy/dt is small or not."""
        return SparseMatrix(abs(self._stoichiometry)) @ jnp.abs(self.fluxes(values, t, y))

    def fluxes(self, values: Values, t: ArrayLike, y: State) -> Float[Array, "reactions *lanes"]:
        """The rate of every reaction."""
        return self._formulas.in_order(values, t, y)

    def scope(self, values: Values, t: ArrayLike, y: State) -> Scope:
        # The reverse derivative of unstacking is one stack; that of indexing pads every row.
        numbers = jnp.unstack(values) if len(values) and not self.network.has_code else values
        return scope_of(self.network, numbers, jnp.asarray(t, y.dtype), jnp.unstack(y))

    def written_fluxes(self, values: Values, t: ArrayLike, y: State) -> list[Array]:
        """The fluxes one by one, which the compiler can fuse with their uses."""
        scope = self.scope(values, t, y)
        lookup, evaluate = scope.lookup, evaluator(scope)

        def flux(reaction: Reaction) -> Array:
            orders = reaction.reactants if reaction.mass_action else ()
            powers = (lookup(name) if n == 1 else lookup(name) ** n for name, n in orders)
            return reduce(operator.mul, powers, evaluate(self.network.laws[reaction.rate]))

        return list(map(flux, self.network.reactions))
