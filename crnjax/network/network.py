"""Networks: the structure of a model, without its numbers."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property, reduce
from typing import Any

from ..errors import InputError
from .checks import check_formulas, check_names
from .event import Event
from .expression import (
    Expression,
    Number,
    Operation,
    Time,
    difference,
    expand,
    is_opaque,
    names,
    nodes,
)
from .reaction import Reaction


@dataclass(frozen=True, init=False, eq=False)
class Network:
    """Named species and parameters, and the reactions among them.

    Networks with the same content are equal, and compare in constant time by a digest. That
    is what lets JAX reuse compiled code for a model that was built again.

    Args:
        reactions: the reactions.
        species: their order. By default, those of the reactions, by first appearance.
        parameters: their order. By default, the other names in rates, by first appearance.
        constant: the species that reactions do not change.
        observables: named formulas in the species, the parameters, time and earlier observables.
        derived: formulas for parameters and initial values in others, each after those that it
            uses. `Model.replace` follows them.
        compartments: for species and observables, the name of the size of what holds them. A flux
            changes an amount, which is the concentration times that size.
        amounts: those among them whose value is the amount.
        rate_rules: the rate of change of the value of species that are in no reaction.
        events: the sudden changes.
    """

    reactions: tuple[Reaction, ...]
    species: tuple[str, ...]
    parameters: tuple[str, ...]
    constant: frozenset[str]
    observables: Mapping[str, Expression]
    derived: Mapping[str, Expression]
    compartments: Mapping[str, str]
    amounts: frozenset[str]
    rate_rules: Mapping[str, Expression]
    events: tuple[Event, ...]

    def __init__(
        self,
        reactions: Iterable[Reaction],
        species: Iterable[str] | None = None,
        parameters: Iterable[str] | None = None,
        constant: Iterable[str] = (),
        observables: Mapping[str, Expression] | None = None,
        derived: Mapping[str, Expression] | None = None,
        *,
        compartments: Mapping[str, str] | None = None,
        amounts: Iterable[str] = (),
        rate_rules: Mapping[str, Expression] | None = None,
        events: Iterable[Event] = (),
    ):
        reactions, observables = tuple(reactions), dict(observables or {})
        rate_rules = dict(rate_rules or {})
        if species is None:
            species = dict.fromkeys([*(x for each in reactions for x in each.species), *rate_rules])
        content = {
            "reactions": reactions,
            "species": tuple(species),
            "constant": frozenset(constant),
            "observables": observables,
            "derived": dict(derived or {}),
            "compartments": dict(compartments or {}),
            "amounts": frozenset(amounts),
            "rate_rules": rate_rules,
            "events": tuple(events),
        }
        vars(self).update(content)
        if parameters is None:
            formulas = (*self.formulas, *self.derived.values())
            used = [*(x for each in formulas for x in names(each)), *self.compartments.values()]
            known = {*self.species, *observables}
            parameters = (name for name in dict.fromkeys(used) if name not in known)
        object.__setattr__(self, "parameters", tuple(parameters))
        check_names(self)
        check_formulas(self)

    def replace(self, **changes: Any) -> "Network":
        """A copy with other arguments."""
        return Network(**{x.name: getattr(self, x.name) for x in fields(self)} | changes)

    def rewritten(self, rewrite: Callable[[Expression], Expression], **changes: Any) -> "Network":
        """A copy with a function applied to each formula that a run evaluates."""
        parts = {
            "reactions": [each.rewritten(rewrite) for each in self.reactions],
            "observables": {name: rewrite(x) for name, x in self.observables.items()},
            "rate_rules": {name: rewrite(x) for name, x in self.rate_rules.items()},
            "events": [each.rewritten(rewrite) for each in self.events],
        }
        return self.replace(**parts | changes)

    @cached_property
    def formulas(self) -> tuple[Expression, ...]:
        """Each distinct formula that a run evaluates."""
        found = [each.rate for each in self.reactions]
        found += (formula for each in self.reactions for _, formula in each.yields)
        found += (*self.observables.values(), *self.rate_rules.values())
        return tuple(dict.fromkeys([*found, *(x for each in self.events for x in each.formulas)]))

    @cached_property
    def assigned(self) -> frozenset[str]:
        """The names that events change."""
        return frozenset(name for event in self.events for name, _ in event.assignments)

    @cached_property
    def flowing(self) -> tuple[str, ...]:
        """The species that change by other than whole molecules."""
        yielded = (name for each in self.reactions for name, _ in each.yields)
        return tuple(dict.fromkeys((*self.rate_rules, *yielded)))

    @cached_property
    def is_bare(self) -> bool:
        """Whether its reactions alone give the rate of change of its species."""
        return bool(self.species) and not (self.compartments or self.flowing)

    @cached_property
    def has_code(self) -> bool:
        return any(map(is_opaque, self.formulas))

    @cached_property
    def named_reactions(self) -> dict[str, tuple[Reaction, ...]]:
        """For each name, its reaction, and the way back if that shares it."""
        named: dict[str, tuple[Reaction, ...]] = {}
        for each in (x for x in self.reactions if x.name is not None):
            earlier = named.setdefault(str(each.name), ())
            if [(x.products, x.reactants) for x in earlier] not in (
                [],
                [(each.reactants, each.products)],
            ):
                raise InputError(f"the name {each.name!r} is used twice")
            named[str(each.name)] = (*earlier, each)
        return named

    def formula(self, name: str) -> Expression:
        """An observable or the flux of a named reaction, written out."""
        if name in self.observables:
            return self.expanded_observables[name]
        return self.expanded(reduce(difference, (x.flux for x in self.named_reactions[name])))

    def expanded(self, formula: Expression) -> Expression:
        """In terms of species, parameters and time alone."""
        return expand(formula, self.expanded_observables)

    @property
    def names(self) -> tuple[str, ...]:
        return self.species + self.parameters + tuple(self.observables)

    def unused(self, word: str) -> str:
        """A name for something of our own making, which is longer than any of the user's."""
        return "_" * max(map(len, (*self.names, *self.named_reactions))) + word

    def followers(self, parameters: Iterable[str]) -> set[str]:
        """The names whose values are derived from any of these, directly or not."""
        sources, found = set(parameters), set()
        for name, formula in self.derived.items():
            if any(other in sources or other in found for other in names(formula)):
                found.add(name)
        return found

    @cached_property
    def expanded_observables(self) -> dict[str, Expression]:
        """The observables in terms of species, parameters and time alone."""
        expanded = {}
        for name, formula in self.observables.items():
            expanded[name] = expand(formula, expanded)
        return expanded

    @cached_property
    def laws(self) -> dict[Expression, Expression]:
        """Each distinct rate, with its observables written out."""
        rates = dict.fromkeys(reaction.rate for reaction in self.reactions)
        return {rate: self.expanded(rate) for rate in rates}

    @cached_property
    def species_in_rate(self) -> dict[Expression, frozenset[str]]:
        return {
            rate: frozenset(name for name in names(law) if name in self.species_index)
            for rate, law in self.laws.items()
        }

    @cached_property
    def species_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.species)}

    @cached_property
    def parameter_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.parameters)}

    @cached_property
    def changes(self) -> tuple[tuple[tuple[int, int], ...], ...]:
        """For each reaction, its nonzero net changes, as sorted (species index, change)."""

        def net_change(reaction: Reaction) -> tuple[tuple[int, int], ...]:
            net = Counter(dict(reaction.products))
            net.subtract(dict(reaction.reactants))
            changed = (name for name in net if net[name] and name not in self.constant)
            return tuple(sorted((self.species_index[name], net[name]) for name in changed))

        return tuple(map(net_change, self.reactions))

    @cached_property
    def autonomous(self) -> bool:
        """Whether no rate depends on time."""
        rules = (*self.rate_rules.values(), *(x for each in self.reactions for _, x in each.yields))
        return not any(
            Time() in nodes(x) for x in (*self.laws.values(), *map(self.expanded, rules))
        )

    @cached_property
    def has_self_limiting_law(self) -> bool:
        """Whether some rate, mass action aside, depends on a species that its reaction changes."""
        return any(
            self.species[species] in self.species_in_rate[reaction.rate]
            for reaction, changes in zip(self.reactions, self.changes, strict=True)
            if self.species_in_rate[reaction.rate]
            for species, _ in changes
        )

    @cached_property
    def has_constant_rates(self) -> bool:
        """Whether all is mass action, with constants that do not change during a run."""
        varies = any(species - self.constant for species in self.species_in_rate.values())
        varies = varies or not self.autonomous or bool(self.flowing)
        return not varies and all(x.mass_action for x in self.reactions)

    @cached_property
    def stays_positive(self) -> bool:
        """Whether its form keeps every species from going negative, if no parameter is."""

        def positive(node: Expression) -> bool:
            if isinstance(node, Operation):
                return node.operator in ("+", "*", "/", "^")
            return not isinstance(node, Number) or node.value >= 0

        in_laws = (node for law in self.laws.values() for node in nodes(law))
        return all(each.mass_action for each in self.reactions) and all(map(positive, in_laws))

    @cached_property
    def digest(self) -> bytes:
        content = (self.reactions, self.species, self.parameters, sorted(self.constant))
        content += (self.observables, sorted(self.derived.items()), self.events)
        content += (sorted(self.compartments.items()), sorted(self.amounts), self.rate_rules)
        return hashlib.sha256(repr(content).encode()).digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Network) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Network({len(self.species)} species, {len(self.reactions)} reactions)"

    def __pdoc__(self, **options: object) -> object:
        """The same in Equinox's printing, which would otherwise list every expression tree."""
        from wadler_lindig import TextDoc

        return TextDoc(repr(self))
