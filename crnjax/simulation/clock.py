"""What a rate law does with time alone: pulses that no step may skip, and jumps."""

from functools import lru_cache

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..model.intervals import bounds
from ..model.rate_laws import Scope
from ..network import Expression, Network, Operation, Time
from ..network.expression import COMPARISONS, names, nodes
from ..network.switches import with_switches

# Bounds may never close in on a formula, so steps shrink only to this part of the run.
_FINEST = 1e-9


def is_jump(node: Expression) -> bool:
    return isinstance(node, Operation) and node.operator in (*COMPARISONS, "floor", "ceil")


@lru_cache(maxsize=64)
def clock_terms(network: Network) -> tuple[Operation, ...]:
    """The parts of the laws that depend on time and on no species, other than sums and products."""
    parts = dict.fromkeys(node for law in network.laws.values() for node in nodes(law))
    return tuple(
        part
        for part in parts
        if isinstance(part, Operation)
        and part.operator not in ("+", "-", "*")
        and Time() in nodes(part)
        and all(name in network.parameter_index for name in names(part))
    )


def moves_a_jump(network: Network) -> Bool[np.ndarray, " parameters"]:
    """The parameters that set when a rate jumps, where the run is not cut at that moment."""
    terms = filter(is_jump, clock_terms(with_switches(network).network))
    moving = {name for term in terms for name in names(term)}
    return np.array([name in moving for name in network.parameters], bool)


class StepLimit(eqx.Module):
    """Halves a step until no clock term can cover more than a `share` of its range in the run.

    Error estimates see only samples, between which a whole pulse can hide. Bounds see it all.
    """

    network: Network = eqx.field(static=True)
    values: Float[Array, " parameters"]
    t0: Array
    span: Array
    share: float = eqx.field(static=True)

    def __call__(self, t: Array, step: Array) -> Array:
        """`t` counts from `t0`."""
        (values, t0, span), t = jax.lax.stop_gradient(((self.values, self.t0, self.span), t))
        terms, index = clock_terms(self.network), self.network.parameter_index

        def widths(start: Array, length: Array) -> Array:
            scope = Scope(lambda name: values[index[name]], lambda _: False, start)
            low, high = zip(*(bounds(x, scope, start + length) for x in terms), strict=True)
            return jnp.stack(high) - jnp.stack(low)

        allowed = self.share * widths(t0, span)
        least = jnp.maximum(_FINEST * span, 16 * jnp.finfo(t0.dtype).eps * (jnp.abs(t0) + t))

        def too_long(step: Array) -> Array:
            return (step > least) & jnp.any(widths(t0 + t, step) > allowed)

        return jax.lax.while_loop(too_long, lambda x: x / 2, jnp.minimum(step, 2 * span))


def step_limit(
    network: Network, values: Array, t0: Array, span: Array, share: float = 0.5
) -> StepLimit | None:
    arrays = jax.lax.stop_gradient((values, t0, span))
    return StepLimit(network, *arrays, share) if clock_terms(network) else None
