"""The coordinates in which a cell is trained.

A point stands for a cell and a gain: the logit that it gives an input is gain·(w·x − T). That is
linear in the point, so cross-entropy has no false minima. The axes are chosen so that a unit step
along any of them changes the logits of the training inputs by about 1, whatever their units.
"""

import equinox as eqx
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from .cell import GenePerceptron
from .noise import standard_deviation

Point = Float[Array, " axes"]

TRAINABLE = ("both", "weights", "threshold")
_LEAST_GAIN = 1e-6


class Coordinates(eqx.Module):
    original: GenePerceptron
    start: Point
    # Each column is a change of gain·(w, T). If one of the two is held, the last axis alone
    # changes the gain, which must stay positive.
    axes: Float[Array, "inputs+1 axes"]
    mean_logit: Point
    last_axis_gain: Float[Array, ""]
    train: str = eqx.field(static=True)

    def __init__(self, cell: GenePerceptron, inputs: Array, variance: Array, train: str):
        count, size = inputs.shape
        identity, numbers = jnp.eye(size + 1), jnp.append(cell.weights, cell.threshold)
        if train == "both":
            directions, start = identity, numbers
        else:
            free = identity[:, :-1] if train == "weights" else identity[:, -1:]
            held = numbers - free @ (numbers @ free)
            directions, start = jnp.column_stack([free, held]), jnp.append(numbers @ free, 1)

        features = jnp.column_stack([inputs, -jnp.ones(count)]) @ directions
        # A little more than the noise, in case a column is constant or repeats another.
        ridge = 1e-6 * features.var(0) + 1e-14 * (features**2).mean(0)
        rows = [
            features / jnp.sqrt(count),
            standard_deviation(variance) * directions[:-1],
            jnp.diag(jnp.sqrt(jnp.where(ridge > 0, ridge, 1))),
        ]
        triangle = jnp.linalg.qr(jnp.vstack(rows))[1]
        triangle *= jnp.sign(jnp.diag(triangle))[:, None]
        inverse = solve_triangular(triangle, jnp.eye(len(triangle)))

        self.original, self.train = cell, train
        self.start = triangle @ start / _length(triangle @ start)
        self.axes, self.last_axis_gain = directions @ inverse, inverse[-1, -1]
        self.mean_logit = features.mean(0) @ inverse

    def cell_and_gain(self, point: Point) -> tuple[GenePerceptron, Array]:
        numbers, cell = self.axes @ point, self.original
        if self.train == "both":  # only w/T matters, so the weights keep their length
            gain = _length(numbers[:-1]) / _length(cell.weights)
        else:
            gain = self.last_axis_gain * jnp.maximum(point[-1], _LEAST_GAIN / 2)
        return cell.replace(
            weights=None if self.train == "threshold" else numbers[:-1] / gain,
            threshold=None if self.train == "weights" else numbers[-1] / gain,
        ), gain

    def spread(self, point: Point) -> Array:
        """The standard deviation of the logits of the noisy training inputs."""
        return jnp.sqrt(jnp.maximum(point @ point - (self.mean_logit @ point) ** 2, 1e-12))

    def allowed(self, point: Point) -> Point:
        """The nearest point that stands for a cell."""
        return point if self.train == "both" else point.at[-1].max(_LEAST_GAIN)


def _length(vector: Array) -> Array:
    """The Euclidean norm, but 1 for a zero vector, so that it can divide."""
    square = vector @ vector
    return jnp.sqrt(jnp.where(square == 0, 1, square))
