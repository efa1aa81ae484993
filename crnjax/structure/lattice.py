"""Exact linear algebra over the integers."""

import math
from typing import Any

import flint
import numpy as np
from jaxtyping import Float, Int


def _exact(matrix: Int[np.ndarray, "rows columns"]) -> Any:
    rows, columns = matrix.shape
    return flint.fmpz_mat(rows, columns, matrix.ravel().tolist())


def _array(matrix: flint.fmpz_mat) -> np.ndarray:
    entries = np.array([int(entry) for entry in matrix.entries()], dtype=object)
    return entries.reshape(matrix.nrows(), matrix.ncols())


def row_reduce(
    matrix: Int[np.ndarray, "rows columns"],
) -> tuple[Int[np.ndarray, " rank"], Float[np.ndarray, "rank columns"]]:
    """The pivot columns and the nonzero rows of the reduced echelon form, rounded only once."""
    echelon, denominator, rank = _exact(matrix).rref()
    rows = (_array(echelon)[:rank] / int(denominator)).astype(float)
    return np.array([np.flatnonzero(row)[0] for row in rows], dtype=int), rows


def kernel_basis(matrix: Int[np.ndarray, "rows columns"]) -> Int[np.ndarray, "nullity columns"]:
    """Short vectors that generate every integer solution of `matrix @ b = 0`.

    A rational null space scaled to integers can miss some, as it does for (2, 1, 1). The
    unimodular transform to Hermite form cannot.
    """
    hermite, transform = _exact(matrix.T).hnf(transform=True)
    basis = _array(transform)[~_array(hermite).astype(bool).any(axis=1)]
    if len(basis) == 0:
        return basis.astype(int)
    basis = _array(_exact(basis).lll()).astype(int)
    leading = basis[np.arange(len(basis)), (basis != 0).argmax(axis=1)]
    return basis * np.sign(leading)[:, None]


def rank(matrix: Int[np.ndarray, "rows columns"]) -> int:
    return int(_exact(matrix).rank())


def lattice_index(vectors: Int[np.ndarray, "vectors columns"]) -> int:
    """The index of the lattice of `vectors` among the integer points of their span.

    The lattice is saturated if and only if this is 1.
    """
    smith = _array(_exact(vectors).snf())
    return math.prod(entry for entry in smith.diagonal() if entry)
