import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from crnjax.solvers.linear import Dense, Factored
from crnjax.solvers.sparse_lu import Sparse


def check(algebra, entries, matrices, shift):
    """`matrices` are the Jacobians whose `entries` the algebra is given, lanes first."""
    b = np.random.default_rng(0).normal(size=matrices.shape[1::-1])

    @jax.jit
    def everything(entries):
        matrix = Factored(algebra, algebra.factor(entries, shift), entries, shift)
        x = matrix.solve(b)
        return (
            x,
            matrix.pull_back(x, b)[0],
            algebra.multiply(entries, b),
            algebra.square_trace(entries),
        )

    x, transposed, product, trace = everything(entries)
    inverses = np.linalg.inv(shift * np.eye(algebra.rank) - matrices)
    assert_allclose(x, np.einsum("lij,jl->il", inverses, b), rtol=1e-6)
    assert_allclose(transposed, np.einsum("lji,jl->il", inverses, b), rtol=1e-6)
    assert_allclose(product, np.einsum("lij,jl->il", matrices, b), rtol=1e-9)
    assert_allclose(trace, np.einsum("lij,lji->l", matrices, matrices), rtol=1e-9)


@pytest.mark.parametrize("size", [1, 4, 30])
def test_dense_solves_and_their_transposes(size):
    random = np.random.default_rng(size)
    matrices = random.normal(size=(3, size, size)) + size * np.eye(size)
    matrices *= 10.0 ** random.uniform(-8, 8, size=(3, size, 1))
    check(Dense(size), matrices.T, matrices, 0.0)


@pytest.mark.parametrize(
    ("size", "density", "block"), [(5, 0.05, False), (40, 0.1, False), (200, 0.03, True)]
)
def test_sparse_solves_and_their_transposes(size, density, block):
    random = np.random.default_rng(size)
    rows, columns = np.nonzero(random.random((size, size)) < density)
    entries, matrices = random.normal(size=(len(rows), 2)), np.zeros((2, size, size))
    matrices[:, rows, columns] = entries.T
    algebra = Sparse(size, rows, columns)
    assert (0 < algebra._block.rank < size) == block
    check(algebra, entries, matrices, 7.0)


def test_an_arrow_is_eliminated_without_fill():
    """In the given order, the first pivot would fill the whole matrix."""
    others = np.arange(1, 3000)
    algebra = Sparse(3000, np.r_[0 * others, others], np.r_[others, 0 * others])
    assert algebra._block.rank == 0 and algebra._zero == 3000 + 2 * 2999
