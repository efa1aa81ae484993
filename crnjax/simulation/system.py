"""A model in the form that the solvers take."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..model.kinetics import Kinetics, kinetics
from ..model.sparse import SparseMatrix, stack, take
from ..network import Network
from ..solvers.system import AbstractSystem, PerLane, Reduced, States


class ReactionSystem(AbstractSystem):
    """The vector field of a network, on a clock that starts at `t0`.

    Counting time from zero keeps it fine enough for a fast transient at a late start.
    """

    network: Network = eqx.field(static=True)
    values: Float[Array, "parameters *lanes"]
    t0: Float[Array, "*lanes"]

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

    def restrict(self, change: States) -> Reduced:
        independent = self.kinetics.subspace.independent
        if self.kinetics.written_out:
            rows = jnp.unstack(change)
            return jnp.stack([rows[i] for i in independent])
        return take(change, independent)

    def prolong(self, change: Reduced) -> States:
        return self._apply(self.kinetics.subspace.link, change)

    def rounding(self, y: States) -> States | float:
        link = np.abs(self.kinetics.subspace.link)
        sums = link * (np.count_nonzero(link, axis=1) > 1)[:, None]
        if not sums.any():
            return 0.0
        return 16 * jnp.finfo(y.dtype).eps * self._apply(sums, jnp.abs(self.restrict(y)))

    def _apply(self, matrix: np.ndarray, x: Reduced) -> States:
        if self.kinetics.written_out:
            rows = SparseMatrix(matrix).rows(jnp.unstack(x), jnp.zeros((), x.dtype))
            return stack(rows, x.shape[1:])
        return SparseMatrix(matrix) @ x
