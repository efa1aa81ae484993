"""The meaning of statements: what each name is, and what value it has."""

import math
import re
from collections.abc import Mapping
from typing import Any

from lark import Token

from ..errors import InputError, suggestion
from ..model import Model
from ..model.rate_laws import evaluate_constant
from ..network import Event, Expression, Network, Number, Reaction, Symbol, Time
from ..network.checks import NAME_PATTERN
from ..network.expression import CycleError, expand, in_order, names, substitute
from .syntax import EventStatement, Mistake, Rate, ReactionStatement, Statement, ValueStatement

_SPECIES_KEYWORDS = ("@initial", "@i", "@constant", "@c")
_FLAGS = ("cancellable", "at_start", "late")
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
        self.reacting = {name for each in reactions for name in (*each.reactants, *each.products)}
        self.species, self.labels = set(self.reacting), set()
        self.used = {name for each in reactions for name in _names_in_rates(each)}
        self.named = {each.label for each in reactions}
        self.constant: set[str] = set()
        self.formulas: dict[Token, Expression] = {}
        self.observed: dict[Token, Expression] = {}
        self.rules: dict[Token, Expression] = {}
        self.places: dict[Token, ValueStatement] = {}
        for statement in statements:
            if isinstance(statement, ValueStatement):
                self._define(statement)
        events = [each for each in statements if isinstance(each, EventStatement)]
        self.used.update(name for each in events for name in _names_in_event(each))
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
            for reaction in (
                self._add(statement) if isinstance(statement, ReactionStatement) else ()
            ):
                mentions += reaction.species + names(reaction.rate)
        parts = {
            "rate_rules": {str(x): self._resolve(rule, x) for x, rule in self.rules.items()},
            "compartments": {str(x): self._size(each) for x, each in self.places.items()},
            "amounts": [str(x) for x, each in self.places.items() if _kind(each) == "@amount_in"],
            "events": list(map(self._event, events)),
        }
        for name in self.formulas:
            if name not in self.used:
                hint = suggestion(name, map(str, sorted(self.used)))
                raise Mistake(f"no reaction uses {str(name)!r}{hint}", name)
        order = [name for name in dict.fromkeys(mentions) if name not in observables]
        species = [name for name in order if name in self.species]
        parameters = [name for name in order if name not in self.species]
        self.network = Network(
            self.reactions, species, parameters, self.constant, observables, self.derived, **parts
        )

    def _define(self, statement: ValueStatement) -> None:
        name, keyword, formula = statement
        kind = _kind(statement)
        self.used.update(names(formula))
        if kind in ("@rate", "@in", "@amount_in"):
            known: dict[Token, Any] = self.rules if kind == "@rate" else self.places
            if name in known:
                raise Mistake(f"{name} has a second {kind}", name)
            known[name] = formula if kind == "@rate" else statement
            self.species.update([name] * (kind == "@rate"))
            return
        if name in self.formulas or name in self.observed:
            raise Mistake(f"{name} is given a value twice", name)
        if kind in _SPECIES_KEYWORDS:
            self.species.add(name)
            if kind.startswith("@c"):
                self.constant.add(str(name))
        elif kind == "@parameter":
            self.used.add(name)
        elif keyword and kind != ":=":
            expected = "@initial or @constant or @parameter, or @rate, @in or @amount_in"
            raise Mistake(f"expected {expected}, got {keyword}", keyword)
        (self.observed if kind == ":=" else self.formulas)[name] = formula

    def _size(self, statement: ValueStatement) -> str:
        if statement.name not in self.species and statement.name not in self.observed:
            raise Mistake(
                f"{statement.name} is neither a species nor an observable", statement.name
            )
        size = self._resolve(statement.value, statement.name)
        if not isinstance(size, Symbol):
            raise Mistake("expected the name of the compartment's size", statement.name)
        return size.name

    def _event(self, statement: EventStatement) -> Event:
        keyword, options = statement.keyword, {}
        for label, value in statement.options:
            if label in ("delay", "priority"):
                options[str(label)] = self._resolve(value, keyword)
            elif label is None and getattr(value, "name", None) in _FLAGS:
                options[str(names(value)[0])] = True
            else:
                expected = f"delay = ..., priority = ..., {', '.join(_FLAGS)}"
                raise Mistake(f"the options of an event are {expected}", label or keyword)
        changes = {}
        for name, value in statement.changes:
            if name in self.observed or self._meaning(Symbol(name)) != Symbol(name):
                raise Mistake(f"an event sets species and parameters, and {name} is neither", name)
            if name in changes:
                raise Mistake(f"the event sets {name} twice", name)
            changes[str(name)] = self._resolve(value, name)
        trigger = self._resolve(statement.trigger, keyword)
        if keyword.lower() == "@fail":
            return Event(trigger, at_start=True, fails=True)
        return Event(trigger, tuple(changes.items()), **options)

    def _check_names(self) -> None:
        for name in self.rules:
            if name in self.reacting or name in self.constant or name in self.observed:
                raise Mistake(f"{name} has a @rate, so nothing else may say how it changes", name)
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
        if name in self.species and name not in self.rules and value < 0:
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

        if name := statement.label:
            if name in self.labels or name in self.species or self._is_defined(name):
                raise Mistake(f"the name {name} is used twice", name)
            self.labels.add(name)
        left, right = (
            {str(name): count for name, count in side.items()}
            for side in (statement.reactants, statement.products)
        )
        for label, expression in rates:
            whole = label is not None and label.lower() == "rate"
            rate = (self._resolve if whole else self._rate_constant)(expression, arrow)
            self.reactions.append(Reaction(left, right, rate, not whole, name=name and str(name)))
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
        while (
            name in self.used or name in self.values or name in self.observed or name in self.named
        ):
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


def _in_order(formulas: Mapping[Any, Expression]) -> list[Any]:
    try:
        return list(in_order(formulas))
    except CycleError as error:
        raise Mistake(str(error), _token(error.names[0])) from None


def _kind(statement: ValueStatement) -> str:
    return (statement.keyword or "=").lower()


def _names_in_event(statement: EventStatement) -> list[str]:
    formulas = [statement.trigger, *(x for _, x in statement.changes)]
    formulas += (x for label, x in statement.options if label)
    return [*(name for name, _ in statement.changes), *(x for f in formulas for x in names(f))]


def _names_in_rates(statement: ReactionStatement) -> list[str]:
    return [name for rate in statement.rates or () for name in names(rate.expression)]


def _token(name: str) -> Token:
    assert isinstance(name, Token)
    return name
