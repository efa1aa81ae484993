"""What a solver needs to know of a differential equation."""

import abc
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from ..kernels.lanes import map_lanes
from .linear import AbstractAlgebra, Dense, Entries

PerLane = Float[Array, " lanes"]
States = Float[Array, "size lanes"]
Reduced = Float[Array, "rank lanes"]


class AbstractSystem(eqx.Module):
    """A vector field whose methods work on many lanes at once, its own leaves included.

    A field with linear invariants moves within a subspace. Implicit methods solve their linear
    systems in its coordinates, which `reduced_field` and `prolong` define, because the full
    matrix becomes singular as the step grows.
    """

    @abc.abstractmethod
    def field(self, t: PerLane, y: States) -> States: ...

    @property
    def autonomous(self) -> bool:
        return False

    def rank(self, size: int) -> int:
        return size

    def cost(self, size: int) -> int:
        """Roughly how many operations one evaluation of the field takes."""
        return 10 * size

    def reduced_field(self, t: PerLane, y: States) -> Reduced:
        return self.field(t, y)

    def prolong(self, change: Reduced) -> States:
        return change

    def restrict(self, change: States) -> Reduced:
        """The inverse of `prolong`."""
        return change

    def overshoot(self, t: PerLane, h: PerLane, y0: States, y1: States) -> States | None:
        """How far a step went past a bound that the true solution cannot cross, if there is one."""
        return None

    def algebra(self, size: int, lanes: int | None = None) -> AbstractAlgebra:
        """The best for that many lanes, if it is given."""
        return Dense(self.rank(size))

    def jacobian_cost(self, size: int) -> int:
        return self.rank(size) * self.cost(size)

    def jacobian_diagonal(self, t: PerLane, y: States) -> Reduced:
        return jnp.diagonal(self.jacobian(t, y)).T

    def jacobian(self, t: PerLane, y: States, lanes: int | None = None) -> Entries:
        """The Jacobian within the subspace, laid out for `algebra(size, lanes)`."""

        def column(unit: Float[Array, " rank"]) -> Reduced:
            direction = jnp.broadcast_to(self.prolong(unit[:, None]), y.shape)
            return jax.jvp(lambda y: self.reduced_field(t, y), (y,), (direction,))[1]

        return jax.vmap(column)(jnp.eye(self.rank(len(y)), dtype=y.dtype))

    def __call__(self, t: Any, y: PyTree, args: Any) -> PyTree:
        """The field of a single run, for `diffrax.ODETerm`."""
        one_lane = jax.tree.map(lambda x: x[..., None], (self, jnp.asarray(t), flatten(y)))
        return unflatten(type(self).field(*one_lane)[:, 0], y)


class TermSystem(AbstractSystem):
    """Any diffrax term of an ODE."""

    term: diffrax.AbstractTerm
    args: PyTree
    like: PyTree

    def field(self, t: PerLane, y: States) -> States:
        def member(self: TermSystem, t: Array, y: Array) -> Array:
            unit = self.term.contr(jnp.zeros_like(t), jnp.ones_like(t))
            return flatten(self.term.vf_prod(t, unflatten(y, self.like), self.args, unit))

        return map_lanes(member, self, t, y)


def without_gradient(tree: PyTree) -> PyTree:
    """`stop_gradient`, for a tree that may hold functions too."""
    return jax.tree.map(lambda x: jax.lax.stop_gradient(x) if eqx.is_array(x) else x, tree)


def flatten(y: PyTree, lanes: tuple[int, ...] = ()) -> Array:
    """The leaves of a state as the rows of one array."""
    return jnp.concatenate([jnp.reshape(leaf, (-1, *lanes)) for leaf in jax.tree.leaves(y)])


def unflatten(rows: Array, like: PyTree, lanes: tuple[int, ...] = ()) -> PyTree:
    """The inverse of `flatten`; `like` has the lanes too."""
    start = 0

    def leaf(template: Array) -> Array:
        nonlocal start
        stop = start + jnp.size(template) // (lanes[0] if lanes else 1)
        piece, start = rows[start:stop], stop
        return piece.reshape(jnp.shape(template))

    return jax.tree.map(leaf, like)
