"""Rate expressions, as trees."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from ..errors import InputError, UnknownNameError

MAX_DEPTH = 64
MAX_LEAVES = 100_000

# The fewest and the most arguments of each function and operator.
FUNCTIONS: dict[str, tuple[int, float]] = {
    **dict.fromkeys(
        "abs acos acosh asin asinh atan atanh ceil cos cosh exp floor ln log log10 log2 "  # noqa: SIM905
        "logistic sin sinh sqrt tan tanh".split(),
        (1, 1),
    ),
    **dict.fromkeys(["max", "min"], (2, float("inf"))),
    "if": (3, 3),
}
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_OPERATORS = {
    **dict.fromkeys(["+", "*", "&&", "||"], (2, float("inf"))),
    **dict.fromkeys(["/", "^", *COMPARISONS], (2, 2)),
    "-": (1, 1),
}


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
    A condition is 1 or 0, and any number but 0 counts as true.
    """

    operator: str
    operands: tuple["Expression", ...]
    depth: int = field(init=False, repr=False, compare=False)
    size: int = field(init=False, repr=False, compare=False)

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
        size = sum(map(count_leaves, self.operands))
        if size > MAX_LEAVES:
            raise InputError(f"the expression, written out, has more than {MAX_LEAVES:,} terms")
        object.__setattr__(self, "depth", depth)
        object.__setattr__(self, "size", size)


Expression = Number | Symbol | Time | Operation


def count_leaves(expression: Expression) -> int:
    return expression.size if isinstance(expression, Operation) else 1


def substitute(expression: Expression, meaning: Callable[[Symbol], Expression]) -> Expression:
    """The expression with each symbol replaced by its meaning."""
    if isinstance(expression, Operation):
        operands = tuple(substitute(operand, meaning) for operand in expression.operands)
        return Operation(expression.operator, operands)
    return meaning(expression) if isinstance(expression, Symbol) else expression


def expand(expression: Expression, definitions: Mapping[str, Expression]) -> Expression:
    return substitute(expression, lambda symbol: definitions.get(symbol.name, symbol))


def nodes(expression: Expression) -> Iterator[Expression]:
    """The expression and all its parts."""
    yield expression
    if isinstance(expression, Operation):
        for operand in expression.operands:
            yield from nodes(operand)


def names(expression: Expression) -> list[str]:
    """The symbols of an expression, from left to right."""
    return [node.name for node in nodes(expression) if isinstance(node, Symbol)]
