"""Noise levels, estimated together with the fit by restricted maximum likelihood."""

from typing import NamedTuple

import numpy as np

from .identifiability import determined_directions
from .least_squares import Status, minimise
from .measurements import FIRST_NOISE_LEVEL, KNOWN
from .objective import Linearisation, Objective

_MAX_REFITS, _MAX_UPDATES = 20, 50
# A quantity with fewer degrees of freedom borrows the relative noise level of all together.
_LEAST_FREEDOM = 1.5
# Weights further apart than this would let one quantity's numerical error drown the others.
_WIDEST_RATIO = 1e4


class Noise(NamedTuple):
    deviations: np.ndarray  # of each measurement
    freedom: np.ndarray  # of each group's estimate; 0 if the data leave none


class Optimum(NamedTuple):
    point: np.ndarray
    linearisation: Linearisation
    noise: Noise
    converged: bool


def polished(objective: Objective, point: np.ndarray) -> Optimum:
    """From near an optimum under the first guess at the noise, to that under its estimate."""
    deviations, box = objective.problem.data.noise, objective.coordinates.box
    here = objective.at(point)
    if not here.finite:
        return Optimum(point, here, unknown_noise(objective), False)
    noise, converged = _estimate(objective, here, deviations), False
    for _ in range(_MAX_REFITS):
        if objective.iterations:  # with none, the point is judged by the weights that it is for
            deviations = noise.deviations
        ends = minimise(objective.squares(deviations), point[None], box, objective.iterations)
        point, converged = ends.points[0], bool(ends.status[0] == Status.CONVERGED)
        here = objective.at(point)
        noise = _estimate(objective, here, deviations)
        settled = np.ptp(np.log(noise.deviations / deviations)) < 1e-3
        if settled or not converged or not objective.iterations:
            break
    return Optimum(point, here, noise, converged)


def unknown_noise(objective: Objective) -> Noise:
    data = objective.problem.data
    return Noise(data.noise, np.zeros(data.group.max() + 1))


def _estimate(objective: Objective, here: Linearisation, deviations: np.ndarray) -> Noise:
    """The fixed point of the linearised problem, whose updates need no simulation.

    Each group's squares are divided by its count less its leverage. Plain maximum likelihood
    divides by the count, and is unbounded if some quantity can be fitted exactly.
    """
    data, coordinates = objective.problem.data, objective.coordinates
    estimated = data.group != KNOWN
    if not estimated.any():
        return Noise(deviations, np.zeros(0))
    group, unit = data.group[estimated], data.noise[estimated] / FIRST_NOISE_LEVEL
    inside = (here.values > coordinates.lower) & (here.values < coordinates.upper)
    jacobian = here.jacobian * inside
    jacobian = jacobian @ determined_directions(objective, here.values, jacobian).basis
    freedom = thin = np.zeros(group.max() + 1, bool)
    for _ in range(_MAX_UPDATES):
        basis = np.linalg.qr(jacobian / deviations[:, None])[0]
        weighted = here.residuals / deviations
        residuals = (weighted - basis @ (weighted @ basis)) * deviations
        squares = np.bincount(group, (residuals[estimated] / unit) ** 2)
        freedom = np.bincount(group, 1 - (basis[estimated] ** 2).sum(-1))
        if freedom.sum() < 0.5:
            return Noise(deviations, 0 * freedom)
        thin = thin | (freedom < _LEAST_FREEDOM)
        squares, freedom = (np.where(thin, x.sum(), x) for x in (squares, freedom))
        levels = np.sqrt(squares / freedom)
        levels = np.maximum(levels, max(objective.problem.accuracy, levels.max() / _WIDEST_RATIO))
        earlier, deviations = deviations, deviations.copy()
        deviations[estimated] = levels[group] * unit
        if np.abs(np.log(deviations / earlier)).max() < 1e-4:
            break
    return Noise(deviations, freedom)
