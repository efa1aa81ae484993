"""What the stochastic methods share: the volume, counts, and propensities."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from ...errors import InputError
from ...kernels.lanes import lanewise
from ...kernels.random import seed_of
from ...model import Model
from ...model.arrays import is_traced
from ...network import Network
from ..failure import Failure, refusing_derivatives, zero_like_batch
from ..integrate import RESULTS, STATS, Run, good_times

# Up to here, double precision counts exactly.
MAX_COUNT = 2.0**53


class AbstractStochastic(eqx.Module):
    """States are concentrations, as for the ODE, and a count is the volume times that."""

    volume: Any
    takes_events: ClassVar[bool] = False

    @abc.abstractmethod
    def whole(self, network: Network) -> frozenset[str]:
        """The species whose counts must be whole numbers at the start."""

    @abc.abstractmethod
    def run(self, model: Model, t0: Array, ts: Array, key: PRNGKeyArray, scored: bool) -> Run:
        """A path from `model.y0`. If `scored`, its `log_weight` is wanted."""

    def start(self, model: Model, key: PRNGKeyArray, scored: bool) -> tuple[Model, Array | float]:
        """The model at its possibly random start, and the log weight of that."""
        return model, 0.0

    def check_network(self, network: Network) -> None:
        """Refuse what the method has no meaning for."""
        method = type(self).__name__
        for name in (name for name in network.flowing if name in self.noisy(network)):
            raise InputError(
                f"{method} cannot give {name} molecular noise: it has a rate rule, a conversion "
                "factor or a stoichiometry that is not a fixed whole number. Let it flow, with "
                "crnjax.Hybrid or crnjax.ODE"
            )
        if network.events and not self.takes_events:
            raise InputError(f"{method} does not take a model with events; use ODE or SSA")

    def noisy(self, network: Network) -> frozenset[str]:
        """The species that change at random."""
        return varying(network)

    def check(self, model: Model) -> None:
        """Refuse now what is known to be wrong."""
        if model.y0.dtype != jnp.float64:
            raise InputError("stochastic simulation needs double precision, to keep counts exact")
        whole = self.whole(model.network)
        if not is_traced((model.y0, self.volume)):
            counts = np.asarray(model.y0) * np.asarray(self.volume)
            for index in np.flatnonzero(mask(model.network, whole) & ~is_whole(counts, np)):
                raise InputError(
                    f"{model.species[index]} starts with {counts[index]:.10g} molecules (its "
                    f"initial amount times the volume {self.volume:g}), which is not a whole "
                    'number from 0 to 2^53; change either, or use SSA(initial="poisson")'
                )

    def units(self, network: Network) -> Float[Array, " species"]:
        """The count at concentration 1. A constant species is not counted."""
        return jnp.where(mask(network, network.constant), 1, self.volume)

    def in_counts(self, model: Model) -> tuple[Array, Array, Bool[Array, ""]]:
        """The parameters of `network.counts.in_counts`, the counts, and whether they are whole."""
        counts = model.y0 * self.units(model.network)
        whole = mask(model.network, self.whole(model.network))
        values = jnp.concatenate([model.values, jnp.stack([self.volume, 1 / self.volume])])
        return (
            values,
            jnp.where(whole, jnp.round(counts), counts),
            jnp.all(is_whole(counts) | ~whole),
        )

    def run_counted(
        self, paths: Callable, model: Model, t0: Array, ts: Array, key: PRNGKeyArray, *settings: Any
    ) -> Run:
        """The run of `paths(mode, *settings, values, counts, t0, ts - t0, seed)`.

        That takes lanes, and gives the counts at each time, the `Failure` and the steps.
        """
        values, counts, whole = self.in_counts(model)
        offsets = jnp.where(good_times(t0, ts) & whole, ts - t0, 0)
        like = jax.ShapeDtypeStruct((len(ts), len(counts)), counts.dtype), *[jnp.int32(0)] * 2
        results = lanewise(paths, *settings, values, counts, t0, offsets, seed_of(key), like=like)
        return self.judged(model, t0, ts, *results)

    def judged(
        self, model: Model, t0: Array, ts: Array, counts: Array, failure: Array, steps: Array
    ) -> Run:
        """The run with these counts, unless its input or `failure` says otherwise."""
        finite = jnp.isfinite(jnp.concatenate([model.values, model.y0])).all() & (self.volume > 0)
        for kind, holds in (
            (Failure.COUNTS, ~self.in_counts(model)[2]),
            (Failure.MODEL, ~finite),
            (Failure.TIMES, ~good_times(t0, ts)),
        ):
            failure = jnp.where(holds, int(kind), failure)
        result = RESULTS.where(failure == 0, RESULTS.successful, RESULTS.nonfinite)
        result = RESULTS.where(failure == int(Failure.EXHAUSTED), RESULTS.max_steps_reached, result)
        stats: dict[str, Array] = dict(zip(STATS, (steps, steps, 0 * steps), strict=True))
        return Run(counts / self.units(model.network)[None], result, failure, stats)


def varying(network: Network) -> frozenset[str]:
    return frozenset(network.species) - network.constant


def mask(network: Network, species: frozenset[str]) -> Bool[np.ndarray, " species"]:
    return np.array([name in species for name in network.species])


def is_whole(counts: Any, xp: Any = jnp) -> Any:
    nearest = xp.round(counts)
    return (
        (xp.abs(counts - nearest) <= 1e-9 + 1e-14 * nearest)
        & (nearest >= 0)
        & (nearest <= MAX_COUNT)
    )


without_derivatives = refusing_derivatives(
    "a path of whole molecules has no derivative. The mean of a function of SSA paths has a "
    "first derivative: take it of crnjax.expectation(...).mean"
)


def inner(slopes: Array, tangent: Array) -> Array:
    """`(slopes * tangent).sum()`, except that a slope of NaN counts only where it is asked for."""

    def times(_: Any, x: Array) -> Array:
        return jnp.where(x == 0, 0, slopes * x)

    return jax.lax.custom_linear_solve(lambda x: x, tangent, times, symmetric=True).sum()


@jax.custom_jvp
def zero_with_slopes(x: Array, slopes: Array) -> Array:
    return zero_like_batch(x, slopes)


zero_with_slopes.defjvp(
    lambda primals, tangents: (
        zero_with_slopes(*primals),
        inner(without_derivatives(primals[1]), tangents[0]),
    )
)
