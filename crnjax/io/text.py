"""The meaning of the text format: from statements to a model."""

import math
import re

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from lark import Token

from ..errors import InputError, ParseError, suggestion
from ..model import Model
from ..model.arrays import resolve_dtype
from ..model.rate_laws import Scope, evaluate
from ..network import Expression, Network, Number, Operation, Reaction, Symbol, Time
from ..network.expression import names
from .syntax import Mistake, Rate, ReactionStatement, ValueStatement, read_statements

MAX_CHARACTERS = 50_000_000

_IS_CONSTANT = {"@initial": False, "@i": False, "@constant": True, "@c": True}
_BACKWARD_LABELS = ("kr", "bw", "rv")


def parse(text: str, *, dtype: DTypeLike | None = None, source: str | None = None) -> Model:
    """Read a model in the text format. Nothing in the text is ever run as code.

    Args:
        text: reactions and values, one on each line or separated by `;`.
        dtype: `jnp.float32` to choose single precision.
        source: the name to give the text in error messages.

    Raises:
        ParseError: with the line, the column and the cause.

    Example:
        >>> crn.parse("E + S <=> C [kon, 0.5]; kon = 2; E = 1; S = 10").species
        ('E', 'S', 'C')
    """
    dtype = resolve_dtype(dtype)
    if not isinstance(text, str):
        raise InputError(f"parse takes text, got {type(text).__name__}; to read a file use load")
    if re.fullmatch(r"[^\n#>]*\.crn", text[:1000]):
        raise InputError(f"parse takes the text itself; to read a file use load({text!r})")
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"the text is longer than {MAX_CHARACTERS:,} characters")
    text = "\n".join(text.removeprefix("\ufeff").splitlines())
    try:
        reader = _Reader(read_statements(text))
    except Mistake as mistake:
        raise ParseError(mistake.cause, text, mistake.position, source) from None
    network = reader.network
    values = [reader.values[name] for name in network.parameters]
    y0 = [reader.values.get(name, 0.0) for name in network.species]
    return Model(network, values, y0, dtype=dtype)


class _Reader:
    """Decides what each name is, which takes the whole text: statements come in any order."""

    def __init__(self, statements: list[ReactionStatement | ValueStatement]):
        reactions = [each for each in statements if isinstance(each, ReactionStatement)]
        definitions = [each for each in statements if isinstance(each, ValueStatement)]
        self.species = {name for each in reactions for name in (*each.reactants, *each.products)}
        self.species.update(each.name for each in definitions if each.keyword)
        in_rates = (name for each in reactions for name in _names_in_rates(each))
        self.used = self.species.union(in_rates)
        self.values: dict[str, float] = {}
        self.constant: set[str] = set()
        for definition in definitions:
            self._define(definition)
        if not self.species:
            raise Mistake("there is no reaction or species in the text", 0)

        self.reactions: list[Reaction] = []
        mentions: list[str] = []
        for statement in statements:
            if isinstance(statement, ValueStatement):
                mentions.append(str(statement.name))
                continue
            for reaction in self._add(statement):
                mentions += reaction.species + names(reaction.rate)
        for definition in definitions:
            if definition.name not in self.used:
                hint = suggestion(definition.name, map(str, sorted(self.used)))
                raise Mistake(f"no reaction uses {str(definition.name)!r}{hint}", definition.name)
        order = dict.fromkeys(mentions)
        species = [name for name in order if name in self.species]
        parameters = [name for name in order if name not in self.species]
        self.network = Network(self.reactions, species, parameters, self.constant)

    def _define(self, statement: ValueStatement) -> None:
        name, keyword, expression = statement
        if name in self.values:
            raise Mistake(f"{name} is given a value twice", name)
        if keyword is not None:
            if keyword.lower() not in _IS_CONSTANT:
                raise Mistake(f"expected @initial or @constant, got {keyword}", keyword)
            if _IS_CONSTANT[keyword.lower()]:
                self.constant.add(str(name))
        for other in names(expression):
            hint = "a formula goes in the reaction's brackets, as in A -> B [2 * k]"
            raise Mistake(f"{name} must be a number, but names {other}; {hint}", _token(other))
        self.values[str(name)] = value = self._number(expression, name)
        if name in self.species and value < 0:
            raise Mistake(f"the initial value of {name} is negative", name)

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
            rate = self._resolve(expression) if whole else self._rate_constant(expression, arrow)
            self.reactions.append(Reaction(left, right, rate, mass_action=not whole))
            left, right = right, left
        return self.reactions[-directions:]

    def _rate_constant(self, expression: Expression, arrow: Token) -> Expression:
        resolved = self._resolve(expression)
        for name in names(expression):
            if name in self.species or (name == "time" and name not in self.values):
                raise Mistake(
                    f"a rate constant cannot depend on {name}; for a whole rate law, "
                    "write [rate = ...]",
                    _token(name),
                )
        value = self._number(resolved, arrow)
        if value < 0:
            raise Mistake(f"the rate constant is negative: {value:g}", arrow)
        if names(resolved):
            return resolved
        name = f"k{len(self.reactions) + 1}"
        while name in self.used or name in self.values:
            name += "_"
        self.values[name] = value
        return Symbol(name)

    def _resolve(self, expression: Expression) -> Expression:
        """Check the names, and drop their positions."""
        match expression:
            case Operation(operator, operands):
                return Operation(operator, tuple(map(self._resolve, operands)))
            case Symbol(name) if name in self.species or self._is_defined(name):
                return Symbol(str(name))
            case Symbol("time"):
                return Time()
            case Symbol("pi"):
                return Number(math.pi)
            case Symbol(name) if name in ("t", "Time"):
                raise Mistake(f"{str(name)!r} has no value; the clock is called time", _token(name))
            case Symbol(name):
                unused = [other for other in self.values if other not in self.used]
                hint = suggestion(name, [*unused, *map(str, sorted(self.species))])
                hint = hint if hint.endswith("?") else f"; add a line such as '{name} = 1'"
                raise Mistake(f"the parameter {str(name)!r} has no value{hint}", _token(name))
            case _:
                return expression

    def _is_defined(self, name: str) -> bool:
        return name in self.values and name in self.used

    def _number(self, expression: Expression, place: Token) -> float:
        match expression:
            case Number(value):
                return value
            case Symbol(name):
                return self.values[name]
        with jax.ensure_compile_time_eval():
            scope = Scope(
                lambda name: jnp.asarray(self.values[name]), lambda _: False, jnp.zeros(())
            )
            value = float(evaluate(expression, scope))
        if not math.isfinite(value):
            raise Mistake(f"the value works out as {value}", place)
        return value


def _names_in_rates(statement: ReactionStatement) -> list[str]:
    return [name for rate in statement.rates or () for name in names(rate.expression)]


def _token(name: str) -> Token:
    assert isinstance(name, Token)
    return name
