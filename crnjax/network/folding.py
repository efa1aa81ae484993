"""A network whose rate laws do no arithmetic on parameters alone: a run does that once."""

from functools import cache, lru_cache
from typing import NamedTuple

from .expression import (
    COMPARISONS,
    Expression,
    Operation,
    Symbol,
    Time,
    factors,
    names,
    product,
    quotient,
    total,
)
from .network import Network

# What these guard against, such as a division by zero, must not be worked out beforehand.
_LEFT_ALONE = ("if", "floor", "ceil", *COMPARISONS)


class Folded(NamedTuple):
    """The formulas give the parameters of the network; if there are none, it is unchanged."""

    network: Network
    formulas: tuple[Expression, ...]


@lru_cache(maxsize=64)
def with_constants(network: Network) -> Folded:
    constants: dict[Expression, Symbol] = {}
    prefix = network.unused("constant")

    @cache
    def is_fixed(x: Expression) -> bool:
        if isinstance(x, Operation):
            return all(map(is_fixed, x.operands))
        return x != Time() and getattr(x, "name", None) not in network.species_index

    @cache
    def folded(x: Expression) -> Expression:
        if not isinstance(x, Operation):
            return x
        if is_fixed(x):
            return constants.setdefault(x, Symbol(f"{prefix}{len(constants)}"))
        if x.operator in ("*", "/"):
            (fixed_above, above), (fixed_below, below) = map(parted, factors(x))
            scale = folded(quotient(product(*fixed_above), product(*fixed_below)))
            return quotient(product(scale, *above), product(*below))
        if x.operator == "+":
            fixed, others = parted(list(x.operands))
            return total(*others, *([folded(total(*fixed))] if fixed else []))
        if x.operator in _LEFT_ALONE:
            return x
        return Operation(x.operator, tuple(map(folded, x.operands)))

    def parted(parts: list[Expression]) -> tuple[list[Expression], list[Expression]]:
        return list(filter(is_fixed, parts)), [folded(x) for x in parts if not is_fixed(x)]

    laws = {rate: folded(law) for rate, law in network.laws.items()}
    if not constants or network.has_code:
        return Folded(network, ())
    # A mass-action constant may hold species only by way of an observable.
    varying = [rate for rate in laws if network.species_in_rate[rate]]
    observables = {f"{prefix}_{index}": laws[rate] for index, rate in enumerate(varying)}
    laws |= dict(zip(varying, map(Symbol, observables), strict=True))
    reactions = (each.rewritten(laws.__getitem__) for each in network.reactions)
    formulas = {symbol.name: formula for formula, symbol in constants.items()}
    used = dict.fromkeys(
        name for law in (*laws.values(), *observables.values()) for name in names(law)
    )
    parameters = [name for name in used if name in formulas or name in network.parameter_index]
    return Folded(
        Network(reactions, network.species, parameters, network.constant, observables),
        tuple(formulas.get(name, Symbol(name)) for name in parameters),
    )
