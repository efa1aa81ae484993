"""The look that all figures share, and saving them."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from ..drafts import replacing
from ..errors import InputError
from ..io.files import PathLike

# The palette of Okabe and Ito, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
_DASHES = ("-", "--")
MAX_LABELLED = len(COLOURS) * len(_DASHES)


class NotebookFigure(Figure):
    """A figure that shows itself in a notebook, whether or not pyplot has been set up."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def panels(columns: int = 1, rows: int = 1, title: str | None = None) -> tuple[Figure, list[Axes]]:
    """A figure and its axes, row by row. pyplot's global state is not involved."""
    figure = NotebookFigure(figsize=(2.4 + 4 * columns, 0.4 + 3.2 * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for each in axes:
        each.set_prop_cycle(color=COLOURS)
        each.spines[["top", "right"]].set_visible(False)
    if title:
        figure.suptitle(escape(title), wrap=True)
    return figure, axes


def escape(text: str) -> str:
    """Text that matplotlib shows as it is, and does not read as mathematics."""
    return text.replace("$", r"\$")


def named_lines(axes: Axes, xs: np.ndarray, columns: np.ndarray, names: Sequence[str]) -> None:
    """A line for each column. If there are too many to label, those that move least are grey."""
    by_range = np.argsort(-np.ptp(columns, axis=0), kind="stable")
    labelled, others = sorted(map(int, by_range[:MAX_LABELLED])), by_range[MAX_LABELLED:]
    lines, labels = [], [escape(names[index]) for index in labelled]
    for place, index in enumerate(labelled):
        dash, colour = divmod(place, len(COLOURS))
        lines += axes.plot(xs, columns[:, index], color=COLOURS[colour], linestyle=_DASHES[dash])
        lines[-1].set_gid(str(index))
    if len(others):
        lines.append(axes.plot(xs, columns[:, others], color="0.8", linewidth=0.6, zorder=1)[0])
        labels.append(f"{len(others)} more")
    axes.legend(
        lines, labels, frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1)
    )


def figure_path(path: PathLike) -> Path:
    if Path(path).suffix.lower()[1:] not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"{path}: unknown picture format; use .png, .svg or .pdf")
    return Path(path)


def save(figure: Figure, path: PathLike) -> None:
    """Write a figure. An existing file is replaced only once the new one is complete."""
    if not isinstance(figure, Figure):
        raise InputError(f"save takes a figure and then a path, got {figure!r:.60} first")
    with replacing(figure_path(path)) as draft:
        figure.savefig(draft, dpi=120)
