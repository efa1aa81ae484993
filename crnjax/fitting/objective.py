"""The sum of squares of a problem, in the coordinates of the search."""

from typing import NamedTuple

import numpy as np

from .coordinates import Coordinates
from .least_squares import Factors, Points, Squares
from .problem import Problem


class Linearisation(NamedTuple):
    """At one point, unweighted. The Jacobian is that of the residuals in the values."""

    values: np.ndarray
    predictions: np.ndarray
    residuals: np.ndarray
    jacobian: np.ndarray


class Objective(NamedTuple):
    problem: Problem
    coordinates: Coordinates
    width: int  # the points that are simulated together
    iterations: int

    def squares(self, noise: np.ndarray) -> Squares:
        """With each residual divided by its `noise`."""
        problem, data = self.problem, self.problem.data

        def factors(points: Points) -> Factors:
            parts, slopes = [], self.coordinates.slopes(points)
            with np.errstate(all="ignore"):  # a failure is NaN, and is dealt with as such
                for batch in problem.linearise(self.coordinates.values(points), self.width):
                    residuals, jacobians = problem.residuals(*batch)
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
        ((predictions, jacobians),) = self.problem.linearise(values[None], self.width)
        with np.errstate(all="ignore"):
            residuals, jacobians = self.problem.residuals(predictions, jacobians)
        return Linearisation(values, predictions[0], residuals[0], jacobians[0])
