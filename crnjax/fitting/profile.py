"""Intervals by profile likelihood, which do not take the model to be linear."""

import numpy as np
from jaxtyping import Float

from ..errors import ComputationError
from .least_squares import minimise
from .noise import Optimum
from .objective import Objective
from .uncertainty import Uncertainty

_MAX_ROUNDS = 60
# A profile that is still flat this far out, a factor of a million, never rises.
_FURTHEST = np.log(1e6)
_LONGEST_STRIDE = 2.0


def profile_intervals(
    objective: Objective, optimum: Optimum, uncertainty: Uncertainty, level: float
) -> Float[np.ndarray, "unknowns 2"]:
    """How far each unknown can go, with the others refitted, before the fit is worse by `level`.

    Both ends of all intervals are sought as one batch.
    """
    coordinates, count = objective.coordinates, len(optimum.point)
    squares, box = objective.squares(optimum.noise.deviations), coordinates.box
    least = np.sum((optimum.linearisation.residuals / optimum.noise.deviations) ** 2)
    unknown, sign = np.repeat(np.arange(count), 2), np.tile([-1, 1], count)
    centre, quantiles = optimum.point[unknown], uncertainty.quantiles(level)
    wanted = (quantiles * np.sqrt(uncertainty.inflation))[unknown]
    room = np.where(sign < 0, centre - box[0][unknown], box[1][unknown] - centre)
    natural = coordinates.point(coordinates.natural)[unknown]
    bounds = np.where(sign < 0, coordinates.lower[unknown], coordinates.upper[unknown])
    room = np.where(np.isinf(bounds), np.minimum(room, _FURTHEST + np.abs(natural - centre)), room)

    linear = quantiles * uncertainty.stderr / coordinates.slopes(optimum.point)
    distance = np.minimum(np.minimum(linear[unknown], _LONGEST_STRIDE), room)
    # Distances, and the roots of the rise in cost there, on each side of the end that is sought.
    inner, outer = np.zeros((2, 2 * count)), np.full((2, 2 * count), np.inf)
    points, ends = np.tile(optimum.point, (2 * count, 1)), np.full(2 * count, np.nan)
    for attempt in range(_MAX_ROUNDS):
        if not len(live := np.flatnonzero(np.isnan(ends))):
            break
        held = unknown[live, None] == np.arange(count)
        # The others go on along the path that they have come by.
        stretch = distance[live] / np.where(inner[0, live] > 0, inner[0, live], np.inf)
        starts = optimum.point + (points[live] - optimum.point) * np.minimum(stretch, 2)[:, None]
        place = (centre + sign * distance)[live, None]
        starts = np.clip(np.where(held, place, starts), *box)
        limits = np.where(held, starts, box[0]), np.where(held, starts, box[1])
        found = minimise(squares, starts, limits, max(objective.iterations, 100))
        if (failed := np.isinf(found.costs)).any():  # perhaps only because of that guess
            starts = np.where(failed[:, None], np.where(held, starts, points[live]), found.points)
            found = minimise(squares, starts, limits, max(objective.iterations, 100))
        rise = np.sqrt(np.maximum(found.costs - least, 0))
        within = rise < wanted[live]
        points[live[within]] = found.points[within]
        for side, chosen in ((inner, within), (outer, ~within)):
            side[:, live[chosen]] = distance[live[chosen]], rise[chosen]

        close = np.abs(rise - wanted[live]) < 1e-3 * wanted[live]
        close |= outer[0, live] - inner[0, live] < 1e-4 * distance[live]
        ends[live[close]] = coordinates.values(starts)[held][close]
        unlimited = live[within & (distance[live] >= room[live])]
        ends[unlimited] = bounds[unlimited]
        distance = np.minimum(_next_distance(inner, outer, wanted, attempt), room)
    for index in unknown[np.isnan(ends)]:
        raise ComputationError(f"the profile of {objective.problem.names[index]} did not settle")
    return ends.reshape(count, 2)


def _next_distance(
    inner: np.ndarray, outer: np.ndarray, wanted: np.ndarray, attempt: int
) -> np.ndarray:
    """By secants, as the root of the rise is nearly linear; and by halving, if they are slow."""
    (near, low), (far, high) = inner, outer
    with np.errstate(all="ignore"):  # each formula is used only where it is finite
        # On a plateau just short of the wanted rise, secants alone would creep.
        stride = np.fmax(near * (wanted / low - 1), near * (attempt >= 3))
        stride = np.minimum(stride, np.maximum(_LONGEST_STRIDE, near / 4))
        share = np.where(np.isinf(high) | (attempt % 4 == 3), 0.5, (wanted - low) / (high - low))
        return np.where(np.isinf(far), near + stride, near + share * (far - near))
