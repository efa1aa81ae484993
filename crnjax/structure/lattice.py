"""Exact linear algebra over the integers."""

import math
from typing import Any

import flint
import numpy as np
from jaxtyping import Float, Int

from ..errors import InputError


def integer_matrix(name: str, given: Any) -> Int[np.ndarray, "rows columns"]:
    try:
        matrix = np.asarray(given)
        with np.errstate(invalid="ignore"):
            whole = matrix.astype(int)
        if matrix.ndim == 2 and np.array_equal(whole, matrix):
            return whole
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{name} must be rows of whole numbers, all as long, got {given!r:.60}")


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


def kernel_basis(matrix: Any) -> Int[np.ndarray, "nullity columns"]:
    """Short vectors that generate every integer solution of `matrix @ b = 0`.

    A rational null space scaled to integers can miss some, as it does for (2, 1, 1). The
    unimodular transform to Hermite form cannot.
    """
    hermite, transform = _exact(integer_matrix("matrix", matrix).T).hnf(transform=True)
    basis = _array(transform)[~_array(hermite).astype(bool).any(axis=1)]
    if len(basis) == 0:
        return basis.astype(int)
    basis = _array(_exact(basis).lll()).astype(int)
    leading = basis[np.arange(len(basis)), (basis != 0).argmax(axis=1)]
    return basis * np.sign(leading)[:, None]


def rank(matrix: Int[np.ndarray, "rows columns"]) -> int:
    return int(_exact(matrix).rank())


def lattice_index(vectors: Any) -> int:
    """The index of the lattice of `vectors` among the integer points of their span.

    The lattice is saturated if and only if this is 1.
    """
    smith = _array(_exact(integer_matrix("vectors", vectors)).snf())
    return math.prod(entry for entry in smith.diagonal() if entry)
