"""A model in the form that the solvers take."""

from functools import lru_cache

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..kernels.hardware import on_cpu
from ..kernels.schedule import TERM_COST
from ..model.kinetics import Kinetics, kinetics
from ..network import Network
from ..solvers.linear import MAX_INVERTED, AbstractAlgebra, Dense, Entries
from ..solvers.sparse_lu import Sparse
from ..solvers.system import AbstractSystem, PerLane, Reduced, States

MAX_TINY_RANK = 10


class ReactionSystem(AbstractSystem):
    """The vector field of a network, on a clock that starts at `t0`.

    Counting time from zero keeps it fine enough for a fast transient at a late start.
    """

    network: Network = eqx.field(static=True)
    values: Float[Array, "parameters *lanes"]
    t0: Float[Array, "*lanes"]
    atol: Float[Array, "species *lanes"] | None = None

    @property
    def kinetics(self) -> Kinetics:
        return kinetics(self.network)

    @property
    def autonomous(self) -> bool:
        return self.network.autonomous

    def field(self, t: PerLane, y: States) -> States:
        return self.kinetics.field(self.values, self.t0 + t, y)

    def rank(self, size: int) -> int:
        return len(self.kinetics.subspace.independent)

    def cost(self, size: int) -> int:
        return self.kinetics.terms * (2 if self.kinetics.written_out else TERM_COST)

    def reduced_field(self, t: PerLane, y: States) -> Reduced:
        return self.kinetics.reduced_field(self.values, self.t0 + t, y)

    def overshoot(self, t: PerLane, h: PerLane, y0: States, y1: States) -> States | None:
        """How far species fell below zero, although too little would consume them at zero.

        A saturated law such as V S / (K + S) is nearly constant on both sides of S = 0, so a
        long step can pass through zero without any error estimate noticing.
        """
        if self.atol is None or not self.network.has_self_limiting_law:
            return None
        # An accepted error can leave a species just below zero, and it must not go on from there.
        fall, excess = y1 - jnp.minimum(y0, 0), -y1 - jnp.where(y0 < 0, 5 * self.atol, 0)
        crossed = (y0 > -10 * self.atol) & (fall < 0)
        deep, fixed = crossed & (excess > self.atol), jax.lax.stop_gradient(self)

        def excuse(state: tuple[Array, Array]) -> tuple[Array, Array]:
            # One that is rightly negative can in turn drain those that it feeds.
            suspects = state[0]
            drain = h[None] * fixed.field(t + h, jnp.where(suspects, 0, y1))
            excused = suspects & (drain < 0.01 * fall)
            return suspects & ~excused, excused.any()

        suspects, _ = jax.lax.while_loop(lambda state: state[1], excuse, (deep, deep.any()))
        return jnp.where(suspects | (crossed & ~deep), jnp.maximum(excess, 0), 0)

    def prolong(self, change: Reduced) -> States:
        return self.kinetics.prolong(change)

    def restrict(self, change: States) -> Reduced:
        return self.kinetics.restrict(change)

    @property
    def is_tiny(self) -> bool:
        """Whether differentiating the field in every direction beats tables for the Jacobian."""
        return self.kinetics.written_out and self.rank(0) <= MAX_TINY_RANK

    def algebra(self, size: int, lanes: int | None = None) -> AbstractAlgebra:
        # An accelerator would launch a kernel for each row of a table. In a single lane, only
        # a dense matrix gives the processor vectors to work on.
        small = self.is_tiny or (lanes == 1 and self.rank(size) <= MAX_INVERTED)
        if small or not on_cpu():
            return Dense(self.rank(size))
        return _sparse_algebra(self.network)

    def jacobian_cost(self, size: int) -> int:
        return super().jacobian_cost(size) if self.is_tiny else 2 * TERM_COST * self.kinetics.terms

    def jacobian(self, t: PerLane, y: States, lanes: int | None = None) -> Entries:
        if self.is_tiny:
            return super().jacobian(t, y)
        dense = isinstance(self.algebra(len(y), lanes), Dense)
        return self.kinetics.jacobian(self.values, self.t0 + t, y, dense)

    def jacobian_diagonal(self, t: PerLane, y: States) -> Reduced:
        return self.kinetics.jacobian_diagonal(self.values, self.t0 + t, y)


@lru_cache(maxsize=64)
def _sparse_algebra(network: Network) -> Sparse:
    compiled = kinetics(network)
    return Sparse(len(compiled.subspace.independent), *compiled.jacobian_pattern)
