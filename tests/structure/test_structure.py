import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.sparse.csgraph import connected_components

from crnjax import InputError
from crnjax.network import Network, Reaction
from crnjax.structure import (
    feasible_support,
    kernel_basis,
    lattice_index,
    markov_basis,
    sufficient_moves,
)
from crnjax.structure.moves import outcome_groups, reachable
from crnjax.structure.stoichiometry import channels, graded_coordinates, stoichiometric_subspace

MATRICES = arrays(np.int64, st.tuples(st.integers(1, 3), st.just(5)), elements=st.integers(0, 3))


def test_a_kernel_that_a_rational_null_space_gets_wrong():
    assert lattice_index(np.array([[-1, 2, 0], [-1, 0, 2]])) == 2
    assert lattice_index(kernel_basis(np.array([[2, 1, 1]]))) == 1


@given(MATRICES)
def test_the_kernel_basis_generates_every_short_solution(matrix):
    basis = kernel_basis(matrix)
    assert len(basis) == 5 - np.linalg.matrix_rank(matrix) and not np.any(matrix @ basis.T)
    box = np.array(list(itertools.product(range(-2, 3), repeat=5)))
    solutions = box[~(box @ matrix.T).any(axis=1)].T
    weights = np.round(np.linalg.lstsq(basis.T, solutions)[0])
    np.testing.assert_array_equal(basis.T @ weights, solutions)


@given(MATRICES, arrays(np.int64, 5, elements=st.integers(0, 1)))
def test_the_moves_reach_and_span_the_whole_feasible_face(matrix, start):
    matrix = np.vstack([np.ones(5, int), matrix])
    moves = sufficient_moves(matrix, start > 0)
    support = feasible_support(matrix, (matrix @ start).astype(float))
    assert not np.any(matrix @ moves.T)
    np.testing.assert_array_equal(reachable(moves, start > 0), support)
    usable = np.vstack([moves[~moves[:, ~support].any(axis=1)], np.zeros(5)])
    dimension = support.sum() - np.linalg.matrix_rank(matrix * support)
    assert np.linalg.matrix_rank(usable) == dimension


@given(
    arrays(
        np.int64, st.tuples(st.just(2), st.integers(1, 6), st.just(6)), elements=st.integers(0, 3)
    )
)
def test_coordinates_of_the_stoichiometric_subspace(sides):
    left, right = ([dict(zip("ABCDEF", row, strict=True)) for row in side] for side in sides)
    pairs = zip(left + right, right + left, strict=True)
    network = Network([Reaction(a, b, "k") for a, b in pairs], "ABCDEF")
    changes, subspace = channels(network).changes.toarray(), stoichiometric_subspace(network)
    basis, of_channels, of_species = graded_coordinates(network, subspace)
    assert len(subspace.independent) == np.linalg.matrix_rank(changes)
    np.testing.assert_allclose(subspace.link @ changes[subspace.independent], changes, atol=1e-10)
    np.testing.assert_allclose((basis @ of_channels).toarray(), changes, atol=1e-10)
    np.testing.assert_allclose(of_species @ changes, of_channels.toarray(), atol=1e-10)


def test_groups_are_found_after_row_reduction():
    assert outcome_groups(np.array([[1, 1, 1], [1, 1, 0]])).tolist() == [0, 0, 1]
    assert outcome_groups(np.array([[1, -1, 0], [1, 1, 1]])) is None
    assert outcome_groups(np.array([[1, 1, 0]])) is None


def test_a_markov_basis_connects_every_table():
    pytest.importorskip("Py4ti2int64")
    matrix = np.array([[1, 1, 1, 1], [0, 1, 3, 4]])
    moves = {tuple(move) for move in markov_basis(matrix)}
    tables = np.array(list(itertools.product(range(5), repeat=4)))
    tables = tables[tables.sum(axis=1) <= 4]
    adjacent = [[tuple(a - b) in moves for b in tables] for a in tables]
    fibres = len(np.unique(tables @ matrix.T, axis=0))
    assert connected_components(np.array(adjacent), directed=False)[0] == fibres


def test_integer_matrices_may_be_lists():
    assert kernel_basis([[1, 2]]).tolist() == [[2, -1]]
    assert lattice_index([[2.0, 4.0]]) == 2
    assert abs(sufficient_moves([[1, 1]], [1, 0])).tolist() == [[1, 1]]
    assert feasible_support([[1, 1], [1, 0]], [3, 3]).tolist() == [True, False]
    for bad in ([[1, 0.5]], [1, 2], [[1], [1, 2]], [["1"]], [[np.nan]], [[10**30]], None):
        with pytest.raises(InputError, match="rows of whole numbers"):
            kernel_basis(bad)
