"""When each lane changes between explicit and implicit steps, and how both are taken at once."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from .system import AbstractSystem, PerLane

Tree = TypeVar("Tree")

# Roughly: the steps of BDF in the time of one by Rodas5P, and those that share a factorisation.
_BDF_STEPS, _SHARED = 2.2, 12
# Rodas5P gains several times from running in lanes, which BDF cannot. It is kept up to this
# size, unless one of its steps costs more than this many explicit ones.
_LANES_RANK, _LANES_COST = 70, 15
# From this cost of an implicit step, in explicit ones, it pays for lanes to wait for each other.
WAITING_COST = 4


def either(
    attempt: Callable[[bool, PerLane], Tree], implicit: Bool[Array, " lanes"], h: PerLane
) -> Tree:
    """`attempt(implicit, h)` in each lane. A method that no running lane needs is skipped."""
    if len(h) == 1:
        return jax.lax.cond(implicit[0], lambda: attempt(True, h), lambda: attempt(False, h))
    explicit_h, implicit_h = jnp.where(implicit, 0, h), jnp.where(implicit, h, 0)

    def with_implicit(others: Tree) -> Tree:
        def choose(a: Array, b: Array) -> Array:
            return jnp.where(jnp.broadcast_to(implicit, a.shape), a, b)

        return jax.tree.map(choose, attempt(True, implicit_h), others)

    explicit = jax.jit(lambda: attempt(False, explicit_h))

    def unused() -> Tree:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(explicit))

    any_implicit = jnp.any(implicit_h != 0)
    outcome = jax.lax.cond(jnp.any(explicit_h != 0) | ~any_implicit, explicit, unused)
    return jax.lax.cond(any_implicit, with_implicit, lambda outcome: outcome, outcome)


def waiting(tally: PerLane, switched: PerLane, h: PerLane) -> Bool[Array, " lanes"]:
    """The implicit lanes, for as long as some other has yet to make its first switch.

    An implicit step costs as much for one lane as for all, so they had better take them together.
    """
    return (tally < 0) & (h != 0) & jnp.any((switched == 0) & (h != 0))


def implicit_costs(system: AbstractSystem, size: int) -> tuple[float, float]:
    """Roughly how many explicit steps cost as much as a step of Rodas5P, and of BDF."""
    algebra, field = system.algebra(size), system.cost(size)
    factor, explicit = system.jacobian_cost(size) + algebra.factor_cost, 7 * field + 50 * size
    rosenbrock = 1.3 + (factor + 8 * algebra.solve_cost) / explicit
    return rosenbrock, 0.6 + (factor / _SHARED + 2 * algebra.solve_cost) / explicit


def prefers_bdf(system: AbstractSystem, size: int) -> bool:
    rosenbrock, bdf = implicit_costs(system, size)
    large = system.rank(size) > _LANES_RANK or rosenbrock > _LANES_COST
    return large and _BDF_STEPS * bdf < rosenbrock


def count(tally: PerLane, stiffness: PerLane, cost: float, steps_left: Any) -> PerLane:
    """Switch method after a run of steps that the other method would have done for less.

    Explicit steps become unstable past 3.3 times the fastest time scale. It holds them back
    from about 1, and at tight tolerances from a third, so shorter steps count a little too.
    Implicit steps pay only if they are longer than that by their relative cost. The way back is
    slow, because a batch that needs both methods pays for both.

    Args:
        tally: the steps that favoured the other method; negative while the method is implicit.
        stiffness: the step size times the fastest rate, squared.
    """
    # The dearer a vain try is, the more it takes steps that are plainly held back by stability.
    caution = min(max(cost / 3, 1), 4)
    held = jnp.maximum(
        jnp.minimum(stiffness / caution, 1) ** 3, jnp.minimum(stiffness, 1) ** 3 / caution
    )
    explicit = tally + held
    implicit = jnp.where(stiffness < (cost / 3) ** 2, tally - 1, jnp.minimum(tally + 1, -1))
    return jnp.where(
        tally < 0,
        jnp.where(implicit < -24, 0, implicit),
        jnp.where((explicit > cost) & (steps_left > 20 * cost), -1, explicit),
    )
