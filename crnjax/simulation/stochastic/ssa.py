"""Exact stochastic simulation."""

from functools import partial
from typing import Any, ClassVar, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, PRNGKeyArray

from ...errors import InputError
from ...kernels.random import seed_of
from ...model import Model
from ...model.arrays import checked, checked_count
from ...model.kinetics import kinetics
from ...network import Network
from ...network.counts import in_counts
from ..failure import Failure, zero_like_batch
from ..integrate import Run, good_times
from ..triggers.watch import Vigil
from .lookout import Lookout
from .method import (
    AbstractStochastic,
    inner,
    mask,
    varying,
    without_derivatives,
    zero_with_slopes,
)
from .walk import paths


class SSA(AbstractStochastic):
    """Gillespie's exact simulation of every reaction event.

    A path has no derivative, but `crnjax.expectation` of it has.

    Args:
        volume: a count is the volume times the concentration.
        initial: `"exact"` needs whole initial counts. `"poisson"` draws them with those means.
        max_events: about how many events make the run fail. By default there is no limit.

    Example:
        >>> model = crn.parse("A -> B; A = 0.5")
        >>> solution = crn.simulate(model, [0, 99], crn.SSA(volume=20), key=jax.random.key(0))
        >>> print(solution.amount("B"), solution["B"])
        [ 0. 10.] [0.  0.5]
    """

    takes_events: ClassVar[bool] = True
    initial: str = eqx.field(static=True)
    max_events: int | None = eqx.field(static=True)

    def __init__(
        self,
        volume: Any = 1.0,
        *,
        initial: Literal["exact", "poisson"] = "exact",
        max_events: int | None = None,
    ):
        if initial not in ("exact", "poisson"):
            raise InputError(f'initial must be "exact" or "poisson", got {initial!r:.60}')
        self.volume, self.initial = checked("volume", volume, (), sign="positive"), initial
        self.max_events = (
            None if max_events is None else checked_count("max_events", max_events, 2**53)
        )

    def whole(self, network: Network) -> frozenset[str]:
        return varying(network)

    def check(self, model: Model) -> None:
        super().check(model.replace(y0=0 * model.y0) if self.initial == "poisson" else model)

    def start(self, model: Model, key: PRNGKeyArray, scored: bool) -> tuple[Model, Array | float]:
        if self.initial == "exact":
            return model, 0.0
        drawn = mask(model.network, varying(model.network))
        means = jnp.where(
            drawn, (model.y0 if scored else without_derivatives(model.y0)) * self.volume, 0
        )
        fixed = jax.lax.stop_gradient(means)
        counts = jnp.where(fixed >= 0, _poisson(key, jnp.maximum(fixed, 0)), jnp.nan)
        y0 = jnp.where(drawn, counts / jax.lax.stop_gradient(self.volume), model.y0)
        # At a mean of zero no draw shows what one molecule would do.
        slopes = jnp.where(drawn, jnp.where(fixed > 0, counts / fixed - 1, jnp.nan), 0)
        return eqx.tree_at(lambda x: x.y0, model, y0), zero_with_slopes(means, slopes)

    def run(
        self,
        model: Model,
        t0: Array,
        ts: Array,
        key: PRNGKeyArray,
        scored: bool,
        vigil: Vigil | None = None,
    ) -> Run:
        """With a `vigil` it stops where a part of a trigger changes."""
        network = in_counts(model.network, varying(model.network))
        if not scored:
            self, model, t0, ts = without_derivatives((self, model, t0, ts))
        fixed_self, fixed, start, times = jax.lax.stop_gradient((self, model, t0, ts))
        values, counts, _ = fixed_self.in_counts(fixed)
        # Constant rates are checked once, here, and not at every event.
        signed = not model.network.has_constant_rates
        negative = False if signed else jnp.any(fixed.constants() < 0)
        valid = good_times(start, times) & fixed_self.in_counts(fixed)[2] & ~jnp.asarray(negative)
        offsets = jnp.where(valid, times - start, 0)
        units, seed = fixed_self.units(network), seed_of(key)
        lookout = vigil and Lookout(vigil, fixed.values, units, start, times[-1])
        rest = values[-2:], counts, start, offsets, seed, lookout
        path, failure, events, stop, weight = _weighted(
            (network, signed, self.max_events), model.values, model.y0, rest
        )
        failure = jnp.where(negative, int(Failure.PROPENSITY), failure)
        run = fixed_self.judged(fixed, start, times, path, failure, events)
        ys = jnp.where(mask(network, network.constant)[None], model.y0[None], run.ys)
        for undefined in (self.volume, t0, ts):
            weight += zero_with_slopes(undefined, jnp.asarray(jnp.nan))
        return run._replace(ys=ys, log_weight=weight, stop=stop)


def _poisson(key: PRNGKeyArray, means: Array) -> Array:
    """JAX draws in single precision, so a large mean is normal, with the right skew."""
    small, large = jax.random.split(key)
    z = jax.random.normal(large, means.shape)
    normal = jnp.round(means + jnp.sqrt(means) * z + (z**2 - 1) / 6)
    return jnp.where(means > 1e4, normal, jax.random.poisson(small, jnp.minimum(means, 1e4)))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _weighted(setting: tuple, values: Array, y0: Array, rest: tuple) -> tuple:
    """A path, and a zero whose derivatives are those of its log probability."""
    *outputs, _ = paths(setting, False, values, *rest)
    return *outputs, zero_like_batch(outputs[0], y0)


def _weighted_jvp(setting: tuple, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    # The score has no derivative of its own, so a second derivative raises.
    (values, y0, rest), (d_values, d_y0, _) = (
        without_derivatives(primals[:2]) + primals[2:],
        tangents,
    )
    network, slope = setting[0], jnp.zeros(())
    in_values, in_y0 = (not isinstance(x, SymbolicZero) for x in (d_values, d_y0))
    *outputs, scores = paths(setting, in_values or bool(network.constant), values, *rest)
    score: Any = None
    if scores is not None:
        unseen = _switch_on_reactions(network, jnp.concatenate([values, rest[0]]), rest[1], rest[2])
        score = [
            None if x is None else jnp.where(y, jnp.nan, x)
            for x, y in zip(scores, unseen, strict=True)
        ]
    if in_values:
        slope += inner(score[0][:-2], d_values)
    if in_y0:  # whole counts cannot be varied
        constant = mask(network, network.constant)
        slope += inner(jnp.where(constant, score[1] if network.constant else 0, jnp.nan), d_y0)
    zeros = [jax.custom_derivatives.zero_from_primal(x, symbolic_zeros=True) for x in outputs]
    return (*outputs, zero_like_batch(outputs[0], y0)), (*zeros, slope)


_weighted.defjvp(_weighted_jvp, symbolic_zeros=True)


def _switch_on_reactions(network: Network, values: Array, counts: Array, t: Array) -> list[Array]:
    """What would start a reaction that has a rate of exactly zero. No path shows its effect."""
    plenty = counts + 1000.0 * ~mask(network, network.constant)
    rates, pull_back = jax.vjp(lambda *x: kinetics(network).fluxes(x[0], t, x[1]), values, plenty)
    return [x != 0 for x in pull_back(jnp.where(rates == 0, 1 + jnp.arange(len(rates)) ** 0.5, 0))]
