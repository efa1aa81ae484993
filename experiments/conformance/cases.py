"""The public test sets, and what each counts as a pass."""

import csv
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas

import crnjax as crn

SUITES = {"semantic": "sbml-semantic", "stochastic": "sbml-stochastic", "biomodels": "biomodels"}
# Of a species' scale. The references themselves are good to 1e-6.
BIOMODELS_TOLERANCE = 1e-3
PATHS = 10_000


class Case(NamedTuple):
    suite: str
    name: str
    file: Path
    tags: str


def cases(data: Path, suite: str, scratch: Path) -> Iterator[Case]:
    """Those of a suite's folder in `data`; or of its archive there, unpacked into `scratch`."""
    folder = data / SUITES[suite]
    if not folder.is_dir():
        with tarfile.open(folder.with_suffix(".tar.xz")) as archive:
            archive.extractall(scratch, filter="data")
        folder = scratch / folder.name
    with open(folder / "index.tsv", encoding="utf-8") as index:
        for row in csv.DictReader(index, delimiter="\t", quoting=csv.QUOTE_NONE):
            if suite == "biomodels":
                yield Case(suite, row["id"], folder / row["id"] / "model.xml", "")
                continue
            tags = f"{row['component_tags']},{row['test_tags']}"
            yield Case(suite, row["case"], folder / row["file"], tags)
            if row.get("older_file"):
                yield Case("older levels", row["case"], folder / row["older_file"], tags)


def judged(case: Case) -> tuple[Case, str, str]:
    """`verdict`, in a process of its own."""
    jax.config.update("jax_enable_x64", True)
    return case, *verdict(case)


def verdict(case: Case) -> tuple[str, str]:
    """Passed, refused, failed (with an error, in mid-run) or wrong; and the details."""
    check = {"stochastic": _stochastic, "biomodels": _biomodel}.get(case.suite, _semantic)
    try:
        excess, where = check(case, crn.load(case.file))
    except crn.InputError as error:
        return "refused", str(error).removeprefix(f"{case.file}, ")
    except crn.ComputationError as error:
        return "failed", str(error)
    return "passed" if excess <= 1 else "wrong", f"{excess:.2g} of the tolerance, in {where}"


def settings(case: Case) -> dict[str, list[str]]:
    lines = (case.file.parent / f"{case.name}-settings.txt").read_text().splitlines()
    pairs = (line.split(":", 1) for line in lines if ":" in line)
    return {key: [x.strip(" ()") for x in value.split(",") if x.strip()] for key, value in pairs}


def expected(case: Case) -> pandas.DataFrame:
    name = "reference.csv" if case.suite == "biomodels" else f"{case.name}-results.csv"
    # A column may be called time without being the time.
    cells = pandas.read_csv(case.file.parent / name, header=None, dtype=str, keep_default_na=False)
    numbers = cells[1:].to_numpy(float)
    return pandas.DataFrame(numbers[:, 1:], numbers[:, 0], cells.iloc[0, 1:].str.strip().to_list())


def _times(given: dict[str, list[str]]) -> np.ndarray:
    start, duration, steps = (float(given[key][0]) for key in ("start", "duration", "steps"))
    return start + duration * np.arange(steps + 1) / steps


def _column(solution: crn.Solution, name: str, given: dict[str, list[str]]) -> np.ndarray:
    is_species = name in solution.model.network.compartments
    if is_species and name in given["amount"]:
        return np.asarray(solution.amount(name))
    if is_species and name in given["concentration"]:
        return np.asarray(solution.concentration(name))
    return np.asarray(solution[name])


def _semantic(case: Case, model: crn.Model) -> tuple[float, str]:
    given, table = settings(case), expected(case)
    solution = crn.simulate(model, _times(given))
    absolute, relative = (float(given[key][0]) for key in ("absolute", "relative"))

    def excess(name: str) -> float:
        got, wanted = _column(solution, name, given), table[name].to_numpy()
        with np.errstate(invalid="ignore", divide="ignore"):
            ratios = np.abs(got - wanted) / (absolute + relative * np.abs(wanted))
        same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
        return np.where(same, 0, np.nan_to_num(ratios, nan=np.inf)).max()

    return max((excess(name), name) for name in given["variables"])


def scales(values: np.ndarray) -> np.ndarray:
    """Of each species, as the collection defines it: its peak, unless that is a mere trace."""
    peaks = np.abs(values).max(0)
    return np.maximum(peaks, max(1e-6 * np.median(peaks[peaks > 0]), 1e-12 * peaks.max()))


def _biomodel(case: Case, model: crn.Model) -> tuple[float, str]:
    table = expected(case)
    solution = crn.simulate(model, table.index.to_numpy(float))
    got = np.stack([solution.concentration(name) for name in table], axis=1)
    errors = np.nan_to_num(np.abs(got - table.to_numpy()), nan=np.inf).max(0) / scales(
        table.to_numpy()
    )
    return errors.max() / BIOMODELS_TOLERANCE, table.columns[errors.argmax()]


def _path(key: jax.Array, model: crn.Model, ts: np.ndarray) -> crn.Solution:
    return crn.simulate(model, ts, crn.SSA(), key=key)


def _stochastic(case: Case, model: crn.Model) -> tuple[float, str]:
    """The suite's two statistics. A right simulator strays at a few times, so three may."""
    given, table = settings(case), expected(case)
    paths = crn.ensemble(_path, PATHS, key=jax.random.key(0), args=(model, _times(given)))
    found = []
    for name in given["variables"]:
        counts = _column(paths, name, given)
        mean, deviation = (table[f"{name}-{x}"].to_numpy() for x in ("mean", "sd"))
        random = deviation > 0
        if not np.allclose(counts[:, ~random], mean[~random]):
            return np.inf, name
        counts, mean, deviation = counts[:, random], mean[random], deviation[random]
        scores = {
            "mean": PATHS**0.5 * (counts.mean(0) - mean) / deviation,
            "sd": (PATHS / 2) ** 0.5 * (counts.var(0) / deviation**2 - 1),
        }
        for kind, values in scores.items():
            excess = np.sort(np.abs(values)) / float(given[f"{kind}Range"][1])
            found.append((excess[:-3].max(initial=0), f"the {kind} of {name}"))
    return max(found)
