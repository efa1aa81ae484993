"""Tuning through the ODE, from poor starts, beside the best that is possible.

python -m experiments.perceptron.tuning
"""

from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from scipy.optimize import minimize

import crnjax as crn
from crnjax.perceptron import accuracy, optimal_threshold, score, tune
from crnjax.plot.figures import panels
from crnjax.plot.perceptron import VARIANCE_LABEL, draw_accuracies

from .. import FIGURES
from ..benchmarks.timing import print_table
from .setting import SAMPLES, TRUE_THRESHOLD, WEIGHTS, save

STARTS = np.array([-1.0, 0.2, 4.0])


def threshold_against_noise(folder: Path, quick: bool) -> None:
    inputs = np.random.default_rng(0).random((10 * SAMPLES, 2))
    labels, variances = inputs @ WEIGHTS > TRUE_THRESHOLD, np.linspace(0, 0.2, 11)
    effort = {"steps": 10, "batch_size": 32} if quick else {}

    def tuned(variance: jax.Array, start: jax.Array, key: jax.Array) -> jax.Array:
        cell = crn.GenePerceptron(WEIGHTS, start)
        result = tune(cell, inputs, labels, variance, key=key, train="threshold", **effort)
        return result.circuit.threshold

    keys = jax.random.split(jax.random.key(0), len(STARTS))
    found = jax.vmap(jax.vmap(tuned, (None, 0, 0)), (0, None, None))(variances, STARTS, keys)
    fine = np.linspace(0, 0.2, 101)
    best = optimal_threshold(WEIGHTS, TRUE_THRESHOLD, fine)
    reached = accuracy(WEIGHTS, TRUE_THRESHOLD, found, variances[:, None])
    possible = accuracy(WEIGHTS, TRUE_THRESHOLD, best, fine)
    print(
        f"Greatest shortfall of a tuned threshold: {(possible[::10, None] - reached).max():.4f}\n"
    )

    figure, axes = panels(2)
    axes[0].plot(fine, best, "k", linewidth=1, label="exact optimum")
    axes[1].plot(fine, possible, "k", linewidth=1, label="exact optimum")
    for index, (start, marker) in enumerate(zip(STARTS, "o^x", strict=True)):
        for each, values in zip(axes, (found, reached), strict=True):
            label = f"tuned from {start:g}"
            each.plot(variances, values[:, index], marker, fillstyle="none", label=label)
    axes[0].set(xlabel=VARIANCE_LABEL, ylabel="threshold")
    axes[0].legend(frameon=False, fontsize="small")
    unshifted = accuracy(WEIGHTS, TRUE_THRESHOLD, TRUE_THRESHOLD, fine)
    draw_accuracies(axes[1], fine, {"true threshold": unshifted})
    save(figure, folder, "tuning")


def problems(random: np.random.Generator) -> Iterator[tuple[str, np.ndarray, list, float, float]]:
    """A name, inputs, true weights, a true threshold and a variance."""
    shape = (2 * SAMPLES, 2)
    uniform, first = random.random(shape), random.random((2 * SAMPLES, 1)) < 0.7
    clusters = np.where(first, random.normal(0.25, 0.08, shape), random.normal(0.7, 0.15, shape))
    yield "Uniform, the paper's weights", uniform, WEIGHTS, 1, 0.1
    yield "Uniform, no noise", uniform, WEIGHTS, 1, 0
    yield "Uniform, negative weights and threshold", uniform, [-1, -0.5], -0.6, 0.05
    yield "Uniform, 1.5% on", uniform, WEIGHTS, 1.28, 0.002
    yield "Uniform on [1000, 1001]", uniform + 1000, WEIGHTS, 1401, 0.02
    yield "Uniform on [0, 1e-6]", uniform * 1e-6, WEIGHTS, 1e-6, 1e-13
    yield "Beta(0.5, 3)", random.beta(0.5, 3, shape), WEIGHTS, 0.4, 0.03
    yield "Log-normal over eight decades", random.lognormal(0, 3, shape), [1, 2], 2, 0.1
    yield "Two clusters", clusters, [1, 0.3], 0.7, 0.05
    yield (
        "Correlated normal",
        random.normal(size=shape) @ [[1, 1], [0, 0.05]],
        [1, -0.9],
        0.05,
        1e-3,
    )
    for size in (20, 100):
        weights = random.normal(size=size)
        inputs = random.random((2 * SAMPLES, size))
        yield f"Uniform, {size} inputs", inputs, weights, np.quantile(inputs @ weights, 0.75), 0.02


def compare(name: str, inputs: np.ndarray, weights: list, truth: float, variance: float) -> list:
    """Train on half of the examples, and score on the others."""
    labels, true_cell = inputs @ weights > truth, crn.GenePerceptron(weights, truth)
    training, unseen = (inputs[::2], labels[::2]), (inputs[1::2], labels[1::2])
    start = crn.GenePerceptron(-np.asarray(weights)[::-1], 3.0)
    tuned = tune(start, *training, variance, key=jax.random.key(0)).circuit

    def changed(change: np.ndarray) -> crn.GenePerceptron:
        shift = change[1:] @ np.median(training[0], axis=0) + change[0] * variance**0.5
        return true_cell.replace(weights=true_cell.weights + change[1:], threshold=truth + shift)

    # An independent search for the best boundary, from the true one, on the exact score.
    error = jax.jit(jax.value_and_grad(lambda x: 1 - score(changed(x), *training, variance)))
    best = changed(minimize(error, np.zeros(len(weights) + 1), jac=True).x)
    scores = (f"{score(cell, *unseen, variance):.4f}" for cell in (start, true_cell, tuned, best))
    return [name, f"{variance:g}", *scores]


def main(folder: Path = FIGURES, quick: bool = False) -> None:
    threshold_against_noise(folder, quick)
    if quick:
        return
    rows = (compare(*problem) for problem in problems(np.random.default_rng(0)))
    print_table(["Inputs", "σ²", "Start", "True boundary", "Tuned", "Best"], rows)


if __name__ == "__main__":
    main()
