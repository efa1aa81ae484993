"""Standard errors, from the linearisation at the optimum."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from .identifiability import determined_directions
from .noise import Optimum
from .objective import Objective


class Uncertainty(NamedTuple):
    """Of each unknown.

    Attributes:
        covariance: infinite on the diagonal, and NaN beside it, for one that has no bound.
        freedom: the degrees of freedom of its variance; infinite if the noise is known.
        inflation: the factor in its variance that allows for the weights being estimates.
    """

    covariance: Float[np.ndarray, "unknowns unknowns"]
    freedom: Float[np.ndarray, " unknowns"]
    inflation: Float[np.ndarray, " unknowns"]
    unidentifiable: Bool[np.ndarray, " unknowns"]

    @property
    def stderr(self) -> np.ndarray:
        return np.sqrt(np.diag(self.covariance))

    def quantiles(self, level: float) -> np.ndarray:
        """Half the width of each interval, in standard errors."""
        return special.stdtrit(np.minimum(self.freedom, 1e9), (1 + level) / 2)


def uncertainty(objective: Objective, optimum: Optimum) -> Uncertainty:
    here, noise, group = optimum.linearisation, optimum.noise, objective.problem.data.group
    basis, undetermined = determined_directions(objective, here.values, here.jacobian)
    # How each unknown responds to a standard deviation in each measurement.
    responses = basis @ np.linalg.pinv(here.jacobian / noise.deviations[:, None] @ basis)
    covariance = responses @ responses.T
    variances = np.diag(covariance)
    shares = np.zeros((len(variances), len(noise.freedom)))
    for index in range(len(noise.freedom)):
        shares[:, index] = (responses[:, group == index] ** 2).sum(-1)
    shares /= np.where(variances > 0, variances, 1)[:, None]
    undetermined = undetermined | (shares[:, noise.freedom == 0] > 1e-9).any(-1)

    # Meier's correction for estimated weights, and Satterthwaite's degrees of freedom.
    reciprocals = 1 / np.where(noise.freedom > 0, noise.freedom, 1)
    inflation = 1 + 4 * (shares * (1 - shares)) @ reciprocals
    freedom = 1 / np.maximum(shares**2 @ reciprocals, 1e-300)
    covariance = covariance * np.sqrt(np.outer(inflation, inflation))
    covariance[undetermined], covariance[:, undetermined] = np.nan, np.nan
    covariance[undetermined, undetermined] = np.inf
    # A value that is known to be too small to matter has been identified, even if it is 0.
    sizes = np.maximum(np.abs(here.values), objective.coordinates.natural)
    return Uncertainty(covariance, freedom, inflation, 2 * np.sqrt(np.diag(covariance)) > sizes)
