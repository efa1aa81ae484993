"""Accuracy against noise, and the course of tuning."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .figures import escape, panels

VARIANCE_LABEL = "variance of the input noise, σ²"


def resonance(
    variances: Any,
    curves: Mapping[str, Any],
    *,
    baseline: float | None = None,
    variance: float | None = None,
    losses: Any = None,
    title: str | None = None,
) -> Figure:
    """Accuracy against the variance of the noise.

    Args:
        curves: the accuracies at `variances`, by name.
        baseline: the accuracy of always giving the commoner answer.
        variance: one to mark.
        losses: those of `tune`, for a second panel.
    """
    figure, axes = panels(1 if losses is None else 2, title=title)
    if variance is not None:
        axes[0].axvline(variance, color="0.8", linewidth=1, label=f"σ² = {variance:.3g}")
    draw_accuracies(axes[0], variances, curves, baseline)
    if losses is not None:
        axes[1].plot(np.arange(1, len(losses) + 1), losses, linewidth=0.8)
        axes[1].set(xlabel="step", ylabel="cross-entropy, then smooth error rate", ylim=(0, None))
    return figure


def draw_accuracies(
    axes: Axes, variances: Any, curves: Mapping[str, Any], baseline: float | None = None
) -> None:
    for name, accuracies in curves.items():
        axes.plot(variances, accuracies, label=escape(name))
    if baseline is not None:
        axes.axhline(baseline, color="0.4", linestyle=":", label="always the commoner answer")
    axes.set(xlabel=VARIANCE_LABEL, ylabel="accuracy")
    axes.legend(frameon=False, fontsize="small")
