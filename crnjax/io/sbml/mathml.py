"""libSBML's formulas as expressions."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import reduce
from typing import Any

from ...errors import InputError
from ...network import FUNCTIONS, Expression, Number, Operation, Symbol, Time
from ...network.expression import (
    MAX_DEPTH,
    ONE,
    ZERO,
    as_condition,
    difference,
    is_condition,
    negative,
    product,
    quotient,
    substitute,
    total,
)
from .library import library

RELATIONS = {"lt": "<", "leq": "<=", "gt": ">", "geq": ">=", "eq": "==", "neq": "!="}
_CONSTANTS = {"E": math.e, "PI": math.pi, "TRUE": 1.0, "FALSE": 0.0}
_AVOGADRO = 6.02214179e23  # as SBML fixes it
_RECIPROCALS = {
    "sec": "cos",
    "csc": "sin",
    "cot": "tan",
    "sech": "cosh",
    "csch": "sinh",
    "coth": "tanh",
}


def rate_of(x: Expression) -> Expression:
    """A name that no model can have stands for the rate of change."""
    if not isinstance(x, Symbol | Number):
        raise InputError("rateOf takes a single name")
    return Symbol(f"{x.name}'") if isinstance(x, Symbol) else ZERO


class Maths:
    """Reads formulas, and writes out their calls of the model's own functions."""

    def __init__(self, definitions: Mapping[str, Any]):
        libsbml = library("libsbml")
        self._kinds = {
            x: name[4:]
            for name, x in vars(libsbml).items()
            if name.startswith("AST_")
            and isinstance(x, int)
            and not name.startswith(("AST_TYPECODE", "AST_CLASS"))
        }
        self._definitions = definitions
        self._bodies: dict[str, Expression | None] = {}

    def __call__(self, node: Any, names: Mapping[str, Expression], depth: int = 0) -> Expression:
        """`names` gives the meaning of those that do not stand for themselves."""
        if depth > MAX_DEPTH:
            raise InputError(f"the formula is nested more than {MAX_DEPTH} deep")
        kind = self._kind(node)
        if not node.hasCorrectNumberArguments() and not kind.startswith("RELATIONAL"):
            raise InputError("an operator or a function has the wrong number of arguments")
        if kind in ("PLUS", "MINUS", "TIMES") and node.getNumChildren() != 1:
            parts = [(sign, self(x, names, depth + 1)) for sign, x in self._chain(node, kind)]
            terms = (x if sign > 0 else negative(x) for sign, x in parts)
            return product(*terms) if kind == "TIMES" else total(*terms)
        operands = [self(child, names, depth + 1) for child in _children(node)]
        match kind.split("_", 1):
            case ["NAME"]:
                return names.get(node.getName(), Symbol(node.getName()))
            case ["NAME", "TIME"]:
                return Time()
            case ["NAME", "AVOGADRO"]:
                return Number(_AVOGADRO)
            case ["REAL", "E"]:
                return Number(
                    float(
                        Decimal(repr(node.getMantissa())).scaleb(
                            max(-999, min(999, node.getExponent()))
                        )
                    )
                )
            case ["INTEGER" | "REAL" | "RATIONAL"]:
                return Number(float(node.getValue()))
            case ["CONSTANT", name]:
                return Number(_CONSTANTS[name])
            case ["FUNCTION"]:
                return self._call(node.getName(), operands, depth)
            case _:
                return _apply(kind.lower().removeprefix("function_").split("al_")[-1], operands)

    def _kind(self, node: Any) -> str:
        kind = node.getType()
        operators = {"+": "PLUS", "-": "MINUS", "*": "TIMES", "/": "DIVIDE", "^": "POWER"}
        return operators.get(chr(kind)) or self._kinds.get(kind, "UNKNOWN")

    def _chain(self, node: Any, kind: str) -> list[tuple[int, Any]]:
        """The signed operands of a long sum or product, which files often nest two at a time."""
        links = ("TIMES",) if kind == "TIMES" else ("PLUS", "MINUS")
        found, waiting = [], [(1, node)]
        while waiting:
            sign, each = waiting.pop()
            if sign > 0 and self._kind(each) in links and each.getNumChildren() != 1:
                signs = [1, -1] if self._kind(each) == "MINUS" else itertools.repeat(1)
                waiting += reversed(list(zip(signs, _children(each), strict=False)))
            else:
                found.append((sign, each))
        return found

    def _call(self, name: str, arguments: Sequence[Expression], depth: int) -> Expression:
        definition = self._definitions.get(name)
        if definition is None or definition.getBody() is None:
            raise InputError(f"the function {name!r} is not defined")
        if definition.getNumArguments() != len(arguments):
            raise InputError(
                f"{name} takes {definition.getNumArguments()} arguments, got {len(arguments)}"
            )
        if name not in self._bodies:
            self._bodies[name] = None
            places = {
                definition.getArgument(i).getName(): Symbol(str(i)) for i in range(len(arguments))
            }
            self._bodies[name] = self(definition.getBody(), places, depth + 1)
        if (body := self._bodies[name]) is None:
            raise InputError(f"the function {name} calls itself")

        def meaning(symbol: Symbol) -> Expression:
            place = symbol.name.rstrip("'")
            if not place.isdigit():
                return symbol
            return arguments[int(place)] if place == symbol.name else rate_of(arguments[int(place)])

        return substitute(body, meaning)


