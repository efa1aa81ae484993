"""Levenberg–Marquardt within bounds, for many starts in step.

SciPy's solver takes one start at a time, and Optimistix's has no bounds. The linear algebra is
small beside the simulations, so it is left to NumPy, where it needs no compiling.
"""

import enum
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Points = Float[np.ndarray, "members unknowns"]
# The triangular factor of [Jacobian, residuals], which stands for both; NaN for a failure.
Factors = Float[np.ndarray, "members rows unknowns+1"]

_LARGEST_RADIUS = 5.0
# Gains, in units of the variance of one residual. The first is that of a step of 1e-4 standard
# errors. The second is allowed to remain where the simulation's error hides further progress.
_NEGLIGIBLE, _TOLERABLE = 1e-8, 0.1
# Progress is judged over this many iterations, and is none if it is below this gain.
_WINDOW, _CREEPING = 10, 1e-3
_DAMPINGS = np.append(0.5 ** np.arange(0, 120, 0.75), 0.0)


class Status(enum.IntEnum):
    RUNNING, CONVERGED, UNFINISHED, FAILED = range(4)


class Ends(NamedTuple):
    points: Points
    costs: Float[np.ndarray, " members"]  # sums of squares; infinite for a failure
    status: np.ndarray


class Squares(NamedTuple):
    """A sum of squares."""

    factors: Callable[[Points], Factors]
    freedom: int  # the number of residuals less that of unknowns, and at least 1
    error: float  # the length of the simulation's error, as a vector of residuals

    def variance(self, costs: np.ndarray) -> np.ndarray:
        """Of one residual. It sets the scale on which costs differ, also for exact data."""
        return costs / self.freedom + self.error**2


def minimise(
    squares: Squares,
    starts: Points,
    box: tuple[np.ndarray, np.ndarray],
    iterations: int,
    *,
    rival: float | None = None,
    report: Callable[[Ends], object] | None = None,
) -> Ends:
    """Descend from each start, by steps within a trust region.

    Args:
        box: the least and the greatest point, for all members or for each.
        rival: if given, the members compete with each other and with this cost, and those
            that are too slow to catch up with a finished one are given up.
        report: called after each iteration.
    """
    points, (lower, upper) = starts.copy(), (np.broadcast_to(x, starts.shape) for x in box)
    factors = squares.factors(points)
    costs, radii = _costs(factors), np.ones(len(points))
    status = np.where(costs < np.inf, Status.RUNNING, Status.FAILED)
    stalled, history = np.zeros(len(points), bool), [costs.copy()]
    for iteration in range(iterations + 1):
        if not len(live := np.flatnonzero(status == Status.RUNNING)):
            break
        room = lower[live] - points[live], upper[live] - points[live]
        steps, gains, hoped, remaining = _propose(factors[live], radii[live], room, squares.error)
        variance = squares.variance(costs[live])
        recent = history[0][live] - costs[live] if len(history) > _WINDOW else np.inf
        ending = stalled[live] | (recent < _CREEPING * variance) | (iteration == iterations)
        converged = remaining <= _NEGLIGIBLE * variance + (1e-2 * squares.error) ** 2
        converged |= ending & (remaining <= _TOLERABLE * variance + (100 * squares.error) ** 2)
        if rival is not None:
            best = costs[status == Status.CONVERGED].min(initial=rival)
            ending |= costs[live] - best > 3 * recent + variance
        status[live[ending]] = Status.UNFINISHED
        status[live[converged]] = Status.CONVERGED
        going = ~(ending | converged)
        if not going.any():
            break

        live, steps, gains, hoped, variance = (
            x[going] for x in (live, steps, gains, hoped, variance)
        )
        trials = np.clip(points[live] + steps, lower[live], upper[live])
        trials = np.where(steps <= room[0][going], lower[live], trials)  # not a rounding short
        trials = np.where(steps >= room[1][going], upper[live], trials)
        trial_factors = squares.factors(trials)
        trial_costs = _costs(trial_factors)
        actual = costs[live] - trial_costs
        radii[live] = _next_radii(radii[live], np.linalg.norm(steps, axis=-1), actual, gains)
        better = actual > 0
        stalled[live] = ~better & (hoped < squares.error * np.sqrt(variance))
        moved = live[better]
        points[moved], factors[moved] = trials[better], trial_factors[better]
        costs[moved] = trial_costs[better]
        history = [*history[-_WINDOW:], costs.copy()]
        if report is not None:
            report(Ends(points, costs, status))
    return Ends(points, costs, status)


