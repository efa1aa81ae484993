"""The chemical Langevin equation."""

from collections.abc import Callable
from typing import Any, ClassVar

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ...kernels.hardware import on_cpu
from ...kernels.lanes import Mode, map_lanes
from ...kernels.random import key_of
from ...kernels.sparse import SparseMatrix
from ...model import Model
from ...model.arrays import checked
from ...model.kinetics import kinetics
from ...network import Network
from ...network.counts import in_counts
from ...solvers.adjoints import PlainLoop
from ...structure import stoichiometric_matrix
from ..clock import step_limit
from ..failure import Failure
from ..integrate import MAX_STEPS, RESULTS, Run
from .method import AbstractStochastic, mask, varying

Counts = Float[Array, " species"]


class CLE(AbstractStochastic):
    """The chemical Langevin equation: each reaction adds Gaussian noise to its flux.

    A path is differentiable, in either mode, with its key held. At the boundary, a count below
    zero is taken as zero in every rate, but is not itself moved. So a species may dip a
    fraction of a molecule below zero, and conserved totals stay exact.

    Args:
        volume: a count is the volume times the concentration.
        dt: the step. By default, a tenth to a twentieth of the fastest time scale at each point.
    """

    dt: Any

    def __init__(self, volume: Any = 1.0, *, dt: Any = None):
        self.volume = checked("volume", volume, (), sign="positive")
        self.dt = None if dt is None else checked("dt", dt, (), sign="positive")

    def whole(self, network: Network) -> frozenset[str]:
        return frozenset()

    def run(self, model: Model, t0: Array, ts: Array, key: PRNGKeyArray, scored: bool) -> Run:
        network = in_counts(model.network, varying(model.network), clipped=True)
        return self.run_counted(_in_chunks, model, t0, ts, key, network, self.dt)


class _Rates(eqx.Module):
    network: Network = eqx.field(static=True)
    values: Array
    t0: Array

    def propensities(self, t: Array, counts: Counts) -> Float[Array, " reactions"]:
        return kinetics(self.network).fluxes(self.values, self.t0 + t, counts)

    def change(self, firings: Float[Array, " reactions"]) -> Counts:
        return kinetics(self.network).stoichiometry @ firings

    def __call__(self, t: Array, counts: Counts, args: Any) -> Counts:
        return self.change(self.propensities(t, counts))

    def speed(self, t: Array, counts: Counts) -> Array:
        """How fast any count is used up or changes, relative to itself."""
        counts = jnp.maximum(counts, 0) + ~mask(self.network, self.network.constant)
        rates = self.propensities(t, counts)
        used = SparseMatrix(-stoichiometric_matrix(self.network).minimum(0)) @ jnp.abs(rates)
        return jnp.maximum(
            used / jnp.maximum(counts, 1), jnp.abs(self.change(rates)) / (counts + 10)
        ).max()


class _Trapezoid(diffrax.AbstractItoSolver):
    """Euler-Maruyama, with the drift and the variance averaged over the step."""

    term_structure: ClassVar = diffrax.AbstractTerm
    interpolation_cls: ClassVar = diffrax.LocalLinearInterpolation

    rates: _Rates
    seed: Array

    def init(self, terms: Any, t0: Any, t1: Any, y0: Counts, args: Any) -> Array:
        return jnp.uint32(0)

    def func(self, terms: Any, t0: Any, y0: Counts, args: Any) -> Counts:
        return terms.vf(t0, y0, args)

    def step(
        self,
        terms: Any,
        t0: Any,
        t1: Any,
        y0: Counts,
        args: Any,
        solver_state: Array,
        made_jump: Any,
    ) -> tuple:
        rates, h = self.rates, t1 - t0
        first = rates.propensities(t0, y0)
        drifted = y0 + rates.change(h * first)
        variance = h / 2 * (first + rates.propensities(t1, drifted))
        key = jax.random.fold_in(key_of(self.seed), solver_state)
        # The slope of a square root at zero is infinite, and is taken as zero.
        deviation = jnp.where(variance > 0, jnp.sqrt(jnp.where(variance > 0, variance, 1)), 0)
        noise = rates.change(deviation * jax.random.normal(key, first.shape))
        y1 = y0 + noise + rates.change(h / 2 * (first + rates.propensities(t1, drifted + noise)))
        result = RESULTS.where(jnp.any(first < 0), RESULTS.nonlinear_divergence, RESULTS.successful)
        return y1, None, {"y0": y0, "y1": y1}, solver_state + 1, result


class _Stepper(diffrax.AbstractStepSizeController):
    """Steps end at the outputs. Their sizes are powers of two, which small changes leave alone."""

    rates: _Rates
    ts: Array
    dt: Any

    def wrap(self, direction: Any) -> "_Stepper":
        return self

    def init(
        self,
        terms: Any,
        t0: Any,
        t1: Any,
        y0: Counts,
        dt0: Any,
        args: Any,
        func: Callable,
        error_order: Any,
    ) -> tuple:
        return self._end(t0, y0), None

    def adapt_step_size(
        self,
        t0: Any,
        t1: Any,
        y0: Counts,
        y1_candidate: Counts,
        args: Any,
        y_error: Any,
        error_order: Any,
        controller_state: Any,
    ) -> tuple:
        end = self._end(t1, y1_candidate)
        stuck = ~((end > t1) | (t1 >= self.ts[-1])) | ~jnp.isfinite(y1_candidate).all()
        return (
            True,
            t1,
            end,
            False,
            None,
            RESULTS.where(stuck, RESULTS.dt_min_reached, RESULTS.successful),
        )

    def _end(self, t: Array, counts: Counts) -> Array:
        rates, ts, start, counts = jax.lax.stop_gradient((self.rates, self.ts, t, counts))
        dt = self.dt
        if dt is None:
            longest = ts[-1] / (16 if rates.network.autonomous else 256)
            dt = jnp.exp2(
                jnp.floor(jnp.log2(jnp.minimum(0.1 / rates.speed(start, counts), longest)))
            )
            if limit := step_limit(rates.network, rates.values, rates.t0, ts[-1], 1 / 16):
                dt = limit(start, dt)
        output = self.ts[jnp.minimum(jnp.searchsorted(ts, start, side="right"), len(ts) - 1)]
        return jnp.where(start + dt * (1 + 1e-9) < output, t + jax.lax.stop_gradient(dt), output)


def _in_chunks(mode: Mode, *args: Any) -> tuple:
    return map_lanes(_path, mode, *args, width=128 if on_cpu() else 2**16)


def _path(
    mode: Mode,
    network: Network,
    dt: Any,
    values: Array,
    counts: Counts,
    t0: Array,
    ts: Array,
    seed: Array,
) -> tuple:
    rates: Any = _Rates(network, values, t0)
    saveat = diffrax.SaveAt(ts=ts)
    reverse = diffrax.RecursiveCheckpointAdjoint(checkpoints=256)
    solution: Any = diffrax.diffeqsolve(
        diffrax.ODETerm(rates), _Trapezoid(rates, seed), jnp.zeros(()), ts[-1], None, counts,
        saveat=saveat, stepsize_controller=_Stepper(rates, ts, dt), max_steps=MAX_STEPS,
        adjoint=reverse if mode == "reverse" else PlainLoop(saveat), throw=False,
    )  # fmt: skip
    failure = jnp.where(solution.result == RESULTS.successful, 0, int(Failure.OTHER))
    failure = jnp.where(
        solution.result == RESULTS.nonlinear_divergence, int(Failure.PROPENSITY), failure
    )
    return solution.ys, failure.astype(jnp.int32), jnp.int32(solution.stats["num_steps"])
