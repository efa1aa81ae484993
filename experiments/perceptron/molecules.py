"""Intrinsic noise, which the paper leaves out: accuracy against volume, and a tuned threshold.

python -m experiments.perceptron.molecules
"""

from pathlib import Path

import jax
import numpy as np
from matplotlib.axes import Axes

import crnjax as crn
from crnjax.perceptron import stochastic_accuracy, tune_threshold
from crnjax.plot.figures import panels

from .. import FIGURES
from .setting import TRUE_THRESHOLD, WEIGHTS, save

KEY, SAMPLES = jax.random.key(0), 4096
VOLUME, VARIANCE = 20, 0.05


def accuracies(axes: Axes, xs: object, settings: list[tuple], label: str, samples: int) -> None:
    """Each setting is a wiring, a threshold, a volume and a variance."""
    estimates = []
    for wiring, threshold, volume, variance in settings:
        cell = crn.GenePerceptron(WEIGHTS, threshold, wiring)
        options = {"key": KEY, "samples": samples}
        estimates.append(stochastic_accuracy(cell, TRUE_THRESHOLD, volume, variance, **options))
    means, errors = np.array([(x.mean, x.stderr) for x in estimates]).T
    print(label, dict(zip(xs, means.round(3).tolist(), strict=True)))
    axes.errorbar(xs, means, errors, marker="o", markersize=3, label=label)


def main(folder: Path = FIGURES, quick: bool = False) -> None:
    figure, (left, right) = panels(2)
    samples, effort = (32, {"steps": 4, "samples": 32}) if quick else (SAMPLES, {})
    volumes = [2, 5, 10, 20, 50, 100, 200]
    for wiring, variance in (("balanced", 0), ("balanced", VARIANCE), ("paper", 0)):
        settings = [(wiring, TRUE_THRESHOLD, volume, variance) for volume in volumes]
        accuracies(left, volumes, settings, f"{wiring} wiring, σ² = {variance:g}", samples)
    left.set(xlabel="volume: molecules of a gene that is fully on", ylabel="accuracy", xscale="log")

    thresholds = np.linspace(0.8, 2.4, 9).round(1).tolist()
    accuracies(
        right,
        thresholds,
        [("balanced", t, VOLUME, VARIANCE) for t in thresholds],
        "measured",
        samples,
    )
    cell = crn.GenePerceptron(WEIGHTS, TRUE_THRESHOLD, "balanced")
    tuned = tune_threshold(
        cell, TRUE_THRESHOLD, VOLUME, VARIANCE, key=KEY, **effort
    ).circuit.threshold
    print(f"tuned threshold {tuned:.3f}")
    right.axvline(tuned, color="black", linestyle="--", label=f"tuned by gradient: {tuned:.2f}")
    right.set(
        xlabel="threshold in use",
        ylabel="accuracy",
        title=f"balanced, volume {VOLUME}, σ² = {VARIANCE}",
    )
    for axes in (left, right):
        axes.legend(frameon=False, fontsize="small")
    save(figure, folder, "molecules")


if __name__ == "__main__":
    main()
