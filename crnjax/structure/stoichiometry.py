"""The directions in which a network can move, and what it therefore conserves."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from ..network import Network
from .lattice import row_reduce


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
    link: Float[np.ndarray, "species rank"]


def stoichiometric_subspace(network: Network) -> StoichiometricSubspace:
    matrix = stoichiometric_matrix(network)
    # A dependent species is found by subtraction, which suits end products better than the
    # scarce intermediates that take part in many reactions.
    order = np.argsort(-np.diff(matrix.indptr), kind="stable")
    # The Gram matrix has the same row space, and is small however many reactions there are.
    pivots, rows = row_reduce((matrix[order] @ matrix[order].T).toarray())
    return StoichiometricSubspace(order[pivots], rows.T[np.argsort(order)])


class Channels(NamedTuple):
    """The stoichiometric matrix as `changes @ net`. Opposite reactions share a channel.

    Their fluxes then cancel before they are summed with others, so that the rounding error of
    a fast equilibrium points along its own direction, where it dies out.
    """

    changes: sparse.csr_array  # species by channels
    net: sparse.csr_array  # channels by reactions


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


def graded_coordinates(
    network: Network, subspace: StoichiometricSubspace
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The channels' changes as `basis @ coordinates`, for well-conditioned linear systems.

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
    in_species = changes[subspace.independent]
    if len(fast) == 0:
        return sparse.csr_array(subspace.link), in_species
    fast = fast[np.argsort(-(gained + lost)[fast], kind="stable")]
    identity = np.eye(len(subspace.independent), dtype=int)
    pivots, rows = row_reduce(np.c_[in_species[:, fast].toarray(), identity, in_species.toarray()])
    basis = np.c_[changes[:, fast].toarray(), subspace.link][:, pivots]
    return sparse.csr_array(basis), sparse.csr_array(rows[:, len(fast) + len(identity) :])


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
