"""A fit in words."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .result import Fit

_MAX_ALTERNATIVES = 3


def summary(fit: "Fit", intervals: Mapping[str, tuple[float, float]], level: float) -> str:
    rows = [("name", "value", "std. error", f"{100 * level:g}% interval")]
    for name, value in fit.values.items():
        lower, upper = intervals[name]
        rows.append(
            (name, f"{value:.5g}", f"{fit.stderr[name]:.2g}", f"{lower:.4g} to {upper:.4g}")
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = [
        "  ".join(["", name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in rows
    ]
    heading = f"{_count(fit.count, 'measurement')} in {_count(len(fit.experiments), 'experiment')}"
    return "\n".join([heading, "", *table, "", *_remarks(fit)])


def _remarks(fit: "Fit") -> Iterator[str]:
    relative, starts = fit.relative, fit.starts
    levels = (f"{x} {level:.3g}{' (relative)' * (x in relative)}" for x, level in fit.noise.items())
    yield f"Noise: {', '.join(levels)}"
    yield (
        f"Starts: {starts.best} of {starts.total} reached this fit, {starts.worse} a worse one, "
        f"{starts.unfinished} did not finish, {starts.failed} failed"
    )
    if not fit.ok:
        yield f"Not a fit: {fit.failure}"
    if fit.unidentifiable:
        yield f"The data cannot identify: {', '.join(fit.unidentifiable)}"
    if fit.at_bound:
        yield f"On a bound: {', '.join(fit.at_bound)}"
    for values in fit.alternatives[:_MAX_ALTERNATIVES]:
        yield f"These fit about as well: {', '.join(f'{x} = {values[x]:.4g}' for x in values)}"
    if fit.ok and starts.best == 1 < starts.total:
        yield "Only one start reached this fit, so more starts may find a better one."
    if fit.misfit:
        yield "The residuals are more than noise, so the errors are too small. Check the plot."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
