"""The coordinates in which the optimum is sought, and the points to start from."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

Vector = Float[np.ndarray, " unknowns"]

# On a log scale, steps turn linear this far below a parameter's least likely size.
_KNEE = 1e-4
# No value goes further than this beyond the parameter's greatest likely size.
_REACH = 1e15


class Coordinates(NamedTuple):
    """value = knee · sinh(point): a log scale far from zero, on which zero can be reached.

    So a rate may start or end at zero, and a step of 1 otherwise means a factor of e in any.
    """

    guess: Vector
    natural: Vector  # the size at which each matters to the experiments
    lower: Vector
    upper: Vector
    logarithmic: Any

    @property
    def centre(self) -> Vector:
        """The size of the guess, if it has one."""
        return np.where(self.guess == 0, self.natural, np.abs(self.guess))

    @property
    def knee(self) -> Vector:
        least = np.minimum(np.minimum(self.centre, self.natural), self.upper - self.lower)
        return np.where(self.logarithmic, _KNEE * least, least)

    @property
    def box(self) -> tuple[Vector, Vector]:
        """The least and the greatest point."""
        reach = _REACH * np.maximum(self.centre, self.natural)
        return self.point(-reach), self.point(reach)

    def point(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh(np.clip(values, self.lower, self.upper) / self.knee)

    def values(self, points: np.ndarray) -> np.ndarray:
        """A point on a bound gives that bound exactly."""
        values = np.clip(self.knee * np.sinh(points), self.lower, self.upper)
        values = np.where(points <= self.point(self.lower), self.lower, values)
        return np.where(points >= self.point(self.upper), self.upper, values)

    def slopes(self, points: np.ndarray) -> np.ndarray:
        return self.knee * np.cosh(points)

    def starts(self, count: int, spread: float, random: np.random.Generator) -> np.ndarray:
        """The guess, the natural sizes, and then points around the two in turn.

        Args:
            spread: the factor by which the furthest may differ from them.
        """
        signs = np.where((self.guess < 0) | (self.upper <= 0), -1, 1)
        number = np.arange(count)[:, None]
        centres = signs * np.where(number % 2, self.natural, self.centre)
        centres = np.clip(centres, self.lower, self.upper)
        width = np.log(spread) * np.where(number % 8 < 4, 0.5, 1.0)
        middle, (lower, upper) = self.point(centres), self.box
        low, high = np.maximum(middle - width, lower), np.minimum(middle + width, upper)
        # Whoever gives both bounds means all that lies between them.
        bounded = np.isfinite(self.upper - self.lower) & (number % 4 == 3)
        low = np.where(bounded, np.where(self.lower == 0, low, lower), low)
        points = random.uniform(low, np.where(bounded, upper, high))
        points[:2] = np.stack([self.point(self.guess), self.point(signs * self.natural)])[:count]
        return points
