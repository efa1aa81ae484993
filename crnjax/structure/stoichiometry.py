"""The directions in which a network can move, and what it therefore conserves."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int
from scipy import sparse

from ..network import Network
from .echelon import echelon, matrix_of, null_space, rows_of


def stoichiometric_matrix(network: Network) -> sparse.csr_array:
    """The net change of each species (rows) in each reaction (columns)."""
    entries = [
        (change, species, reaction)
        for reaction, changes in enumerate(network.changes)
        for species, change in changes
    ]
    data, rows, columns = np.array(entries, dtype=np.int64).reshape(-1, 3).T
    return sparse.csr_array(
        (data, (rows, columns)), shape=(len(network.species), len(network.reactions))
    )


class StoichiometricSubspace(NamedTuple):
    """Every change of state `dy` that reactions can make is `link @ dy[independent]`."""

    independent: Int[np.ndarray, " rank"]
    link: sparse.csr_array  # species by rank


def stoichiometric_subspace(network: Network) -> StoichiometricSubspace:
    size = len(network.species)
    # A dependent species is found by subtraction, which suits end products better than the
    # scarce intermediates that take part in many reactions.
    order = np.argsort(-np.diff(stoichiometric_matrix(network).indptr), kind="stable")
    place = np.argsort(order).tolist()
    conserved = null_space(rows_of(channels(network).changes.T), size)
    laws = echelon(conserved, lambda species: -place[species])
    independent = np.array([species for species in order if species not in laws], int)
    link = [{j: -x for j, x in laws.get(i, {i: -1}).items()} for i in range(size)]
    return StoichiometricSubspace(independent, matrix_of(link, size)[:, independent])


class Channels(NamedTuple):
    """The stoichiometric matrix as `changes @ net`. Opposite reactions share a channel.

    Their fluxes then cancel before they are summed with others, so that the rounding error of
    a fast equilibrium points along its own direction, where it dies out.
    """

    changes: sparse.csr_array  # species by channels
    net: sparse.csr_array  # channels by reactions


@lru_cache(maxsize=4)
def channels(network: Network) -> Channels:
    channel_of, first_reaction, entries = {}, [], []
    for index, change in enumerate(network.changes):
        if change not in channel_of:
            opposite = tuple((species, -amount) for species, amount in change)
            channel_of[opposite] = (len(first_reaction), -1)
            channel_of[change] = (len(first_reaction), 1)
            first_reaction.append(index)
        entries.append((*channel_of[change], index))
    rows, signs, columns = np.array(entries, dtype=int).reshape(-1, 3).T
    net = sparse.csr_array((signs, (rows, columns)), (len(first_reaction), len(entries)))
    return Channels(stoichiometric_matrix(network)[:, first_reaction], net)


class Coordinates(NamedTuple):
    basis: sparse.csr_array  # species by rank
    of_channels: sparse.csr_array  # rank by channels
    of_species: sparse.csr_array  # rank by species: the inverse of `basis` within the subspace


def graded_coordinates(network: Network, subspace: StoichiometricSubspace) -> Coordinates:
    """Coordinates of the stoichiometric subspace that give well-conditioned linear systems.

    At large counts a reversible reaction of high order can be 1e20 times faster than others on
    the same species, whose rates are then lost in any sum with it. So each such reaction gets
    its own direction as a coordinate, the highest orders first. Species supply the rest.
    """
    changes, net = channels(network)
    orders = np.array([sum(n for _, n in each.reactants) for each in network.reactions])
    gained, lost = (changes * (changes > 0)).sum(axis=0), (-changes * (changes < 0)).sum(axis=0)
    reversible = net.minimum(0).sum(axis=1) < 0
    high_order = (abs(net) @ (orders >= 3)) > 0
    fast = np.flatnonzero(reversible & high_order & (gained * lost >= 2))
    selection = sparse.csr_array(sparse.eye_array(len(network.species)))[subspace.independent]
    in_species = changes[subspace.independent]
    if len(fast) == 0:
        return Coordinates(subspace.link, in_species, selection)
    fast = fast[np.argsort(-(gained + lost)[fast], kind="stable")]
    identity = sparse.eye_array(len(subspace.independent), dtype=int)
    candidates: Any = sparse.hstack([in_species[:, fast], identity, in_species])
    reduced = echelon(rows_of(candidates), lambda column: column)
    pivots = sorted(reduced)
    basis = sparse.csr_array(sparse.hstack([changes[:, fast], subspace.link]))[:, pivots]
    coordinates = matrix_of([reduced[pivot] | {pivot: 1} for pivot in pivots], candidates.shape[1])
    stop = len(fast) + len(pivots)
    return Coordinates(basis, coordinates[:, stop:], coordinates[:, len(fast) : stop] @ selection)


def is_consistent(network: Network) -> bool:
    """Whether all reactions can go on at once without changing the state.

    If not, the network comes to rest only when some of them have run out of reactants.
    """
    from scipy.optimize import linprog

    matrix = stoichiometric_matrix(network)
    species, reactions = len(network.species), len(network.reactions)
    return reactions == 0 or bool(
        linprog(np.zeros(reactions), A_eq=matrix, b_eq=np.zeros(species), bounds=(1, None)).success
    )
