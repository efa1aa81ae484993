"""Formulas of hierarchical log-linear models, such as `A*B + B*C`. They are parsed, never run."""

import itertools
from collections.abc import Callable, Iterable
from functools import cache

import lark

from ..errors import InputError, ParseError

MAX_LENGTH, MAX_TERMS = 10_000, 500

_GRAMMAR = r"""
?start: "~"? sum
?sum: product | sum "+" product
?product: power | product ("*" | ":") power
?power: atom | atom ("^" | "**") DEGREE
?atom: NAME -> variable | QUOTED -> variable | "(" sum ")"
NAME: /[^\W\d][\w.]*/
QUOTED: /`[^`]+`/
DEGREE: /[1-9][0-9]?/
%ignore /\s+/
"""

Term = tuple[str, ...]


def read_formula(text: str, find: Callable[[str], str]) -> list[Term]:
    """The highest terms, which imply all lower ones.

    Args:
        find: gives a variable's proper name, or raises.
    """
    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise InputError(f"the model must be a formula of up to {MAX_LENGTH:,} characters")
    order: dict[str, int] = {}

    @lark.v_args(inline=True)
    class Terms(lark.visitors.Transformer_NonRecursive):
        def variable(self, token: str) -> list[frozenset]:
            return [frozenset([find(token.strip("`"))])]

        def sum(self, left: list, right: list) -> list[frozenset]:
            return highest([*left, *right])

        def product(self, left: list, right: list) -> list[frozenset]:
            return highest(a | b for a, b in itertools.product(left, right))

        def power(self, terms: list, degree: str) -> list[frozenset]:
            result = terms
            for _ in range(min(int(degree), len(terms)) - 1):
                result = self.product(result, terms)
            return result

    try:
        tree = _parser().parse(text)
    except lark.UnexpectedInput as error:
        cause = "expected names joined by +, * or :, with `backticks` round a name that has spaces"
        place = error.pos_in_stream if getattr(error, "token", "_") else len(text)
        raise ParseError(cause, text, place or 0, "the model") from None
    for token in _parser().lex(text):
        if token.type in ("NAME", "QUOTED"):
            order.setdefault(find(token.strip("`")), len(order))
    try:
        terms = Terms().transform(tree)
    except lark.exceptions.VisitError as error:
        raise error.orig_exc from None
    places = sorted(sorted(map(order.__getitem__, term)) for term in terms)
    return [tuple(list(order)[i] for i in term) for term in places]


def highest(terms: Iterable[frozenset]) -> list[frozenset]:
    kept: list[frozenset] = []
    for term in sorted(set(terms), key=len, reverse=True):
        if not any(term <= other for other in kept):
            kept.append(term)
        if len(kept) > MAX_TERMS:
            raise InputError(f"the model has more than {MAX_TERMS} terms")
    return kept


@cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, parser="lalr")
