"""The perceptron's circuit in its smallest exact form, and how that is integrated.

Nothing acts on the bias and the input genes, so each relaxes from its start to one resting level
along the same curve. A single gene can stand for them all.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..simulation import ODE, Solution, simulate
from ..simulation.simulate import model_and_method
from ..solvers import Dopri5
from ..solvers.roots import dot
from .circuit import GeneCircuit


def with_one_source(circuit: GeneCircuit) -> GeneCircuit:
    """Three genes, the last two of which behave as the last two of a perceptron's circuit."""
    upstream, toggle = circuit.interactions[:-2, -2:], circuit.interactions[-2:, -2:]
    resting = jax.nn.sigmoid(-circuit.steepness * circuit.thresholds[:-2])
    drives = dot(circuit.start[:-2] - resting, upstream)
    # With links of at most 1, an error in the source is no worse than one in the other genes.
    level = jax.lax.stop_gradient(jnp.maximum(jnp.abs(drives).max(), 1))
    never_on = jnp.full(1, 4, drives.dtype)
    return GeneCircuit(
        jnp.pad(jnp.vstack([drives / level, toggle]), ((0, 0), (1, 0))),
        thresholds=jnp.append(never_on, circuit.thresholds[-2:] - dot(resting, upstream)),
        start=jnp.append(level, circuit.start[-2:]),
        steepness=circuit.steepness,
        turnover=circuit.turnover,
        genes=["source", *circuit.genes[-2:]],
        links=np.array([[0, 1, 1]] * 3),
        held=["source"] if circuit.held else [],
        dtype=drives.dtype,
    )


def run_switch(
    switch: GeneCircuit, ts: Any, method: ODE | None = None, *, throw: bool = True
) -> Solution:
    """`simulate`, with what the method leaves open chosen for this circuit."""
    model, method = model_and_method(switch, method)
    completed = ODE(
        method.rtol,
        method.rtol / 10 if method.atol is None else method.atol,
        solver=method.solver or Dopri5(),
        adjoint=method.adjoint,
        dt=method.dt,
        max_step=method.max_step,
        max_steps=method.max_steps,
    )
    return simulate(model, ts, completed, throw=throw)
