"""What one step of any method returns."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from ..kernels.rows import sum_rows
from .system import States, flatten, unflatten


class Step(NamedTuple):
    y1: States
    error: States
    # The solution at a fraction s of the step is y0 + sum(polynomial[i] * s ** (i + 1)).
    polynomial: Float[Array, "degree size lanes"] | None
    # The quotient of their lengths estimates the step size times the fastest rate. Explicit
    # methods find it from how the field stretches a small change of state.
    stretched: States
    unstretched: States
    history: Any = None  # of a multistep method
    # The error as a part of the tolerance, from a method that judges that for itself.
    verdict: Float[Array, " lanes"] | None = None

    def stiffness(self, unit: States | float) -> Float[Array, " lanes"]:
        """The step size times the fastest rate, squared.

        Args:
            unit: of each component's error, so that those that limit the step count most.
        """
        stretched, unstretched = (
            sum_rows(jax.lax.stop_gradient(x / unit) ** 2)
            for x in (self.stretched, self.unstretched)
        )
        return stretched / (unstretched + jnp.finfo(self.y1.dtype).tiny)


def midpoint_weights(dense: Any) -> tuple[np.ndarray, np.ndarray]:
    """From the stages' weights in each power: theirs in the value and slope at half a step.

    A method's error estimate says nothing of its polynomial between steps. So where that is
    wanted, one more stage finds how far the polynomial's slope there is from the field.
    """
    powers = np.arange(1, len(dense) + 1)
    return 0.5**powers @ np.array(dense), powers * 0.5 ** (powers - 1) @ np.array(dense)


def combine(weights: Sequence[float] | Any, stages: Array) -> Array:
    """The weighted sum of the first stages."""
    terms = (
        weight * stages[i]
        for i, weight in enumerate(weights)
        if not (isinstance(weight, float) and weight == 0)
    )
    return reduce(operator.add, terms)


class PolynomialInterpolation(diffrax.AbstractLocalInterpolation):
    """The solution within one step."""

    t0: Any
    t1: Any
    y0: PyTree
    polynomial: Array
    record: PyTree = None  # for `replay`

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> PyTree:
        if t1 is not None:
            return unflatten(flatten(self.evaluate(t1)) - flatten(self.evaluate(t0)), self.y0)
        fraction = (t0 - self.t0) / jnp.where(self.t1 == self.t0, 1, self.t1 - self.t0)
        change = reduce(lambda inner, c: (inner + c) * fraction, self.polynomial[::-1], 0)
        return unflatten(flatten(self.y0) + change, self.y0)
