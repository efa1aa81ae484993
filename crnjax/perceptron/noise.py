"""Gaussian noise on the inputs, and accuracy measured on samples of them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ..errors import InputError
from ..model.arrays import checked, checked_count, checked_key
from ..simulation import ensemble
from ..simulation.failure import raise_on_failure
from ..simulation.reduce import Moments, Summary
from .arguments import checked_choice, checked_examples, checked_variances, elementwise, nan_unless
from .cell import GenePerceptron


class Estimate(NamedTuple):
    """A Monte Carlo estimate of accuracy.

    Attributes:
        mean: the share of right answers; NaN if any cell had not settled.
        stderr: its standard error.
        unsettled: the number of cells that had not settled.
    """

    mean: Float[Array, "*batch"]
    stderr: Float[Array, "*batch"]
    unsettled: Int[Array, "*batch"]


def standard_deviation(variance: Array) -> Array:
    """The square root, with a derivative of zero at zero, and NaN below it."""
    return jnp.where(variance == 0, 0, jnp.sqrt(jnp.where(variance == 0, 1, variance)))


def with_noise(inputs: Array, variance: Array, key: PRNGKeyArray) -> Array:
    """The inputs with independent Gaussian noise added. They are not clipped."""
    return inputs + standard_deviation(variance) * jax.random.normal(key, inputs.shape)


def checked_cell(cell: Any) -> GenePerceptron:
    if not isinstance(cell, GenePerceptron):
        raise InputError(f"expected a crnjax.GenePerceptron, got {cell!r:.60}")
    if cell.weights.ndim != 1 or cell.weights.dtype != jnp.float64:
        raise InputError("expected one cell in double precision; for a batch, use jax.vmap")
    return cell


def sample_accuracy(
    cell: GenePerceptron,
    true_threshold: Any,
    variance: Any,
    *,
    key: PRNGKeyArray,
    samples: int = 10_000,
    through: str = "circuit",
    throw: bool = True,
) -> Estimate:
    """`accuracy` by Monte Carlo, from inputs that are uniform on [0, 1].

    It is a count, so it has no useful derivative; `accuracy` has.

    Args:
        cell: the weights, and the threshold in use.
        true_threshold: the right answer is whether `cell.weights @ x` exceeds it, without noise.
        variance: of the noise on each input; one number or an array. All use the same samples.
        samples: the number of inputs. Memory does not grow with it.
        through: `"circuit"` integrates a cell for each input, and `"ideal"` compares the
            weighted sum with the threshold.
        throw: whether a cell that has not settled raises, or makes the estimate NaN.
    """
    arguments = (
        checked_cell(cell),
        checked("true_threshold", true_threshold, ()),
        checked_variances(variance),
        checked_choice("through", through, ("circuit", "ideal")),
    )
    samples = checked_count("samples", samples, 10**9)
    right = ensemble(_is_right, samples, key=checked_key(key), args=arguments, reduce=Moments())
    estimate = _estimate(right, samples)
    cause = (
        "some cells have not settled: the variance is negative, or their weighted sum equals the "
        "threshold to within rounding; throw=False counts them"
    )
    return raise_on_failure(estimate, [(estimate.unsettled.any(), cause)]) if throw else estimate


def _is_right(
    key: PRNGKeyArray, cell: GenePerceptron, true_threshold: Array, variance: Array, through: str
) -> Float[Array, "*batch"]:
    """For one input, at each variance: 1 or 0, or NaN if the cell has not settled."""
    input_key, noise_key = jax.random.split(key)
    x = jax.random.uniform(input_key, cell.weights.shape)

    def is_right(variance: Array) -> Array:
        noisy = with_noise(x, variance, noise_key)
        if through == "circuit":
            answer = cell.classify(noisy, throw=False)
        else:
            margin = noisy @ cell.weights - cell.threshold
            answer = jnp.where(jnp.isnan(margin), jnp.nan, margin > 0)
        return jnp.where(jnp.isnan(answer), jnp.nan, answer == (x @ cell.weights > true_threshold))

    return elementwise(is_right, variance, chunk=1)


@jax.jit
def _estimate(right: Summary, samples: Int[Array, ""]) -> Estimate:
    # Rounding to a count makes the share exact, however the samples were divided.
    mean = nan_unless(right.failed == 0, jnp.round(right.mean * samples) / samples)
    return Estimate(mean, jnp.sqrt(mean * (1 - mean) / jnp.maximum(samples - 1, 1)), right.failed)


def score(
    cell: GenePerceptron, inputs: Any, labels: Any, variance: Any = 0.0
) -> Float[Array, "*batch"]:
    """The accuracy of a cell's boundary on your own labelled inputs, exact over the noise.

    Args:
        inputs: a row for each example, without the noise.
        labels: 1 or True where the output should be on, and 0 or False elsewhere.
        variance: of the noise on each input; one number or an array.
    """
    examples = checked_examples(inputs, labels, len(checked_cell(cell).weights))
    return _score(cell, *examples, checked_variances(variance))


@jax.jit
def _score(cell: GenePerceptron, inputs: Array, labels: Array, variance: Array) -> Array:
    margins = inputs @ cell.weights - cell.threshold
    valid = jnp.all(((labels == 0) | (labels == 1)) & ~jnp.isnan(margins))

    def one(variance: Array) -> Array:
        deviation = standard_deviation(variance * (cell.weights @ cell.weights))
        blurred = jax.scipy.special.ndtr(margins / jnp.where(deviation == 0, 1, deviation))
        on = jnp.where(deviation == 0, margins > 0, blurred)
        return nan_unless(valid, jnp.where(labels == 1, on, 1 - on).mean())

    return elementwise(one, variance, chunk=1)
