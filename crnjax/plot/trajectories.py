"""Concentrations over time."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from ..errors import InputError
from ..inference.results import Trajectory
from ..inference.scheme import AbstractScheme
from ..simulation import Solution
from .figures import MAX_LABELLED, named_lines, panels


def solution(
    result: Solution,
    species: Sequence[str] | None = None,
    *,
    title: str | None = None,
    log_time: bool = False,
    log_values: bool = False,
) -> Figure:
    """The species of one simulation, or the species, observables and fluxes that are named."""
    _require_one(result, Solution)
    names, columns = _columns(result, species)
    return _lines(np.asarray(result.ts), columns, names, title, log_time, log_values)


def bands(
    results: Solution,
    species: Sequence[str] | None = None,
    *,
    title: str | None = None,
    log_time: bool = False,
    log_values: bool = False,
) -> Figure:
    """The mean of a batch of solutions at the same times, and the band that holds 90% of them."""
    if not isinstance(results, Solution) or results.ys.ndim != 3:
        raise InputError("bands takes a batch of solutions, from jax.vmap or crnjax.ensemble")
    (names, columns), ts = _columns(results, species), np.asarray(results.ts[0])
    figure = _lines(ts, columns.mean(0), names, title, log_time, log_values)
    (axes,), limits = figure.axes, np.quantile(columns, [0.05, 0.95], axis=0)
    for line in axes.lines[:MAX_LABELLED]:
        index = int(line.get_gid() or 0)
        axes.fill_between(ts, *limits[..., index], color=line.get_color(), alpha=0.2, linewidth=0)
    axes.set(ylabel="concentration: mean, and 5% to 95%")
    return figure


def _columns(result: Solution, names: Sequence[str] | None) -> tuple[Sequence[str], np.ndarray]:
    names = (
        [names]
        if isinstance(names, str)
        else names or result.model.species or result.model.observables
    )
    species = result.model.network.species_index
    columns = [result.concentration(x) if x in species else result[x] for x in names]
    return names, np.stack(columns, axis=-1)


def _lines(
    ts: np.ndarray,
    columns: np.ndarray,
    names: Sequence[str],
    title: str | None,
    log_time: bool,
    log_values: bool,
) -> Figure:
    figure, (axes,) = panels(title=title)
    named_lines(axes, ts, columns, names)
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
        rounding = 100 * np.finfo(distance.dtype).eps * float(result.x.sum(-1).max())
        if distance.min() < rounding < distance.max():
            axes[-1].set_ylim(rounding, 3 * distance.max())
    for each in axes:
        each.set(xlabel="time", xscale="log" if log_time else "linear")
    return figure


def _require_one(result: Solution | Trajectory, kind: type) -> None:
    if type(result) is not kind:
        raise InputError(f"expected a {kind.__name__} first, got {type(result).__name__}")
    if result.ts.ndim != 1:
        raise InputError("this result is a batch; plot one member of it")
