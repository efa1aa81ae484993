"""What a rate law does with time alone: pulses that no step may skip, and jumps."""

from functools import lru_cache

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..model.intervals import bounds
from ..model.rate_laws import scope_of
from ..network import Network, Operation, Time
from ..network.expression import is_jump, is_opaque, names, nodes
from ..network.switches import degree, with_switches

# Bounds may never close in on a formula, so steps shrink only to this part of the run.
_FINEST = 1e-9


@lru_cache(maxsize=64)
def clock_terms(network: Network, constants: bool = False) -> tuple[Operation, ...]:
    """The parts that depend on time and on no species, other than sums and products.

    They are those of the laws, and of the comparisons in triggers that are not linear in time.

    Args:
        constants: whether they may name constant species.
    """
    in_triggers = (node for event in network.events for node in nodes(event.trigger))
    curved = (x for x in in_triggers if is_jump(x) and max(map(degree, x.operands)) > 1)  # pyright: ignore[reportAttributeAccessIssue]
    parts = dict.fromkeys(node for x in (*network.laws.values(), *curved) for node in nodes(x))
    fixed = {*network.parameters, *(network.constant if constants else ())}
    return tuple(
        part
        for part in parts
        if isinstance(part, Operation)
        and part.operator not in ("+", "-", "*")
        and Time() in nodes(part)
        and fixed.issuperset(names(part))
        and not is_opaque(part)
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
    y: Float[Array, " species"] | None
    share: float = eqx.field(static=True)

    def __call__(self, t: Array, step: Array) -> Array:
        """`t` counts from `t0`."""
        (values, t0, span), t = jax.lax.stop_gradient(((self.values, self.t0, self.span), t))
        terms = clock_terms(self.network, self.y is not None)

        def widths(start: Array, length: Array) -> Array:
            scope = scope_of(self.network, values, start, jax.lax.stop_gradient(self.y))
            low, high = zip(*(bounds(x, scope, start + length) for x in terms), strict=True)
            return jnp.stack(high) - jnp.stack(low)

        allowed = self.share * widths(t0, span)
        least = jnp.maximum(_FINEST * span, 16 * jnp.finfo(t0.dtype).eps * (jnp.abs(t0) + t))

        def too_long(step: Array) -> Array:
            return (step > least) & jnp.any(widths(t0 + t, step) > allowed)

        return jax.lax.while_loop(too_long, lambda x: x / 2, jnp.minimum(step, 2 * span))


def step_limit(
    network: Network,
    values: Array,
    t0: Array,
    span: Array,
    share: float = 0.5,
    y: Array | None = None,
) -> StepLimit | None:
    arrays = jax.lax.stop_gradient((values, t0, span, y))
    return StepLimit(network, *arrays, share) if clock_terms(network, y is not None) else None
