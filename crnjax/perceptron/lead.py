"""How far a cell leans towards on, read from its equations while that still has a gradient.

A settled output is flat on both sides of the boundary. Early on, the output's drive leads its
rival's by about 2(w·x − T), and that lead has the sign of the final decision.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..kernels.hardware import devices, on_cpu
from ..simulation import ODE, ensemble
from .cell import GenePerceptron
from .switch import run_switch

# Fixed steps make the lead a smooth function, and cannot change its sign.
READING_TIME, READING_STEP = 0.2, 0.1
_CHUNK = 2048

# The lead of a cell with one input of weight 1, from that input and a threshold of ±1.
UnitLead = Callable[[Array, Array], Array]


def lead(cell: GenePerceptron, inputs: Float[Array, "cells inputs"]) -> Float[Array, " cells"]:
    """Half of the output's drive less its rival's, for each row of inputs."""

    def unit_lead(total: Array, side: Array) -> Array:
        unit = GenePerceptron([1.0], side, cell.wiring, stimulus=cell.stimulus)
        circuit = unit.given(total[None])
        state = run_switch(circuit, [READING_TIME], ODE(dt=READING_STEP), throw=False).ys[0]
        output, rival = jnp.split(state, 2)[1] @ circuit.interactions[:, -2:]
        return (output - rival) / 2

    return rescaled(with_forward_derivative(unit_lead), cell, inputs)


def rescaled(unit_lead: UnitLead, cell: GenePerceptron, inputs: Array) -> Float[Array, " cells"]:
    """The decision depends only on w·x/|T|, so one derivative serves for all the numbers."""
    side = jnp.where(cell.threshold < 0, -1.0, 1.0)
    scale = side * cell.threshold + 1e-7  # the threshold may be zero
    # These runs are so short that only thousands of them repay a thread.
    chunk = min(_CHUNK, -(-len(inputs) // len(devices()))) if on_cpu() else None
    totals = inputs @ cell.weights / scale
    return scale * ensemble(unit_lead, totals, args=(side,), chunk_size=chunk)


def with_forward_derivative(unit_lead: UnitLead) -> UnitLead:
    """For one number in and one out, the forward derivative is far cheaper than the reverse."""

    def derivative(primals: tuple[Array, Array], tangents: tuple[Array, Array]):
        total, side = primals
        value, slope = jax.jvp(lambda x: unit_lead(x, side), (total,), (jnp.ones_like(total),))
        return value, slope * tangents[0]

    wrapped = jax.custom_jvp(unit_lead)
    wrapped.defjvp(derivative)
    return wrapped
