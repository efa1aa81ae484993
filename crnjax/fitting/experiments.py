"""Experiments: what was measured when, and under which conditions."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..io.measurements import MAX_CELLS, Columns, read_columns
from ..model.arrays import checked
from ..simulation.inputs import AbstractInput, checked_inputs
from .arguments import checked_mapping, unsigned_names
from .headings import Meaning, Role, Vocabulary

MAX_EXPERIMENTS = 1_000


@dataclass(frozen=True, eq=False)
class Experiment:
    """Measurements, with what was done to get them.

    Args:
        data: the path of a CSV file, a DataFrame, or a dict of arrays.
        conditions: parameters and initial values that differ from the model's, by name.
        inputs: doses and signals, as for `crnjax.simulate`.
        t0: the time of the initial values; by default, that of the fit.
        name: its name in results; by default, its file's or its number.
    """

    data: Any
    conditions: Mapping[str, float] | None = None
    _: KW_ONLY
    inputs: Sequence[AbstractInput] = ()
    t0: float | None = None
    name: str | None = None


@dataclass(frozen=True, eq=False)
class Series:
    """One experiment, checked and in order of time. NaN marks what is not known."""

    name: str
    conditions: dict[str, float]
    inputs: tuple[AbstractInput, ...]
    t0: float
    ts: np.ndarray
    values: dict[str, np.ndarray]
    noise: dict[str, np.ndarray]


class Reading(NamedTuple):
    """The options of `fit` that say how to read its data."""

    vocabulary: Vocabulary
    free: Collection[str]
    t0: float
    time: str | None
    ignore: Collection[str]
    decimal: str | None


def read_experiments(data: Any, reading: Reading) -> list[Series]:
    several = isinstance(data, list | tuple)
    if several and not 1 <= len(data) <= MAX_EXPERIMENTS:
        raise InputError(f"data must hold 1 to {MAX_EXPERIMENTS:,} experiments, got {len(data):,}")
    series, cells = [], 0
    for index, each in enumerate(data if several else [data]):
        experiment = each if isinstance(each, Experiment) else Experiment(each)
        source = f"data[{index}]" if several else "data"
        columns = read_columns(experiment.data, source, reading.decimal)
        name = experiment.name or (
            index + 1 if columns.source == source else Path(columns.source).stem
        )
        for label, found in _split(experiment, columns, reading):
            full_name = f"{name} {label}" if label and several else label or str(name)
            series.append(replace(found, name=full_name))
            cells += len(found.ts) * len(found.values)
            if len(series) > MAX_EXPERIMENTS or cells > MAX_CELLS:
                raise InputError(
                    f"{columns.source}: a fit takes at most {MAX_EXPERIMENTS:,} experiments "
                    f"and {MAX_CELLS:,} measurements"
                )
    if max(Counter(each.name for each in series).values()) > 1:
        return [replace(x, name=f"{number} {x.name}") for number, x in enumerate(series, start=1)]
    return series


def _split(
    experiment: Experiment, columns: Columns, reading: Reading
) -> Iterator[tuple[str, Series]]:
    """The table's experiments, each with its label."""
    model = reading.vocabulary.model
    meanings = reading.vocabulary.meanings(columns, reading.time, reading.ignore)
    numbers = {x: columns.numbers(x) for x in meanings if meanings[x].role is not Role.EXPERIMENT}
    headings = {meaning: heading for heading, meaning in meanings.items()}

    def of_role(role: Role, rows: Any) -> dict[str, np.ndarray]:
        return {x.name: numbers[heading][rows] for x, heading in headings.items() if x.role is role}

    t0 = reading.t0 if experiment.t0 is None else float(checked("t0", experiment.t0, ()))
    clock = headings[Meaning(Role.TIME)]
    ts = numbers[clock]
    measured = np.zeros(len(ts), bool)
    for name, values in of_role(Role.MEASUREMENT, ...).items():
        measured |= (present := ~np.isnan(values))
        if heading := headings.get(Meaning(Role.NOISE, name)):
            cause = "a measurement's standard deviation must be a positive number"
            _refuse(columns, heading, present & ~(numbers[heading] > 0), cause)
    if not measured.any():
        raise InputError(f"{columns.source} has no measurement of a species or an observable")
    _refuse(columns, clock, measured & np.isnan(ts), "the time is missing")
    _refuse(columns, clock, ts < t0, f"the time is before the start, t0 = {t0:g}")

    given, inputs = _conditions(experiment), checked_inputs(model, experiment.inputs)
    unsigned = unsigned_names(model)
    for label, rows in _groups(columns, headings.get(Meaning(Role.EXPERIMENT)), ts).items():
        values, conditions = of_role(Role.MEASUREMENT, rows), dict(given)
        for name in model.network.constant.intersection(values).difference(reading.free):
            # One value throughout is how the experimenter set it, and no measurement.
            if not inputs and len(levels := _levels(values[name])) == 1 and len(values) > 1:
                conditions.setdefault(name, float(levels[0]))
                del values[name]
        for name, column in of_role(Role.CONDITION, rows).items():
            heading = headings[Meaning(Role.CONDITION, name)]
            for level in _levels(column)[:1]:
                level = conditions.setdefault(name, float(level))
                differs = np.zeros(len(ts), bool)
                differs[rows] = ~np.isnan(column) & (column != level)
                cause = (
                    f"this sets {name}, which is already {level:g} in this experiment; "
                    "tell experiments apart by a column named experiment"
                )
                _refuse(columns, heading, differs, cause)
        for name in unsigned.intersection(x for x, value in conditions.items() if value < 0):
            raise InputError(f"{columns.source}: a condition makes {name} negative")
        if measured[rows].any():
            noise = of_role(Role.NOISE, rows)
            yield label, Series("", conditions, inputs, t0, ts[rows], values, noise)


