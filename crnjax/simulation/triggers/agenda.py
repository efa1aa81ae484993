"""The events that have been triggered and are yet to happen, by the rules of SBML."""

from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...model import Model
from ...model.rate_laws import Scope, evaluate, only_where, scope_of
from ...network import Expression, Network, Operation, Symbol
from ...network.expression import AT_TRIGGER, ZERO, rewrite
from ..failure import Failure

MAX_DELAYED = 256


class Agenda(NamedTuple):
    held: Bool[Array, " events"]  # the triggers, when they were last looked at
    due: Float[Array, " slots"]  # infinite in a free slot
    event: Int[Array, " slots"]
    order: Int[Array, " slots"]
    kept: Float[Array, "slots values"]  # from when it was triggered
    triggered: Int[Array, ""]  # how many have been


def empty_agenda(model: Model) -> Agenda:
    events, dtype = model.network.events, model.y0.dtype
    slots = 2 * len(events) + 8 + MAX_DELAYED * any(each.delay for each in events)
    width, none = max(len(kept) for kept, _ in _parts(model.network)), jnp.zeros(slots, jnp.int32)
    held = jnp.array([not each.at_start for each in events])
    kept = jnp.zeros((slots, width), dtype)
    return Agenda(held, jnp.full(slots, jnp.inf, dtype), none, none, kept, jnp.int32(0))


@lru_cache(maxsize=64)
def _parts(network: Network) -> list[tuple[list[Expression], dict[int, Expression]]]:
    """For each event: the formulas kept at its trigger; and its assignments, which number those."""

    def parts(assignments: tuple) -> tuple:
        kept: dict[Expression, int] = {}

        def numbered(x: Operation) -> Expression:
            early = x.operator == AT_TRIGGER
            return Symbol(str(kept.setdefault(x.operands[0], len(kept)))) if early else x

        new = {network.species_index[name]: rewrite(x, numbered) for name, x in assignments}
        return list(kept), new

    return [parts(event.assignments) for event in network.events]


def noted(agenda: Agenda, model: Model, t: Array, holds: Array) -> tuple[Agenda, Array]:
    """The agenda once the triggers are as in `holds`, at the state `model.y0`; and any failure."""
    events, scope = model.network.events, scope_of(model.network, model.values, t, model.y0)
    rising, width = holds & ~agenda.held, agenda.kept.shape[1]
    dropped = np.array([each.cancellable for each in events]) & ~holds
    due = jnp.where(dropped[agenda.event], jnp.inf, agenda.due)

    def row(index: int, kept: list[Expression]) -> Array:
        formulas = events[index].delay or ZERO, *kept, *[ZERO] * (width - len(kept))
        return jnp.stack([evaluate(x, only_where(rising[index], scope)) for x in formulas])

    rows = jnp.stack([row(i, kept) for i, (kept, _) in enumerate(_parts(model.network))])
    # The nth event that rises takes the nth free slot.
    free = due == jnp.inf
    slot_rank, event_rank = (_running_count(x) for x in (free, rising))
    taken = free & (slot_rank <= event_rank[-1])
    event = (event_rank[None] < slot_rank[:, None]).sum(1, dtype=jnp.int32) % len(events)
    following = Agenda(
        holds,
        jnp.where(taken, t + rows[event, 0], due),
        jnp.where(taken, event, agenda.event),
        jnp.where(taken, agenda.triggered + slot_rank, agenda.order),
        jnp.where(taken[:, None], rows[event, 1:], agenda.kept),
        agenda.triggered + event_rank[-1],
    )
    failure = jnp.where(event_rank[-1] > slot_rank[-1], int(Failure.CROWDED), 0)
    failure = jnp.where(jnp.any(rising & ~(rows[:, 0] >= 0)), int(Failure.EVENT), failure)
    broken = jnp.any(holds & np.array([each.fails for each in events]))
    return following, jnp.where(broken, int(Failure.CONSTRAINT), failure)


def _running_count(flags: Array) -> Array:
    return jax.lax.associative_scan(jnp.add, flags.astype(jnp.int32))


def executed(agenda: Agenda, model: Model, t: Array, key: Array) -> tuple[Agenda, Array, Array]:
    """The agenda and the state after the first event that is due; and whether there was one."""
    scope = scope_of(model.network, model.values, t, model.y0)
    ready = agenda.due <= t
    slot = _first(agenda, ready, model.network, scope, key)
    kept, y = agenda.kept[slot], {}

    def lookup(name: str) -> Array:
        return kept[int(name)] if str(name).isdigit() else scope.lookup(name)

    for index, (_, assignments) in enumerate(_parts(model.network)):
        chosen = ready.any() & (agenda.event[slot] == index)
        guarded = only_where(chosen, scope._replace(lookup=lookup))
        for species, formula in assignments.items():
            y[species] = jnp.where(
                chosen, evaluate(formula, guarded), y.get(species, model.y0[species])
            )
    places = np.arange(len(model.y0))
    places[list(y)] = len(places) + np.arange(len(y))
    state = jnp.concatenate([model.y0, jnp.asarray(list(y.values()), model.y0.dtype)])[places]
    due = jnp.where(ready & (np.arange(len(ready)) == slot), jnp.inf, agenda.due)
    return agenda._replace(due=due), state, ready.any()


def _first(agenda: Agenda, ready: Array, network: Network, scope: Scope, key: Array) -> Array:
    """The highest priority, and among equals one at random. Those without go last, in turn."""
    if ranked := [each.priority for each in network.events if each.priority]:
        lowest = jnp.full_like(scope.time, -jnp.inf)
        priorities = [evaluate(x.priority, scope) if x.priority else lowest for x in network.events]
        priority = jnp.where(ready, jnp.stack(priorities)[agenda.event], lowest)
        ready &= ~(priority < priority.max())
        if len(ranked) > 1:
            lot = jax.random.uniform(key, (len(priorities),))[agenda.event]
            lot = jnp.where(ready & (priority > lowest), lot, -1)
            ready &= lot == lot.max()
    return jnp.argmin(jnp.where(ready, agenda.order, np.iinfo(np.int32).max))
