"""A model in the form that the solvers take."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..model.kinetics import Kinetics, kinetics
from ..network import Network
from ..solvers.system import AbstractSystem, PerLane, Reduced, States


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
        return 2 * self.kinetics.terms

    def reduced_field(self, t: PerLane, y: States) -> Reduced:
        return self.kinetics.reduced_field(self.values, self.t0 + t, y)

    def overshoot(self, t1: PerLane, y0: States, y1: States) -> States | None:
        """How far species fell below zero, although nothing would consume them at zero.

        A saturated law such as V S / (K + S) is nearly constant on both sides of S = 0, so a
        long step can pass through zero without any error estimate noticing.
        """
        if self.atol is None or not self.network.has_self_limiting_law:
            return None
        # An accepted error can leave a species just below zero, and it must not go on from there.
        crossed = (y0 > -10 * self.atol) & (y1 < jnp.minimum(y0, 0))
        excess = -y1 - jnp.where(y0 < 0, 5 * self.atol, 0)

        def depth() -> States:
            drained = self.field(t1, jnp.where(crossed, 0, y1)) < 0
            return jnp.where(crossed & ~drained, excess, 0)

        return jax.lax.cond(crossed.any(), depth, lambda: jnp.zeros_like(y1))

    def prolong(self, change: Reduced) -> States:
        return self.kinetics.prolong(change)
