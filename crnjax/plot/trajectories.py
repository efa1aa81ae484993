"""Concentrations over time."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from ..errors import InputError
from ..inference.results import Trajectory
from ..inference.scheme import AbstractScheme
from ..simulation import Solution
from .figures import named_lines, panels


def solution(
    result: Solution,
    species: Sequence[str] | None = None,
    *,
    title: str | None = None,
    log_time: bool = False,
    log_values: bool = False,
) -> Figure:
    """The species of one simulation, or the species and observables that are named."""
    _require_one(result, Solution)
    species = [species] if isinstance(species, str) else species or result.model.species
    columns = np.column_stack(
        [
            result[name] if name in result.model.observables else result.concentration(name)
            for name in species
        ]
    )
    figure, (axes,) = panels(title=title)
    named_lines(axes, np.asarray(result.ts), columns, species)
    axes.set(xlabel="time", ylabel="concentration", xscale="log" if log_time else "linear")
    if log_values:
        axes.set_yscale("log", nonpositive="mask")
    return figure


def trajectory(
    result: Trajectory, scheme: AbstractScheme, *, title: str | None = None, log_time: bool = True
) -> Figure:
    """A scheme's outcomes, its parameters, and the divergence that they descend."""
    _require_one(result, Trajectory)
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


def _require_one(result: Solution | Trajectory, kind: type) -> None:
    if type(result) is not kind:
        raise InputError(f"expected a {kind.__name__} first, got {type(result).__name__}")
    if result.ts.ndim != 1:
        raise InputError("this result is a batch; plot one member of it")
