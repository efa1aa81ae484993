"""Gaussian noise on the inputs, and accuracy measured on samples of them."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ..errors import InputError
from ..model.arrays import checked, checked_count, checked_key
from ..simulation.failure import raise_on_failure
from .arguments import checked_choice, checked_examples, checked_variances, elementwise, nan_unless
from .cell import GenePerceptron

_CHUNK = 2**14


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
    estimate = _sample(
        checked_cell(cell),
        checked("true_threshold", true_threshold, ()),
        checked_variances(variance),
        checked_key(key),
        checked_count("samples", samples, 10**9),
        checked_choice("through", through, ("circuit", "ideal")),
    )
    cause = (
        "some cells have not settled: the variance is negative, or their weighted sum equals the "
        "threshold to within rounding; throw=False counts them"
    )
    return raise_on_failure(estimate, [(estimate.unsettled.any(), cause)]) if throw else estimate


@eqx.filter_jit
def _sample(
    cell: GenePerceptron,
    true_threshold: Array,
    variance: Array,
    key: PRNGKeyArray,
    samples: int,
    through: str,
) -> Estimate:
    chunks = -(-samples // _CHUNK)
    size = -(-samples // chunks)

    def count(variance: Array, chunk: Array) -> Int[Array, "2"]:
        input_key, noise_key = jax.random.split(jax.random.fold_in(key, chunk))
        inputs = jax.random.uniform(input_key, (size, len(cell.weights)))
        noisy = with_noise(inputs, variance, noise_key)
        if through == "circuit":
            answers = cell.classify(noisy, throw=False)
        else:
            margins = noisy @ cell.weights - cell.threshold
            answers = nan_unless(~jnp.isnan(margins), margins > 0)
        right = answers == (inputs @ cell.weights > true_threshold)
        wanted = chunk * size + jnp.arange(size) < samples
        return jnp.stack([(right & wanted).sum(), (jnp.isnan(answers) & wanted).sum()])

    def estimate(variance: Array) -> Estimate:
        right, unsettled = jax.lax.map(lambda i: count(variance, i), jnp.arange(chunks)).sum(0)
        mean = nan_unless(unsettled == 0, right / samples)
        return Estimate(mean, jnp.sqrt(mean * (1 - mean) / max(samples - 1, 1)), unsettled)

    return elementwise(estimate, variance, chunk=1)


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
