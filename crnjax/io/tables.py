"""Tables of data, as people and spreadsheets save them."""

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError, spelled
from .files import PathLike, read_text

# The comma comes late because it may be a decimal mark, and the space because names hold it.
_SEPARATORS = "\t;|, "
_ROWS_INSPECTED = 200
_MEANINGS = {
    **dict.fromkeys(("true", "t", "on", "yes", "y"), 1.0),
    **dict.fromkeys(("false", "f", "off", "no", "n"), 0.0),
}
MISSING = frozenset({"", "-", "–", "—", ".", "na", "n/a", "#n/a", "nan", "null", "none"})


def _number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}\s'’]\d{{3}})+)"
    return re.compile(rf"[-+−]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+−]?\d+)?")


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


class Row(NamedTuple):
    line: int
    cells: list[str]
    width: int  # with its trailing empty cells


@dataclass(frozen=True)
class Table:
    """Named columns of text. Case matters in a name only where it tells two apart.

    Attributes:
        decimal: the decimal mark to assume, if the numbers can all be read with either.
    """

    source: str
    names: tuple[str, ...]
    rows: tuple[Row, ...]
    separator: str
    decimal: str | None = None

    def find(self, name: str) -> str:
        """A column's name as the file spells it."""
        return spelled(name, self.names, f"{self.source} has no column")

    def numbers(self, name: str, negative: bool = True) -> np.ndarray:
        """A column of finite numbers, which may be `negative` or not."""
        values = np.array([self._number(row, name, x, "a number") for row, x in self._cells(name)])
        for index in () if negative else np.flatnonzero(values < 0):
            raise self._mistake(
                self.rows[index], name, f"expected 0 or more, got {values[index]:g}"
            )
        return values

    def measurements(self, name: str) -> np.ndarray:
        """A column of numbers, with NaN where a cell is blank or says that it is missing."""
        return np.array(
            [
                math.nan if x.casefold() in MISSING else self._number(row, name, x, "a number")
                for row, x in self._cells(name)
            ]
        )

    def texts(self, name: str) -> list[str]:
        return [text for _, text in self._cells(name)]

    def booleans(self, name: str) -> np.ndarray:
        """A column of 1/0, 1/−1, true/false, on/off or yes/no."""
        expected, values, numbers = "1/0, true/false, on/off or yes/no", [], {1.0}
        for row, text in self._cells(name):
            value = _MEANINGS.get(text.casefold())
            value = self._number(row, name, text, expected) if value is None else value
            numbers.add(value)
            if not (numbers <= {1, 0} or numbers <= {1, -1}):
                raise self._mistake(row, name, f"expected {expected}, got {text!r:.40}")
            values.append(value == 1)
        return np.array(values)

    def _cells(self, name: str) -> Iterator[tuple[Row, str]]:
        index = self.names.index(self.find(name))
        return ((row, row.cells[index]) for row in self.rows)

    def _number(self, row: Row, name: str, text: str, expected: str) -> float:
        values = {_read_number(text, mark) for mark in self._decimal_marks}
        if len(values) > 1:
            cause = f"the mark in {text!r} may be decimal or for thousands"
            cause += "; remove it if it marks thousands, or else append a 0 to the number"
            raise self._mistake(row, name, cause)
        value = values.pop()
        if value is None or not math.isfinite(value):
            found = f"got {text!r:.40}" if text else "but it is empty"
            if value is None and _is_number(text):
                found += ", whose decimal mark differs from that of earlier numbers"
            raise self._mistake(row, name, f"expected {expected}, {found}")
        return value

    @cached_property
    def _decimal_marks(self) -> str:
        """The mark of the first number that can be read in only one way; else all that may be."""
        cells = [text for row in self.rows for text in row.cells if "." in text or "," in text]
        for text in cells:
            marks = [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(text)]
            if len(marks) == 1:
                return marks[0]
        if self.decimal:
            return self.decimal
        return ".," if self.separator == ";" or any("," in text for text in cells) else "."

    def _mistake(self, row: Row, name: str, cause: str) -> InputError:
        return InputError(f"{self.source}, line {row.line}, column {name!r}: {cause}")


