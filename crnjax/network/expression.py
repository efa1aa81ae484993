"""Rate expressions, as trees."""

import graphlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

from ..errors import InputError, UnknownNameError

MAX_DEPTH = 64
MAX_LEAVES = 100_000

# The fewest and the most arguments of each function and operator.
FUNCTIONS: dict[str, tuple[int, float]] = {
    **dict.fromkeys(
        "abs acos acosh asin asinh atan atanh ceil cos cosh exp floor ln log log10 log2 "  # noqa: SIM905
        "factorial logistic sin sinh sqrt tan tanh".split(),
        (1, 1),
    ),
    **dict.fromkeys(["max", "min"], (2, float("inf"))),
    "if": (3, 3),
}
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
JUMPS = (*COMPARISONS, "floor", "ceil")
# In an assignment of an event: the value that its operand had when the event was triggered.
AT_TRIGGER = "@"
_OPERATORS = {
    **dict.fromkeys(["+", "*", "&&", "||"], (2, float("inf"))),
    **dict.fromkeys(["/", "^", *COMPARISONS], (2, 2)),
    **dict.fromkeys(["-", AT_TRIGGER], (1, 1)),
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
class Opaque:
    """An operator that is code, such as a neural network, whose weights are parameters.

    Attributes:
        function: takes the weights and the operands, and gives a vector. Its `repr` must tell
            it from all that differ.
        first: the name of the first weight. The others follow it.
    """

    function: Callable
    first: str
    weights: int
    output: int


@dataclass(frozen=True)
class Operation:
    """An operator or a function, applied to operands.

    `+` and `*` take any number, so that a long sum is not a deep tree. `-` is negation.
    A condition is 1 or 0, and any number but 0 counts as true.
    """

    operator: str | Opaque
    operands: tuple["Expression", ...]
    depth: int = field(init=False, repr=False, compare=False)
    size: int = field(init=False, repr=False, compare=False)
    _hash: int = field(init=False, repr=False, compare=False)

    def __post_init__(self):
        arity = (1, MAX_LEAVES)
        if isinstance(self.operator, str):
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
        object.__setattr__(self, "_hash", hash((self.operator, self.operands)))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self):
        return Operation, (self.operator, self.operands)  # hashes differ between processes


Expression = Number | Symbol | Time | Operation
ZERO, ONE = Number(0.0), Number(1.0)


def total(*terms: Expression) -> Expression:
    return _joined("+", terms, ZERO)


def product(*parts: Expression) -> Expression:
    return _joined("*", parts, ONE)


def _joined(operator: str, parts: tuple[Expression, ...], neutral: Number) -> Expression:
    flat = [x for part in parts for x in operands_of(operator, part) if x != neutral]
    return Operation(operator, tuple(flat)) if len(flat) > 1 else flat[0] if flat else neutral


def operands_of(operator: str, expression: Expression) -> tuple[Expression, ...]:
    """Its operands if it is that operation, and otherwise itself."""
    matches = isinstance(expression, Operation) and expression.operator == operator
    return expression.operands if matches else (expression,)  # pyright: ignore[reportAttributeAccessIssue]


def negative(x: Expression) -> Expression:
    return Number(0.0 - x.value) if isinstance(x, Number) else Operation("-", (x,))


def difference(a: Expression, b: Expression) -> Expression:
    return total(a, negative(b))


def quotient(a: Expression, b: Expression) -> Expression:
    return a if b == ONE else Operation("/", (a, b))


def power(base: Expression, exponent: float) -> Expression:
    return base if exponent == 1 else Operation("^", (base, Number(float(exponent))))


def factors(expression: Expression) -> tuple[list[Expression], list[Expression]]:
    """Those above the line and those below it, through all nested products and quotients."""
    match expression:
        case Operation("*", parts):
            aboves, belows = zip(*map(factors, parts), strict=True)
            return [x for each in aboves for x in each], [x for each in belows for x in each]
        case Operation("/", (numerator, denominator)):
            (above, below), (parts, divisors) = factors(numerator), factors(denominator)
            # What divides the denominator stays there: a / (b / 0) is 0, even if b is.
            return above, below + ([denominator] if divisors else parts)
    return [expression], []


def is_jump(node: Expression) -> bool:
    return isinstance(node, Operation) and node.operator in JUMPS


def is_condition(x: Expression) -> bool:
    return isinstance(x, Operation) and x.operator in (*COMPARISONS, "&&", "||")


def as_condition(x: Expression) -> Expression:
    """With a comparison in place of each number that stands for true or false."""
    if isinstance(x, Operation) and x.operator in ("&&", "||"):
        return Operation(x.operator, tuple(map(as_condition, x.operands)))
    return x if is_condition(x) else Operation("!=", (x, ZERO))


def is_opaque(expression: Expression) -> bool:
    return any(isinstance(getattr(x, "operator", None), Opaque) for x in nodes(expression))


def count_leaves(expression: Expression) -> int:
    return expression.size if isinstance(expression, Operation) else 1


def substitute(expression: Expression, meaning: Callable[[Symbol], Expression]) -> Expression:
    """The expression with each symbol replaced by its meaning."""

    @cache  # observables that are written out share their parts
    def replaced(x: Expression) -> Expression:
        if isinstance(x, Operation):
            return Operation(x.operator, tuple(map(replaced, x.operands)))
        return meaning(x) if isinstance(x, Symbol) else x

    return replaced(expression)


def rewrite(expression: Expression, rule: Callable[[Operation], Expression]) -> Expression:
    """The expression with a rule applied to each operation, the innermost first."""
    if not isinstance(expression, Operation):
        return expression
    return rule(
        Operation(expression.operator, tuple(rewrite(x, rule) for x in expression.operands))
    )


def expand(expression: Expression, definitions: Mapping[str, Expression]) -> Expression:
    return substitute(expression, lambda symbol: definitions.get(symbol.name, symbol))


class CycleError(InputError):
    """Names that are defined in terms of each other."""

    def __init__(self, names: list[str]):
        super().__init__(f"{names[0]} is defined in terms of itself")
        self.names = names


def in_order(formulas: Mapping[str, Expression]) -> dict[str, Expression]:
    """Each formula after those that it uses, and otherwise as they came."""
    keys = {name: name for name in formulas}  # equal to a formula's names, but maybe not the same
    uses = {name: [keys[x] for x in names(formulas[name]) if x in keys] for name in keys}
    place = {name: index for index, name in enumerate(keys)}
    if all(place[other] < place[name] for name in keys for other in uses[name]):
        return dict(formulas)
    try:
        return {name: formulas[name] for name in graphlib.TopologicalSorter(uses).static_order()}
    except graphlib.CycleError as error:
        raise CycleError(error.args[1]) from None


def nodes(*expressions: Expression) -> Iterator[Expression]:
    """The expressions and all their parts, each once."""
    seen, waiting = set(), list(reversed(expressions))
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            yield node
            waiting += reversed(getattr(node, "operands", ()))


def names(expression: Expression) -> list[str]:
    """The symbols of an expression, from left to right."""
    return [node.name for node in nodes(expression) if isinstance(node, Symbol)]
