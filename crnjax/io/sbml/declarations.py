"""What a flat SBML model declares, as formulas: what each symbol is, and how it changes."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from ...errors import InputError, UnknownNameError
from ...network import Event, Expression, Number, Operation, Symbol
from ...network.expression import (
    ONE,
    ZERO,
    as_condition,
    names,
    negative,
    product,
    quotient,
    total,
)
from ...network.reaction import MAX_STOICHIOMETRY
from .algebraic import solved
from .library import note
from .mathml import Maths


class Flux(NamedTuple):
    """A reaction as the file has it."""

    element: Any
    law: Expression
    sides: tuple[Counter[str], Counter[str]]
    yields: dict[str, Expression]

    def change(self, species: str) -> Expression:
        whole = Number(float(self.sides[1][species] - self.sides[0][species]))
        return total(whole, self.yields.get(species, ZERO))


class Declarations:
    """Each mapping is by the name that a symbol has in crnjax.

    Args:
        lines: whether the elements' line numbers are those of `source`.

    Attributes:
        starts, initial: the values that elements state, and their initial assignments.
        rules, rates: assignment rules, with the algebraic ones solved; and rate rules.
        assigned: the names that events set.
    """

    def __init__(self, sbml: Any, source: str, lines: bool):
        self.sbml, self.source, self.lines = sbml, source, lines
        self.maths = Maths({each.getId(): each for each in sbml.function_definitions})
        self.elements: dict[str, Any] = {}  # of every symbol
        self.renamed: dict[str, Expression] = {}
        self.starts: dict[str, Expression | None] = {}
        self.used: dict[str, Any] = {}  # names in formulas, and where each is first met
        self.compartments: dict[str, str] = {}
        self.amounts: set[str] = set()
        self._declare()
        self.rules = self._targets([x for x in sbml.rules if x.isAssignment()], "getVariable")
        self.rates = self._targets([x for x in sbml.rules if x.isRate()], "getVariable")
        self.initial = self._targets(sbml.initial_assignments, "getSymbol")
        self.events = [x for x in map(self._event, sbml.events) if x] + self._constraints()
        self.assigned = {name for event in self.events for name, _ in event.assignments}
        self.fluxes = list(map(self._flux, sbml.reactions))
        self._solve_algebraic_rules()

    @contextmanager
    def at(self, element: Any) -> Iterator[None]:
        """Adds the place of an element to the errors of a block."""
        try:
            yield
        except InputError as error:
            if str(error).startswith(self.source):
                raise
            line = f", line {element.getLine()}" if self.lines and element.getLine() else ""
            what = " ".join(filter(None, [element.getElementName(), element.getId()]))
            raise InputError(f"{self.source}{line}, in {what}: {error}") from None

    def _name(self, identifier: str) -> str:
        return names(self.renamed.get(identifier, Symbol(identifier)))[0]

    def _formula(self, element: Any, local: Mapping[str, Expression] | None = None) -> Any:
        """None where SBML allows the formula to be left out, and the element then does nothing."""
        if element is None or not element.isSetMath():
            return None
        with self.at(element):
            formula = self.maths(
                element.getMath(), {**self.renamed, **local} if local else self.renamed
            )
        for name in names(formula):
            self.used.setdefault(name, element)
        return formula

    def _add(self, element: Any, start: Expression | None, name: str | None = None) -> str:
        if name is None and (name := note(element, "name")):
            self.renamed[element.getId()] = Symbol(name)
        name = str(name or element.getId())
        with self.at(element):
            if name in self.elements:
                raise InputError(f"the id {name} is used twice")
        self.elements[name], self.starts[name] = element, start
        return name

    def _declare(self) -> None:
        for each in self.sbml.compartments:
            self._add(each, Number(each.getSize()) if each.isSetSize() else ONE)
        for each in self.sbml.parameters:
            self._add(each, Number(each.getValue()) if each.isSetValue() else None)
        self.species = list(map(self._declare_species, self.sbml.species))
        references = (x for each in self.sbml.reactions for x in (*each.reactants, *each.products))
        for each in (x for x in references if x.isSetId() and self.sbml.getLevel() >= 3):
            self._add(each, _stoichiometry(each))

    def _declare_species(self, species: Any) -> str:
        compartment = self.sbml.getCompartment(species.getCompartment())
        with self.at(species):
            if compartment is None:
                known = (each.getId() for each in self.sbml.compartments)
                raise UnknownNameError(species.getCompartment(), known, "compartment")
        size = Symbol(self._name(compartment.getId()))
        point = compartment.getSpatialDimensionsAsDouble() == 0 and not compartment.isSetSize()
        counted, start = species.getHasOnlySubstanceUnits() or point, ZERO
        if species.isSetInitialAmount() and species.getInitialAmount():
            start = quotient(Number(species.getInitialAmount()), ONE if counted else size)
        elif species.isSetInitialConcentration() and species.getInitialConcentration():
            start = product(Number(species.getInitialConcentration()), size if counted else ONE)
        name = self._add(species, start)
        self.compartments[name] = size.name
        self.amounts.update([name] * counted)
        return name

    def _targets(self, elements: Any, getter: str) -> dict[str, Expression]:
        formulas = {}
        for each in elements:
            name = self._name(getattr(each, getter)())
            with self.at(each):
                if name not in self.elements:
                    raise UnknownNameError(name, self.elements)
                if name in formulas:
                    raise InputError(f"{name} is set twice")
            if formula := self._formula(each):
                formulas[name] = formula
        return formulas

    def _event(self, event: Any) -> Event | None:
        trigger = event.getTrigger()
        if (condition := self._formula(trigger)) is None:
            return None
        assignments = self._targets(event.getListOfEventAssignments(), "getVariable")
        with self.at(event):
            for name in assignments.keys() & self.rules.keys():
                raise InputError(f"{name} has an assignment rule, so an event cannot set it")
        return Event(
            condition,
            tuple(assignments.items()),
            self._formula(event.getDelay()),
            self._formula(event.getPriority()),
            cancellable=not trigger.getPersistent(),
            at_start=not trigger.getInitialValue(),
            late=not event.getUseValuesFromTriggerTime(),
        )

    def _constraints(self) -> list[Event]:
        holding = filter(None, map(self._formula, self.sbml.constraints))
        broken = (Operation("==", (as_condition(x), ZERO)) for x in holding)
        return [Event(x, at_start=True, fails=True) for x in broken]

    def _flux(self, reaction: Any) -> Flux:
        law, local = reaction.getKineticLaw(), {}
        with self.at(reaction):
            if reaction.isSetFast() and reaction.getFast():
                raise InputError("a fast reaction is not supported; give it large rate constants")
            if law is None or not law.isSetMath():
                raise InputError("the reaction has no kinetic law")
        for each in map(law.getParameter, range(law.getNumParameters())):
            name = f"{reaction.getId()}_{each.getId()}"
            while name in self.elements or self.sbml.getReaction(name):
                name += "_"
            start = Number(each.getValue()) if each.isSetValue() else None
            local[each.getId()] = Symbol(self._add(each, start, name))
        flux = Flux(reaction, self._formula(law, local), (Counter(), Counter()), {})
        for side, references in enumerate((reaction.reactants, reaction.products)):
            for reference in references:
                with self.at(reference):
                    self._take_part(flux, side, reference)
        return flux

    def _take_part(self, flux: Flux, side: int, reference: Any) -> None:
        name, own = self._name(reference.getSpecies()), self._name(reference.getId())
        if name not in self.compartments:
            raise UnknownNameError(name, self.species, "species")
        species = self.elements[name]
        fixed = is_fixed(species)
        count = self._formula(reference.getStoichiometryMath()) or _stoichiometry(reference)
        if own in self.elements and self.sbml.getLevel() >= 3:
            count = self.initial.get(own, count)
            if (
                own in self.rules
                or own in self.rates
                or own in self.assigned
                or not isinstance(count, Number)
                or not reference.getConstant()
            ):
                count = Symbol(own)
            else:  # it is part of the network, so `replace` must not seem to change it
                self.rules[own] = count
                self.initial.pop(own, None)
        if name in self.rules or name in self.rates:
            if not fixed:
                raise InputError(f"{name} has a rule, so it can react only as a boundary species")
            return
        factor = species.getConversionFactor() or self.sbml.getConversionFactor()
        whole = (
            isinstance(count, Number)
            and count.value % 1 == 0
            and 0 <= count.value <= MAX_STOICHIOMETRY
        )
        if whole and (fixed or not factor):
            flux.sides[side][name] += int(count.value)  # pyright: ignore[reportAttributeAccessIssue]
        elif not fixed:
            change = product(count, Symbol(self._name(factor)) if factor else ONE)
            for used in names(change):
                self.used.setdefault(used, reference)
            flux.yields[name] = total(
                flux.yields.get(name, ZERO), change if side else negative(change)
            )

    def _solve_algebraic_rules(self) -> None:
        """Each in turn that has one unknown left."""
        reacting = {
            x for each in self.fluxes for x in (*each.sides[0], *each.sides[1], *each.yields)
        }
        free = {
            name
            for name, each in self.elements.items()
            if not each.getConstant() and not (name in reacting and not each.getBoundaryCondition())
        }
        free -= {*self.rules, *self.rates, *self.assigned}
        waiting = [
            (x, self._formula(x)) for x in self.sbml.rules if x.isAlgebraic() and x.isSetMath()
        ]
        while waiting:
            waiting.sort(key=lambda pair: len(free.intersection(names(pair[1]))))
            rule, formula = waiting.pop(0)
            with self.at(rule):
                if len(unknowns := free.intersection(names(formula))) != 1:
                    raise InputError(
                        f"an algebraic rule with {len(unknowns)} unknowns is not supported"
                    )
                free.remove(name := unknowns.pop())
                self.rules[name] = solved(formula, name)
            self.initial.pop(name, None)
            for side in (side for flux in self.fluxes for side in flux.sides):
                side.pop(name, None)


def is_fixed(species: Any) -> bool:
    return species.getBoundaryCondition() or species.getConstant()


def _stoichiometry(reference: Any) -> Expression:
    if reference.getDenominator() == 0:
        raise InputError("the denominator of a stoichiometry is 0")
    value = reference.getStoichiometry() / reference.getDenominator()
    return ONE if math.isnan(value) else Number(value)
