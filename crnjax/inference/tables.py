"""`fit_table`: from categorical data and a formula to a network, and its estimate."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from numbers import Integral
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ..errors import ComputationError, InputError, spelled
from ..io.tables import read_table
from ..kernels.blas import single_threaded_blas
from ..kernels.hardware import cores
from ..kernels.threads import in_order
from ..model.arrays import checked_count, checked_key, require, resolve_dtype
from ..simulation.ensemble.progress import reporting
from .contingency import MAX_CELLS, Contingency, coded, tabulate
from .formula import Term, read_formula
from .table_fit import TableFit
from .table_network import TableNetwork
from .table_statistics import Coding

if TYPE_CHECKING:
    import pandas

_COUNT_NAMES = ("count", "counts", "freq", "frequency", "n", "weight", "cases", "total")
_TOTALS = ("total", "totals", "grand total", "sum", "all")


def fit_table(
    data: "pandas.DataFrame | str | os.PathLike",
    model: str | None = None,
    *,
    latent: Mapping[str, int] | None = None,
    count: str | None = None,
    starts: int | None = None,
    key: PRNGKeyArray | None = None,
    progress: bool = True,
) -> TableFit:
    """Fit a log-linear model by running its EM network. It does not run under `jit`.

    Args:
        data: a frame or a CSV file, with a row for each record or for each count. Blank and NA
            values are taken to be missing at random.
        model: a formula such as `"A*B + B*C"`. With one latent variable it may be left out,
            for the latent class model on all columns.
        latent: the number of levels of each variable that was never seen.
        count: the column that says how often each row occurred.
        starts: how many; by default 16 with latent variables, 4 with missing values, or else 1.
        key: for the random starts. Without it they are the same every time.
        progress: whether a terminal or a notebook shows a bar.

    Example:
        >>> table = {"A": [0, 0, 1, 1], "B": [0, 1, 0, 1], "n": [30, 10, 20, 40]}
        >>> fit = crn.inference.fit_table(table, "A + B", count="n")
        >>> print(fit.margin("A", "B")["probability"].round(6).tolist(), round(fit.g2, 3), fit.df)
        [0.2, 0.2, 0.3, 0.3] 17.261 1
    """
    resolve_dtype(None)
    frame, counts = _read(data, count, names_columns=model is not None or count is not None)
    latent = _checked_latent({} if latent is None else latent, frame)

    def find(name: str) -> str:
        return spelled(name, [*frame.columns, *latent], "there is no column or latent variable")

    if model is not None:
        terms = read_formula(model, find)
    elif len(latent) == 1:
        terms = [(*latent, name) for name in frame.columns]
    else:
        if count is None:
            _refuse_unused_counts(frame, [])
        raise InputError(f'give a model, such as "{" + ".join(list(frame.columns)[:3])}"')
    named = dict.fromkeys(name for term in terms for name in term)
    seen = [name for name in named if name not in latent]
    for name in latent:
        if not any(name in term and len(term) > 1 for term in terms) or not seen:
            example = f"{name}*({' + '.join((seen or list(frame.columns))[:4])})"
            raise InputError(f'the model must join the latent {name} to columns, as in "{example}"')
    if count is None:
        _refuse_unused_counts(frame, [] if model is None else seen)
    else:
        _refuse_totals(frame, counts)
    return fit_contingency(
        tabulate(frame.loc[:, seen], counts, latent), terms, starts, key, progress
    )


def _refuse_unused_counts(frame: "pandas.DataFrame", named: list[str]) -> None:
    """A column is taken for counts by its name, or as numbers beside one row for each cell."""
    for name in frame.columns.drop(named):
        others = frame.drop(columns=name)
        if name.lower() in _COUNT_NAMES:
            suspect = not others.duplicated().any()
        else:
            suspect = frame[name].astype(str).str.fullmatch(r"\d[\d., %]*").all() and (
                (others.shape[1] > 1 and _lists_cells(others, sparse=False))
                or (bool(named) and _lists_cells(frame.loc[:, named], sparse=True))
            )
        if suspect:
            raise InputError(
                f"the column {name!r} looks like counts: name it as the count, or else remove it"
            )


def _lists_cells(frame: "pandas.DataFrame", sparse: bool) -> bool:
    """Whether no row repeats, although they fill most cells.

    A `sparse` table need only have so many rows that among records some would repeat. That test
    is not for columns that may hold an identifier, which keeps any records apart.
    """
    if frame.duplicated().any():
        return False
    cells = math.prod(len(coded(column)[0]) for _, column in frame.items())
    return 2 * len(frame) > cells or (sparse and len(frame) ** 2 >= 10 * cells)


def _refuse_totals(frame: "pandas.DataFrame", counts: np.ndarray) -> None:
    for name, column in frame.items():
        marked = column.astype(str).str.lower().str.strip(" :").isin(_TOTALS).to_numpy()
        if marked.any() and np.isclose(counts[marked].sum(), counts[~marked].sum(), 1e-3, 0):
            raise InputError(
                f"the rows with {column.iloc[marked.argmax()]!r} in the column {name!r} look like "
                "totals of the others: remove them, or rename that level if it is a real one"
            )


def fit_contingency(
    table: Contingency,
    terms: Sequence[Term],
    starts: int | None,
    key: PRNGKeyArray | None,
    progress: bool,
) -> TableFit:
    if starts is None:
        starts = 1 if table.patterns.all() else 4 if table.patterns.any(axis=0).all() else 16
    starts = checked_count("starts", starts, 10**5)
    key = jax.random.key(0) if key is None else checked_key(key)
    network, coding = TableNetwork(table, terms), Coding(table, terms)
    normals = np.asarray(jax.random.normal(key, (starts, network.count)))
    # Each start steers its own stages from Python, so starts share the cores but not a batch.
    ends, runs = [], in_order(network.run, map(network.random_start, normals), cores())
    limit = single_threaded_blas if starts > 1 else nullcontext
    with limit(), closing(runs), reporting(starts, progress) as advance:
        for end in runs:
            ends.append(end)
            advance(1)
    if not any(end.converged for end in ends):
        raise ComputationError(
            f"the network did not settle from any of {starts} starts (its least imbalance was "
            f"{min(end.imbalance for end in ends):.1e}); try more starts, or a simpler model"
        )
    return TableFit(network, coding, ends)


def _read(
    data: Any, count: str | None, names_columns: bool
) -> tuple["pandas.DataFrame", np.ndarray]:
    """The columns other than the counts, and the counts."""
    import pandas

    if not isinstance(count, str | Integral | None):
        raise InputError(f"count must be the name of a column, got a {type(count).__name__}")
    counts = None
    if isinstance(data, str | os.PathLike):
        table = read_table(data, has_header=names_columns)
        if not names_columns and table.names[:2] == ("1", "2"):
            raise InputError(
                f"{data} starts with numbers: add a header, or if they are one, give the model"
            )
        frame = pandas.DataFrame(
            [row.cells for row in table.rows], columns=pandas.Index(table.names)
        )
        counts = None if count is None else table.numbers(count, negative=False)
    elif isinstance(data, pandas.DataFrame | Mapping):
        try:
            frame = pandas.DataFrame(data).rename(columns=str)
        except ValueError:
            raise InputError("the columns of data must be sequences of the same length") from None
    else:
        raise InputError(f"data must be a DataFrame or the path of a CSV file, got {data!r:.60}")
    for name in frame.columns[frame.columns.duplicated()]:
        raise InputError(f"there are several columns named {name!r}")
    if count is None:
        return frame, np.ones(len(frame))
    count = spelled(count, list(frame.columns), "there is no column")
    if counts is None:
        counts = np.asarray(pandas.to_numeric(frame[count], errors="coerce"), float)
        require(count, counts, (counts >= 0) & (counts < math.inf), "counts, 0 or more")
    return frame.drop(columns=count), counts


def _checked_latent(latent: Any, frame: "pandas.DataFrame") -> dict[str, int]:
    if not isinstance(latent, Mapping):
        raise InputError(f'latent must be like {{"Z": 2}}, got {latent!r:.60}')
    for name, levels in latent.items():
        if name in frame.columns:
            raise InputError(f"{name} is a column, so it cannot be latent; choose another name")
        if not (isinstance(levels, Integral) and 1 <= int(levels) <= MAX_CELLS):
            raise InputError(
                f"the latent {name} must have 1 to {MAX_CELLS:,} levels, got {levels!r}"
            )
    return {str(name): int(levels) for name, levels in latent.items()}
