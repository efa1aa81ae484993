"""The grammar of the text format, from text to statements. It gives names no meaning."""

import math
import re
from collections import Counter
from functools import cache
from typing import Any, NamedTuple

import lark
from lark import Token

from ..errors import InputError
from ..network import Expression, Number, Operation, Symbol
from ..network.checks import NAME_PATTERN, SPECIES_PATTERN
from ..network.reaction import MAX_STOICHIOMETRY

# The lexer knows which tokens can come next, so `2e5` is two of e5 in a reaction, and a
# number in a rate.
_GRAMMAR = rf"""
start: [statement] (_END [statement])*
?statement: side ARROW side [rates]  -> reaction
          | NAME ":" side ARROW side [rates] -> named_reaction
          | WHEN formula ":" [change ("," change)*] [rates] -> event
          | FAIL formula             -> failure
          | name "=" formula         -> assignment
          | name DECLARATION formula -> declaration

side: | "∅" | COUNT | term ("+" term)*
term: name | COUNT name
change: name "=" formula
rates: "[" rate ("," rate)* "]"
rate: formula | NAME "=" formula

?formula: conjunction | conjunction (OR conjunction)+ -> condition
?conjunction: comparison | comparison (AND comparison)+ -> condition
?comparison: sum | sum COMPARISON sum -> condition
sum: product ((PLUS | MINUS) product)*
product: signed ((STAR | SLASH) signed)*
?signed: power | MINUS signed -> negation | PLUS signed -> positive
?power: atom | atom POWER signed
?atom: NUMBER -> number
     | name -> symbol
     | NAME "(" ")" -> symbol
     | NAME "(" formula ("," formula)* ")" -> call
     | "(" formula ")"
name: NAME | QUOTED

NAME: /{NAME_PATTERN}/
QUOTED: /"{SPECIES_PATTERN}"/
COUNT: /[0-9]+(\.[0-9]+)?/
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
ARROW.2: "<=>" | "<->" | "->" | "→" | "⇌" | "↔"
DECLARATION: /@\w*|:=/
WHEN: /@when\b/i
FAIL: /@fail\b/i
COMPARISON.2: /[<>]=?|[=!]=/
AND: "&&"
OR: "||"
POWER.2: "^" | "**"
PLUS: "+"
MINUS: "-"
STAR: "*"
SLASH: "/"
_END: /[\n;]/
%ignore /[^\S\n]+/
%ignore /#[^\n]*/
"""

_EXPECTED = {
    "NAME": "a name",
    "NUMBER": "a number",
    "ARROW": "an arrow (-> or <=>)",
    "EQUAL": "'='",
    "COLON": "':'",
    "LSQB": "a rate in [ ]",
    "RSQB": "']'",
    "RPAR": "')'",
    "PLUS": "'+'",
    "STAR": "an operator",
    "_END": "the end of the line",
}


class Mistake(Exception):
    """Something wrong at a position in the text."""

    def __init__(self, cause: str, place: Token | int):
        self.cause = cause
        self.position = place if isinstance(place, int) else place.start_pos or 0


class Rate(NamedTuple):
    label: Token | None
    expression: Expression


class ReactionStatement(NamedTuple):
    reactants: dict[Token, int]
    arrow: Token
    products: dict[Token, int]
    rates: list[Rate] | None
    label: Token | None = None

    @property
    def reversible(self) -> bool:
        return self.arrow not in ("->", "→")


class ValueStatement(NamedTuple):
    """`name = value`, `name := value`, or `name @keyword value`."""

    name: Token
    keyword: Token | None
    value: Expression


class EventStatement(NamedTuple):
    keyword: Token
    trigger: Expression
    changes: tuple[tuple[Token, Expression], ...]
    options: list[Rate]


Statement = ReactionStatement | ValueStatement | EventStatement


def read_statements(text: str) -> list[Statement]:
    """Every name in the result is a token, which knows its position."""
    return _parse(text + "\n", "start")


def read_formula(text: str) -> Expression:
    return _parse(text, "formula")


def _parse(text: str, start: str) -> Any:
    # Each level of ((a + b) + c) copies the sum so far, and adds nothing to the tree's depth.
    if run := re.search(r"\((?<![(]{2})(?:[ +]*+\(){1000}", text):
        raise Mistake("brackets are nested more than 1,000 deep", run.start())
    try:
        return _parser().parse(text, start)
    except lark.UnexpectedCharacters as error:
        raise Mistake(
            f"syntax error: unexpected {error.char!r}", error.pos_in_stream or 0
        ) from None
    except lark.UnexpectedToken as error:
        found = "end of line" if error.token in ("\n", "") else repr(str(error.token)[:40])
        accepted = error.accepts
        expected = [words for kind, words in _EXPECTED.items() if kind in accepted]
        cause = f"syntax error: unexpected {found}; expected {' or '.join(expected)}"
        raise Mistake(cause, error.pos_in_stream or 0) from None


@cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, parser="lalr", start=["start", "formula"], transformer=_Builder())


def operation(operator: str, operands: Any, place: Token) -> Operation:
    try:
        return Operation(operator, tuple(operands))
    except InputError as error:
        raise Mistake(str(error), place) from None


def _chain(operator: str, operands: list[Expression], place: Token) -> Expression:
    first, *others = operands
    if others and isinstance(first, Operation) and first.operator == operator:
        operands = [*first.operands, *others]
    return operation(operator, operands, place) if others else first


@lark.v_args(inline=True)
class _Builder(lark.Transformer):
    def start(self, *statements: Any) -> list:
        return [statement for statement in statements if statement is not None]

    def reaction(self, *parts: Any) -> ReactionStatement:
        return ReactionStatement(*parts)

    def named_reaction(self, label: Token, *parts: Any) -> ReactionStatement:
        return ReactionStatement(*parts, label=label)

    def event(self, keyword: Token, trigger: Expression, *parts: Any) -> EventStatement:
        return EventStatement(keyword, trigger, tuple(filter(None, parts[:-1])), parts[-1] or [])

    def failure(self, keyword: Token, trigger: Expression) -> EventStatement:
        return EventStatement(keyword, trigger, (), [])

    def change(self, name: Token, value: Expression) -> tuple[Token, Expression]:
        return name, value

    def assignment(self, name: Token, value: Expression) -> ValueStatement:
        return ValueStatement(name, None, value)

    def declaration(self, *parts: Any) -> ValueStatement:
        return ValueStatement(*parts)

    def name(self, token: Token) -> Token:
        return token.update("NAME", token.strip('"'))

    def side(self, *terms: Any) -> dict[Token, int]:
        if terms and isinstance(terms[0], Token):
            if terms[0] != "0":
                raise Mistake(f"a species must follow the count {terms[0]:.20}", terms[0])
            return {}
        counts = Counter()
        for name, count in terms:
            counts[name] += count
            if counts[name] > MAX_STOICHIOMETRY:
                raise Mistake(f"the stoichiometry of {name} exceeds {MAX_STOICHIOMETRY:,}", name)
        return counts

    def term(self, *tokens: Token) -> tuple[Token, int]:
        count = min(float(tokens[0]), MAX_STOICHIOMETRY + 1) if len(tokens) == 2 else 1
        if count < 1 or count % 1:
            raise Mistake("a stoichiometry must be a whole number, 1 or more", tokens[0])
        return tokens[-1], int(count)

    def rates(self, *rates: Rate) -> list[Rate]:
        return list(rates)

    def rate(self, *parts: Any) -> Rate:
        return Rate(parts[0] if len(parts) == 2 else None, parts[-1])

    def condition(self, *parts: Any) -> Expression:
        return operation(str(parts[1]), parts[::2], parts[1])

    def sum(self, first: Expression, *rest: Any) -> Expression:
        terms = [
            term if sign == "+" else operation("-", [term], sign)
            for sign, term in zip(rest[::2], rest[1::2], strict=True)
        ]
        return _chain("+", [first, *terms], rest[0]) if rest else first

    def product(self, first: Expression, *rest: Any) -> Expression:
        factors: list[Expression] = [first]
        for operator, operand in zip(rest[::2], rest[1::2], strict=True):
            if operator == "*":
                factors.append(operand)
            else:
                factors = [operation("/", [_chain("*", factors, operator), operand], operator)]
        return _chain("*", factors, rest[0]) if rest else first

    def negation(self, sign: Token, operand: Expression) -> Expression:
        if isinstance(operand, Number):
            return Number(0.0 - operand.value)
        return operation("-", [operand], sign)

    def positive(self, sign: Token, operand: Expression) -> Expression:
        return operand

    def power(self, base: Expression, operator: Token, exponent: Expression) -> Expression:
        return operation("^", [base, exponent], operator)

    def number(self, token: Token) -> Number:
        if math.isinf(float(token)):
            raise Mistake("the number is too large", token)
        return Number(float(token))

    def symbol(self, name: Token) -> Symbol:
        return Symbol(name)

    def call(self, name: Token, *arguments: Expression) -> Expression:
        return operation(str(name), arguments, name)
