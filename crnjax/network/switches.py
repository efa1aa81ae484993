"""A network as it is between two timed changes: conditions are fixed, and signals are lines."""

from functools import cache, lru_cache
from typing import NamedTuple

from .expression import (
    COMPARISONS,
    Expression,
    Operation,
    Symbol,
    Time,
    expand,
    names,
    nodes,
    product,
)
from .network import Network
from .reaction import Reaction


class Switched(NamedTuple):
    """A network in which each condition on the clock, such as `time > 5`, is one more parameter."""

    network: Network
    conditions: tuple[Operation, ...]


@lru_cache(maxsize=64)
def with_switches(network: Network, varying: frozenset[str] = frozenset()) -> Switched:
    """Conditions that name a species, or one of the `varying` parameters, stay as they are."""
    if network.autonomous:
        return Switched(network, ())
    switches: dict[Operation, str] = {}
    prefix = network.unused("switch")

    @cache
    def replaced(expression: Expression) -> Expression:
        if not isinstance(expression, Operation):
            return expression
        if expression.operator in COMPARISONS:
            whole = network.expanded(expression)
            assert isinstance(whole, Operation)
            fixed = all(x in network.parameter_index and x not in varying for x in names(whole))
            if fixed and max(map(degree, whole.operands)) == 1:
                return Symbol(switches.setdefault(whole, f"{prefix}{len(switches)}"))
        return Operation(expression.operator, tuple(map(replaced, expression.operands)))

    reactions = [each.rewritten(replaced) for each in network.reactions]
    observables = {name: replaced(formula) for name, formula in network.observables.items()}
    if not switches:
        return Switched(network, ())
    parameters = (*network.parameters, *switches.values())
    switched = network.replace(reactions=reactions, parameters=parameters, observables=observables)
    return Switched(switched, tuple(switches))


@lru_cache(maxsize=64)
def with_ramps(network: Network, ramped: tuple[str, ...]) -> Network:
    """Parameters and constant species go in straight lines, which are more parameters.

    Those are the time at which the lines start, their values then, and their slopes.
    """
    if not ramped:
        return network
    start = network.unused("start")
    levels, slopes = ([f"{start}{kind}{i}" for i in range(len(ramped))] for kind in "ab")
    elapsed = Operation("+", (Time(), Operation("-", (Symbol(start),))))
    lines = {
        name: Operation("+", (Symbol(level), Operation("*", (Symbol(slope), elapsed))))
        for name, level, slope in zip(ramped, levels, slopes, strict=True)
    }

    def rewritten(reaction: Reaction) -> Reaction:
        reactants = {name: n for name, n in reaction.reactants if name not in lines}
        factors = [lines[name] for name, n in reaction.reactants if name in lines for _ in range(n)]
        rate = expand(reaction.rate, lines)
        rate = product(rate, *factors) if reaction.mass_action else rate
        return Reaction(reactants, dict(reaction.products), rate, reaction.mass_action)

    return network.rewritten(
        lambda formula: expand(formula, lines),
        reactions=map(rewritten, network.reactions),
        parameters=(*network.parameters, start, *levels, *slopes),
    )


def degree(expression: Expression) -> int:
    """In time: 0 if constant, 1 if linear, and more for anything else."""
    match expression:
        case Operation("+" | "-", terms):
            return max(map(degree, terms))
        case Operation("*", factors):
            return sum(map(degree, factors))
        case Operation("/", (numerator, denominator)):
            return degree(numerator) + 2 * degree(denominator)
        case Time():
            return 1
    return 2 * (Time() in nodes(expression))
