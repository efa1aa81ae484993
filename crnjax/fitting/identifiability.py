"""Which combinations of the unknowns the measurements respond to, however small their noise."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from .objective import Objective

# An unknown is undetermined if this much of it lies in a direction that has no effect.
_SHARE = 1e-3


class Directions(NamedTuple):
    basis: Float[np.ndarray, "unknowns directions"]
    undetermined: Bool[np.ndarray, " unknowns"]


def determined_directions(
    objective: Objective, values: np.ndarray, jacobian: np.ndarray
) -> Directions:
    """The directions whose effect stands out from the simulation's error.

    That error goes with the size of each quantity, so its noise plays no part here.
    """
    problem = objective.problem
    threshold = min(100 * problem.accuracy, 1e-3)
    scaled = jacobian / problem.data.size[:, None]
    lengths = np.linalg.norm(scaled, axis=0)
    # A column of mere error would look like any other once it was normalised.
    sizes = np.maximum(np.abs(values), objective.coordinates.natural)
    effective = lengths * sizes > threshold * np.sqrt(len(scaled)) / 10
    scales = effective / np.where(effective, lengths, 1)
    _, singular, right = np.linalg.svd(np.linalg.qr(scaled * scales, mode="r"), full_matrices=False)
    kept = right[singular > threshold]
    return Directions(scales[:, None] * kept.T, 1 - (kept**2).sum(0) > _SHARE**2)