def _conditions(experiment: Experiment) -> dict[str, float]:
    given = checked_mapping("conditions", experiment.conditions, '{"A": 2.0}')
    return {name: float(checked(name, value, ())) for name, value in given.items()}


def _levels(column: np.ndarray) -> np.ndarray:
    """The distinct values, as they first appear."""
    known = column[~np.isnan(column)]
    return known[np.sort(np.unique(known, return_index=True)[1])]


def _groups(columns: Columns, heading: str | None, ts: np.ndarray) -> dict[str, np.ndarray]:
    """The rows of each experiment, in order of time."""
    labels = [""] * len(ts) if heading is None else columns.labels(heading)
    if heading is not None:
        unnamed = ~np.isnan(ts) & [not label for label in labels]
        _refuse(columns, heading, unnamed, "the name of the experiment is missing")
        _refuse_slips(columns, heading, labels)
    groups: dict[str, list[int]] = {}
    for row in np.flatnonzero(~np.isnan(ts)).tolist():
        groups.setdefault(labels[row], []).append(row)
    return {x: np.array(rows)[np.argsort(ts[rows], kind="stable")] for x, rows in groups.items()}


def _refuse_slips(columns: Columns, heading: str, labels: list[str]) -> None:
    """A row of totals, or a name that is typed in two ways, would pass for an experiment."""
    spellings, counts = {}, Counter(labels)
    for row, label in enumerate(labels):
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".: ")
        if plain in ("total", "sum", "mean", "average") and counts[label] == 1:
            raise InputError(f"{columns.place(row, heading)}: remove the row {label!r}")
        if (first := spellings.setdefault(plain, label)) != label:
            raise InputError(
                f"{columns.place(row, heading)}: {label!r} and {first!r} are nearly the same; "
                "spell them alike, or clearly apart"
            )


def _refuse(columns: Columns, heading: str, wrong: np.ndarray, cause: str) -> None:
    if wrong.any():
        raise InputError(f"{columns.place(int(wrong.argmax()), heading)}: {cause}")
