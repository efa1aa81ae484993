"""Reactions and networks: the structure of a model, without its numbers."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

from ..errors import InputError, UnknownNameError
from .expression import Expression, Number, Operation, Symbol, Time, expand, names, nodes

NAME_PATTERN = r"[^\W\d]\w*"
# Rule-based models name a species by its structure, as in L(r!1).R(l!1,Y~P).
SPECIES_PATTERN = NAME_PATTERN + r"(?:[(@][\w(),.~!@:]*)?"
MAX_STOICHIOMETRY = 1_000_000

Complex = tuple[tuple[str, int], ...]


@dataclass(frozen=True, init=False)
class Reaction:
    """One direction of a reaction.

    Args:
        reactants, products: the number of molecules of each species.
        rate: an expression, or the name of a parameter.
        mass_action: if true, `rate` is a rate constant, and the flux is that constant times
            each reactant to the power of its count, with no factorial. If false, `rate` is the
            whole flux. A rate constant may name an observable, but not a species.
    """

    reactants: Complex
    products: Complex
    rate: Expression
    mass_action: bool

    def __init__(
        self,
        reactants: Mapping[str, int],
        products: Mapping[str, int],
        rate: Expression | str,
        mass_action: bool = True,
    ):
        object.__setattr__(self, "reactants", _complex(reactants))
        object.__setattr__(self, "products", _complex(products))
        object.__setattr__(self, "rate", Symbol(rate) if isinstance(rate, str) else rate)
        object.__setattr__(self, "mass_action", mass_action)

    @property
    def species(self) -> list[str]:
        """The names on both sides, from left to right."""
        return [name for name, _ in self.reactants + self.products]


def _complex(counts: Mapping[str, int]) -> Complex:
    for name, count in counts.items():
        if not (isinstance(count, Integral) and 0 <= count <= MAX_STOICHIOMETRY):
            raise InputError(
                f"the stoichiometry of {name} must be a whole number from 0 to "
                f"{MAX_STOICHIOMETRY:,}, got {count}"
            )
    return tuple((name, int(count)) for name, count in counts.items() if count)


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
        derived: formulas in parameters for other parameters and for initial values, each after
            those that it uses. `Model.replace` follows them.
    """

    reactions: tuple[Reaction, ...]
    species: tuple[str, ...]
    parameters: tuple[str, ...]
    constant: frozenset[str]
    observables: Mapping[str, Expression]
    derived: Mapping[str, Expression]

    def __init__(
        self,
        reactions: Iterable[Reaction],
        species: Iterable[str] | None = None,
        parameters: Iterable[str] | None = None,
        constant: Iterable[str] = (),
        observables: Mapping[str, Expression] | None = None,
        derived: Mapping[str, Expression] | None = None,
    ):
        reactions, observables = tuple(reactions), dict(observables or {})
        derived = dict(derived or {})
        if species is None:
            species = dict.fromkeys(name for reaction in reactions for name in reaction.species)
        species = tuple(species)
        if parameters is None:
            formulas = (*(x.rate for x in reactions), *observables.values(), *derived.values())
            used = dict.fromkeys(name for formula in formulas for name in names(formula))
            known = {*species, *observables}
            parameters = (name for name in used if name not in known)
        object.__setattr__(self, "reactions", reactions)
        object.__setattr__(self, "species", species)
        object.__setattr__(self, "parameters", tuple(parameters))
        object.__setattr__(self, "constant", frozenset(constant))
        object.__setattr__(self, "observables", observables)
        object.__setattr__(self, "derived", derived)
        self._check()
        self._check_formulas()

    def _check(self) -> None:
        if not self.species:
            raise InputError("a network needs at least one species")
        for name, count in Counter(self.names).items():
            pattern = SPECIES_PATTERN if name in self.species_index else NAME_PATTERN
            if not (isinstance(name, str) and re.fullmatch(pattern, name)):
                raise InputError(
                    f"{name!r} is not a name: use letters, digits and _, and no digit first"
                )
            if count > 1:
                raise InputError(f"the name {name!r} is used twice")
        in_reactions = (name for reaction in self.reactions for name in reaction.species)
        for name in (*self.constant, *in_reactions):
            if name not in self.species_index:
                raise UnknownNameError(name, self.species, "species")

    def _check_formulas(self) -> None:
        def require_known(formula: Expression, known: set[str], kind: str = "name") -> None:
            for name in names(formula):
                if name not in known:
                    raise UnknownNameError(name, sorted(known), kind)

        known = set(self.parameters) - set(self.derived)
        for name, formula in self.derived.items():
            require_known(formula, known, "or later parameter")
            if name in self.parameter_index:
                known.add(name)
            elif name not in self.species_index:
                raise UnknownNameError(name, self.species + self.parameters)
        known.update(self.species)
        for name, formula in self.observables.items():
            require_known(formula, known)
            known.add(name)
        for rate, mass_action in {(each.rate, each.mass_action): 0 for each in self.reactions}:
            require_known(rate, known)
            for name in names(rate) if mass_action else ():
                if name in self.species_index:
                    raise InputError(f"a mass-action constant cannot contain the species {name}")

    @property
    def names(self) -> tuple[str, ...]:
        return self.species + self.parameters + tuple(self.observables)

    def unused(self, word: str) -> str:
        """A name for something of our own making, which is longer than any of the user's."""
        return "_" * max(map(len, self.names)) + word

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
        return {rate: expand(rate, self.expanded_observables) for rate in rates}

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
        return not any(Time() in nodes(law) for law in self.laws.values())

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
        return self.autonomous and not varies and all(x.mass_action for x in self.reactions)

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
        content += (self.observables, sorted(self.derived.items()))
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
