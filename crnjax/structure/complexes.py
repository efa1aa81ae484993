"""The graph of complexes: linkage classes, deficiency, and detailed and complex balance.

Constant species count as part of the rate constants, and so are left out of the complexes.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import flint
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ..errors import ComputationError, InputError
from ..network import Network
from ..network.reaction import Complex
from .echelon import Row, null_space, rows_of
from .stoichiometry import stoichiometric_subspace

MAX_BALANCED_CLASS = 300


class ComplexGraph:
    """The distinct sides of a network's reactions, and the reactions as edges between them.

    Attributes:
        complexes: each as (species, count) pairs, in the order of the network's species.
        edges: for each reaction, the indices of its reactant and product complexes.
    """

    def __init__(self, network: Any):
        self.network = network = network_of(network)
        index: dict[Complex, int] = {}

        def number(side: Complex) -> int:
            varying = (pair for pair in side if pair[0] not in network.constant)
            key = tuple(sorted(varying, key=lambda pair: network.species_index[pair[0]]))
            return index.setdefault(key, len(index))

        self.edges = [(number(x.reactants), number(x.products)) for x in network.reactions]
        self.complexes = tuple(index)

    @cached_property
    def linkage_classes(self) -> list[list[int]]:
        """The connected sets of complexes, as indices."""
        return _components(len(self.complexes), self.edges, "weak")

    @property
    def deficiency(self) -> int:
        rank = len(stoichiometric_subspace(self.network).independent)
        return len(self.complexes) - len(self.linkage_classes) - rank

    @property
    def reversible(self) -> bool:
        return set(self.edges) == {(b, a) for a, b in self.edges}

    @property
    def weakly_reversible(self) -> bool:
        """Whether every reaction is part of a cycle."""
        return _weakly_reversible(len(self.complexes), self.edges)

    def is_detailed_balanced(self, constants: Sequence[float]) -> bool:
        """Whether at some positive state each reaction runs as fast as its reverse.

        Args:
            constants: the mass-action constant of each reaction, times its constant reactants.
        """
        rates = self._rates(constants)
        if any((b, a) not in rates for a, b in rates):
            return False
        return self._attainable({(a, b): k / rates[b, a] for (a, b), k in rates.items() if a < b})

    def is_complex_balanced(self, constants: Sequence[float]) -> bool:
        """Whether at some positive state each complex is made as fast as it is used.

        Each conservation class then has one positive steady state, which is locally stable.
        """
        rates = self._rates(constants)
        if not _weakly_reversible(len(self.complexes), rates):
            return False
        if self.is_detailed_balanced(constants):
            return True
        if self.deficiency == 0:
            return True
        classes = _components(len(self.complexes), rates, "weak")
        if max(map(len, classes)) > MAX_BALANCED_CLASS:
            raise ComputationError(
                f"complex balance is tested on classes of up to {MAX_BALANCED_CLASS} complexes"
            )
        laplacian: list[Row] = [Counter() for _ in self.complexes]
        for (a, b), rate in rates.items():
            laplacian[a][a] -= rate
            laplacian[b][a] += rate
        ratios = {}
        for weights in null_space(laplacian, len(self.complexes)):  # one for each class
            first, *others = weights
            ratios |= {(first, b): flint.fmpq(weights[b]) / weights[first] for b in others}
        return self._attainable(ratios)

    def _rates(self, constants: Sequence[float]) -> dict[tuple[int, int], Any]:
        if len(constants) != len(self.edges) or not all(0 <= k < math.inf for k in constants):
            raise InputError(f"expected {len(self.edges)} rate constants, finite and not negative")
        rates: Any = Counter()
        for (a, b), constant in zip(self.edges, constants, strict=True):
            if constant and a != b:
                rates[a, b] += flint.fmpq(*float(constant).as_integer_ratio())
        return dict(rates)

    def _attainable(self, ratios: dict[tuple[int, int], Any]) -> bool:
        """Whether some positive x has `x^b / x^a = ratio`, for all pairs of complexes at once.

        The cycles are exact. The constants are rounded numbers, so nine digits must agree.
        """
        entries = [
            (sign * count, self.network.species_index[name], column)
            for column, pair in enumerate(ratios)
            for sign, side in zip((-1, 1), pair, strict=True)
            for name, count in self.complexes[side]
        ]
        counts, rows, columns = np.array(entries, int).reshape(-1, 3).T
        changes = sparse.csr_array(
            (counts, (rows, columns)), (len(self.network.species), len(ratios))
        )
        changes.eliminate_zeros()
        logs = [math.log(int(x.p)) - math.log(int(x.q)) for x in ratios.values()]
        return all(
            abs(sum(float(n) * logs[i] for i, n in cycle.items()))
            <= 1e-9 * sum(abs(float(n)) for n in cycle.values())
            for cycle in null_space(rows_of(changes), len(ratios))
        )


def network_of(system: Any) -> Network:
    """A model or a scheme may stand for its network."""
    network = getattr(getattr(system, "model", system), "network", system)
    if not isinstance(network, Network):
        raise InputError(f"expected a network, a model or a scheme, got {system!r:.60}")
    for name in network.flowing:
        raise InputError(
            f"the theory of networks needs whole stoichiometry, but {name} has a rate rule, a "
            "conversion factor or a stoichiometry that is not a fixed whole number"
        )
    for _ in network.events:
        raise InputError("events can break what reactions keep; use model.without_events()")
    return network


def _components(size: int, edges: Iterable[tuple[int, int]], connection: str) -> list[list[int]]:
    sources, targets = np.array(list(edges), int).reshape(-1, 2).T
    graph = sparse.csr_array((np.ones(len(sources)), (sources, targets)), (size, size))
    classes: dict[int, list[int]] = {}
    for node, label in enumerate(connected_components(graph, connection=connection)[1].tolist()):
        classes.setdefault(label, []).append(node)
    return list(classes.values())


def _weakly_reversible(size: int, edges: Iterable[tuple[int, int]]) -> bool:
    return len(_components(size, edges, "weak")) == len(_components(size, edges, "strong"))
