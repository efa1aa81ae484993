"""Columns of measurements, alike whether they come from a file, a DataFrame or a dict."""

import dataclasses
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ..errors import InputError
from ..model.arrays import is_traced
from .tables import MISSING, read_table

if TYPE_CHECKING:
    import pandas

MAX_CELLS = 1_000_000
UNNAMED_INDEX = "the index"
_WORKBOOKS = (".xls", ".xlsx", ".ods", ".numbers")


class Columns(Protocol):
    """Named columns of equal length."""

    source: str
    names: tuple[str, ...]

    def numbers(self, name: str) -> np.ndarray:
        """Finite numbers, and NaN for those that are missing."""
        ...

    def labels(self, name: str) -> list[str]:
        """Text, which is empty where it is missing."""
        ...

    def place(self, row: int, name: str) -> str:
        """Where a cell is, for a message."""
        ...


def read_columns(data: Any, source: str = "data", decimal: str | None = None) -> Columns:
    """The columns of a file, a DataFrame or a dict of arrays.

    Args:
        source: what messages call the data, unless it is a file.
        decimal: a file's decimal mark, `.` or `,`, where its numbers leave that open.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', got {decimal!r:.60}")
    if isinstance(data, str | os.PathLike):
        return _FileColumns(Path(data), decimal)
    import pandas

    if isinstance(data, Mapping):
        data = _frame(data, source)
    if not isinstance(data, pandas.DataFrame):
        raise InputError(
            f"{source} must be the path of a CSV file, a DataFrame or a dict of arrays, "
            f"got {type(data).__name__}"
        )
    return _FrameColumns(data, source)


class _FileColumns:
    def __init__(self, path: Path, decimal: str | None):
        if path.suffix.lower() in _WORKBOOKS:
            raise InputError(f"{path} is a workbook; save its sheet as CSV")
        table = read_table(path, has_header=True, match_case=True, max_cells=MAX_CELLS)
        # Spreadsheets separate by semicolons just where the comma is the decimal mark.
        if table.separator == ";" and any("," in x for row in table.rows for x in row.cells):
            decimal = decimal or ","
        self._table = dataclasses.replace(table, decimal=decimal)
        self.source, self.names = table.source, table.names

    def numbers(self, name: str) -> np.ndarray:
        return self._table.measurements(name)

    def labels(self, name: str) -> list[str]:
        return self._table.texts(name)

    def place(self, row: int, name: str) -> str:
        return f"{self.source}, line {self._table.rows[row].line}, column {name!r}"


class _FrameColumns:
    """The levels of the index count as columns, unless they merely number the rows."""

    def __init__(self, frame: "pandas.DataFrame", source: str):
        import pandas

        if frame.size > MAX_CELLS:
            raise InputError(f"{source} has {frame.size:,} cells, and the limit is {MAX_CELLS:,}")
        if not len(frame):
            raise InputError(f"{source} has no rows")
        columns: list[tuple[str, Any]] = [(str(name).strip(), x) for name, x in frame.items()]
        for level, name in enumerate(frame.index.names):
            index = frame.index.get_level_values(level)
            if name is not None and name not in frame.columns:
                columns.append((str(name).strip(), index))
            elif name is None and frame.index.nlevels == 1 and type(index) is not pandas.RangeIndex:
                columns.append((UNNAMED_INDEX, index))
        for name, count in Counter(name for name, _ in columns).items():
            if count > 1:
                raise InputError(f"{source} has {count} columns named {name!r}")
        self._columns = dict(columns)
        self.source, self.names = source, tuple(self._columns)

    def numbers(self, name: str) -> np.ndarray:
        import pandas

        column = self._columns[name]
        if column.dtype.kind in "mMc":
            raise InputError(
                f"{self.source}, column {name!r}: expected numbers in the model's units, "
                f"got {column.dtype}"
            )
        if column.dtype.kind in "biuf":
            values = column.to_numpy(float, na_value=np.nan)
            wrong = np.isinf(values)
        else:
            texts = self.labels(name)
            values = np.asarray(pandas.to_numeric(np.array(texts, object), errors="coerce"), float)
            wrong = ~np.isfinite(values) & [text.casefold() not in MISSING for text in texts]
        for row in np.flatnonzero(wrong):
            found = self.labels(name)[row]
            raise InputError(f"{self.place(int(row), name)}: expected a number, got {found!r:.40}")
        return values

    def labels(self, name: str) -> list[str]:
        column = self._columns[name]
        return ["" if gap else str(x).strip() for x, gap in zip(column, column.isna(), strict=True)]

    def place(self, row: int, name: str) -> str:
        return f"{self.source}, row {row}, column {name!r}"


def _frame(data: Mapping, source: str) -> "pandas.DataFrame":
    import pandas

    if is_traced(list(data.values())):
        raise InputError(f"{source} must be known numbers: fit cannot run under jit, vmap or grad")
    columns = {}
    for name, column in data.items():
        try:
            array = np.asanyarray(column)
        except ValueError:  # rows of different lengths
            array = np.empty((0, 0))
        if array.ndim > 1:
            raise InputError(f"{source}, column {name!r}: expected one number for each time")
        columns[name] = array if array.ndim else array.item()
    lengths = {name: len(x) for name, x in columns.items() if isinstance(x, np.ndarray)}
    if len(set(lengths.values())) != 1:
        raise InputError(f"the columns of {source} must be arrays of one length, got {lengths}")
    return pandas.DataFrame(columns)
