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


def is_consistent(network: Network) -> bool:
    """Whether all reactions can go on at once without changing the state.

    If not, the network comes to rest only when some of them have run out of reactants.
    """
    from scipy.optimize import linprog

    matrix = stoichiometric_matrix(network)
    species, reactions = matrix.shape
    return reactions == 0 or bool(
        linprog(np.zeros(reactions), A_eq=matrix, b_eq=np.zeros(species), bounds=(1, None)).success
    )
