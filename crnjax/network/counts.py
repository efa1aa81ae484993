"""A network in molecule counts, whose fluxes are the propensities of its reactions."""

from collections.abc import Collection
from functools import lru_cache

from ..errors import InputError
from .expression import Expression, Number, Operation, Symbol, substitute
from .network import Network
from .reaction import Reaction

MAX_ORDER = 100


@lru_cache(maxsize=64)
def in_counts(network: Network, whole: frozenset[str], clipped: bool = False) -> Network:
    """The same species, as counts; constant ones stay concentrations.

    It has two more parameters: the volume, and its inverse.

    Args:
        whole: the species that come in whole molecules. Two of them react at k A (A - 1) / V,
            and a reaction that would use more than there are does not happen.
        clipped: whether such counts may be fractions all the same, or below zero.
    """
    volume, inverse = Symbol(network.unused("volume")), Symbol(network.unused("inverse"))

    def count(name: str, less: int = 0) -> Expression:
        left = Operation("+", (Symbol(name), Number(-float(less)))) if less else Symbol(name)
        return Operation("max", (left, Number(0.0))) if clipped else left

    def concentration(symbol: Symbol) -> Expression:
        counted = symbol.name in network.species_index and symbol.name not in network.constant
        return Operation("*", (count(symbol.name), inverse)) if counted else symbol

    laws = {rate: substitute(law, concentration) for rate, law in network.laws.items()}

    def propensity(reaction: Reaction, changes: Collection[tuple[int, int]]) -> Expression:
        if not reaction.mass_action:
            law = Operation("*", (volume, laws[reaction.rate]))
            for name, change in ((network.species[i], change) for i, change in changes):
                if change < 0 and name in whole:
                    bound = (">", Number(0.0)) if clipped else (">=", Number(-float(change)))
                    enough = Operation(bound[0], (Symbol(name), bound[1]))
                    law = Operation("if", (enough, law, Number(0.0)))
            return law
        if sum(n for _, n in reaction.reactants) > MAX_ORDER:
            raise InputError(f"a stochastic reaction can have up to {MAX_ORDER} reactant molecules")
        molecules = [(name, j) for name, n in reaction.reactants for j in range(n)]
        order = sum(name not in network.constant for name, _ in molecules)
        scale = [volume] if order == 0 else [inverse] * (order - 1)
        factors = [count(x, j if x in whole else 0) for x, j in molecules]
        return Operation("*", (laws[reaction.rate], *scale, *factors))

    reactions = (
        Reaction(dict(x.reactants), dict(x.products), propensity(x, changes), mass_action=False)
        for x, changes in zip(network.reactions, network.changes, strict=True)
    )
    parameters = (*network.parameters, volume.name, inverse.name)
    return Network(reactions, network.species, parameters, network.constant)