def _costs(factors: Factors) -> np.ndarray:
    # Beyond this size, the squares in a step would overflow.
    usable = np.abs(factors).max((1, 2)) < 1e70
    return np.where(usable, (np.where(usable[:, None], factors[..., -1], 0) ** 2).sum(-1), np.inf)


def _next_radii(
    radii: np.ndarray, lengths: np.ndarray, actual: np.ndarray, gains: np.ndarray
) -> np.ndarray:
    poor, good = (actual <= 0.25 * gains) | (actual <= 0), actual > 0.75 * gains
    shrunk = np.where(lengths > 0, np.minimum(lengths, radii), radii) / 3
    grown = np.clip(2.5 * lengths, radii, _LARGEST_RADIUS)
    return np.where(poor, shrunk, np.where(good, grown, radii))


def _propose(
    factors: Factors, radii: np.ndarray, room: tuple[Points, Points], error: float
) -> tuple[Points, np.ndarray, np.ndarray, np.ndarray]:
    """Steps, their predicted gains with and without bounds, and the gains within a radius of 1."""
    jacobians, residuals = factors[..., :-1], factors[..., -1]

    def change(steps: Points) -> np.ndarray:
        return (jacobians @ steps[..., None])[..., 0]

    def gain(steps: Points) -> np.ndarray:
        return -((moved := change(steps)) * (2 * residuals + moved)).sum(-1)

    gradients = (residuals[:, None] @ jacobians)[:, 0]
    held = ((room[0] >= 0) & (gradients >= 0)) | ((room[1] <= 0) & (gradients <= 0))
    both = np.stack([radii, np.ones_like(radii)])
    unbounded, unit = _within(jacobians * ~held[:, None], residuals, both, error)
    steps = np.clip(unbounded, *room)
    if (cut := steps != unbounded).any():
        # Those that ran into a bound stay on it, and the others make up for that.
        fixed, others = steps * cut, ~(held | cut)
        rest = _within(jacobians * others[:, None], residuals + change(fixed), radii, error)
        again = np.clip(fixed + rest, *room)
        steps = np.where((gain(again) > gain(steps))[:, None], again, steps)
    return steps, gain(steps), gain(unbounded), gain(unit)


def _within(
    jacobians: np.ndarray, residuals: np.ndarray, radii: np.ndarray, error: float
) -> Points:
    """The least damped steps that stay within the radii, which may have a further first axis."""
    left, singular, right = np.linalg.svd(jacobians, full_matrices=False)
    # A direction whose effect is below the simulation's error is left alone.
    real = singular > np.maximum(0.1 * error, 1e-14 * singular[:, :1])
    slopes = real * singular * (residuals[:, None] @ left)[:, 0]
    dampings = (np.linalg.norm(slopes, axis=-1) / radii)[..., None] * _DAMPINGS
    curvatures = np.where(real, singular**2, 1)
    candidates = slopes[:, None] / (curvatures[:, None] + dampings[..., None])
    inside = np.einsum("...i,...i", candidates, candidates) <= radii[..., None] ** 2
    least = np.maximum(inside.sum(-1) - 1, 0)[..., None, None]
    steps = -(np.take_along_axis(candidates, least, axis=-2) @ right)[..., 0, :]
    return steps * jacobians.any(axis=1)  # rounding must not move what is held
