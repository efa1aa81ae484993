"""Rate expressions, as trees."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ..errors import InputError, UnknownNameError

MAX_DEPTH = 64

# The fewest and the most arguments of each function and operator.
FUNCTIONS: dict[str, tuple[int, float]] = {
    **dict.fromkeys(
        "abs cos exp ln log log10 log2 logistic sin sqrt tan tanh".split(),  # noqa: SIM905
        (1, 1),
    ),
    **dict.fromkeys(["max", "min"], (2, float("inf"))),
}
_OPERATORS = {"+": (2, float("inf")), "*": (2, float("inf")), "/": (2, 2), "^": (2, 2), "-": (1, 1)}


@dataclass(frozen=True)
class Number:
    value: float


@dataclass(frozen=True)
class Symbol:
    """A species or a parameter."""

    name: str


@dataclass(frozen=True)
class Time:
    """The clock of the simulation."""


@dataclass(frozen=True)
class Operation:
    """An operator or a function, applied to operands.

    `+` and `*` take any number, so that a long sum is not a deep tree. `-` is negation.
    """

    operator: str
    operands: tuple["Expression", ...]
    depth: int = field(init=False, repr=False, compare=False)

    def __post_init__(self):
        arity = _OPERATORS.get(self.operator) or FUNCTIONS.get(self.operator)
        if arity is None:
            raise UnknownNameError(self.operator, FUNCTIONS, "function")
        fewest, most = arity
        if not fewest <= len(self.operands) <= most:
            expected = f"{fewest} argument{'s' * (fewest > 1)}{' or more' * (most > fewest)}"
            raise InputError(f"{self.operator} takes {expected}, got {len(self.operands)}")
        depth = 1 + max(x.depth if isinstance(x, Operation) else 0 for x in self.operands)
        if depth > MAX_DEPTH:
            raise InputError(f"the expression is nested more than {MAX_DEPTH} deep")
        object.__setattr__(self, "depth", depth)


Expression = Number | Symbol | Time | Operation


def leaves(expression: Expression) -> Iterator[Number | Symbol | Time]:
    if isinstance(expression, Operation):
        for operand in expression.operands:
            yield from leaves(operand)
    else:
        yield expression


def names(expression: Expression) -> list[str]:
    """The symbols of an expression, from left to right."""
    return [leaf.name for leaf in leaves(expression) if isinstance(leaf, Symbol)]
