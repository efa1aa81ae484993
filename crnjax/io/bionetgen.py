"""The `.net` files that BioNetGen writes, as statements of the text format."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from lark import Token

from ..errors import suggestion
from ..network import Expression, Number, Operation, Symbol
from ..network.checks import NAME_PATTERN, SPECIES_PATTERN
from ..network.expression import expand, substitute
from .syntax import (
    Mistake,
    Rate,
    ReactionStatement,
    Statement,
    ValueStatement,
    operation,
    read_formula,
)

_BLOCKS = ("parameters", "functions", "species", "reactions", "groups")
# What the network was generated from. Volumes are already part of its rate constants.
_SOURCES = ("molecule types", "reaction rules", "observables", "compartments", "energy patterns")
_SOURCES += ("reactions_text", "population types", "population maps")
_SETTINGS = r"(version|substanceUnits|setOption|setModelName)\s*\(.*"
_CONSTANTS = {"_pi": Number(math.pi), "_e": Number(math.e)}


class _Line(NamedTuple):
    text: str
    start: int

    def fields(self, pattern: str, form: str) -> list[Token]:
        """The groups of `pattern`, with their positions in the file."""
        found = re.fullmatch(pattern, self.text)
        if found is None:
            raise Mistake(f"expected a line of the form '{form}'", self.start)
        return [
            Token("NAME", field or "", self.start + max(found.start(group), 0))
            for group, field in enumerate(found.groups(), start=1)
        ]


def read_net(text: str) -> list[Statement]:
    blocks = _blocks(text)
    reader = _Reader({_group_fields(line)[0] for line in blocks["groups"]})
    parameters = list(map(reader.parameter, blocks["parameters"]))
    return [
        *map(reader.species, blocks["species"]),
        *parameters,
        *map(reader.group, blocks["groups"]),
        *map(reader.function, blocks["functions"]),
        *map(reader.reaction, blocks["reactions"]),
    ]


def _lines(text: str) -> Iterator[_Line]:
    for found in re.finditer(r"^[^\S\n]*+([^#\n]+)", text, re.MULTILINE):
        yield _Line(found[1].rstrip(), found.start(1))


def _blocks(text: str) -> dict[str, list[_Line]]:
    blocks: dict[str, list[_Line]] = {}
    name = None
    for line in _lines(text):
        word, *rest = line.text.lower().split()
        if name is None and word == "begin":
            name = " ".join(rest)
            if name not in _BLOCKS + _SOURCES:
                raise Mistake(f"unknown block {name!r}{suggestion(name, _BLOCKS)}", line.start)
            blocks.setdefault(name, [])
        elif name is None:
            if not re.fullmatch(_SETTINGS, line.text):
                raise Mistake("expected 'begin' and the name of a block", line.start)
        elif word in ("begin", "end"):
            if (word, " ".join(rest)) != ("end", name):
                raise Mistake(f"expected 'end {name}'", line.start)
            name = None
        else:
            blocks[name].append(line)
    if name is not None:
        raise Mistake(f"the file ends before 'end {name}'", len(text))
    for name in ("species", "reactions"):
        if name not in blocks:
            cause = f"there is no {name} block; generate_network() in BioNetGen writes it"
            raise Mistake(cause, len(text))
    return {name: blocks.get(name, []) for name in _BLOCKS}


def _group_fields(line: _Line) -> list[Token]:
    return line.fields(rf"(?:\d+\s+)?({NAME_PATTERN})(?:\s+(.+))?", "number name 1,2*3")


class _Reader:
    def __init__(self, groups: set[Token]):
        self.groups = groups
        self.renamed: set[str] = set()
        self.numbered: dict[str, Token] = {}
        self.formulas: dict[str, Expression] = {}

    def species(self, line: _Line) -> ValueStatement:
        number, place, fixed, name, value = line.fields(
            r"(\d+)\s+(?:(@\w+)::?)?(\$?)(\S+)\s+(.+)", "number species amount"
        )
        if number in self.numbered:
            raise Mistake(f"two species have the number {number}", number)
        # With its parentheses, a species never has the name of a group or a parameter.
        name = name.update(value=name + "()" * ("(" not in name) + place)
        if not re.fullmatch(SPECIES_PATTERN, name):
            raise Mistake(f"{name:.60} is not the name of a species", name)
        self.numbered[number] = name
        keyword = name.update(value="@constant" if fixed else "@initial")
        return ValueStatement(name, keyword, self._formula(value))

    def parameter(self, line: _Line) -> ValueStatement:
        name, value = line.fields(rf"(?:\d+\s+)?({NAME_PATTERN})[\s=]+(.+)", "number name value")
        if name in self.groups:  # older releases allowed that; results are read by the group's name
            self.renamed.add(name)
            name = name.update(value=name + "_")
        return ValueStatement(name, name.update(value="@parameter"), self._formula(value))

    def function(self, line: _Line) -> ValueStatement:
        name, formula = line.fields(
            rf"(?:\d+\s+)?({NAME_PATTERN})(?:\(\)[\s=]*|[\s=]+)(.+)", "number name() formula"
        )
        for other in self.renamed.intersection(re.findall(NAME_PATTERN, formula)):
            raise Mistake(f"{other} is both a parameter and a group: rename one", formula)
        return ValueStatement(name, name.update(value=":="), self._formula(formula))

    def group(self, line: _Line) -> ValueStatement:
        name, members = _group_fields(line)
        terms = []
        for member in members.split(",") if members else ():
            weight, _, number = member.strip().rpartition("*")
            term = Symbol(self._species(number, members))
            if weight:
                term = Operation("*", (self._formula(members.update(value=weight)), term))
            terms.append(term)
        total = operation("+", terms, name) if len(terms) > 1 else [*terms, Number(0.0)][0]
        return ValueStatement(name, name.update(value=":="), total)

    def reaction(self, line: _Line) -> ReactionStatement:
        numbers = r"(\d+(?:,\s*\d+)*)\s+"
        left, right, law = line.fields(
            rf"\d+\s+{numbers}{numbers}(.+)", "number reactants products rate"
        )
        reactants, products = (
            [self._species(n.strip(), side) for n in side.split(",") if n != "0"]
            for side in (left, right)
        )
        if named := re.fullmatch(r"(\S+\*)?(Sat|MM|Hill)\s+(\w.*)", law):
            rate = Rate(law.update(value="rate"), self._named_law(named, law, reactants))
        else:
            rate = Rate(None, self._formula(law))
        arrow = law.update(value="->")
        return ReactionStatement(Counter(reactants), arrow, Counter(products), [rate])

    def _named_law(self, named: re.Match, place: Token, reactants: list[Token]) -> Expression:
        factor, kind, constants = named[1] or "", named[2], named[3].split()
        ks, xs = (
            [f"{c}{i}" for i in range(len(x))] for c, x in (("k", constants), ("x", reactants))
        )
        if kind == "Sat" and len(ks) <= len(xs) + 1:
            # Without a saturation constant, the law is of order zero.
            saturations = "".join(f"/({k}+{x})" for k, x in zip(ks[1:], xs, strict=False))
            law = "*".join(["k0", *xs]) + saturations if saturations else "k0"
        elif kind == "Hill" and len(ks) == 3 and xs:
            law = "*".join(["k0*x0^k2/(k1^k2+x0^k2)", *xs[1:]])
        elif kind == "MM" and len(ks) == 2 and len(xs) == 2:
            # The bound enzyme, as the root of its quadratic in the form that does not cancel.
            law = "k0*2*x0*x1/(x0+x1+k1+sqrt((x0-x1)^2+k1*(k1+2*(x0+x1))))"
        else:
            raise Mistake(f"{kind} cannot take {len(ks)} constants and {len(xs)} reactants", place)
        meanings = [self._formula(place.update(value=each)) for each in constants]
        meanings += map(Symbol, reactants)
        law = self._formula(place.update(value=factor + law))
        return expand(law, dict(zip(ks + xs, meanings, strict=True)))

    def _species(self, number: str, place: Token) -> Token:
        if number not in self.numbered:
            raise Mistake(f"there is no species number {number:.20}", place)
        return self.numbered[number]

    def _formula(self, field: Token) -> Expression:
        """Large networks repeat a few formulas, so each is parsed once."""
        start = field.start_pos or 0

        def located(symbol: Symbol) -> Expression:
            name = symbol.name + "_" * (symbol.name in self.renamed)
            token = Token("NAME", name, start + getattr(symbol.name, "start_pos", 0))
            return _CONSTANTS.get(token) or Symbol(token)

        if field not in self.formulas:
            try:
                self.formulas[field] = substitute(read_formula(field), located)
            except Mistake as mistake:
                raise Mistake(mistake.cause, start + mistake.position) from None
        return self.formulas[field]
