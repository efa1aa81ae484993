"""The search for the best optimum, from many starts."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .least_squares import Ends, Points, Status, minimise
from .objective import Objective

# By default starts come in waves, up to these totals, for as long as the best is in doubt.
WAVES = (8, 16, 32, 64)
_AGREEING = 3
# Costs that differ by less than this many variances belong to equally good optima.
_TIE = 0.01
_LEAST_SPREAD = 100.0
# The shares of the measurements that a gradual start takes on in turn, and its iterations on each.
_SHARES, _GRADUAL_ITERATIONS = (1 / 8, 1 / 4, 1 / 2), 10
# Optima can be told apart at this tolerance, which takes half the steps of the final one.
_RTOL = 1e-6

Progress = Callable[[int, int], object]


class Search(NamedTuple):
    """The ends of all starts, and which is best."""

    ends: Ends
    best: int
    excess: np.ndarray  # of each cost over the least, in variances of a residual

    @property
    def agreeing(self) -> np.ndarray:
        return self.excess <= _TIE


def search(
    objective: Objective,
    totals: tuple[int, ...],
    random: np.random.Generator,
    prepare: Callable[[Points], Points],
    progress: Progress | None,
) -> Search:
    """Minimise from as many starts as each of `totals`, until the best is beyond doubt.

    Args:
        prepare: moves starts before least squares takes over.
        progress: called with the number of starts that have ended, and the number begun.
    """
    objective = objective.loosened(_RTOL)
    problem, coordinates = objective.problem, objective.coordinates
    squares = objective.squares(problem.data.noise)
    # Times that span many decades show rates that do.
    spread = max(_LEAST_SPREAD, np.sqrt(problem.elapsed.max() / problem.elapsed.min()))
    starts = coordinates.starts(totals[-1], spread, random)
    # Every second block is gradual, and the first of them begins with the two best guesses again.
    gradual = np.arange(len(starts)) // WAVES[0] % 2 == 1
    again = np.flatnonzero(gradual)[:2]
    starts[again] = starts[: len(again)]

    def report(total: int, wave: Ends) -> None:
        if progress is not None:
            progress(total - int((wave.status == Status.RUNNING).sum()), total)

    def widened(earlier: Ends, total: int) -> Search:
        new = slice(len(earlier.costs), total)
        points = starts[new].copy()
        points[gradual[new]] = _gradually(objective, points[gradual[new]])
        wave = minimise(
            squares,
            prepare(points),
            coordinates.box,
            objective.iterations,
            rival=earlier.costs[earlier.status == Status.CONVERGED].min(initial=np.inf),
            report=partial(report, total),
        )
        report(total, wave)
        ends = Ends(*map(np.concatenate, zip(earlier, wave, strict=True)))
        if (least := ends.costs.min()) == np.inf:
            return Search(ends, 0, ends.costs)
        excess = (ends.costs - least) / (squares.variance(least) + (10 * squares.error) ** 2)
        # Among equals, one that converged, and then the one nearest the guess.
        distance = np.linalg.norm(ends.points - starts[0], axis=-1)
        order = np.lexsort((distance, ends.status != Status.CONVERGED, excess > _TIE))
        return Search(ends, int(order[0]), excess)

    found = widened(Ends(starts[:0], np.zeros(0), np.zeros(0, int)), totals[0])
    for total in totals[1:]:
        if _beyond_doubt(objective, found):
            break
        found = widened(found.ends, total)
    return found


def _gradually(objective: Objective, points: Points) -> Points:
    """Fit the earliest measurements first, and then ever more of them.

    Over many periods of an oscillation, only a start with nearly the right period finds it.
    """
    problem, iterations = objective.problem, min(objective.iterations, _GRADUAL_ITERATIONS)
    for horizon in np.quantile(problem.elapsed, _SHARES) if len(points) and iterations else ():
        squares = objective.squares(problem.data.noise, horizon)
        points = minimise(squares, points, objective.coordinates.box, iterations).points
    return points


def _beyond_doubt(objective: Objective, found: Search) -> bool:
    """Whether several starts agree, on a fit that leaves nothing but noise to explain."""
    if found.ends.status[found.best] != Status.CONVERGED or found.agreeing.sum() < _AGREEING:
        return False
    residuals = objective.at(found.ends.points[found.best]).residuals
    return not objective.problem.data.follow_a_trend(residuals)
