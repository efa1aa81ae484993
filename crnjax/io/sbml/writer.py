"""Models as SBML Level 3 Version 2. libSBML would round every number to 15 digits."""

import math
import re
from collections.abc import Iterable
from typing import Any
from xml.etree.ElementTree import Element, indent, tostring

import numpy as np

from ...errors import InputError
from ...model import Model
from ...network import Event, Expression, Number, Operation, Reaction, Symbol, Time
from ...network.expression import (
    ONE,
    ZERO,
    as_condition,
    difference,
    is_condition,
    names,
    negative,
    total,
)
from .library import NAMESPACE
from .mathml import RELATIONS

_TAGS = {
    **{operator: tag for tag, operator in RELATIONS.items()},
    **{
        "+": "plus",
        "-": "minus",
        "*": "times",
        "/": "divide",
        "^": "power",
        "&&": "and",
        "||": "or",
    },
    **{"ceil": "ceiling", "log": "ln", "sqrt": "root"},
    **{f"a{x}{h}": f"arc{x}{h}" for x in ("sin", "cos", "tan") for h in ("", "h")},
}


def sbml_text(model: Model, netted: bool = False) -> str:
    """If `netted`, two directions with one name are one reaction, which needs no annotation."""
    if model.network.has_code:
        raise InputError("SBML cannot hold a module as a rate law")
    core = "http://www.sbml.org/sbml/level3/version2/core"
    root = _element("sbml", [_Writer(model, netted).model()], xmlns=core, level="3", version="2")
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _element(
    tag: str, children: Iterable[Element | None] = (), text: str | None = None, **attributes: Any
) -> Element:
    def spelled(value: Any) -> str:
        return str(value).lower() if isinstance(value, bool) else str(value)

    element = Element(tag, {key: spelled(x) for key, x in attributes.items() if x is not None})
    element.extend(child for child in children if child is not None)
    element.text = text
    return element


def _list(kind: str, children: Iterable[Element]) -> Element | None:
    return _element(f"listOf{kind}", items) if (items := list(children)) else None


def _note(**attributes: Any) -> Element:
    return _element("annotation", [_element("crnjax", xmlns=NAMESPACE, **attributes)])


