"""Descent from many starts by an optimiser of optax, with reverse derivatives."""

from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..simulation import ensemble
from .least_squares import Points
from .objective import Objective
from .prediction import Predictor

if TYPE_CHECKING:
    from optax import GradientTransformation


class _Descent(eqx.Module):
    predictor: Predictor
    knee: Float[Array, " unknowns"]
    box: tuple[Array, Array]
    places: Array
    fixed: Array
    # These have a cell for every prediction, with no weight where nothing was measured.
    target: Array
    weight: Array
    relative: Array
    log_knee: Array
    optimizer: Any = eqx.field(static=True)

    def loss(self, point: Array) -> Array:
        """The logarithm of the sum of squares, whose gradient does not depend on units."""
        values = (self.knee * jnp.sinh(point))[self.places]
        predictions = self.predictor(jnp.where(self.places < 0, self.fixed, values))[0]
        predictions = jnp.where(self.predictor.measured, predictions, 0)
        logarithms = jnp.arcsinh(predictions / (2 * self.log_knee)) + jnp.log(self.log_knee)
        residuals = (jnp.where(self.relative, logarithms, predictions) - self.target) * self.weight
        return jnp.log(jnp.sum(residuals**2) + jnp.finfo(point.dtype).eps)


def descend(
    objective: Objective, starts: Points, optimizer: "GradientTransformation", steps: int
) -> Points:
    """The best point that each start passes."""
    problem, data = objective.problem, objective.problem.data
    dtype, coordinates = problem.model.y0.dtype, objective.coordinates

    def cells(column: np.ndarray) -> Any:
        table = np.zeros(problem.predictor.measured.shape, column.dtype)
        table[problem.cells] = column
        return table

    def cast(x: Any) -> Any:
        return np.asarray(x, dtype)

    descent = _Descent(
        predictor=problem.predictor,
        knee=cast(coordinates.knee),
        box=jax.tree.map(cast, coordinates.box),
        places=jax.device_put(problem.places),
        fixed=cast(problem.fixed),
        target=cast(cells(data.target)),
        weight=cast(cells(1 / data.noise)),
        relative=cells(data.relative),
        log_knee=cast(problem.log_knee),
        optimizer=optimizer,
    )
    ends = ensemble(_descend, cast(starts), args=(descent, np.asarray(steps)), progress=False)
    return np.clip(np.asarray(ends, float), *coordinates.box)


def _descend(start: Array, descent: _Descent, steps: Array) -> Array:
    import optax

    optimizer = optax.with_extra_args_support(descent.optimizer)

    # The optimiser sees the distance from the start, so weight decay has a meaning.
    def loss(shift: Array) -> Array:
        return descent.loss(start + shift)

    def advance(_: Array, carry: tuple) -> tuple:
        shift, state, best, least = carry
        value, gradient = jax.value_and_grad(loss)(shift)
        usable = jnp.isfinite(value) & jnp.isfinite(gradient).all()
        best, least = (
            jnp.where(usable & (value < least), new, old)
            for new, old in ((shift, best), (value, least))
        )
        change, following = optimizer.update(
            gradient, state, shift, value=value, grad=gradient, value_fn=loss
        )
        moved = jnp.clip(start + shift + change, *descent.box) - start  # pyright: ignore[reportOperatorIssue]
        # A step to where the simulation fails is halved, and leaves no trace in the optimiser.
        state = jax.tree.map(lambda new, old: jnp.where(usable, new, old), following, state)
        return jnp.where(usable, moved, (shift + best) / 2), state, best, least

    zero = jnp.zeros_like(start)
    carry = zero, optimizer.init(zero), zero, jnp.asarray(jnp.inf, start.dtype)
    return start + jax.lax.fori_loop(0, steps + 1, advance, carry)[2]
