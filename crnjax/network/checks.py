"""What must hold of the names and formulas in a network."""

import re
from collections import Counter
from typing import TYPE_CHECKING

from ..errors import InputError, UnknownNameError
from .expression import Expression, names

if TYPE_CHECKING:
    from .network import Network

NAME_PATTERN = r"[^\W\d]\w*"
# Rule-based models name a species by its structure, as in L(r!1).R(l!1,Y~P).
SPECIES_PATTERN = NAME_PATTERN + r"(?:[(@][\w(),.~!@:]*)?"


def check_names(network: "Network") -> None:
    if not (network.names or network.reactions):
        raise InputError("a network needs at least one species")
    for name, count in Counter((*network.names, *network.named_reactions)).items():
        pattern = SPECIES_PATTERN if name in network.species_index else NAME_PATTERN
        if not (isinstance(name, str) and re.fullmatch(pattern, name)):
            raise InputError(
                f"{name!r} is not a name: use letters, digits and _, and no digit first"
            )
        if count > 1:
            raise InputError(f"the name {name!r} is used twice")
    reacting = dict.fromkeys(name for reaction in network.reactions for name in reaction.species)
    for name in (*network.constant, *reacting, *network.rate_rules):
        if name not in network.species_index:
            raise UnknownNameError(name, network.species, "species")
    for name in network.rate_rules:
        if name in reacting or name in network.constant:
            raise InputError(f"{name} has a rate rule, so it cannot react or be constant")
    for name in sorted(network.assigned - {*network.species, *network.parameters}):
        raise UnknownNameError(name, network.species + network.parameters, "species or parameter")
    for name in sorted({*network.compartments, *network.compartments.values()} - {*network.names}):
        raise UnknownNameError(name, network.names)


def check_formulas(network: "Network") -> None:
    def require_known(formula: Expression, known: set[str], kind: str = "name") -> None:
        for name in names(formula):
            if name not in known:
                raise UnknownNameError(name, sorted(known), kind)

    known = {*network.parameters, *network.species} - set(network.derived)
    for name, formula in network.derived.items():
        require_known(formula, known, "or later name")
        if name not in network.parameter_index and name not in network.species_index:
            raise UnknownNameError(name, network.species + network.parameters)
        known.add(name)
    for name, formula in network.observables.items():
        require_known(formula, known)
        known.add(name)
    for formula in network.formulas:
        require_known(formula, known)
    for rate in {each.rate: 0 for each in network.reactions if each.mass_action}:
        for name in names(rate):
            if name in network.species_index:
                raise InputError(f"a mass-action constant cannot contain the species {name}")
