"""The explicit Runge-Kutta pair of order 5(4) of Tsitouras (2011)."""

import diffrax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .step import Step, combine
from .kernels import computed_once, row
from .stages import run_stages
from .system import AbstractSystem, PerLane, States

_TABLEAU = diffrax.Tsit5.tableau
_STAGES = 7
_NODES = np.array([0, *_TABLEAU.c])
_WEIGHTS = np.array([np.pad(a, (0, _STAGES - len(a))) for a in ([], *_TABLEAU.a_lower)])
# On second-order kinetics the published estimate is several times smaller than the true error.
_ERROR = (4 * _TABLEAU.b_error).tolist()


def _dense_weights() -> list[list[float]]:
    """The weight of each stage in each power of the quartic that diffrax's own Tsit5 uses."""
    expand = np.polynomial.polynomial.polyfromroots
    times = np.polynomial.polynomial.polymul
    weights = [
        -1.0530884977290216 * times(expand([0, 1.3299890189751412]), [0.7139816917074209, -1.4364028541716351, 1]),
        0.1017 * np.array([0, 0, 1.2949852507374631, -2.1966568338249754, 1]),
        2.490627285651252793 * np.array([0, 0, 1.57803468208092486, -2.38535645472061657, 1]),
        -16.54810288924490272 * expand([0, 0, 1.21712927295533244, 0.61620406037800089]),
        47.37952196281928122 * expand([0, 0, 1.203071208372362603, 0.658047292653547382]),
        -34.87065786149660974 * expand([0, 0, 1.2, 2 / 3]),
        2.5 * expand([0, 0, 1, 0.6]),
    ]  # fmt: skip
    return np.array(weights).T[1:].tolist()


_DENSE = _dense_weights()


def explicit_step(
    system: AbstractSystem, t: PerLane, h: PerLane, y0: States, dense: bool, reverse: bool
) -> Step:
    def stage(i: Array, mean_slope: States) -> States:
        y = computed_once(y0 + h[None] * mean_slope)
        return system.field(t + row(_NODES.astype(t.dtype), i) * h, y)

    slopes = run_stages(stage, [_WEIGHTS], y0, reverse)

    def increment(weights: list[float]) -> States:
        return h[None] * combine(weights, slopes)

    return Step(
        y1=y0 + increment(_WEIGHTS[-1].tolist()),
        error=increment(_ERROR),
        polynomial=jnp.stack([increment(w) for w in _DENSE]) if dense else None,
        # The last two stages are at the same time, and at slightly different states.
        stretched=h[None] * (slopes[-1] - slopes[-2]),
        unstretched=increment((_WEIGHTS[-1] - _WEIGHTS[-2]).tolist()),
    )
