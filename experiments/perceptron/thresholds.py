"""Figures 3a to 3d: the best threshold moves with the noise.

python -m experiments.perceptron.thresholds
"""

from pathlib import Path

import numpy as np

from crnjax.perceptron import accuracy, optimal_threshold
from crnjax.plot.figures import panels

from .. import FIGURES
from .setting import TRUE_THRESHOLD, save


def main(folder: Path = FIGURES) -> None:
    figure, axes = panels(2, 2)
    thresholds = np.linspace(0, 2.5, 251)
    for each, letter, variance in zip(axes, "abcd", (0, 0.01, 0.1, 0.2), strict=True):
        for weight in (0.7, 1.0, 1.3):
            setting = [weight, weight], TRUE_THRESHOLD
            best = optimal_threshold(*setting, variance)
            print(f"3{letter}: weights {weight}, variance {variance}: best threshold {best:.4f}")
            label = f"weights {weight:g}: best at {best:.3f}"
            (line,) = each.plot(thresholds, accuracy(*setting, thresholds, variance), label=label)
            each.plot(best, accuracy(*setting, best, variance), "o", color=line.get_color())
        each.set(xlabel="threshold in use, T₂", ylabel="accuracy", ylim=(0, 1.03))
        each.set_title(f"3{letter}: σ² = {variance:g}")
        each.legend(frameon=False, fontsize="small", loc="lower center")
    save(figure, folder, "3")


if __name__ == "__main__":
    main()
