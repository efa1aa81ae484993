"""The explicit Runge-Kutta pair of order 5(4) of Dormand and Prince (1980).

The pair of Tsitouras is often cheaper, but on second-order kinetics its error estimate passes
through zero at ordinary step sizes, and lets errors of ten times the tolerance through.
"""

import diffrax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..kernels.rows import computed_once, row
from .stages import run_stages, square_table
from .step import Step, combine, midpoint_weights
from .system import AbstractSystem, PerLane, States

_TABLEAU = diffrax.Dopri5.tableau
_STAGES = 7
_NODES = np.array([0, *_TABLEAU.c, 1 / 2])
_WEIGHTS = square_table([[], *_TABLEAU.a_lower])
# diffrax's tableau has two thirds of the classical estimate.
_ERROR = (1.5 * _TABLEAU.b_error).tolist()


def _dense_weights() -> list[list[float]]:
    """The weight of each stage in each power of Shampine's quartic.

    It is the cubic that matches the states and slopes at both ends, plus s^2 (1 - s)^2 bulge.
    """
    first, last, whole = np.eye(_STAGES)[0], np.eye(_STAGES)[-1], _WEIGHTS[-1]
    bulge = np.array([
        -12715105075 / 11282082432, 0, 87487479700 / 32700410799, -10690763975 / 1880347072,
        701980252875 / 199316789632, -1453857185 / 822651844, 69997945 / 29380423,
    ])  # fmt: skip
    square, cube = 3 * whole - 2 * first - last, first + last - 2 * whole
    return np.array([first, square + bulge, cube - 2 * bulge, bulge]).tolist()


_DENSE = _dense_weights()
_MIDPOINT, _MIDPOINT_SLOPE = midpoint_weights(_DENSE)
_WEIGHTS_WITH_MIDPOINT = square_table([*_WEIGHTS, _MIDPOINT])
# The polynomial errs by at most about a quarter of its defect.
_DENSE_ERROR = (np.append(-_MIDPOINT_SLOPE, 1) / 4).tolist()


def explicit_step(
    system: AbstractSystem, t: PerLane, h: PerLane, y0: States, dense: bool, reverse: bool
) -> Step:
    def stage(i: Array, mean_slope: States) -> States:
        y = computed_once(y0 + h[None] * mean_slope)
        return system.field(t + row(_NODES.astype(t.dtype), i) * h, y)

    # A step that is taken again, to go back over it, skips the stages that only judge it.
    count = _STAGES + dense - reverse
    slopes = run_stages(stage, [_WEIGHTS_WITH_MIDPOINT[:count, :count]], y0, reverse)
    slopes = jnp.pad(slopes, [(0, int(reverse)), (0, 0), (0, 0)])

    def increment(weights: list[float]) -> States:
        return h[None] * combine(weights, slopes)

    error = increment(_ERROR)
    if dense:
        error = jnp.maximum(jnp.abs(error), jnp.abs(increment(_DENSE_ERROR)))
    return Step(
        y1=y0 + increment(_WEIGHTS[-1].tolist()),
        error=error,
        polynomial=jnp.stack([increment(w) for w in _DENSE]) if dense else None,
        # The last two stages are at the same time, and at slightly different states.
        stretched=h[None] * (slopes[_STAGES - 1] - slopes[_STAGES - 2]),
        unstretched=increment((_WEIGHTS[-1] - _WEIGHTS[-2]).tolist()),
    )
