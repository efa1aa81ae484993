"""What a network conserves, and whether its reactions can reach all that this allows."""

import math
from typing import Any

import flint
import numpy as np

from ..errors import ComputationError
from .complexes import network_of
from .echelon import echelon, null_space, rows_of
from .lattice import lattice_index
from .moves import markov_basis
from .stoichiometry import channels

MAX_LATTICE_SPECIES, MAX_MARKOV_SPECIES = 100, 24


def conservation_laws(network: Any) -> list[dict[str, int]]:
    """A basis of the weighted sums of species that no reaction changes, in lowest integers.

    Example:
        >>> crn.structure.conservation_laws(crn.parse("E + S <=> C; C -> E + 2P"))
        [{'E': 1, 'C': 1}, {'S': 2, 'C': 2, 'P': 1}]
    """
    network, laws = network_of(network), []
    basis = null_space(rows_of(channels(network).changes.T), len(network.species))
    for pivot, rest in sorted(echelon(basis, lambda species: species).items()):
        weights = {i: flint.fmpq(x) for i, x in sorted((rest | {pivot: 1}).items())}
        multiple = math.lcm(*(int(x.q) for x in weights.values()))
        laws.append({network.species[i]: int((x * multiple).p) for i, x in weights.items()})
    return [law for law in laws if not network.constant.issuperset(law)]


def is_saturated(network: Any) -> bool:
    """Whether the reactions, run either way, make every integer change that conserves the laws."""
    network = _at_most(MAX_LATTICE_SPECIES, network, "saturation is tested")
    return lattice_index(channels(network).changes.T.toarray()) == 1


def markov_moves(network: Any) -> list[dict[str, int]]:
    """A Markov basis: changes that connect all counts of molecules with the same totals.

    Unless the network has these among its reactions, some such states may be out of reach.
    """
    network = _at_most(MAX_MARKOV_SPECIES, network, "a Markov basis is found")
    species = [name for name in network.species if name not in network.constant]
    laws = [[law.get(name, 0) for name in species] for law in conservation_laws(network)]
    matrix = np.array(laws, int).reshape(len(laws), len(species))
    free = ~matrix.any(axis=0)  # such a species comes and goes by itself
    moves = [{species[i]: 1} for i in np.flatnonzero(free)]
    bound = np.array(species)[~free].tolist()
    for move in markov_basis(matrix[:, ~free]).tolist() if bound else ():
        moves.append({name: count for name, count in zip(bound, move, strict=True) if count})
    return moves


def _at_most(limit: int, network: Any, task: str) -> Any:
    network = network_of(network)
    if len(network.species) > limit:
        raise ComputationError(f"{task} for up to {limit} species, not {len(network.species):,}")
    return network
