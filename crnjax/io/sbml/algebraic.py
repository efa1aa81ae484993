"""Algebraic rules that can be solved for their unknown, which makes them assignment rules."""

from ...errors import InputError
from ...network import Expression, Operation, Symbol
from ...network.expression import ONE, ZERO, names, negative, product, quotient, total


def solved(formula: Expression, unknown: str) -> Expression:
    """The value of `unknown` at which the formula is zero."""
    slope, rest = _line(formula, unknown)
    return quotient(negative(rest), slope)


def _line(x: Expression, unknown: str) -> tuple[Expression, Expression]:
    """`x` as slope * unknown + rest."""
    if unknown not in names(x):
        return ZERO, x
    match x:
        case Symbol():
            return ONE, ZERO
        case Operation("+", terms):
            slopes, rests = zip(*(_line(term, unknown) for term in terms), strict=True)
            return total(*slopes), total(*rests)
        case Operation("-", (operand,)):
            slope, rest = map(negative, _line(operand, unknown))
            return slope, rest
        case Operation("/", (above, below)) if unknown not in names(below):
            slope, rest = (quotient(part, below) for part in _line(above, unknown))
            return slope, rest
        case Operation("*", parts) if sum(unknown in names(part) for part in parts) == 1:
            others = [part for part in parts if unknown not in names(part)]
            (inner,) = (part for part in parts if unknown in names(part))
            slope, rest = (product(part, *others) for part in _line(inner, unknown))
            return slope, rest
    raise InputError(f"an algebraic rule that is not linear in {unknown} is not supported")
