"""Error control for derivatives."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..kernels.rows import sum_rows
from .step import Step
from .system import PerLane, States


class Variables(NamedTuple):
    """What a step carries forward and is differentiated in; or a change of that, or a cotangent."""

    y: States
    differences: Float[Array, "5 rank lanes"] | None  # of a multistep method


class Probe(eqx.Module):
    """Asks a solver to keep derivatives accurate, as well as the solution.

    A solution that rests at a steady state, or at zero, has no error to limit the step, while
    its derivatives go through a whole transient. So the solver also carries one small
    perturbation of all components, and counts its error too.

    Args:
        scale: the typical size of each component.
        floor: `atol / rtol` of the step controller, for each component.
    """

    scale: Float[Array, " size"]
    floor: Float[Array, " size"]

    def start(self) -> Float[Array, " size"]:
        # No two weights are alike, so that no symmetry of the system hides a mode.
        weights = 1 + jnp.cos(jnp.arange(len(self.scale), dtype=self.scale.dtype) * 2.4) / 2
        return jax.lax.stop_gradient(weights * self.scale)

    def follow(
        self, step_from: Callable[[Variables], Step], start: Variables, perturbation: Variables
    ) -> tuple[Step, States, PerLane, Variables]:
        """The step; and the perturbation's error, its stiffness, and its next value."""
        step, tangent = jax.jvp(step_from, (start,), (perturbation,))
        unit = self.scale + jnp.abs(step.y1)
        size, error = (jnp.sqrt(sum_rows((x / unit) ** 2)) for x in (tangent.y1, tangent.error))
        # It may err ten times more than the solution, down to a thousandth of its start.
        error = (error / (10 * (size + 1e-3)))[None] * (self.floor + jnp.abs(step.y1))
        following = jax.tree.map(
            lambda x: x / jnp.broadcast_to(jnp.maximum(size, 1), x.shape), variables_after(tangent)
        )
        return step, error, tangent.stiffness(unit), following


def variables_after(step: Step) -> Variables:
    return Variables(step.y1, None if step.history is None else step.history.differences)
