"""A fit: its measurements and curves, above its residuals."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ..errors import InputError
from ..fitting import Fit
from ..fitting.arguments import listed, require_among
from .figures import COLOURS, MAX_LABELLED, escape, panels

_COLUMNS, _MAX_PANELS = 3, 12
_MARKERS, _DASHES = "os", ("-", "--")
# More error bars than this hide the curves.
_MAX_BARS = 100


def fit(
    result: Fit,
    quantities: Sequence[str] | None = None,
    *,
    title: str | None = None,
    log_time: bool | None = None,
) -> Figure:
    """A panel for each quantity, in which each experiment has a colour.

    Args:
        quantities: which to draw; by default the first 12.
        log_time: by default, the scale is logarithmic if the times are spaced that way.
    """
    if not isinstance(result, Fit):
        raise InputError(f"expected the result of crnjax.fit, got {type(result).__name__}")
    table, curves = result.residuals(), result.curves()
    names = listed("quantities", quantities or list(result.noise))
    require_among("quantities", names, result.noise)
    if len(names) > _MAX_PANELS:
        title = f"{title or ''} (the first {_MAX_PANELS} of {len(names)} quantities)".strip()
        names = names[:_MAX_PANELS]
    times = np.unique(table["time"])
    positive = times[times > 0]
    if log_time is None:
        log_time = bool(len(positive) > 3 and np.median(positive) < 0.05 * positive[-1])

    columns = min(len(names), _COLUMNS) if len(names) != 4 else 2
    rows = -(-len(names) // columns)
    figure, axes = panels(columns, 2 * rows, title=title)
    figure.set_size_inches(2.4 + 3.6 * columns, 0.4 + 4 * rows)
    axes[0].get_gridspec().set_height_ratios([3, 1] * rows)  # pyright: ignore[reportOptionalMemberAccess]
    for place in range(rows * columns):
        top = place + place // columns * columns
        main, below = axes[top], axes[top + columns]
        if place >= len(names):
            main.remove()
            below.remove()
            continue
        name, measured = names[place], table[table["quantity"] == names[place]]
        relative, few = name in result.relative, len(measured) <= _MAX_BARS
        for index, (experiment, curve) in enumerate(curves.items()):
            own, style = measured[measured["experiment"] == experiment], _style(index)
            if not len(own):
                continue
            ts, values, noise = (np.asarray(own[x]) for x in ("time", "measured", "noise"))
            main.plot(curve.ts, curve.values[name], **style, markevery=[], zorder=3)
            dots = style | {"linestyle": "", "markersize": 4 if few else 2, "alpha": 0.7}
            bars = np.abs(values * np.expm1([-noise, noise])) if relative else noise
            main.errorbar(ts, values, bars if few else None, elinewidth=0.8, **dots)
            below.plot(ts, own["residual"], **dots)
        below.sharex(main)
        below.axhline(0, color="0.6", linewidth=0.8, zorder=1)
        below.set(xlabel="time", ylabel="residual / σ")
        main.set(ylabel=escape(name))
        main.tick_params(labelbottom=False)
        if relative:  # a curve from zero would stretch the axis without end
            main.set_yscale("log", nonpositive="mask")
            values = np.asarray(measured["measured"])
            main.set_ylim(values.min() / 2, values.max() * 2)
        if log_time and len(positive):
            main.set_xscale("symlog", linthresh=positive[0], linscale=0.3)
            main.set_xlim(min(0, times[0]) - positive[0] / 2, 1.3 * positive[-1])
    if 1 < len(curves) <= MAX_LABELLED:
        handles = [Line2D([], [], **_style(index), markersize=4) for index in range(len(curves))]
        labels = list(map(escape, curves))
        figure.legend(
            handles, labels, title="experiment", frameon=False, loc="outside right center"
        )
    return figure


def _style(index: int) -> dict:
    kind, colour = divmod(index % MAX_LABELLED, len(COLOURS))
    return {"color": COLOURS[colour], "marker": _MARKERS[kind], "linestyle": _DASHES[kind]}
