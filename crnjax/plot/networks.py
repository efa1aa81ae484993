"""Pictures of a network's structure, and of its steady states."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import sparse
from scipy.sparse.csgraph import depth_first_order

from ..network.reaction import Complex
from ..simulation.continuation import Branch
from ..structure import ComplexGraph, stoichiometric_matrix
from .figures import COLOURS, escape, panels

MAX_DRAWN_COMPLEXES, _MAX_LABEL = 80, 16


def network(model: Any, *, title: str | None = None) -> Figure:
    """The complexes and reactions, by linkage class; or for a large network, its stoichiometry."""
    graph = ComplexGraph(model)
    classes = graph.linkage_classes
    if not 0 < len(graph.complexes) <= MAX_DRAWN_COMPLEXES:
        return _stoichiometry(graph, title)
    columns = math.ceil(math.sqrt(len(classes) / 2))
    rows, largest = math.ceil(len(classes) / columns), max(map(len, classes))
    figure, axes = panels(columns, rows, title)
    height = 0.8 if largest <= 2 else 1.2 + 0.25 * largest
    letters = max(len(line) for x in graph.complexes for line in _label(x).splitlines())
    width = max(4.6, 1.6 * height, 0.1 * letters * (1.5 + largest / 2))
    figure.set_size_inches(columns * width, 0.5 + rows * height)
    for each in axes:
        each.set_axis_off()
    for each, members in zip(axes, classes, strict=False):
        _linkage_class(each, graph, members)
    return figure


def _label(side: Complex) -> str:
    text = " + ".join(f"{n} " * (n > 1) + name for name, n in side) or "∅"
    return text.replace(" + ", "\n+ ") if len(text) > _MAX_LABEL else text


def _linkage_class(axes: Axes, graph: ComplexGraph, members: list[int]) -> None:
    """Complexes lie on a ring, with neighbours in the graph next to each other where possible."""
    edges = {(a, b) for a, b in graph.edges if a in members and a != b}
    ends = np.array(list(edges), int).reshape(-1, 2).T
    links = sparse.csr_array((np.ones(len(edges)), tuple(ends)), (len(graph.complexes),) * 2)
    labels = {}
    for place, node in enumerate(depth_first_order(links, members[0], False, False)):
        angle = math.pi - 2 * math.pi * place / len(members)
        box = {"boxstyle": "round", "facecolor": "#E8F1F8", "edgecolor": COLOURS[0]}
        position = math.cos(angle), math.sin(angle)
        labels[node] = axes.text(
            *position, escape(_label(graph.complexes[node])), ha="center", va="center", bbox=box
        )
    for a, b in edges:
        if a < b or (b, a) not in edges:
            arrow = {"arrowstyle": "<|-|>" if (b, a) in edges else "-|>", "color": "0.25"}
            arrow |= {"patchA": labels[a].get_bbox_patch(), "patchB": labels[b].get_bbox_patch()}
            axes.annotate("", labels[b].get_position(), labels[a].get_position(), arrowprops=arrow)
    axes.set(xlim=(-1.9, 1.9), ylim=(-1.3, 1.3))


def _stoichiometry(graph: ComplexGraph, title: str | None) -> Figure:
    figure, (axes,) = panels(title=title)
    entries = stoichiometric_matrix(graph.network).tocoo()
    for chosen, label in ((entries.data > 0, "made"), (entries.data < 0, "used")):
        axes.plot(entries.col[chosen], entries.row[chosen], ".", ms=2, label=label, rasterized=True)
    axes.set(xlabel="reaction", ylabel="species")
    axes.legend(frameon=False, markerscale=4, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def branches(
    curves: Branch | Sequence[Branch],
    species: str,
    *,
    parameter: str | None = None,
    title: str | None = None,
) -> Figure:
    """A species along branches of steady states: solid where stable, and dashed where not."""
    figure, (axes,) = panels(title=title)
    curves = [curves] if isinstance(curves, Branch) else curves
    for curve in curves:
        change = np.isin(curve.values, curve.bifurcations)
        for shown, style in ((curve.stable, "-"), (~curve.stable, "--")):
            heights = np.where(shown | change, curve[species], np.nan)
            axes.plot(curve.values, heights, style, color=COLOURS[0])
        axes.plot(curve.values[change], curve[species][change], "o", color=COLOURS[3])
    axes.legend(axes.lines[:3], ["stable", "unstable", "bifurcation"], frameon=False)
    axes.set(xlabel=escape(parameter or curves[0].parameter), ylabel=escape(species))
    return figure
