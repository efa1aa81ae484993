"""Exact theory of networks and lattices, free of JAX."""

from .complexes import ComplexGraph
from .conservation import conservation_laws, is_saturated, markov_moves
from .feasibility import feasible_support
from .lattice import kernel_basis, lattice_index
from .moves import markov_basis, sufficient_moves
from .siphons import critical_siphons, is_critical, minimal_siphons
from .stoichiometry import stoichiometric_matrix

__all__ = [
    "ComplexGraph",
    "conservation_laws",
    "critical_siphons",
    "feasible_support",
    "is_critical",
    "is_saturated",
    "kernel_basis",
    "lattice_index",
    "markov_basis",
    "markov_moves",
    "minimal_siphons",
    "stoichiometric_matrix",
    "sufficient_moves",
]
