"""Training a cell by gradient descent through its differential equations."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from ..model.arrays import checked, checked_count, checked_key, require_optimizer
from ..simulation.failure import poison, raise_on_failure
from .arguments import checked_choice, checked_examples, nan_unless
from .cell import GenePerceptron
from .coordinates import TRAINABLE, Coordinates, Point
from .lead import lead
from .noise import checked_cell, score, with_noise

if TYPE_CHECKING:
    from optax import GradientTransformation

# Shares of the steps: those that descend the cross-entropy, and the last, which are averaged.
_CROSS_ENTROPY_SHARE, _AVERAGED_SHARE = 0.4, 0.25
# The smooth count of errors starts and ends this many times sharper than the logistic fit.
_FIRST_SHARPNESS, _LAST_SHARPNESS = 4.0, 16.0

Progress = Callable[[int, float], object]


class Tuning(eqx.Module):
    """The result of `tune`.

    Attributes:
        circuit: the tuned cell.
        losses: the loss of each step's batch: the cross-entropy for the first 40% of the steps,
            and then a smooth share of wrong answers.
        accuracy: the `score` of the tuned cell on the training inputs, under their noise.
        ok: whether training stayed finite. If not, the cell's numbers are NaN.
    """

    circuit: GenePerceptron
    losses: Float[Array, " steps"]
    accuracy: Float[Array, ""]
    ok: Bool[Array, ""]


def tune(
    cell: GenePerceptron,
    inputs: Any,
    labels: Any,
    variance: Any = 0.0,
    *,
    key: PRNGKeyArray,
    train: str = "both",
    optimizer: "GradientTransformation | None" = None,
    steps: int = 400,
    batch_size: int = 1024,
    progress: Progress | None = None,
    throw: bool = True,
) -> Tuning:
    """Train a cell to give the right labels as often as it can, when its inputs are noisy.

    Each step draws examples and fresh noise, integrates a circuit for each, and differentiates
    the result. `jax.vmap` it over `variance`, `key` or `cell` to train many at once.

    Args:
        cell: the start.
        inputs: a row for each example, without the noise, in any units.
        labels: 1 or True where the output should be on, and 0 or False elsewhere.
        variance: of the Gaussian noise on each input.
        train: `"weights"`, `"threshold"` or `"both"`. With both, the weights keep their overall
            length, since scaling all the numbers changes no answer.
        optimizer: any from optax. It works on standardised numbers, in which a step of 1 changes
            the logits by about 1. By default NovoGrad, with a rate that falls to zero.
        progress: called after each step with the number of steps done and the loss.
        throw: whether a failure raises, or gives `ok` false and NaN.
    """
    require_optimizer(optimizer)
    result = _tune(
        checked_cell(cell),
        *checked_examples(inputs, labels, len(cell.weights)),
        checked("variance", variance, (), sign="non-negative"),
        checked_key(key),
        checked_choice("train", train, TRAINABLE),
        optimizer,
        checked_count("steps", steps, 10**7),
        checked_count("batch_size", batch_size, 10**6),
        progress,
    )
    cause = (
        "tuning failed: the optimiser diverged, or the inputs are not finite, the labels not "
        "0 or 1, or the variance negative"
    )
    return raise_on_failure(result, [(~result.ok, cause)]) if throw else result


@eqx.filter_jit
def _tune(
    cell: GenePerceptron,
    inputs: Array,
    labels: Array,
    variance: Array,
    key: PRNGKeyArray,
    train: str,
    optimizer: "GradientTransformation | None",
    steps: int,
    batch_size: int,
    progress: Progress | None,
) -> Tuning:
    import optax

    if optimizer is None:
        optimizer = optax.novograd(optax.cosine_decay_schedule(0.05, steps), b2=0.9)
    optimizer = optax.with_extra_args_support(optimizer)
    # Under an outer jit the data may be constants, which XLA would sort slowly while compiling.
    inputs = jax.lax.optimization_barrier(inputs)
    coordinates = Coordinates(cell, inputs, variance, train)

    def advance(carry: tuple, step: Array) -> tuple[tuple, tuple[Point, Array]]:
        point, state, fitted_spread = carry
        counting = (step / steps - _CROSS_ENTROPY_SHARE) / (1 - _CROSS_ENTROPY_SHARE)
        fitted_spread = jnp.where(counting < 0, coordinates.spread(point), fitted_spread)
        sharpness = _FIRST_SHARPNESS * (_LAST_SHARPNESS / _FIRST_SHARPNESS) ** counting
        row_key, noise_key = jax.random.split(jax.random.fold_in(key, step))
        rows = jax.random.randint(row_key, (batch_size,), 0, len(inputs))
        noisy = with_noise(inputs[rows], variance, noise_key)

        def loss(point: Point) -> Array:
            cell, gain = coordinates.cell_and_gain(point)
            doubts = (1 - 2 * labels[rows]) * coordinates.shrinkage[rows] * gain * lead(cell, noisy)
            # Cross-entropy finds the right region from anywhere, but its minimum is not the most
            # accurate boundary. The count of errors has that minimum, and is flat far from it.
            wrong = jax.nn.sigmoid(doubts * sharpness * fitted_spread / coordinates.spread(point))
            return jnp.where(counting < 0, jax.nn.softplus(doubts), wrong).mean()

        value, gradient = jax.value_and_grad(loss)(point)
        change, state = optimizer.update(
            gradient, state, point, value=value, grad=gradient, value_fn=loss
        )
        # Steps shrink as the loss sharpens, or they would stray to where the count is flat.
        point = coordinates.allowed(point + change / jnp.where(counting < 0, 1, sharpness))  # pyright: ignore[reportOperatorIssue]
        if progress is not None:
            jax.debug.callback(partial(_report, progress), step + 1, value)
        return (point, state, fitted_spread), (point, value)

    start = coordinates.start, optimizer.init(coordinates.start), jnp.ones(())
    _, (points, losses) = jax.lax.scan(advance, start, jnp.arange(steps))
    tuned = coordinates.final_cell(points[int(steps * (1 - _AVERAGED_SHARE)) :].mean(0))
    accuracy = score(tuned, inputs, labels, variance)
    ok = jnp.isfinite(accuracy) & jnp.isfinite(losses).all()
    outputs = jax.tree.map(partial(nan_unless, ok), (tuned, accuracy))
    tuned, accuracy = poison(outputs, ok, (cell, inputs, variance))
    return Tuning(tuned, losses, accuracy, ok)


def _report(progress: Progress, done: Array, loss: Array) -> None:
    progress(int(done), float(loss))
