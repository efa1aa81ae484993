"""Conditions on the clock, such as `time > 5`, whose moment is known before a run."""

from functools import lru_cache
from typing import NamedTuple

from .expression import COMPARISONS, Expression, Operation, Symbol, Time, expand, names, nodes
from .network import Network, Reaction


class Switched(NamedTuple):
    """A network in which each such condition is one more parameter, after its own."""

    network: Network
    conditions: tuple[Operation, ...]


@lru_cache(maxsize=64)
def with_switches(network: Network, varying: frozenset[str] = frozenset()) -> Switched:
    """Conditions that name a species, or one of the `varying` parameters, stay as they are."""
    if network.autonomous:
        return Switched(network, ())
    switches: dict[Operation, str] = {}
    prefix = "_" * max(map(len, network.names)) + "switch"

    def replaced(expression: Expression) -> Expression:
        if not isinstance(expression, Operation):
            return expression
        if expression.operator in COMPARISONS:
            whole = expand(expression, network.expanded_observables)
            assert isinstance(whole, Operation)
            fixed = all(x in network.parameter_index and x not in varying for x in names(whole))
            if fixed and max(map(_degree, whole.operands)) == 1:
                return Symbol(switches.setdefault(whole, f"{prefix}{len(switches)}"))
        return Operation(expression.operator, tuple(map(replaced, expression.operands)))

    rates = {rate: replaced(rate) for rate in network.laws}
    observables = {name: replaced(formula) for name, formula in network.observables.items()}
    if not switches:
        return Switched(network, ())
    reactions = (
        Reaction(dict(x.reactants), dict(x.products), rates[x.rate], x.mass_action)
        for x in network.reactions
    )
    parameters = (*network.parameters, *switches.values())
    switched = Network(reactions, network.species, parameters, network.constant, observables)
    return Switched(switched, tuple(switches))


def _degree(expression: Expression) -> int:
    """In time: 0 if constant, 1 if linear, and more for anything else."""
    match expression:
        case Operation("+" | "-", terms):
            return max(map(_degree, terms))
        case Operation("*", factors):
            return sum(map(_degree, factors))
        case Operation("/", (numerator, denominator)):
            return _degree(numerator) + 2 * _degree(denominator)
        case Time():
            return 1
    return 2 * (Time() in nodes(expression))
