"""Figures 1b, 1c and 2b to 2d: noise blurs the boundary, and repairs a spoiled threshold.

python -m experiments.perceptron.resonance
"""

from pathlib import Path

import jax
import numpy as np
from matplotlib.axes import Axes

import crnjax as crn
from crnjax.perceptron import accuracy, baseline_accuracy, optimal_variance, sample_accuracy
from crnjax.perceptron.noise import with_noise
from crnjax.plot.figures import COLOURS, panels
from crnjax.plot.perceptron import VARIANCE_LABEL, draw_accuracies

from .. import FIGURES
from .setting import SAMPLES, SPOILED_THRESHOLD, TRUE_THRESHOLD, WEIGHTS, save


def boundary(axes: Axes, variance: float, samples: int) -> None:
    input_key, noise_key = jax.random.split(jax.random.key(0))
    inputs = np.asarray(jax.random.uniform(input_key, (samples, 2)))
    cell = crn.GenePerceptron(WEIGHTS, TRUE_THRESHOLD)
    on = np.asarray(cell.classify(with_noise(inputs, variance, noise_key)))
    right = (on == (inputs @ WEIGHTS > TRUE_THRESHOLD)).mean()
    print(f"1b: at variance {variance} the circuit is right for {right:.4f} of the inputs")
    for chosen, name in ((~on, "off"), (on, "on")):
        axes.plot(*inputs[chosen].T, "s", markersize=1.2, markeredgewidth=0, label=f"output {name}")
    ends = np.array([0.0, 1.0])
    axes.plot(ends, (TRUE_THRESHOLD - WEIGHTS[0] * ends) / WEIGHTS[1], "k", linewidth=1)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="input x₁", ylabel="input x₂", aspect="equal")
    axes.set_title(f"1b: σ² = {variance:g}")
    axes.legend(loc="lower left", markerscale=6, fontsize="small", framealpha=1)


def sampled_curve(axes: Axes, through: str, most: float, title: str, samples: int) -> None:
    variances, fine = most * np.linspace(0, 1, 21) ** 2, most * np.linspace(0, 1, 200) ** 2
    cell = crn.GenePerceptron(WEIGHTS, SPOILED_THRESHOLD)
    estimate = sample_accuracy(
        cell, TRUE_THRESHOLD, variances, key=jax.random.key(1), samples=samples, through=through
    )
    gaps = estimate.mean - accuracy(WEIGHTS, TRUE_THRESHOLD, SPOILED_THRESHOLD, variances)
    print(f"{title}: at most {np.abs(gaps / estimate.stderr).max():.1f} standard errors from exact")
    axes.errorbar(
        variances, estimate.mean, estimate.stderr, fmt=".", color=COLOURS[3],
        label=f"{samples:,} inputs, ± standard error",
    )  # fmt: skip
    exact = accuracy(WEIGHTS, TRUE_THRESHOLD, SPOILED_THRESHOLD, fine)
    draw_accuracies(axes, fine, {"exact": exact}, baseline_accuracy(WEIGHTS, TRUE_THRESHOLD))
    axes.set_title(title)


def best_noise(axes: Axes) -> None:
    thresholds = np.linspace(1, 2, 51)
    best = optimal_variance(WEIGHTS, TRUE_THRESHOLD, thresholds)
    line = np.polyfit(thresholds[15:], best[15:], 1)
    print(f"2d: from T₂ = 1.3 to 2 the best variance is about {line[0]:.3f} T₂ {line[1]:+.3f}")
    axes.plot(thresholds, best, label="exact")
    axes.plot(thresholds, np.polyval(line, thresholds), "--", label="line fitted from T₂ = 1.3")
    axes.set(xlabel="threshold in use, T₂", ylabel=f"best {VARIANCE_LABEL}", title="2d")
    axes.legend(frameon=False, fontsize="small")


def main(folder: Path = FIGURES, quick: bool = False) -> None:
    samples = 200 if quick else SAMPLES
    figure, axes = panels(3)
    boundary(axes[0], 0.0, samples)
    boundary(axes[1], 0.01, samples)
    sampled_curve(axes[2], "circuit", 0.3, "1c: the circuit", samples)
    save(figure, folder, "1")

    figure, axes = panels(2)
    sampled_curve(axes[0], "ideal", 1.0, "2b and 2c: the ideal perceptron", samples)
    best_noise(axes[1])
    save(figure, folder, "2")


if __name__ == "__main__":
    main()