class _Writer:
    def __init__(self, model: Model, netted: bool):
        named = model.network.named_reactions if netted else {}
        self.pairs = {name: pair for name, pair in named.items() if len(pair) == 2}
        self.network = network = model.network
        self.values = dict(
            zip(
                model.parameters + model.species,
                model.values.tolist() + model.y0.tolist(),
                strict=True,
            )
        )
        self.followed, self.sizes = model.followed, set(network.compartments.values())
        every = (*network.names, *network.named_reactions)
        self.taken = {name for name in every if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)}
        self.ids = {name: name for name in self.taken}
        self.ids |= {name: self._fresh(name) for name in every if name not in self.ids}
        self.default = self._fresh("compartment")
        self.yields: list[tuple[str, Expression]] = []

    def _fresh(self, name: str) -> str:
        """An id that nothing has, which is as near to the name as SBML allows."""
        stem = identifier = re.sub(r"\W", "_", name.replace("θ", "theta"), flags=re.ASCII)
        count = 1
        while identifier in self.taken:
            identifier = f"{stem}_{(count := count + 1)}"
        self.taken.add(identifier)
        return identifier

    def model(self) -> Element:
        network = self.network
        for name in self.sizes & {
            *network.compartments,
            *(x for r in network.reactions for x in r.species),
        }:
            raise InputError(f"SBML cannot hold {name} as both a species and a compartment")
        self.species = dict.fromkeys(
            x
            for x in network.names
            if x not in self.sizes and (x in network.species_index or x in network.compartments)
        )
        compartments = [
            self._symbol("compartment", x, size=self.values.get(x), spatialDimensions=3)
            for x in network.names
            if x in self.sizes
        ]
        if any(name not in network.compartments for name in self.species):
            implicit = {"id": self.default, "size": 1, "spatialDimensions": 3, "constant": True}
            compartments.append(_element("compartment", [_note(implicit=True)], None, **implicit))
        others = [x for x in network.names if x not in self.sizes and x not in self.species]
        backs = {id(back) for _, back in self.pairs.values()}
        reactions = [
            self._reaction(i, x) for i, x in enumerate(network.reactions) if id(x) not in backs
        ]
        observables = [(self.ids[name], x) for name, x in network.observables.items()]
        rules = [
            self._setting("assignmentRule", x, variable=name)
            for name, x in observables + self.yields
        ]
        rules += (
            self._setting("rateRule", x, variable=self.ids[name])
            for name, x in network.rate_rules.items()
        )
        derived = (
            (self.ids[name], x) for name, x in network.derived.items() if name in self.followed
        )
        holding = (_holding(each.trigger) for each in network.events if each.fails)
        parts = [
            _list("Compartments", compartments),
            _list("Species", map(self._species, self.species)),
            _list(
                "Parameters",
                (self._symbol("parameter", x, value=self.values.get(x)) for x in others),
            ),
            _list(
                "InitialAssignments",
                (self._setting("initialAssignment", x, symbol=name) for name, x in derived),
            ),
            _list("Rules", rules),
            _list("Constraints", (self._setting("constraint", x, True) for x in holding)),
            _list("Reactions", reactions),
            _list("Events", (self._event(each) for each in network.events if not each.fails)),
        ]
        return _element("model", parts, id=self._fresh("crnjax_model"))

    def _symbol(self, tag: str, name: str, **attributes: Any) -> Element:
        network, renamed = self.network, self.ids[name] != name
        constant = name in network.parameter_index and name not in network.assigned
        identity = {"id": self.ids[name], "name": name if renamed else None, "constant": constant}
        return _element(tag, [_note(name=name)] * renamed, **identity, **attributes)

    def _species(self, name: str) -> Element:
        network, counted = self.network, name in self.network.amounts
        size = network.compartments.get(name)
        return self._symbol(
            "species",
            name,
            compartment=self.default if size is None else self.ids[size],
            **{"initialAmount" if counted else "initialConcentration": self.values.get(name)},
            hasOnlySubstanceUnits=counted,
            boundaryCondition=name in network.constant,
        )

    def _reaction(self, index: int, reaction: Reaction) -> Element:
        def references(side: Iterable[tuple[str, float]]) -> list[Element]:
            return [
                _element("speciesReference", species=self.ids[x], stoichiometry=n, constant=True)
                for x, n in side
            ]

        pair = self.pairs.get(reaction.name or "")
        law = difference(reaction.flux, pair[1].flux) if pair else reaction.flux
        reactants, products = references(reaction.reactants), references(reaction.products)
        for name, factor in reaction.yields:
            if isinstance(factor, Number) and factor.value % 1:
                (products if factor.value > 0 else reactants).extend(
                    references([(name, abs(factor.value))])
                )
                continue
            self.yields.append((self._fresh(f"{name}_yield"), factor))
            products.append(
                _element(
                    "speciesReference",
                    id=self.yields[-1][0],
                    species=self.ids[name],
                    constant=False,
                )
            )
        others = [
            x for x in dict.fromkeys(names(law)) if x in self.species and x not in reaction.species
        ]
        first = reaction.name and self.network.named_reactions[reaction.name][0] is reaction
        parts = [
            _note(name=reaction.name or "", massAction=reaction.mass_action or None),
            _list("Reactants", reactants),
            _list("Products", products),
            _list(
                "Modifiers",
                (_element("modifierSpeciesReference", species=self.ids[x]) for x in others),
            ),
            self._setting("kineticLaw", law),
        ]
        identifier = (
            self.ids[str(reaction.name)]
            if first
            else self._fresh(f"{reaction.name}_back" if reaction.name else f"reaction{index + 1}")
        )
        return _element("reaction", parts, id=identifier, reversible=bool(pair))

    def _event(self, event: Event) -> Element:
        assignments = (
            self._setting("eventAssignment", x, variable=self.ids[name])
            for name, x in event.assignments
        )
        parts = [
            self._setting(
                "trigger",
                event.trigger,
                True,
                initialValue=not event.at_start,
                persistent=not event.cancellable,
            ),
            event.priority and self._setting("priority", event.priority),
            event.delay and self._setting("delay", event.delay),
            _list("EventAssignments", assignments),
        ]
        return _element("event", parts, useValuesFromTriggerTime=not event.late)

    def _setting(
        self, tag: str, formula: Expression, condition: bool = False, **attributes: Any
    ) -> Element:
        content = self._math(as_condition(formula) if condition else formula, condition)
        return _element(
            tag,
            [_element("math", [content], xmlns="http://www.w3.org/1998/Math/MathML")],
            **attributes,
        )

    def _math(self, x: Expression, condition: bool = False) -> Element:
        """Conditions and numbers are kept apart, as not every tool takes one for the other."""

        def applied(tag: str, operands: Iterable[Expression], conditions: bool = False) -> Element:
            return _element(
                "apply", [_element(tag), *(self._math(each, conditions) for each in operands)]
            )

        match x:
            case Operation("if", (test, then, otherwise)):
                piece = _element("piece", [self._math(then), self._math(as_condition(test), True)])
                return _element(
                    "piecewise", [piece, _element("otherwise", [self._math(otherwise)])]
                )
            case Operation() if is_condition(x) and not condition:
                return self._math(Operation("if", (x, ONE, ZERO)))
            case Operation("==", (test, Number(0))) if is_condition(test):
                return applied("not", [as_condition(test)], True)
            case Operation("&&" | "||" as operator, operands):
                return applied(_TAGS[operator], map(as_condition, operands), True)
            case Operation("logistic", (operand,)):
                return applied("divide", [ONE, total(ONE, Operation("exp", (negative(operand),)))])
            case Operation("log10" | "log2" as operator, (operand,)):
                base = _element("logbase", [self._math(Number(float(operator[3:])))])
                return _element("apply", [_element("log"), base, self._math(operand)])
            case Operation(operator, operands):
                return applied(_TAGS.get(str(operator), str(operator)), operands)
            case Symbol(name):
                return _element("ci", text=self.ids[name])
            case Time():
                url = "http://www.sbml.org/sbml/symbols/time"
                return _element("csymbol", text="time", encoding="text", definitionURL=url)
            case Number(value) if math.isfinite(value):
                return _element("cn", text=np.format_float_positional(value, trim="-"))
            case Number(value):
                return (
                    applied("minus", [negative(x)])
                    if value < 0
                    else _element("infinity" if value > 0 else "notanumber")
                )


def _holding(broken: Expression) -> Expression:
    match broken:
        case Operation("==", (condition, Number(0))):
            return condition
    return Operation("==", (as_condition(broken), ZERO))
