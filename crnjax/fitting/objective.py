"""The sum of squares of a problem, in the coordinates of the search."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .coordinates import Coordinates
from .least_squares import Factors, Points, Squares
from .problem import Batch, Problem


class Linearisation(NamedTuple):
    """At one point, unweighted. The Jacobian is that of the residuals in the values."""

    values: np.ndarray
    predictions: np.ndarray
    residuals: np.ndarray
    jacobian: np.ndarray
    exhausted: bool  # whether a simulation ran out of steps

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.residuals).all() and np.isfinite(self.jacobian).all())


class Objective:
    """A problem, with the settings of its search.

    Args:
        width: the points that are simulated together.
        iterations: the most that one minimisation may take.
    """

    def __init__(self, problem: Problem, coordinates: Coordinates, width: int, iterations: int):
        self.problem, self.coordinates = problem, coordinates
        self.width, self.iterations = width, iterations
        self._last: tuple[np.ndarray, list] | None = None

    def loosened(self, rtol: float) -> "Objective":
        return Objective(self.problem.loosened(rtol), self.coordinates, self.width, self.iterations)

    def squares(self, noise: np.ndarray, horizon: float = np.inf) -> Squares:
        """With each residual divided by its `noise`, and none later than `horizon`."""
        problem, data = self.problem, self.problem.data
        noise = np.where(data.elapsed <= horizon, noise, np.inf)

        def factors(points: Points) -> Factors:
            parts, slopes = [], self.coordinates.slopes(points)
            with np.errstate(all="ignore"):  # a failure is NaN, and is dealt with as such
                for batch in self._linearise(self.coordinates.values(points), horizon):
                    residuals, jacobians = problem.residuals(batch)
                    both = np.concatenate([jacobians, residuals[..., None]], axis=-1)
                    parts.append(np.linalg.qr(both / noise[:, None], mode="r"))
                result = np.concatenate(parts)
                result[..., :-1] *= slopes[:, None]
            return result

        sizes = np.where(data.relative, 1, np.abs(data.value))
        error = problem.accuracy * np.linalg.norm((sizes if sizes.any() else data.size) / noise)
        return Squares(factors, max(len(data) - len(problem.names), 1), float(error))

    def at(self, point: np.ndarray) -> Linearisation:
        values = self.coordinates.values(point)
        (batch,) = self._linearise(values[None], np.inf)
        with np.errstate(all="ignore"):
            (residuals,), (jacobian,) = self.problem.residuals(batch)
        return Linearisation(values, batch.predictions[0], residuals, jacobian, batch.exhausted[0])

    def _linearise(self, values: np.ndarray, horizon: float) -> Iterable[Batch]:
        """A single point is remembered, as new weights need no new simulation."""
        if len(values) > 1 or horizon < np.inf:
            return self.problem.linearise(values, self.width, horizon)
        if self._last is None or not np.array_equal(self._last[0], values):
            self._last = values, list(self.problem.linearise(values, self.width))
        return self._last[1]
