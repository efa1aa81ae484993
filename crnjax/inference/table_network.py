"""The EM network of a log-linear model on a table, and its run to the limit.

Each cell of each term's marginal table has a parameter, so that an optimum on the boundary is
reached by a parameter falling to zero. Each way to complete a record has an outcome. Only
sparse matrices are used, and the limit is judged by the fit, since parameters need have none.
"""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..errors import InputError
from ..model import Model
from ..network import Network, Reaction
from ..simulation import ODE, simulate
from .contingency import MAX_CELLS, Contingency
from .formula import Term
from .reactions import Names

MAX_COUPLINGS = 20_000_000
# The limit attracts, so its digits do not depend on how closely the way there is followed.
_RTOL, _ATOL, _MAX_STEPS = 1e-3, 1e-13, 3000
_STAGE_ENDS = (1e2, 1e4, 1e6, 1e8, 1e10, 1e12, 1e14)
# Imbalances, as shares of the total count: at which a run stops, and with which it has converged.
_EXACT, _CONVERGED = 1e-11, 1e-7

Theta = Float[np.ndarray, " parameters"]


class End(NamedTuple):
    start: Theta
    theta: Theta
    probabilities: Float[np.ndarray, " cells"]
    converged: bool
    imbalance: float
    time: float


class TableNetwork:
    """Outcomes are in counts, and parameters are about 1.

    Attributes:
        parameters: for each cell, the index of its parameter in each term.
    """

    def __init__(self, table: Contingency, terms: Sequence[Term]):
        self.table, self.terms = table, terms
        outcomes = sum(math.prod(np.where(x < 0, table.shape, 1).tolist()) for x in table.records)
        if outcomes > MAX_CELLS or (table.size + outcomes) * len(terms) ** 2 > MAX_COUPLINGS:
            raise InputError(
                f"the network would have {outcomes:,} outcomes, for {table.size:,} cells and "
                f"{len(terms)} terms; the limits are {MAX_CELLS:,} outcomes, and "
                f"{MAX_COUPLINGS:,} for outcomes plus cells times the square of the terms"
            )
        margins = np.array([table.margin(table.axes(term)) for term in terms]).T
        sizes = margins.max(axis=0) + 1
        self.parameters, self.count = margins + np.cumsum(sizes) - sizes, int(sizes.sum())

    @cached_property
    def network(self) -> Network:
        table, (groups, cells), names = self.table, self.table.members, Names()
        rates = names.claim("k"), names.claim("c")
        thetas = [
            names.claim(
                "_".join(["θ", *(f"{x}{level}" for x, level in zip(term, levels, strict=True))])
            )
            for term in self.terms
            for levels in itertools.product(*(table.levels[name] for name in term))
        ]
        labels = [[f"{name}{level}" for level in levels] for name, levels in table.levels.items()]
        ever_seen = table.patterns.any(axis=0)
        outcomes = []
        for group, place in zip(groups, table.coordinates.T[cells].tolist(), strict=True):
            guessed = ever_seen & (table.records[group] < 0)
            parts = (x[i] + "m" * bool(m) for x, i, m in zip(labels, place, guessed, strict=True))
            outcomes.append(names.claim("_".join(["X", *parts])))

        factors = [{thetas[i]: 1 for i in row} for row in self.parameters.tolist()]
        reactions = [Reaction(each, {}, rates[1]) for each in factors]
        reactions += (
            Reaction({x: 1}, {x: 1} | factors[cell], rates[0])
            for x, cell in zip(outcomes, cells, strict=True)
        )
        for members in np.split(np.arange(len(groups)), np.flatnonzero(np.diff(groups)) + 1):
            for pair in _links(members):
                for i, j in (pair, pair[::-1]):
                    catalysts = {x: 1 for x in factors[cells[j]] if x not in factors[cells[i]]}
                    left, right = ({outcomes[k]: 1} | catalysts for k in (i, j))
                    reactions.append(Reaction(left, right, rates[1]))
        return Network(reactions, outcomes + thetas, rates)

    def model(self, theta: Theta) -> Model:
        """The network at a start. Its production rate k scales the counts to one for each cell."""
        rates = self.table.size / self.table.counts.sum(), 1.0
        return Model(
            self.network, rates, np.append(self.table.completed(self.weights(theta)), theta)
        )

    def weights(self, theta: Theta) -> Float[np.ndarray, " cells"]:
        return np.maximum(theta[self.parameters].prod(axis=1), np.finfo(float).tiny)

    def random_start(self, normal: Theta) -> Theta:
        theta = np.exp(normal * min(0.7, 2.5 / math.sqrt(len(self.terms))))
        return theta / self.weights(theta).mean() ** (1 / len(self.terms))

    def run(self, start: Theta) -> End:
        """Follow the network in ever longer stages, until production and decay balance."""
        model, time = self.model(start), 0.0
        atol = _ATOL * np.append(self.table.counts[self.table.members[0]], np.ones(self.count))
        method = ODE(_RTOL, atol, max_steps=_MAX_STEPS)
        best = End(start, start, np.zeros(0), False, np.inf, time)
        for end in _STAGE_ENDS:
            solution = simulate(model, [end - time], method, throw=False)
            if not solution.ok:
                break
            # Rounding below zero could run away, and exactly zero could trap the state.
            state, time = np.maximum(np.abs(solution.ys[0]), atol * 1e-3), end
            model, theta = model.replace(y0=state), state[-self.count :]
            imbalance, reviving = self._imbalance(theta)
            # Where parameters grow without bound, rounding in the end outweighs the progress.
            if best.converged and imbalance > best.imbalance:
                break
            weights, converged = self.weights(theta), imbalance < _CONVERGED and not reviving
            best = End(start, theta, weights / weights.sum(), converged, imbalance, time)
            if converged and imbalance < _EXACT:
                break
        return best

    def _imbalance(self, theta: Theta) -> tuple[float, bool]:
        """How far the fit is from the completed data, and whether a scarce parameter would grow."""
        table, weights = self.table, self.weights(theta)
        completed = np.bincount(table.members[1], table.completed(weights), table.size)
        supply, demand = (
            np.bincount(self.parameters.ravel(), np.repeat(x / x.sum(), len(self.terms)))
            for x in (completed, weights)
        )
        return float(np.abs(supply - demand).max()), bool(np.any(supply > 1.001 * demand))


def _links(members: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of a record's completions: so many that they stay joined when some cells empty."""
    size = len(members)
    strides = [x for x in (1, 2, 3, 4, 5, 6, 8, 16, 32) if x <= size // 2]
    pairs = {frozenset((i, (i + stride) % size)) for stride in strides for i in range(size)}
    return sorted((members[min(pair)], members[max(pair)]) for pair in pairs)
