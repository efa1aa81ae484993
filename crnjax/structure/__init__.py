"""Exact theory of networks and lattices, free of JAX."""

from .feasibility import feasible_support
from .lattice import kernel_basis, lattice_index
from .moves import markov_basis, sufficient_moves
from .stoichiometry import stoichiometric_matrix

__all__ = [
    "feasible_support",
    "kernel_basis",
    "lattice_index",
    "markov_basis",
    "stoichiometric_matrix",
    "sufficient_moves",
]
