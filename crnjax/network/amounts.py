"""A network as the solvers take it: reactions alone, on amounts.

Reactions conserve amounts, and not concentrations. So only in amounts are the conserved totals
fixed by the network, whatever the sizes of the compartments and however they vary.
"""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from ..errors import InputError
from .event import Event
from .expression import (
    AT_TRIGGER,
    ONE,
    CycleError,
    Expression,
    Operation,
    Symbol,
    Time,
    expand,
    in_order,
    names,
    nodes,
    power,
    product,
    quotient,
)
from .network import Network
from .reaction import Reaction


class Amounts(NamedTuple):
    """
    Attributes:
        network: without compartments, rate rules or yields. After the species come, as constant
            ones, the parameters that events assign. Its events are all `late`, and name no
            observable.
        sizes: the compartment of each species that it holds as an amount in place of a value.
        values: for each of its species, the observable that gives the value.
    """

    network: Network
    sizes: dict[str, str]
    values: tuple[str, ...]


@lru_cache(maxsize=64)
def in_amounts(network: Network) -> Amounts:
    prefix = network.unused("value")
    assigned = [name for name in network.parameters if name in network.assigned]
    species = (*network.species, *assigned) or (prefix,)  # a solver needs some state
    sizes = {
        name: size
        for name, size in _of_concentrations(network).items()
        if name not in network.rate_rules
        and (name not in network.constant or varies(network, size))
    }
    values = {name: Symbol(f"{prefix}{index}") for index, name in enumerate(species)}

    def by_value(formula: Expression) -> Expression:
        return expand(formula, values)

    observables = {
        value.name: quotient(Symbol(name), by_value(Symbol(sizes[name])) if name in sizes else ONE)
        for name, value in values.items()
    }
    observables |= {name: by_value(formula) for name, formula in network.observables.items()}
    reactions = [x for each in network.reactions for x in _reactions(each, sizes, values)]
    reactions += (Reaction({}, {x: 1}, by_value(f), False) for x, f in network.rate_rules.items())
    parameters = [name for name in network.parameters if name not in values]
    unscaled = {*parameters, *(network.constant - {*sizes, *network.assigned})}
    derived = {
        name: formula
        for name, formula in network.derived.items()
        if name in unscaled and not any(other in values for other in names(formula))
    }
    constant = {*network.constant, *species[len(network.species) :]}
    bare = Network(reactions, species, parameters, constant, _in_order(observables), derived)
    events = [
        _event(network, x, sizes, {s: bare.expanded_observables[v.name] for s, v in values.items()})
        for x in network.events
    ]
    return Amounts(bare.replace(events=events), sizes, tuple(x.name for x in values.values()))


def _of_concentrations(network: Network) -> dict[str, str]:
    """The compartment of each species whose value is a concentration."""
    return {
        name: size
        for name, size in network.compartments.items()
        if name in network.species_index and name not in network.amounts
    }


def varies(network: Network, size: str) -> bool:
    """Whether a quantity can change in a run without inputs."""
    formula = network.expanded(Symbol(size))
    moving = (x in network.species_index or x in network.assigned for x in names(formula))
    return Time() in nodes(formula) or any(moving)


def _reactions(reaction: Reaction, sizes: dict[str, str], values: dict) -> list[Reaction]:
    orders = reaction.reactants if reaction.mass_action else ()
    volume = product(*(power(Symbol(sizes[x]), n) for x, n in orders if x in sizes))
    rate = expand(quotient(reaction.rate, volume), values)
    whole = Reaction(dict(reaction.reactants), dict(reaction.products), rate, reaction.mass_action)
    return [whole] * bool(whole.species) + [
        Reaction({}, {name: 1}, expand(product(factor, reaction.flux), values), False)
        for name, factor in reaction.yields
    ]


def _in_order(observables: dict[str, Expression]) -> dict[str, Expression]:
    try:
        return in_order(observables)
    except CycleError as error:
        size = min(error.names, key=len)
        raise InputError(f"the size {size} depends on a concentration within itself") from None


def _event(network: Network, event: Event, sizes: dict[str, str], values: dict) -> Event:
    """A change of size keeps amounts, and an assigned concentration is one in the old size."""

    def now(formula: Expression) -> Expression:
        return expand(network.expanded(formula), values)

    lowered = event.rewritten(now)
    new = {
        name: value if event.late else Operation(AT_TRIGGER, (value,))
        for name, value in lowered.assignments
    }
    new = {x: product(v, now(Symbol(sizes[x]))) if x in sizes else v for x, v in new.items()}
    for name, compartment in _of_concentrations(network).items():
        size = now(Symbol(compartment))
        if name in network.rate_rules and any(other in new for other in names(size)):
            new[name] = quotient(product(new.get(name, Symbol(name)), size), expand(size, new))
    return replace(lowered, assignments=tuple(new.items()), late=True)
