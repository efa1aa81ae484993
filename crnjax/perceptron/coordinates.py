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
    last_axis_gain: Float[Array, ""]
    # The logit of each example is multiplied by this, so that a few far ones do not set the scale.
    shrinkage: Float[Array, " examples"]
    mean_logit: Point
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

        typical, self.shrinkage = _spread_and_shrinkage(inputs, variance)
        extended = self.shrinkage[:, None] * jnp.column_stack([inputs, -jnp.ones(count)])
        features = extended @ directions
        # A little more than the noise, in case a column is constant or repeats another.
        blur = standard_deviation(variance * (self.shrinkage**2).mean() + 1e-4 * typical**2)
        # A threshold that is held at zero, or weights that are, give an axis that changes nothing.
        unused = (features == 0).all(0) & (directions[:-1] == 0).all(0)
        rows = [features / jnp.sqrt(count), blur[:, None] * directions[:-1], jnp.diag(unused)]
        triangle = jnp.linalg.qr(jnp.vstack(rows))[1]
        triangle *= jnp.sign(jnp.diag(triangle))[:, None]
        inverse = solve_triangular(triangle, jnp.eye(len(triangle)))

        self.original, self.train = cell, train
        self.start = triangle @ start / _length(triangle @ start)
        self.axes, self.last_axis_gain = directions @ inverse, inverse[-1, -1]
        self.mean_logit = features.mean(0) @ inverse

    def cell_and_gain(self, point: Point) -> tuple[GenePerceptron, Array]:
        """The cell, scaled so that w·x − T is of order 1. Scaling changes no answer."""
        gain = _length(point)
        numbers = self.axes @ point / gain
        return self.original.replace(weights=numbers[:-1], threshold=numbers[-1]), gain

    def final_cell(self, point: Point) -> GenePerceptron:
        """The cell, scaled to keep what is held, or else the length of the weights."""
        numbers = self.axes @ point
        if self.train == "both":
            numbers *= _length(self.original.weights) / _length(numbers[:-1])
        else:
            numbers /= self.last_axis_gain * point[-1]
        return self.original.replace(
            weights=None if self.train == "threshold" else numbers[:-1],
            threshold=None if self.train == "weights" else numbers[-1],
        )

    def spread(self, point: Point) -> Array:
        """The standard deviation of the logits of the noisy training inputs."""
        return jnp.sqrt(jnp.maximum(point @ point - (self.mean_logit @ point) ** 2, 1e-12))

    def allowed(self, point: Point) -> Point:
        """The nearest point that stands for a cell."""
        return point if self.train == "both" else point.at[-1].max(_LEAST_GAIN)


def _spread_and_shrinkage(inputs: Array, variance: Array) -> tuple[Array, Array]:
    """Each column's typical distance from its median, and a factor that reins in each far row."""
    centre = jnp.median(inputs, axis=0)
    distances = jnp.abs(inputs - centre[None])
    # Entries at the median are left out, since they may be most of a column.
    middle = (len(inputs) - 1 + (distances == 0).sum(0)) // 2 + 1
    typical = jnp.take_along_axis(jnp.sort(distances, axis=0), middle[None], 0, mode="clip")[0]
    typical = jnp.where(typical > 0, typical, jnp.where(centre == 0, 1, jnp.abs(centre)))
    farthest = (distances / jnp.sqrt(typical**2 + variance)[None]).max(1)
    return typical, 1 / jnp.maximum(farthest / 3, 1)


def _length(vector: Array) -> Array:
    """The Euclidean norm, but 1 for a zero vector, so that it can divide."""
    square = vector @ vector
    return jnp.sqrt(jnp.where(square == 0, 1, square))
