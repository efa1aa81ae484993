"""Fitting the rates of a chain of enzymes from a poor guess, beside SciPy's least squares.

python -m experiments.benchmarks.fitting
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import crnjax as crn

from .peers import HAS_ROADRUNNER, sbml
from .timing import duration, measure, print_table, set_up

NOISE, RTOL, ATOL, STARTS = 0.01, 1e-8, 1e-11, 8
Simulator = Callable[[np.ndarray], np.ndarray]


def chain(length: int) -> crn.Model:
    """Each step is a Michaelis–Menten law, with its own maximal rate and constant."""
    laws = (f"X{i} -> X{i + 1} [rate = V{i} * X{i} / (K{i} + X{i})]" for i in range(length))
    values = (f"V{i} = {0.5 + 0.2 * (i % 3)}; K{i} = {1 + i % 2}" for i in range(length))
    return crn.parse("\n".join([*laws, *values, "X0 = 5"]))


def by_solve_ivp(model: crn.Model, ts: np.ndarray) -> Simulator:
    def field(_: float, y: np.ndarray, values: np.ndarray) -> np.ndarray:
        flux = values[::2] * y[:-1] / (values[1::2] + y[:-1])
        return -np.diff(flux, prepend=0, append=0)

    options = {"method": "LSODA", "t_eval": ts, "rtol": RTOL, "atol": ATOL}
    y0 = np.asarray(model.y0)
    return lambda values: solve_ivp(field, (0, ts[-1]), y0, args=(values,), **options).y.T


def by_roadrunner(model: crn.Model, ts: np.ndarray) -> Simulator:
    import roadrunner

    roadrunner.Logger.setLevel(roadrunner.Logger.LOG_FATAL)
    runner, y0 = roadrunner.RoadRunner(sbml(model)), np.array(model.y0)
    runner.integrator.relative_tolerance, runner.integrator.absolute_tolerance = RTOL, ATOL

    def run(values: np.ndarray) -> np.ndarray:
        runner.model.setGlobalParameterValues(values)
        runner.model.setFloatingSpeciesAmounts(y0)
        try:
            return np.asarray(runner.simulate(0.0, ts[-1], len(ts)))[:, 1:]
        except RuntimeError:  # CVODE gave up, and SciPy takes a shorter step
            return np.full((len(ts), len(y0)), np.nan)

    return run


def with_scipy(simulate: Simulator, measured: np.ndarray, guesses: np.ndarray) -> float:
    """The least χ² from the guesses, on a log scale, with differences that suit the tolerance."""

    def residuals(logs: np.ndarray) -> np.ndarray:
        return ((simulate(np.exp(logs)) - measured) / NOISE).ravel()

    fits = (least_squares(residuals, np.log(x), diff_step=1e-5, bounds=(-20, 20)) for x in guesses)
    return min(2 * each.cost for each in fits)


def rows(length: int, times: int) -> Iterator[list[str]]:
    model, random = chain(length), np.random.default_rng(0)
    ts = np.linspace(0, 20 + 2 * length, times)
    truth = by_solve_ivp(model, ts)(np.asarray(model.values))
    measured = truth + NOISE * random.normal(size=truth.shape)
    guesses = np.asarray(model.values) * 10 ** random.uniform(-1, 1, (STARTS, 2 * length))
    data = {"time": ts} | dict(zip(model.species, measured.T, strict=True))
    free = dict(zip(model.parameters, guesses[0], strict=True))
    size = f"{len(free)} unknowns, {measured.size:,} measurements"

    def row(name: str, starts: int, run: Callable[[], float], repeats: int) -> list[str]:
        first, warm, chi_square = measure(run, repeats)
        return [size, name, str(starts), duration(first), duration(warm), f"{chi_square:.2f}"]

    def with_crnjax() -> float:
        return crn.fit(model, data, free, noise=NOISE, starts=STARTS).chi_square

    yield row("crn.fit", STARTS, with_crnjax, 1)
    for starts in (1, STARTS) if HAS_ROADRUNNER else ():
        run = partial(with_scipy, by_roadrunner(model, ts), measured, guesses[:starts])
        yield row("SciPy, RoadRunner", starts, run, int(starts == 1))
    run = partial(with_scipy, by_solve_ivp(model, ts), measured, guesses[:1])
    yield row("SciPy, solve_ivp", 1, run, 0)


if __name__ == "__main__":
    set_up()
    headings = ["Problem", "Method", "Starts", "First call", "Warm", "χ²"]
    print_table(headings, (row for size in ((1, 20), (10, 40)) for row in rows(*size)))
