"""The perceptron in a cell of few molecules, with intrinsic noise and noise on its inputs."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from ..model.arrays import checked, checked_count, checked_key
from ..simulation import SSA, Expectation, ensemble
from ..simulation.expectation import checked_samples, estimated
from ..simulation.simulate import raise_for, solve
from .cell import GenePerceptron
from .noise import checked_cell

# By then the inputs have all but gone, and the switch has tipped.
DECISION_TIME = 6.0


class TunedThreshold(NamedTuple):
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
    arguments = (
        checked_cell(cell),
        checked("true_threshold", true_threshold, ()),
        checked("variance", variance, (), sign="non-negative"),
        checked("time", time, (), sign="positive"),
        SSA(volume, initial="poisson"),
    )
    right, weights, failures = ensemble(
        _one_cell, checked_samples(samples), key=key, args=arguments
    )
    return raise_for(estimated(right, weights, failures == 0), failures.max())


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
    learning_rate: float = 0.1,
) -> TunedThreshold:
    """Climb `stochastic_accuracy` in the threshold, by Adam on fresh samples at each step.

    The result is the mean of the last quarter of the steps, as the gradient is noisy.
    """
    steps = checked_count("steps", steps, 10**6)
    rate = float(checked("learning_rate", learning_rate, (), sign="positive"))
    optimiser = optax.adam(optax.cosine_decay_schedule(rate, steps, 0.2), b1=0.5)

    def error(threshold: Array, key: PRNGKeyArray) -> Array:
        changed = cell.replace(threshold=threshold)
        return (
            1
            - stochastic_accuracy(
                changed, true_threshold, volume, variance, key=key, samples=samples
            ).mean
        )

    def step(carry: tuple, key: PRNGKeyArray) -> tuple:
        threshold, state = carry
        wrong, slope = jax.value_and_grad(error)(threshold, key)
        change, state = optimiser.update(slope, state)
        return (threshold + change, state), (threshold, 1 - wrong)

    start = checked_cell(cell).threshold, optimiser.init(cell.threshold)
    _, (thresholds, accuracies) = jax.lax.scan(
        step, start, jax.random.split(checked_key(key), steps)
    )
    return TunedThreshold(
        cell.replace(threshold=thresholds[3 * steps // 4 :].mean()), thresholds, accuracies
    )