def _children(node: Any) -> list[Any]:
    return list(map(node.getChild, range(node.getNumChildren())))


def _call(name: str, *operands: Expression) -> Operation:
    return Operation(name, operands)


def _logic(operator: str, operands: Sequence[Expression]) -> Expression:
    conditions = tuple(map(as_condition, operands))
    if len(conditions) > 1:
        return Operation(operator, conditions)
    return conditions[0] if conditions else Number(float(operator == "&&"))


def _not(x: Expression) -> Expression:
    return _call("==", as_condition(x), ZERO)


def _truncated(x: Expression) -> Expression:
    return _call("if", _call("<", x, ZERO), _call("ceil", x), _call("floor", x))


def _divided(a: Expression, b: Expression) -> Expression:
    match a, b:
        case Number(1), Operation("+", (Number(1), Operation("exp", (Operation("-", (x,)),)))):
            return _call("logistic", x)  # the same, with no overflow
    return quotient(a, b)


def _piecewise(*parts: Expression) -> Expression:
    """Many pieces are halved, so that they do not nest deeply."""
    if len(parts) < 2:
        return parts[0] if parts else Number(math.nan)
    if len(parts) == 3 and parts[::2] == (ONE, ZERO) and is_condition(parts[1]):
        return parts[1]
    if len(parts) < 16:
        return _call("if", as_condition(parts[1]), parts[0], _piecewise(*parts[2:]))
    half = len(parts) // 4 * 2
    early = _logic("||", parts[1:half:2])
    return _call("if", early, _piecewise(*parts[: half - 1]), _piecewise(*parts[half:]))


def _root(*operands: Expression) -> Expression:
    degree, x = (Number(2.0), *operands)[-2:]
    if degree == Number(2.0):
        return _call("sqrt", x)
    root = _call("^", x, quotient(ONE, degree))
    if isinstance(degree, Number) and degree.value % 2 == 1:
        opposite = negative(_call("^", _call("abs", x), quotient(ONE, degree)))
        return _call("if", _call("<", x, ZERO), opposite, root)
    return root


def _logarithm(*operands: Expression) -> Expression:
    base, x = (Number(10.0), *operands)[-2:]
    if base in (Number(10.0), Number(2.0)):
        return _call("log10" if base == Number(10.0) else "log2", x)
    return quotient(_call("ln", x), _call("ln", base))


_MEANINGS: dict[str, Callable[..., Expression]] = {
    "plus": total,
    "times": product,
    "minus": negative,
    "divide": _divided,
    "power": lambda *x: _call("^", *x),
    "root": _root,
    "log": _logarithm,
    "ceiling": lambda x: _call("ceil", x),
    "quotient": lambda a, b: _truncated(quotient(a, b)),
    "rem": lambda a, b: difference(a, product(b, _truncated(quotient(a, b)))),
    "max": lambda *x: _call("max", *x) if len(x) != 1 else x[0],
    "min": lambda *x: _call("min", *x) if len(x) != 1 else x[0],
    "piecewise": _piecewise,
    "and": lambda *x: _logic("&&", x),
    "or": lambda *x: _logic("||", x),
    "xor": lambda *x: reduce(lambda a, b: _call("!=", a, b), map(as_condition, x)) if x else ZERO,
    "not": _not,
    "implies": lambda a, b: _logic("||", [_not(a), b]),
    "rate_of": rate_of,
}


def _apply(name: str, operands: Sequence[Expression]) -> Expression:
    if name in _MEANINGS:
        return _MEANINGS[name](*operands)
    if name in RELATIONS:
        return _logic("&&", [_call(RELATIONS[name], *x) for x in itertools.pairwise(operands)])
    if name in _RECIPROCALS:
        return quotient(ONE, _call(_RECIPROCALS[name], *operands))
    if name.removeprefix("arc") in _RECIPROCALS:
        return _call("a" + _RECIPROCALS[name[3:]], quotient(ONE, *operands))
    if name.replace("arc", "a") in FUNCTIONS:
        return _call(name.replace("arc", "a"), *operands)
    raise InputError(f"the function {name} is not supported")
