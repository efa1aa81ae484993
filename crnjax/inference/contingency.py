"""Categorical records as a table of counts, some of whose variables were not seen."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int

from ..errors import InputError

if TYPE_CHECKING:
    import pandas

MAX_CELLS, MAX_CELLS_BY_PATTERNS = 2**16, 2**22
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "?", ".")
_DASHES = ("-", "–", "—")


@dataclass(frozen=True)
class Contingency:
    """The distinct records, each a group of the cells of the whole table.

    Attributes:
        levels: of each variable, in the order of the table's axes.
        records: the index of each variable's level, or -1 if it was not seen.
    """

    levels: Mapping[str, Sequence[Any]]
    records: Int[np.ndarray, "groups variables"]
    counts: Float[np.ndarray, " groups"]

    def __post_init__(self):
        patterns = len(self.patterns)
        if self.size > MAX_CELLS or self.size * patterns > MAX_CELLS_BY_PATTERNS:
            sizes = " x ".join(f"{len(x):,} ({name})" for name, x in self.levels.items())
            raise InputError(
                f"the table has {sizes} = {self.size:,} cells, and {patterns:,} patterns of "
                f"missing values; the limits are {MAX_CELLS:,} cells, and "
                f"{MAX_CELLS_BY_PATTERNS:,} cells times patterns"
            )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.levels.values()))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def patterns(self) -> np.ndarray:
        """The distinct sets of variables that were seen, as rows of booleans."""
        return np.unique(self.records >= 0, axis=0)

    def axes(self, variables: Sequence[str]) -> list[int]:
        return [list(self.levels).index(name) for name in variables]

    @cached_property
    def coordinates(self) -> Int[np.ndarray, "variables cells"]:
        return np.array(np.unravel_index(np.arange(self.size), self.shape))

    def margin(self, axes: Sequence[int]) -> Int[np.ndarray, " cells"]:
        """For each cell, the cell of the marginal table on `axes` that it falls in."""
        if len(axes) == 0:
            return np.zeros(self.size, int)
        shape = [self.shape[i] for i in axes]
        return np.asarray(np.ravel_multi_index(self.coordinates[list(axes)], shape))

    @cached_property
    def members(self) -> tuple[Int[np.ndarray, " outcomes"], Int[np.ndarray, " outcomes"]]:
        """The group and the cell of every way to complete a record, group by group."""
        cells = np.arange(self.size).reshape(self.shape)
        parts = [cells[tuple(slice(None) if i < 0 else i for i in x)].ravel() for x in self.records]
        return np.repeat(np.arange(len(parts)), list(map(len, parts))), np.concatenate(parts)

    def chances(self, probabilities: Float[np.ndarray, " cells"]) -> Float[np.ndarray, " groups"]:
        groups, cells = self.members
        return np.bincount(groups, probabilities[cells])

    def completed(self, weights: Float[np.ndarray, " cells"]) -> Float[np.ndarray, " outcomes"]:
        """Each count spread over its group in proportion to the weights: the E-projection."""
        groups, cells = self.members
        return weights[cells] * (self.counts / self.chances(weights))[groups]

    def log_likelihood(self, probabilities: Float[np.ndarray, " cells"]) -> float:
        return float(self.counts @ np.log(self.chances(probabilities)))


def tabulate(
    frame: "pandas.DataFrame", counts: np.ndarray, latent: Mapping[str, int]
) -> Contingency:
    """The table on all of the frame's columns and the latent variables."""
    levels, columns = {}, []
    for name, column in frame.items():
        levels[name], codes = coded(column)
        if not levels[name]:
            raise InputError(f"the column {name!r} has no values; to infer it, make it latent")
        words = [str(level) for level in levels[name]]
        # Beside a plus or a single mark, a dash is the other answer.
        if len(words) > 2 and set(_DASHES) & set(words) and "+" not in "".join(words):
            raise InputError(
                f"the column {name!r} has dashes: leave them blank if they are missing values, "
                "or else give that level a name"
            )
        columns.append(codes)
    levels |= {name: list(range(1, size + 1)) for name, size in latent.items()}
    codes = np.column_stack([*columns, np.full((len(frame), len(latent)), -1)])
    informative = (counts > 0) & (codes >= 0).any(axis=1)
    if not informative.any():
        raise InputError("there are no records with a value and a count above zero")
    records, group = np.unique(codes[informative], axis=0, return_inverse=True)
    return Contingency(levels, records, np.bincount(group.ravel(), counts[informative]))


def coded(column: "pandas.Series") -> tuple[list, Int[np.ndarray, " rows"]]:
    """The levels in their natural order, and the index of each value, or -1 if it is missing."""
    import pandas

    if isinstance(column.dtype, pandas.CategoricalDtype):
        column = column.cat.remove_unused_categories()
        return column.cat.categories.tolist(), column.cat.codes.to_numpy(int)
    codes, spellings = pandas.factorize(column)
    meanings = _without_case(
        [_meaning(x) for x in spellings.tolist()], np.bincount(codes[codes >= 0])
    )
    levels = sorted({x for x in meanings if x is not None}, key=_natural)
    index = {level: place for place, level in enumerate(levels)}
    return levels, np.array([*(index.get(x, -1) for x in meanings), -1])[codes]


def _natural(level: Any) -> tuple:
    return (1, level.casefold(), level) if isinstance(level, str) else (0, level)


def _meaning(value: Any) -> Any:
    if isinstance(value, bool | int):
        return value
    text = str(value).strip()
    if re.fullmatch(r"[-+]?\d{1,15}([.,]0+)?", text):
        return int(re.split("[.,]", text)[0])
    return value if isinstance(value, float) else None if text.lower() in _MISSING else text


def _without_case(values: list, uses: np.ndarray) -> list:
    """Yes, yes and YES are one level. Genotypes such as AA, Aa and aa, or AaBb, are not."""
    spellings: dict[str, list[str]] = {}
    for value in (values[i] for i in np.argsort(-uses, kind="stable")):
        if isinstance(value, str):
            spellings.setdefault(value.lower(), []).append(value)

    def usual(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        word, forms = value.lower(), spellings[value.lower()]
        is_word = word in ("no", "on") or len(set(word)) > 2
        plain = {word, word.upper(), word.capitalize(), word.title()}.issuperset(forms)
        return forms[0] if is_word and plain else value

    return list(map(usual, values))