def read_table(
    path: PathLike, has_header: bool = False, match_case: bool = False, max_cells: int | None = None
) -> Table:
    """Read a file whose columns are separated by commas, semicolons, tabs, bars or spaces.

    Titles above the header, empty rows, `#` comments and a first column with no name, which
    numbers the rows, are skipped. A first row of numbers is data, unless the file `has_header`,
    and the columns are then named 1, 2 and so on. If a comment right above it has a name for each
    column, that is the header. Two names may differ in case alone only with `match_case`.
    """
    # Names that look alike must be alike, whatever the accents' encoding or an export's padding.
    source, text = str(path), unicodedata.normalize("NFC", read_text(Path(path))).replace("\0", "")
    for separator in _SEPARATORS:
        first_rows = list(islice(_rows(text, separator, source), _ROWS_INSPECTED))
        widths = Counter(len(row.cells) for row in first_rows if row.width > 1)
        if (
            2 * widths.total() >= len(first_rows) > 0
            and first_rows[len(first_rows) // 2].width > 1
            and max(widths) > 1
        ):
            break
    else:
        raise InputError(
            f"{source} has no table: expected two or more columns, separated by commas"
        )

    width = next(n for n, _ in widths.most_common() if n > 1)
    most = None if max_cells is None else max_cells // width + 1
    rows = list(islice(_rows(text, separator, source), None if most is None else most + 1))
    if most is not None and len(rows) > most:
        raise InputError(f"{source} has more cells than the limit of {max_cells:,}")
    start = next(i for i, row in enumerate(rows) if len(row.cells) > 1 and _heads(rows, i, width))
    names = rows[start].cells
    if commented := _commented_header(text, rows[start], separator):
        names = commented
    elif not has_header and 2 * sum(map(_is_number, names)) >= len(names):
        names = [str(place + 1) for place in range(len(names))]
    else:
        start += 1
    if start == len(rows):
        raise InputError(f"{source} has a header, but no rows of data")
    return _table(source, names, rows[start:], separator, match_case)


def _commented_header(text: str, first: Row, separator: str) -> list[str] | None:
    """The names in a comment right above a first row of numbers, as `numpy.savetxt` writes it."""
    if first.line == 1 or not all(_is_number(x) or x.casefold() in MISSING for x in first.cells):
        return None
    above = text.split("\n", first.line)[first.line - 2].strip()
    names = [name.strip() for name in above[1:].split(separator.strip(" ") or None)]
    fits = above.startswith("#") and len(names) == first.width
    return names if fits and all(names) and not any(map(_is_number, names)) else None


def _heads(rows: list[Row], index: int, width: int) -> bool:
    """Whether a row starts the table, and is not a title or a note above it."""
    cells, following = rows[index].cells, rows[index + 1 : index + 2]
    is_data = all(map(_is_number, cells))
    return is_data or len(cells) >= width or not following or _is_number(following[0].cells[0])


def _rows(text: str, separator: str, source: str) -> Iterator[Row]:
    """The rows that hold anything, without their trailing empty cells."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    unclosed, line = text.count('"') % 2, 0
    try:
        for fields in reader:
            if unclosed and reader.line_num > line + 1:
                raise InputError(f"{source}, line {line + 1}: a quotation mark is never closed")
            line = reader.line_num
            cells = [" ".join(field.split()) for field in fields]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not re.match(r"#\s|#$|sep=|```", cells[0]):
                yield Row(line, cells, len(fields))
    except csv.Error as error:
        raise InputError(f"{source}, line {reader.line_num}: {error}") from None


def _table(
    source: str, names: list[str], rows: list[Row], separator: str, match_case: bool
) -> Table:
    for row in rows:
        if len(row.cells) > len(names):
            raise InputError(
                f"{source}, line {row.line}: {len(row.cells)} values, but there are "
                f"{len(names)} columns"
            )
        row.cells.extend([""] * (len(names) - len(row.cells)))
        if any(text and not name for name, text in zip(names[1:], row.cells[1:], strict=True)):
            raise InputError(f"{source}, line {row.line}: a value is in a column with no name")
    kept = [index for index, name in enumerate(names) if name]
    spelling = str if match_case else str.casefold
    for name, count in Counter(spelling(names[index]) for index in kept).items():
        if count > 1:
            raise InputError(f"{source} has {count} columns named {name!r}")
    rows = [row._replace(cells=[row.cells[index] for index in kept]) for row in rows]
    return Table(source, tuple(names[index] for index in kept), tuple(rows), separator)


def _is_number(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in _NUMBERS.values())


def _read_number(text: str, decimal_mark: str) -> float | None:
    if not _NUMBERS[decimal_mark].fullmatch(text):
        return None
    digits = re.sub(rf"[^-+\deE{decimal_mark}]", "", text.replace("−", "-"))
    return float(digits.replace(decimal_mark, "."))
