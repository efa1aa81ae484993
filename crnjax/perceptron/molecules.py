"""The perceptron in a cell of few molecules, with intrinsic noise and noise on its inputs."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from ..model.arrays import checked, checked_count, checked_key, require_optimizer
from ..simulation import SSA, Expectation, ensemble
from ..simulation.expectation import checked_samples, estimated
from ..simulation.simulate import raise_for, solve
from .cell import GenePerceptron
from .noise import checked_cell

# By then the inputs have all but gone, and the switch has tipped.
DECISION_TIME = 6.0


class TunedThreshold(NamedTuple):
    """The tuned cell, and the course of its tuning."""

    circuit: GenePerceptron
    thresholds: Float[Array, " steps"]
    accuracies: Float[Array, " steps"]  # of each step's own samples


def stochastic_accuracy(
    cell: GenePerceptron,
    true_threshold: Any,
    volume: Any,
    variance: Any = 0.0,
    *,
    key: PRNGKeyArray,
    samples: int = 2000,
    time: Any = DECISION_TIME,
) -> Expectation:
    """The share of cells that answer rightly, by exact stochastic simulation.

    Inputs are uniform on [0, 1], plus Gaussian noise. One that comes out negative is zero, as no
    count can be negative. Initial counts are Poisson. The cell's answer is whether the output
    outnumbers its rival at `time`, and a tie counts half. The derivative of the mean in the
    cell's threshold and weights is unbiased; the right answers stay those of the given weights.

    Args:
        volume: the number of molecules of a gene's product at its greatest level.
        variance: of the noise on each input.
    """
    cell, true_threshold, volume, variance = _checked(cell, true_threshold, volume, variance)
    time, method = checked("time", time, (), sign="positive"), SSA(volume, initial="poisson")
    arguments = cell, true_threshold, variance, time, method
    right, weights, failures = ensemble(
        _one_cell, checked_samples(samples), key=key, args=arguments
    )
    return raise_for(estimated(right, weights, failures == 0), failures.max())


def _checked(
    cell: GenePerceptron, true_threshold: Any, volume: Any, variance: Any
) -> tuple[GenePerceptron, Array, Array, Array]:
    return (
        checked_cell(cell),
        checked("true_threshold", true_threshold, ()),
        checked("volume", volume, (), sign="positive"),
        checked("variance", variance, (), sign="non-negative"),
    )


def _one_cell(
    key: PRNGKeyArray,
    cell: GenePerceptron,
    true_threshold: Array,
    variance: Array,
    time: Array,
    method: SSA,
) -> tuple[Array, Array, Array]:
    input_key, noise_key, path_key = jax.random.split(key, 3)
    x = jax.random.uniform(input_key, cell.weights.shape)
    noisy = jnp.maximum(x + jnp.sqrt(variance) * jax.random.normal(noise_key, x.shape), 0)
    solution, failure, weight = solve(
        cell.given(noisy).model, jnp.zeros(()), time[None], method, (), path_key, True
    )
    lead = jnp.sign(solution["output"][0] - solution["rival"][0])
    return (1 + lead * jnp.where(x @ cell.weights > true_threshold, 1, -1)) / 2, weight, failure


def tune_threshold(
    cell: GenePerceptron,
    true_threshold: Any,
    volume: Any,
    variance: Any = 0.0,
    *,
    key: PRNGKeyArray,
    steps: int = 40,
    samples: int = 1000,
    optimizer: optax.GradientTransformation | None = None,
) -> TunedThreshold:
    """Climb `stochastic_accuracy` in the threshold, on fresh samples at each step.

    The result is the mean of the last quarter of the steps, as the gradient is noisy.

    Args:
        optimizer: from optax; by default Adam, with a step that falls from 0.1 to 0.02.
    """
    require_optimizer(optimizer)
    return _climb(
        *_checked(cell, true_threshold, volume, variance),
        checked_key(key),
        checked_count("steps", steps, 10**6),
        checked_samples(samples),
        optimizer,
    )


@eqx.filter_jit
def _climb(
    cell: GenePerceptron,
    true_threshold: Array,
    volume: Array,
    variance: Array,
    key: PRNGKeyArray,
    steps: int,
    samples: int,
    optimizer: optax.GradientTransformation | None,
) -> TunedThreshold:
    optimizer = optimizer or optax.adam(optax.cosine_decay_schedule(0.1, steps, 0.2), b1=0.5)

    def error(threshold: Array, key: PRNGKeyArray) -> Array:
        changed = cell.replace(threshold=threshold)
        arguments = changed, true_threshold, volume, variance
        return 1 - stochastic_accuracy(*arguments, key=key, samples=samples).mean

    def step(carry: tuple, key: PRNGKeyArray) -> tuple:
        threshold, state = carry
        wrong, slope = jax.value_and_grad(error)(threshold, key)
        change, state = optimizer.update(slope, state, threshold)
        return (threshold + change, state), (threshold, 1 - wrong)

    start = cell.threshold, optimizer.init(cell.threshold)
    _, (thresholds, accuracies) = jax.lax.scan(step, start, jax.random.split(key, steps))
    return TunedThreshold(
        cell.replace(threshold=thresholds[3 * steps // 4 :].mean()), thresholds, accuracies
    )
