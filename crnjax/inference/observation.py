"""What the observations say about the outcomes: the E-projection, computed directly.

The networks find it by their dynamics. This direct form gives them a start, checks their
limit, and carries its derivatives.
"""

import abc
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..errors import InputError
from ..solvers.roots import dot, implicit_shift, pseudo_inverse
from ..structure.feasibility import feasible_support
from ..structure.lattice import row_reduce
from ..structure.moves import outcome_groups

Outcomes = Float[Array, " outcomes"]
Observed = Float[Array, " observations"]


class AbstractObservation(abc.ABC):
    """A way of observing outcomes x, as `s = S x`."""

    @abc.abstractmethod
    def observe(self, x: Outcomes) -> Observed: ...

    @abc.abstractmethod
    def project(self, y: Outcomes, observed: Observed) -> Outcomes:
        """The x >= 0 nearest to y > 0, in divergence, that agrees with the observations."""

    def noise(self, x: Outcomes) -> Float[Array, ""] | float:
        """The absolute error that a projection can have in its smallest outcomes."""
        return 0.0

    def agrees(self, x: Outcomes, observed: Observed) -> Bool[Array, ""]:
        slack = jnp.finfo(x.dtype).eps ** 0.7 * (jnp.abs(observed).max(initial=0) + x.max())
        return jnp.all(x >= 0) & jnp.all(jnp.abs(self.observe(x) - observed) <= slack)


class Complete(AbstractObservation):
    """Every outcome is seen."""

    def observe(self, x: Outcomes) -> Observed:
        return x

    def project(self, y: Outcomes, observed: Observed) -> Outcomes:
        return observed


class AbstractPartial(AbstractObservation):
    sensitivity: Int[np.ndarray, "observations outcomes"]

    def observe(self, x: Outcomes) -> Observed:
        return dot(jnp.asarray(self.sensitivity, x.dtype), x)

    @abc.abstractmethod
    def support(self, observed: np.ndarray, outcomes: tuple[str, ...]) -> np.ndarray:
        """The outcomes that can be positive. Raises if the observations are impossible."""


class Grouped(AbstractPartial):
    """The observations amount to the count of each group of outcomes."""

    def __init__(self, sensitivity: np.ndarray, group: Int[np.ndarray, " outcomes"]):
        self.sensitivity, self.group = sensitivity, group
        self._columns = sensitivity[:, np.unique(group, return_index=True)[1]]
        if np.all(np.count_nonzero(self._columns, axis=1) <= 1):
            self._rows = np.abs(self._columns).argmax(axis=0)  # spares an elimination
        else:
            self._rows = row_reduce(self._columns.T)[0]
        self._inverse = np.linalg.inv(self._columns[self._rows])

    def project(self, y: Outcomes, observed: Observed) -> Outcomes:
        inverse, used = jnp.asarray(self._inverse, y.dtype), observed[self._rows]
        totals = dot(inverse, used)
        rounding = 8 * jnp.finfo(y.dtype).eps * dot(jnp.abs(inverse), jnp.abs(used))
        totals -= jax.lax.stop_gradient(jnp.where(jnp.abs(totals) <= rounding, totals, 0))
        weights = jax.ops.segment_sum(y, self.group, len(totals))[self.group]
        return y / jnp.where(weights > 0, weights, 1) * totals[self.group]

    def support(self, observed: np.ndarray, outcomes: tuple[str, ...]) -> np.ndarray:
        totals, eps = self._inverse @ observed[self._rows], np.finfo(observed.dtype).eps
        rounding = 8 * eps * np.abs(self._inverse) @ np.abs(observed[self._rows])
        for group in np.flatnonzero(totals < -rounding):
            members = " + ".join(np.array(outcomes)[self.group == group][:8])
            raise InputError(f"observed is impossible: it needs {members} = {totals[group]:.10g}")
        implied = self._columns @ totals
        for row in np.flatnonzero(np.abs(implied - observed) > eps**0.7 * np.abs(observed).max()):
            raise InputError(
                f"observed is impossible: observed[{row}] is {observed[row]:.10g}, but the other "
                f"observations make it {implied[row]:.10g}"
            )
        return (totals > rounding)[self.group]


class _Iterate(NamedTuple):
    x: Outcomes
    change: Outcomes  # of log x, in the last Newton step
    steps: Array


class Margins(AbstractPartial):
    """Any other linear observations, such as the margins of a table."""

    def __init__(self, sensitivity: np.ndarray):
        self.sensitivity = sensitivity
        self._rows = row_reduce(sensitivity.T)[0]

    def noise(self, x: Outcomes) -> Float[Array, ""]:
        return jnp.finfo(x.dtype).eps ** 0.8 * x.max()

    def project(self, y: Outcomes, observed: Observed) -> Outcomes:
        """`x = y exp(S^T multipliers)`, by damped Newton steps on the dual problem."""
        matrix, target = jnp.asarray(self.sensitivity[self._rows], y.dtype), observed[self._rows]
        fixed_y, fixed_target = jax.lax.stop_gradient((y, target))

        def inverse(x: Outcomes):
            return pseudo_inverse(dot(matrix * x[None], matrix.T), 0.0)

        def unconverged(state: _Iterate) -> Bool[Array, ""]:
            largest = jnp.abs(state.change * state.x).max()
            return (state.steps == 0) | ((largest > self.noise(state.x)) & (state.steps < 200))

        def improve(state: _Iterate) -> _Iterate:
            change = dot(inverse(state.x).apply(fixed_target - dot(matrix, state.x)), matrix)
            # This much of the step is sure to descend, as the exponential is self-concordant.
            rise = jnp.maximum(change.max(), jnp.finfo(y.dtype).eps)
            return _Iterate(
                state.x * jnp.exp(change * jnp.log1p(rise) / rise), change, state.steps + 1
            )

        start = _Iterate(fixed_y, jnp.zeros_like(fixed_y), jnp.asarray(0))
        x, change, _ = jax.lax.while_loop(unconverged, improve, start)
        varying = x * (1 + (y - fixed_y) / jnp.where(fixed_y > 0, fixed_y, 1))

        def tilted(multipliers: Array) -> Outcomes:
            return varying * jnp.exp(dot(multipliers, matrix))

        shift = implicit_shift(lambda shift: dot(matrix, tilted(shift)) - target, inverse(x))
        # Outcomes that the observations force to zero are still shrinking at every step.
        nothing = ~fixed_target.any()
        forced = (change < -0.1) & ((x < 100 * self.noise(x)) | nothing)
        return tilted(shift) - jnp.where(forced, x, 0)

    def support(self, observed: np.ndarray, outcomes: tuple[str, ...]) -> np.ndarray:
        support = feasible_support(self.sensitivity, observed)
        if support is None:
            raise InputError(
                "observed is impossible: no non-negative counts x have sensitivity @ x = "
                + np.array2string(observed, threshold=12, separator=", ")
            )
        return support


def partial_observation(sensitivity: np.ndarray) -> AbstractPartial:
    group = outcome_groups(sensitivity)
    return Margins(sensitivity) if group is None else Grouped(sensitivity, group)
