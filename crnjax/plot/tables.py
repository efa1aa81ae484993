"""A model that was fitted to a table."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from ..inference import TableFit
from .figures import escape, named_lines, panels


def table_fit(fit: TableFit, *, title: str | None = None) -> Figure:
    """Each distinct record's count beside the fit; and the profiles of any latent classes."""
    table = fit.table
    figure, axes = panels(1 + bool(fit.latent), title=title)
    pattern = np.unique(table.records >= 0, axis=0, return_inverse=True)[1].ravel()
    expected = (
        table.chances(fit.probabilities.ravel()) * np.bincount(pattern, table.counts)[pattern]
    )
    ends = np.quantile([expected, table.counts], [0, 1])
    axes[0].loglog(ends, ends, color="0.7", linewidth=1)
    axes[0].loglog(expected, table.counts, "o", markersize=4)
    for axis in (axes[0].xaxis, axes[0].yaxis):  # plain numbers, as powers of ten would overlap
        axis.set_major_formatter(LogFormatter())
        axis.set_minor_formatter(LogFormatter(labelOnlyBase=False))
    axes[0].set(
        xlabel="fitted count", ylabel="observed count", title=f"G² = {fit.g2:.4g}, df = {fit.df}"
    )
    if fit.latent:
        sizes, labels, rows = fit.margin(*fit.latent)["probability"], [], []
        for name in (name for name in fit.levels if name not in fit.latent):
            chances = fit.margin(name, given=fit.latent)["probability"].to_numpy()
            labels += [escape(f"{name} = {level}") for level in fit.levels[name][1:]]
            rows += list(chances.reshape(len(sizes), -1).T[1:])
        classes = [
            f"{', '.join(fit.latent)} = {level} ({size:.0%})" for level, size in sizes.items()
        ]
        named_lines(axes[1], np.arange(len(rows)), np.array(rows), classes)
        axes[1].set_xticks(range(len(rows)), labels, rotation=45, ha="right")
        axes[1].set(ylabel="probability within the class", ylim=(-0.03, 1.03))
    return figure
