"""The meaning of statements: what each name is, and what value it has."""

import graphlib
import math
import re
from collections.abc import Mapping
from typing import Any

from lark import Token

from ..errors import InputError, suggestion
from ..model import Model
from ..model.rate_laws import evaluate_constant
from ..network import Expression, Network, Number, Reaction, Symbol, Time
from ..network.expression import expand, names, substitute
from ..network.network import NAME_PATTERN
from .syntax import Mistake, Rate, ReactionStatement, Statement, ValueStatement

_SPECIES_KEYWORDS = ("@initial", "@i", "@constant", "@c")
_BACKWARD_LABELS = ("kr", "bw", "rv")


def build_model(statements: list[Statement], dtype: Any) -> Model:
    """Raises `Mistake` if the statements do not make a model."""
    reader = _Reader(statements)
    network = reader.network
    values = [reader.values[name] for name in network.parameters]
    y0 = [reader.values.get(name, 0.0) for name in network.species]
    return Model(network, values, y0, dtype=dtype)


class _Reader:
    """Decides what each name is, which takes the whole text: statements come in any order."""

    def __init__(self, statements: list[Statement]):
        reactions = [each for each in statements if isinstance(each, ReactionStatement)]
        self.species = {name for each in reactions for name in (*each.reactants, *each.products)}
        self.used = {name for each in reactions for name in _names_in_rates(each)}
        self.constant: set[str] = set()
        self.formulas: dict[Token, Expression] = {}
        self.observed: dict[Token, Expression] = {}
        for statement in statements:
            if isinstance(statement, ValueStatement):
                self._define(statement)
        if not self.species:
            raise Mistake("there is no reaction or species in the text", 0)
        self.used |= self.species
        self._check_names()

        self.values: dict[str, float] = {}
        self.derived: dict[str, Expression] = {}
        self.expanded: dict[str, Expression] = {}
        for name in _in_order(self.formulas):
            self._evaluate(name)
        observables = {str(name): self._observable(name) for name in _in_order(self.observed)}

        self.reactions: list[Reaction] = []
        self._constants: dict[Expression, Expression] = {}
        mentions: list[str] = []
        for statement in statements:
            if isinstance(statement, ValueStatement):
                mentions.append(str(statement.name))
                continue
            for reaction in self._add(statement):
                mentions += reaction.species + names(reaction.rate)
        for name in self.formulas:
            if name not in self.used:
                hint = suggestion(name, map(str, sorted(self.used)))
                raise Mistake(f"no reaction uses {str(name)!r}{hint}", name)
        order = [name for name in dict.fromkeys(mentions) if name not in observables]
        species = [name for name in order if name in self.species]
        parameters = [name for name in order if name not in self.species]
        self.network = Network(
            self.reactions, species, parameters, self.constant, observables, self.derived
        )

    def _define(self, statement: ValueStatement) -> None:
        name, keyword, formula = statement
        kind = (keyword or "=").lower()
        if name in self.formulas or name in self.observed:
            raise Mistake(f"{name} is given a value twice", name)
        if kind in _SPECIES_KEYWORDS:
            self.species.add(name)
            if kind.startswith("@c"):
                self.constant.add(str(name))
        elif kind == "@parameter":
            self.used.add(name)
        elif keyword and kind != ":=":
            raise Mistake(f"expected @initial or @constant or @parameter, got {keyword}", keyword)
        (self.observed if kind == ":=" else self.formulas)[name] = formula
        self.used.update(names(formula))

    def _check_names(self) -> None:
        for name in (*self.formulas, *self.observed):
            if name in self.species and name in self.observed:
                raise Mistake(f"{name} is a species, so it cannot be an observable", name)
            if name not in self.species and not re.fullmatch(NAME_PATTERN, name):
                raise Mistake(f"{name} is not a species, so it needs a plain name", name)

    def _evaluate(self, name: Token) -> None:
        for other in names(self.formulas[name]):
            if other in self.species or (other not in self.values and other != "pi"):
                raise Mistake(
                    f"{name} must be a number, or a formula in parameters, but names {other}; "
                    "for a quantity that changes in time, write := in place of =",
                    _token(other),
                )
        formula = self._resolve(self.formulas[name], name)
        self.values[str(name)] = value = self._number(formula, name)
        if names(formula):
            self.derived[str(name)] = formula
        if name in self.species and value < 0:
            raise Mistake(f"the initial value of {name} is negative", name)

    def _observable(self, name: Token) -> Expression:
        formula = self._resolve(self.observed[name], name)
        self.expanded[name] = self._expand(formula, name)
        return formula

    def _add(self, statement: ReactionStatement) -> list[Reaction]:
        arrow, directions = statement.arrow, 1 + statement.reversible
        if not (statement.reactants or statement.products):
            raise Mistake("the reaction has no species on either side", arrow)
        rates = statement.rates or [Rate(None, Number(1.0))] * directions
        if len(rates) != directions:
            wanted = "two rates, forward and backward" if statement.reversible else "one rate"
            raise Mistake(f"{arrow} takes {wanted}, got {len(rates)}", arrow)
        first_label = rates[0].label
        if statement.reversible and first_label and first_label.lower() in _BACKWARD_LABELS:
            raise Mistake("the forward rate must come first", first_label)

        left, right = (
            {str(name): count for name, count in side.items()}
            for side in (statement.reactants, statement.products)
        )
        for label, expression in rates:
            whole = label is not None and label.lower() == "rate"
            rate = (self._resolve if whole else self._rate_constant)(expression, arrow)
            self.reactions.append(Reaction(left, right, rate, mass_action=not whole))
            left, right = right, left
        return self.reactions[-directions:]

    def _rate_constant(self, expression: Expression, arrow: Token) -> Expression:
        if expression in self._constants:
            return self._constants[expression]
        resolved = self._resolve(expression, arrow)
        for name in names(expression):
            if name in self.species or (name == "time" and not self._is_defined(name)):
                raise Mistake(
                    f"a rate constant cannot depend on {name}; for a whole rate law, "
                    "write [rate = ...]",
                    _token(name),
                )
        varies = any(name in self.observed for name in names(resolved))
        value = 0.0 if varies else self._number(resolved, arrow)
        if value < 0:
            raise Mistake(f"the rate constant is negative: {value:g}", arrow)
        if names(resolved):
            self._constants[expression] = resolved
            return resolved
        name = f"k{len(self.reactions) + 1}"
        while name in self.used or name in self.values or name in self.observed:
            name += "_"
        self.values[name] = value
        return Symbol(name)

    def _resolve(self, expression: Expression, place: Token) -> Expression:
        """Check the names, and drop their positions."""
        resolved = substitute(expression, self._meaning)
        self._expand(resolved, place)
        return resolved

    def _expand(self, expression: Expression, place: Token) -> Expression:
        try:
            return expand(expression, self.expanded)
        except InputError as error:  # past the limits on size or depth
            raise Mistake(str(error), place) from None

    def _meaning(self, symbol: Symbol) -> Expression:
        name = symbol.name
        if name in self.species or self._is_defined(name):
            return Symbol(str(name))
        if name in ("time", "pi"):
            return Time() if name == "time" else Number(math.pi)
        if name in ("t", "Time"):
            raise Mistake(f"{str(name)!r} has no value; the clock is called time", _token(name))
        unused = [other for other in self.formulas if other not in self.used]
        hint = suggestion(name, map(str, [*unused, *sorted(self.species), *self.observed]))
        hint = hint if hint.endswith("?") else f"; add a line such as '{name} = 1'"
        raise Mistake(f"the parameter {str(name)!r} has no value{hint}", _token(name))

    def _is_defined(self, name: str) -> bool:
        return name in self.formulas or name in self.observed

    def _number(self, expression: Expression, place: Token) -> float:
        match expression:
            case Number(value):
                return value
            case Symbol(name):
                return self.values[name]
        value = float(evaluate_constant(expression, self.values.__getitem__, float))
        if not math.isfinite(value):
            raise Mistake(f"the value works out as {value}", place)
        return value


def _in_order(formulas: Mapping[Any, Expression]) -> list[Token]:
    """The names, each after those that its formula uses, and otherwise as they came."""
    tokens, uses = {name: name for name in formulas}, {}
    for name, formula in formulas.items():
        uses[name] = [tokens[other] for other in names(formula) if other in formulas]
    place = {name: index for index, name in enumerate(formulas)}
    if all(place[other] < place[name] for name in formulas for other in uses[name]):
        return list(formulas)
    try:
        return list(graphlib.TopologicalSorter(uses).static_order())
    except graphlib.CycleError as error:
        name = error.args[1][0]
        raise Mistake(f"{name} is defined in terms of itself", name) from None


def _names_in_rates(statement: ReactionStatement) -> list[str]:
    return [name for rate in statement.rates or () for name in names(rate.expression)]


def _token(name: str) -> Token:
    assert isinstance(name, Token)
    return name
