"""What a rate law does with time alone: pulses that no step may skip, and jumps."""

import operator
from collections.abc import Iterator
from functools import cache, lru_cache, reduce
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..model.intervals import bounder
from ..model.rate_laws import scope_of
from ..network import Expression, Network, Operation, Time
from ..network.expression import ZERO, is_jump, is_opaque, names, nodes
from ..network.switches import degree, with_switches

# Bounds may never close in on a formula, so steps shrink only to this part of the run.
_FINEST = 1e-9


class ClockTerm(NamedTuple):
    formula: Operation
    guards: tuple[Expression, ...]  # it is in a branch that is taken only if these hold


@lru_cache(maxsize=64)
def clock_terms(network: Network, constants: bool = False) -> tuple[ClockTerm, ...]:
    """The parts that depend on time and on no species, other than lines and mere choices.

    They are those of the laws, and of the comparisons in triggers that are not linear in time.

    Args:
        constants: whether they may name constant species.
    """
    in_triggers = (node for event in network.events for node in nodes(event.trigger))
    curved = (x for x in in_triggers if is_jump(x) and max(map(degree, x.operands)) > 1)  # pyright: ignore[reportAttributeAccessIssue]
    fixed = {*network.parameters, *(network.constant if constants else ())}

    def is_known(x: Expression) -> bool:
        return fixed.issuperset(names(x)) and not is_opaque(x)

    def terms(x: Expression, guards: tuple[Expression, ...]) -> Iterator[ClockTerm]:
        if not isinstance(x, Operation) or Time() not in nodes(x):
            return
        if x.operator not in ("+", "-", "*", "if", "&&", "||") and is_known(x) and _is_curved(x):
            yield ClockTerm(x, guards)
        first, more = x.operands[0], [()] * len(x.operands)
        if x.operator == "if" and is_known(first):
            more = [(), (first,), (Operation("==", (first, ZERO)),)]
        for operand, guard in zip(x.operands, more, strict=True):
            yield from terms(operand, guards + guard)

    formulas = (*network.laws.values(), *curved)
    return tuple(dict.fromkeys(term for formula in formulas for term in terms(formula, ())))


def _is_curved(x: Operation) -> bool:
    return x.operator != "/" or Time() in nodes(x.operands[1])


def moves_a_jump(network: Network) -> Bool[np.ndarray, " parameters"]:
    """The parameters that set when a rate jumps, where the run is not cut at that moment."""
    terms = clock_terms(with_switches(network).network)
    moving = {name for term, _ in terms if is_jump(term) for name in names(term)}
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
            bounds = bounder(scope, start + length)

            @cache
            def may_hold(guard: Expression) -> Array:
                low, high = bounds(guard)
                return (low != 0) | (high != 0)

            def width(term: ClockTerm) -> Array:
                low, high = bounds(term.formula)
                return jnp.where(
                    reduce(operator.and_, map(may_hold, term.guards), True), high - low, 0
                )

            return jnp.stack(list(map(width, terms)))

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
