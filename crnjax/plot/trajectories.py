"""Concentrations over time."""

import numpy as np
from jaxtyping import Array
from matplotlib.figure import Figure

from ..errors import InputError
from ..inference.results import Trajectory
from ..inference.scheme import AbstractScheme
from ..simulation import Solution
from .figures import named_lines, panels


def solution(result: Solution, *, title: str | None = None, log_time: bool = False) -> Figure:
    """The species of one simulation."""
    _require_one(result.ts)
    figure, (axes,) = panels(title=title)
    named_lines(axes, np.asarray(result.ts), np.asarray(result.ys), result.model.species)
    axes.set(xlabel="time", ylabel="concentration", xscale="log" if log_time else "linear")
    return figure


def trajectory(
    result: Trajectory, scheme: AbstractScheme, *, title: str | None = None, log_time: bool = True
) -> Figure:
    """A scheme's outcomes, its parameters, and the divergence that they descend."""
    _require_one(result.ts)
    ts = np.asarray(result.ts)
    groups = [("outcomes x", result.x, scheme.outcomes)]
    if scheme.parameters:
        groups.append(("parameters θ", result.theta, scheme.parameters))
    figure, axes = panels(len(groups) + 1, title=title)
    for each, (heading, values, names) in zip(axes, groups, strict=False):
        named_lines(each, ts, np.asarray(values), names)
        each.set(title=heading, ylabel="concentration")
    distance = np.asarray(result.divergence)
    axes[-1].plot(ts, distance, color="black")
    axes[-1].set(title="divergence", ylabel="D(x ‖ y)")
    if distance.max() > 100 * distance.min():
        axes[-1].set_yscale("log")
    for each in axes:
        each.set(xlabel="time", xscale="log" if log_time else "linear")
    return figure


def _require_one(ts: Array) -> None:
    if ts.ndim != 1:
        raise InputError("this result is a batch; plot one member of it")
