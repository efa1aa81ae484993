"""From what an SBML model declares to a network and its numbers."""

import math
from collections.abc import Set
from typing import Any

from ...errors import InputError, UnknownNameError
from ...model import Model
from ...network import Expression, Network, Number, Reaction, Symbol, Time
from ...network.expression import (
    ONE,
    ZERO,
    CycleError,
    difference,
    expand,
    in_order,
    names,
    nodes,
    product,
    quotient,
    total,
)
from .declarations import Declarations, Flux, is_fixed
from .laws import noted_constant, reactions_of
from .library import note
from .start import initial_values

Formulas = dict[str, Expression]


def assemble(file: Declarations, dtype: Any) -> Model:
    try:
        with file.at(file.sbml):
            return _model(file, dtype)
    except RecursionError:
        raise InputError(f"{file.source}: its formulas are nested too deeply") from None


def _model(file: Declarations, dtype: Any) -> Model:
    for name in file.rules.keys() & (file.rates.keys() | file.initial.keys()):
        raise InputError(f"{name} has an assignment rule, and is set in another way too")
    try:
        written = _written_out(file)
        rules = in_order({name: expand(x, written) for name, x in file.rules.items()})
        starts = {
            name: expand(x, written)
            for name, x in (file.starts | file.initial).items()
            if x and name not in rules
        }
        values, derived = initial_values(starts, rules)
    except CycleError as error:
        solving = any(x.isAlgebraic() for x in file.sbml.rules)
        hint = "; coupled algebraic rules are not supported" * solving
        raise InputError(f"{error}{hint}") from None

    species = dict.fromkeys(x for x in (*file.species, *file.rates) if x not in rules)
    for name in [x for x, value in values.items() if not math.isfinite(value)]:
        if name in species or name in file.assigned:
            raise InputError(f"the initial value of {name} works out as {values[name]}")
        rules = {name: Number(values.pop(name))} | rules
    implicit = _implicit_compartments(file, values)
    compartments = {x: size for x, size in file.compartments.items() if size not in implicit}
    parameters = [name for name in values if name not in species and name not in implicit]
    fixed = {*parameters, *(name for name, x in rules.items() if isinstance(x, Number))}
    network = Network(
        [x for each in file.fluxes for x in _reactions(each, written, fixed, species.keys())],
        species,
        parameters,
        [x for x in species if x not in file.rates and is_fixed(file.elements[x])],
        rules,
        {name: formula for name, formula in derived.items() if name in values},
        compartments=compartments,
        amounts=file.amounts & compartments.keys(),
        rate_rules={name: expand(x, written) for name, x in file.rates.items()},
        events=[each.rewritten(lambda x: expand(x, written)) for each in file.events],
    )
    network.laws  # noqa: B018  (refuses formulas that are too large, written out)
    numbers = ([values[name] for name in each] for each in (parameters, species))
    return Model(network, *numbers, dtype=dtype)


def _written_out(file: Declarations) -> Formulas:
    """The names that are no part of the network: fluxes, and rates of change."""
    formulas = {each.element.getId(): each.law for each in file.fluxes}
    for name, element in file.used.items():
        with file.at(element):
            plain = name.removesuffix("'")
            if plain not in file.elements and name not in formulas:
                raise UnknownNameError(plain, [*file.elements, *formulas])
            if plain != name:
                formulas[name] = _rate_of(file, plain)
    for name in file.used.keys() | file.assigned | file.rates.keys():
        if file.starts.get(name, ONE) is None and name not in file.rules | file.initial:
            with file.at(file.elements[name]):
                raise InputError(f"the parameter {name} has no value")
    written: Formulas = {}
    for name, formula in in_order(formulas).items():
        written[name] = expand(formula, written)
    return written


def _rate_of(file: Declarations, name: str) -> Expression:
    if name in file.rates:
        return file.rates[name]
    if name in file.rules and not isinstance(file.rules[name], Number):
        raise InputError(f"rateOf cannot follow {name}, which has an assignment or algebraic rule")
    if name not in file.compartments:
        return ZERO
    fluxes = () if is_fixed(file.elements[name]) else file.fluxes
    gain = total(*(product(x.change(name), x.law) for x in fluxes if x.change(name) != ZERO))
    if name in file.amounts:
        return gain
    size = file.compartments[name]
    return quotient(difference(gain, product(Symbol(name), _rate_of(file, size))), Symbol(size))


def _implicit_compartments(file: Declarations, values: dict[str, float]) -> set[str]:
    """Those that crnjax added to a model that had none, unless they have since gained a use."""
    changed = {*file.used, *file.assigned, *file.rates, *file.initial}
    changed.update(name for start in file.starts.values() if start for name in names(start))
    noted = (x.getId() for x in file.sbml.compartments if note(x, "implicit"))
    return {name for name in noted if values.get(name) == 1 and name not in changed}


def _reactions(flux: Flux, written: Formulas, fixed: set[str], species: Set[str]) -> list[Reaction]:
    element, law = flux.element, written[flux.element.getId()]
    name = element.getId() if note(element, "name") is None else note(element, "name") or None
    sides = +flux.sides[0], +flux.sides[1]
    yields = {x: expand(factor, written) for x, factor in flux.yields.items()}
    constant = noted_constant(sides[0], law) if note(element, "massAction") else None
    if constant and species.isdisjoint(names(constant)):
        return [Reaction(*sides, constant, name=name, yields=yields)]
    if yields or note(element, "name") is not None:
        return [Reaction(*sides, law, mass_action=False, name=name, yields=yields)]

    def is_constant(x: Expression) -> bool:
        return fixed.issuperset(names(x)) and Time() not in nodes(x)

    return reactions_of(sides, law, name, element.getReversible(), is_constant)
