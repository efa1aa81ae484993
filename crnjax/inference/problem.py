"""The fixed part of an inference problem: its integer matrices and its names."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..errors import InputError
from ..model.arrays import Sign, checked, is_traced, require
from ..structure.lattice import kernel_basis
from .observation import AbstractObservation, Complete, partial_observation

MAX_OUTCOMES = 4096
MAX_ENTRY = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """Everything about a scheme that shapes its network. Equal problems share compiled code.

    Attributes:
        design: the paper's A. It has no rows in an E-projection.
        sensitivity: the paper's S. It is None in an M-projection, which sees every outcome.
        moves: the paper's B, a move in each row.
    """

    design: Int[np.ndarray, "parameters outcomes"]
    sensitivity: Int[np.ndarray, "observations outcomes"] | None
    moves: Int[np.ndarray, "moves outcomes"]
    parameters: tuple[str, ...]
    outcomes: tuple[str, ...]

    @cached_property
    def observation(self) -> AbstractObservation:
        return Complete() if self.sensitivity is None else partial_observation(self.sensitivity)

    @cached_property
    def conserved(self) -> Int[np.ndarray, "laws parameters"]:
        """The combinations of parameters that the M network cannot change."""
        return kernel_basis(self.design @ self.design.T)

    def fitted(self, base: Array, theta: Float[Array, " parameters"]) -> Float[Array, " outcomes"]:
        """The model `y_j = c_j prod_i theta_i^A_ij`."""
        factors = jnp.ones(self.design.shape, base.dtype)
        for power in np.unique(self.design[self.design > 0]).tolist():
            factors = jnp.where(self.design == power, theta[:, None] ** power, factors)
        return base * factors.prod(axis=0)

    def typical_theta(self, base: Array, total: Array) -> Float[Array, " parameters"]:
        """Parameters for which the model's counts add up to about `total`."""
        even = np.linalg.lstsq(self.design.T, np.ones(len(self.outcomes)))[0]
        return (total / base.sum()) ** jnp.asarray(even, base.dtype)

    @cached_property
    def _digest(self) -> bytes:
        digest = hashlib.sha256(repr((self.parameters, self.outcomes)).encode())
        for matrix in (self.design, self.sensitivity, self.moves):
            digest.update(b"none" if matrix is None else b"%d" % len(matrix) + matrix.tobytes())
        return digest.digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Problem) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return f"Problem({len(self.parameters)} parameters, {len(self.outcomes)} outcomes)"


def integer_matrix(name: str, value: Any, columns: int | None, sign: Sign = "any") -> np.ndarray:
    """A checked matrix with a column for each outcome."""
    if is_traced(value):
        raise InputError(f"{name} shapes the network, so it cannot be traced by jit, vmap or grad")
    matrix = checked(name, value, (None, columns), sign=sign)
    if not 0 < matrix.shape[1] <= MAX_OUTCOMES or len(matrix) > 8 * MAX_OUTCOMES:
        raise InputError(
            f"{name} must have 1 to {MAX_OUTCOMES} columns, one for each outcome, and at most "
            f"{8 * MAX_OUTCOMES} rows; its shape is {matrix.shape}"
        )
    require(name, matrix, matrix == np.round(matrix), "whole numbers")
    require(name, matrix, np.abs(matrix) <= MAX_ENTRY, f"at most {MAX_ENTRY} in size")
    matrix = matrix.astype(np.int64)
    matrix.setflags(write=False)
    return matrix


def checked_moves(value: Any, sensitivity: np.ndarray) -> np.ndarray:
    cells = sensitivity.shape[1]
    is_empty = hasattr(value, "__len__") and len(value) == 0
    moves = integer_matrix("moves", np.zeros((0, cells)) if is_empty else value, cells)
    for move, row in np.argwhere(moves.astype(float) @ sensitivity.T):
        raise InputError(f"moves[{move}] changes observation {row}: sensitivity @ move must be 0")
    return moves[moves.any(axis=1)]


def checked_names(
    kind: str, names: Sequence[str] | None, prefix: str, count: int
) -> tuple[str, ...]:
    if names is None:
        return tuple(f"{prefix}{index + 1}" for index in range(count))
    if not isinstance(names, list | tuple) or not all(isinstance(x, str) and x for x in names):
        raise InputError(f"{kind} must be a list of names, got {names!r:.60}")
    if len(names) != count:
        raise InputError(f"{kind} must have {count} names, got {len(names)}")
    for name, times in Counter(names).items():
        if times > 1:
            raise InputError(f"{kind} has the name {name!r} twice")
    return tuple(map(str, names))
