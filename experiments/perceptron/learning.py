"""Figures 4a and 4b: a spoiled threshold resists noise, and noise helps the delta rule.

python -m experiments.perceptron.learning
"""

from pathlib import Path

import jax
import numpy as np
from matplotlib.axes import Axes
from scipy.optimize import brentq

from crnjax.perceptron import accuracy, baseline_accuracy, delta_rule, mean_field
from crnjax.plot.figures import panels
from crnjax.plot.perceptron import VARIANCE_LABEL, draw_accuracies

from .. import FIGURES
from .setting import TRUE_THRESHOLD, WEIGHTS, save

LEARNER_THRESHOLD, EXAMPLES, EPOCHS, RUNS = 1.1, 2000, 2000, 48


def spoiled_thresholds(axes: Axes) -> None:
    variances = np.linspace(0, 1, 200) ** 2
    curves = {
        f"T₂ = {threshold:g}": accuracy(WEIGHTS, TRUE_THRESHOLD, threshold, variances)
        for threshold in (1, 1.5, 2.1)
    }
    draw_accuracies(axes, variances, curves, baseline_accuracy(WEIGHTS, TRUE_THRESHOLD))
    axes.set_title("4a")

    def advantage(variance: float, threshold: float) -> float:
        return np.diff(accuracy(WEIGHTS, TRUE_THRESHOLD, [TRUE_THRESHOLD, threshold], variance))[0]

    for threshold in (1.1, 1.3, 1.5, 2.1):
        print(f"4a: {threshold} wins above variance {brentq(advantage, 0, 1, (threshold,)):.3f}")


def learning_resonance(axes: Axes, update: str, epochs: int) -> None:
    setting = WEIGHTS, TRUE_THRESHOLD, LEARNER_THRESHOLD
    variances, fine = np.linspace(0, 0.3, 16), np.linspace(0, 0.3, 301)
    keys = jax.random.split(jax.random.key(0), RUNS)
    errors = delta_rule(
        *setting, variances, key=keys, samples=EXAMPLES, epochs=epochs, update=update
    ).error
    predicted = mean_field(*setting, fine, update=update).error
    print(
        f"4b, {update} x: least error at variance {variances[errors.mean(1).argmin()]:.2f}; "
        f"the mean field's is at {fine[predicted.argmin()]:.3f}"
    )
    (line,) = axes.plot(fine, predicted, label=f"{update} x: mean field")
    axes.errorbar(
        variances, errors.mean(1), errors.std(1, ddof=1) / RUNS**0.5, fmt=".",
        color=line.get_color(), label=f"{update} x: {RUNS} runs, ± standard error",
    )  # fmt: skip
    axes.set(xlabel=VARIANCE_LABEL, ylabel="distance from the true weights", title="4b")
    axes.legend(frameon=False, fontsize="small")


def main(folder: Path = FIGURES, quick: bool = False) -> None:
    figure, axes = panels(2)
    spoiled_thresholds(axes[0])
    for update in ("clean", "noisy"):
        learning_resonance(axes[1], update, 2 if quick else EPOCHS)
    save(figure, folder, "4")


if __name__ == "__main__":
    main()
