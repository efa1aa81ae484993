"""Moves: integer changes of the outcomes that leave every observation as it is."""

import itertools
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool, Int

from ..errors import InputError
from .lattice import integer_matrix, kernel_basis, lattice_index, rank

Sensitivity = Int[np.ndarray, "observations outcomes"]
Moves = Int[np.ndarray, "moves outcomes"]
Cells = Bool[np.ndarray, " outcomes"]

_MAX_FULLY_CONNECTED = 8
_MAX_SWAPS = 500


def outcome_groups(sensitivity: Sensitivity) -> Int[np.ndarray, " outcomes"] | None:
    """The group of each outcome, if the observations amount to one count for each group."""
    columns, first, group = np.unique(sensitivity.T, axis=0, return_index=True, return_inverse=True)
    selects = np.all(np.count_nonzero(columns, axis=0) <= 1) and columns.any(axis=1).all()
    if not selects and rank(columns) < len(columns):
        return None
    return np.argsort(np.argsort(first))[group.ravel()]


def sufficient_moves(sensitivity: Sensitivity, occupied: Cells | None = None) -> Moves:
    """Moves that take a network to the projection, without needing a Markov basis.

    Grouped counts get moves within each group, which work from any start. Other observations
    get moves that generate the whole lattice, which work from any positive start.

    Args:
        occupied: the outcomes that are positive at a start. Moves are added if they are
            needed to reach every outcome that can be positive, and to move freely among those.
    """
    sensitivity = integer_matrix("sensitivity", sensitivity)
    occupied = None if occupied is None else np.asarray(occupied, bool)
    cells = sensitivity.shape[1]
    if (group := outcome_groups(sensitivity)) is not None:
        members = (np.flatnonzero(group == g) for g in range(group.max() + 1))
        return _moves((([j], [i]) for each in members for i, j in links(each)), cells)
    moves = _generating(_swaps(sensitivity), kernel_basis(sensitivity))
    if occupied is None or occupied.all():
        return moves
    while (move := _escape(sensitivity, occupied := reachable(moves, occupied))) is not None:
        moves = np.vstack([moves, move])
    on_face = kernel_basis(sensitivity[:, occupied])
    basis = np.zeros((len(on_face), cells), dtype=int)
    basis[:, occupied] = on_face
    usable = ~moves[:, ~occupied].any(axis=1)
    return np.vstack([moves, _generating(moves[usable], basis)[usable.sum() :]])


def reachable(moves: Moves, occupied: Cells) -> Cells:
    """The outcomes that become positive as soon as the reactions of the moves run."""
    both_ways = np.vstack([moves, -moves])
    while True:
        running = ~(both_ways[:, ~occupied] > 0).any(axis=1)
        reached = occupied | (both_ways[running] < 0).any(axis=0)
        if np.array_equal(reached, occupied):
            return occupied
        occupied = reached


def markov_basis(sensitivity: Sensitivity) -> Moves:
    """Moves that connect all x >= 0 with the same observations, so that no start is stuck.

    It needs the extra `markov`, and its size and cost can grow exponentially.
    """
    sensitivity = integer_matrix("sensitivity", sensitivity)
    if outcome_groups(sensitivity) is not None or len(kernel_basis(sensitivity)) <= 1:
        return sufficient_moves(sensitivity)
    try:
        import Py4ti2int64  # pyright: ignore[reportMissingImports]
    except ImportError:
        raise InputError('a Markov basis needs the extra: pip install ".[markov]"') from None
    return np.array(Py4ti2int64.markov("mat", sensitivity.tolist()), dtype=int)


def links(members: np.ndarray) -> Iterable[tuple[int, int]]:
    """Pairs in a group. With one hub alone, the rest would be cut off if the hub emptied."""
    if len(members) <= _MAX_FULLY_CONNECTED:
        return itertools.combinations(members, 2)
    return [*((members[0], other) for other in members[1:]), *itertools.pairwise(members[1:])]


def _moves(exchanges: Iterable[tuple[Iterable[int], Iterable[int]]], cells: int) -> Moves:
    rows = [
        np.bincount(list(left), minlength=cells) - np.bincount(list(right), minlength=cells)
        for left, right in exchanges
    ]
    return np.array(rows, dtype=int).reshape(len(rows), cells)


def _swaps(sensitivity: Sensitivity) -> Moves:
    """Exchanges of one outcome for one, or two for two, unless they are too many.

    For the margins of a two-way table, and many other designs, they are a Markov basis.
    """
    cells = sensitivity.shape[1]
    if cells > _MAX_SWAPS:
        return _moves([], cells)
    alike, exchanges = defaultdict(list), []
    for cell, column in enumerate(sensitivity.T):
        alike[column.tobytes()].append(cell)
    exchanges += [([j], [i]) for same in alike.values() for i, j in links(np.array(same))]
    pairs = defaultdict(list)
    for i, j in itertools.combinations_with_replacement([same[0] for same in alike.values()], 2):
        pairs[(sensitivity[:, i] + sensitivity[:, j]).tobytes()].append((i, j))
    exchanges += [(same[0], other) for same in pairs.values() for other in same[1:]]
    return _moves(exchanges if len(exchanges) <= _MAX_SWAPS else [], cells)


def _generating(moves: Moves, basis: Moves) -> Moves:
    """`moves`, and as much of the basis as they need to generate its lattice."""
    size = (rank(moves), -lattice_index(moves))
    for vector in basis:
        if size == (len(basis), -1):
            break
        extended = np.vstack([moves, vector])
        if (larger := (rank(extended), -lattice_index(extended))) > size:
            moves, size = extended, larger
    return moves


def _escape(sensitivity: Sensitivity, occupied: Cells) -> Int[np.ndarray, " outcomes"] | None:
    """The smallest move that consumes only occupied outcomes and makes another, if any."""
    from scipy.optimize import Bounds, LinearConstraint, milp

    if occupied.all():
        return None
    cells = len(occupied)
    new = np.r_[np.zeros(cells), ~occupied]
    program = milp(
        np.ones(2 * cells),
        constraints=[
            LinearConstraint(np.hstack([sensitivity, -sensitivity]), 0, 0),
            LinearConstraint(new, 1),
        ],
        integrality=np.ones(2 * cells),
        bounds=Bounds(0, np.r_[np.where(occupied, np.inf, 0), np.full(cells, np.inf)]),  # pyright: ignore[reportArgumentType]
        options={"time_limit": 10},
    )
    if program.x is None:
        return None
    consumed, made = np.round(program.x).astype(int).reshape(2, cells)
    return consumed - made
