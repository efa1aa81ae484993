"""Siphons: sets of species that, once all are absent, stay absent."""

from collections.abc import Iterable
from typing import Any

import flint

from ..errors import ComputationError, UnknownNameError
from .complexes import network_of
from .echelon import Row, echelon, null_space, rows_of
from .stoichiometry import channels

MAX_SEARCH = 5_000_000


def minimal_siphons(network: Any, limit: int = MAX_SEARCH) -> list[tuple[str, ...]]:
    """The least sets in which every reaction that makes a member also needs one.

    A reaction needs the reactants that are written, whatever its rate law. Their number can
    grow exponentially, so the search gives up after `limit` looks at a reaction or a siphon.

    Example:
        >>> crn.structure.minimal_siphons(crn.parse("E + S <=> C; C -> E + P"))
        [('E', 'C'), ('S', 'C')]
    """
    network = network_of(network)
    index = network.species_index
    # Sets of species are the bits of an integer.
    needs: list[set[int]] = [set() for _ in network.species]
    for reaction, changes in zip(network.reactions, network.changes, strict=True):
        reactants = sum(1 << index[x] for x, _ in reaction.reactants if x not in network.constant)
        for species in (species for species, change in changes if change > 0):
            needs[species].add(reactants)

    varying = sum(1 << i for name, i in index.items() if name not in network.constant)
    found: list[int] = []
    # Each entry: the members, the species ruled out, and needs of which one must be a member.
    stack, work = [(0, 0, [varying])], 0
    while stack:
        members, excluded, unmet = stack.pop()
        work += len(unmet) + len(found)
        if work > limit:
            raise ComputationError(f"the search for siphons gave up after {limit:,} steps")
        if any(siphon & members == siphon for siphon in found):
            continue
        if not (unmet := [need for need in unmet if not need & members]):
            found = [siphon for siphon in found if siphon & members != members] + [members]
            continue
        for species in _bits(min((need & ~excluded for need in unmet), key=int.bit_count)):
            stack.append((members | 1 << species, excluded, [*unmet, *needs[species]]))
            excluded |= 1 << species
    return [tuple(network.species[i] for i in x) for x in sorted(map(_bits, found))]


def is_critical(network: Any, siphon: Iterable[str]) -> bool:
    """Whether no conserved total with positive weights lies within the siphon.

    Only a critical siphon can empty from a positive start.
    """
    network = network_of(network)
    for name in (siphon := list(siphon)):
        if name not in network.species_index:
            raise UnknownNameError(name, network.species, "species")
    changes = channels(network).changes[[network.species_index[name] for name in siphon]]
    rows = rows_of(changes.T)
    laws = null_space(rows, len(siphon))
    if len(laws) < 2 or any(min(law.values()) > 0 for law in laws):
        return not any(min(law.values()) > 0 for law in laws)
    reduced = echelon(rows)
    return not _has_positive_solution([row | {p: 1} for p, row in reduced.items()], len(siphon))


def critical_siphons(network: Any, limit: int = MAX_SEARCH) -> list[tuple[str, ...]]:
    """The minimal siphons that are critical. If there is none, no siphon is."""
    return [each for each in minimal_siphons(network, limit) if is_critical(network, each)]


def _bits(members: int) -> list[int]:
    return [i for i, bit in enumerate(bin(members)[:1:-1]) if bit == "1"]


def _has_positive_solution(rows: list[Row], size: int) -> bool:
    """Whether `rows @ w = 0` for some w >= 0 that sums to 1: the simplex method, in rationals."""
    table: list[Any] = [[flint.fmpq(row.get(j, 0)) for j in range(size + 1)] for row in rows]
    table.append([flint.fmpq(1)] * (size + 1))
    basis = [size + i for i in range(len(table))]
    shortfall: Any = [sum(column) for column in zip(*table, strict=True)]
    # Bland's rule, the first column and the first row among equals, cannot cycle.
    while (j := next((j for j in range(size) if shortfall[j] > 0), None)) is not None:
        _, _, i = min((x[-1] / x[j], basis[i], i) for i, x in enumerate(table) if x[j] > 0)
        pivot, basis[i] = [x / table[i][j] for x in table[i]], j
        *table, shortfall = (
            [x - row[j] * p for x, p in zip(row, pivot, strict=True)] if row[j] else row
            for row in (*table, shortfall)
        )
        table[i] = pivot
    return shortfall[-1] == 0
