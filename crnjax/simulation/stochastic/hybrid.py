"""Some species jump, and the others flow: a piecewise-deterministic process."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ...errors import InputError, UnknownNameError
from ...kernels.hardware import on_cpu
from ...kernels.lanes import Mode, map_lanes
from ...kernels.random import key_of
from ...model import Model
from ...model.arrays import checked
from ...model.kinetics import kinetics
from ...network import Network, Reaction
from ...network.counts import in_counts
from ...solvers import StepController, Switching
from ...solvers.step import PolynomialInterpolation
from ..clock import step_limit
from ..failure import Failure
from ..integrate import RESULTS, Run
from ..outputs import save_passed
from ..system import ReactionSystem
from .method import AbstractStochastic, without_derivatives


class Hybrid(AbstractStochastic):
    """Reactions that change a discrete species happen one at a time, and the others flow.

    The total rate of the jumps is integrated with the flow, so their times are right to the
    tolerance. A path has no derivative.

    Args:
        discrete: the names of the species that come in whole molecules.
        volume: a count is the volume times the concentration.
        rtol: of the flow between jumps.
    """

    discrete: tuple[str, ...] = eqx.field(static=True)
    rtol: Any

    def __init__(self, discrete: Iterable[str] | str, volume: Any = 1.0, *, rtol: Any = 1e-6):
        self.discrete = (discrete,) if isinstance(discrete, str) else tuple(discrete)
        self.volume = checked("volume", volume, (), sign="positive")
        self.rtol = checked("rtol", rtol, (), sign="positive")

    def whole(self, network: Network) -> frozenset[str]:
        for name in self.discrete:
            if name not in network.species_index:
                raise UnknownNameError(name, network.species, "species")
        return frozenset(self.discrete) - network.constant

    def noisy(self, network: Network) -> frozenset[str]:
        return self.whole(network)

    def run(self, model: Model, t0: Array, ts: Array, key: PRNGKeyArray, scored: bool) -> Run:
        self, model, t0, ts = without_derivatives((self, model, t0, ts))
        networks = _split(model.network, self.whole(model.network))
        return self.run_counted(_one_by_one, model, t0, ts, key, *networks, self.rtol)


@lru_cache(maxsize=64)
def _split(network: Network, whole: frozenset[str]) -> tuple[Network, Network]:
    """The flow, whose last species adds up the rates of the jumps; and the jumps."""
    counted, clock = in_counts(network, whole), network.unused("hazard")
    flows, jumps = [], []
    for reaction, changes in zip(counted.reactions, counted.changes, strict=True):
        (jumps if any(network.species[i] in whole for i, _ in changes) else flows).append(reaction)
    if not jumps:
        raise InputError("no reaction changes a discrete species; use crnjax.ODE()")
    flows += (Reaction({}, {clock: 1}, each.rate, mass_action=False) for each in jumps)
    return (
        Network(flows, (*network.species, clock), counted.parameters, network.constant),
        Network(jumps, network.species, counted.parameters, network.constant),
    )


class _State(NamedTuple):
    t: Array
    end: Array  # of the next step
    y: Float[Array, " species+1"]  # the last entry rises to zero, and then there is a jump
    solver: Any
    events: Array
    saved: Array
    path: Float[Array, "times species"]
    failure: Array


def _one_by_one(mode: Mode, *args: Any) -> tuple:
    return map_lanes(_path, *args, width=1 if on_cpu() else 2**12)


def _path(
    flow: Network,
    jumps: Network,
    rtol: Array,
    values: Array,
    counts: Array,
    t0: Array,
    ts: Array,
    seed: Array,
) -> tuple:
    key, end, zero = key_of(seed), ts[-1], jnp.zeros(())

    def uniforms(event: Array) -> Array:
        return 1 - jax.random.uniform(jax.random.fold_in(key, event), (2,))

    least = jnp.where(counts > 0, counts, 1).min(initial=1)
    atol = rtol * jnp.append(1e-6 * jnp.where(counts > 0, counts, least), 1)
    term = diffrax.ODETerm(ReactionSystem(flow, values, t0, atol))
    solver = Switching(rtol=rtol, atol=atol)
    longest, limit = jnp.inf if flow.autonomous else end / 100, step_limit(flow, values, t0, end)
    controller = StepController(rtol, atol, max_step=longest, limit=limit)
    y = jnp.append(counts, jnp.log(uniforms(jnp.int32(0))[0]))
    first, control = controller.init(term, zero, end, y, None, None, solver.func, 5)

    def advance(now: _State) -> _State:
        y1, error, dense, after, _ = solver.step(
            term, now.t, now.end, now.y, None, now.solver, False
        )
        error = jnp.where(jnp.isnan(error), jnp.inf, error)
        kept, t, following, *_, result = controller.adapt_step_size(
            now.t, now.end, now.y, y1, None, error, 5, control
        )
        within, step = PolynomialInterpolation(now.t, now.end, **dense), following - t
        jumping = kept & (y1[-1] >= 0)
        t = jnp.where(jumping, _crossing(now.t, now.end, now.y[-1], dense["polynomial"][:, -1]), t)

        saved, path = save_passed(
            ts, lambda x: (x <= t) & kept, lambda x: within.evaluate(x)[:-1], now.saved, now.path
        )
        y = jnp.where(jumping, within.evaluate(t), jnp.where(kept, y1, now.y))
        rates, draws = kinetics(jumps).fluxes(values, t0 + t, y[:-1]), uniforms(now.events + 1)
        sums = jnp.cumsum(jnp.maximum(rates, 0))
        fired = (np.arange(len(rates)) == (sums < draws[1] * sums[-1]).sum()) & (rates > 0)
        jumped = jnp.append(
            y[:-1] + kinetics(jumps).stoichiometry @ (1.0 * fired), jnp.log(draws[0])
        )
        # A flowing species may be a rounding error below zero, and a rate with it.
        invalid = ~jnp.all(rates * end > -1e-6)
        failure = jnp.where(result == RESULTS.successful, 0, int(Failure.OTHER))
        after = jax.tree.map(lambda a, b: jnp.where(kept, a, b), after, now.solver)
        failure = jnp.where(invalid, int(Failure.PROPENSITY), failure).astype(jnp.int32)
        y, events = jnp.where(jumping, jumped, y), now.events + jumping
        return _State(t, jnp.minimum(t + step, end), y, after, events, saved, path, failure)

    path, count = jnp.broadcast_to(counts, (len(ts), len(counts))), jnp.int32(0)
    start = _State(
        zero, first, y, solver.init(term, zero, first, y, None), count, count, path, count
    )
    last = jax.lax.while_loop(lambda now: (now.t < end) & (now.failure == 0), advance, start)
    return last.path, last.failure, last.events


def _crossing(start: Array, end: Array, value: Array, polynomial: Array) -> Array:
    """When a polynomial of the step, which rises from `value`, reaches zero: by bisection."""

    def halve(i: Array, low: Array) -> Array:
        middle = low + jnp.exp2(-1.0 - i)
        height = value + middle * jnp.polyval(polynomial[::-1], middle, unroll=8)
        return jnp.where(height < 0, middle, low)

    return start + (end - start) * (jax.lax.fori_loop(0, 44, halve, jnp.zeros(())) + 2.0**-44)
