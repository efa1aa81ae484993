"""What the data say about a fitted log-linear model: its size, and its standard errors."""

import itertools
import math
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse

from ..errors import InputError
from .contingency import Contingency
from .formula import Term

MAX_COEFFICIENTS = 4096
# An expected count below this share of the least one seen is on the boundary.
_VANISHED = 1e-6
# A direction that keeps less than this share of its information, once values are hidden, is flat.
_FLAT = 1e-6

Cells = Float[np.ndarray, " cells"]


def _effects(table: Contingency, tops: Iterable[Sequence[int]]) -> list[tuple[int, ...]]:
    """Every set of axes within one of `tops`, lowest first. An axis with one level has none."""
    varying = ([i for i in sorted(top) if table.shape[i] > 1] for top in tops)
    found = {
        x for top in varying for n in range(len(top)) for x in itertools.combinations(top, n + 1)
    }
    return sorted(found, key=lambda effect: (len(effect), effect))


def _dimension(table: Contingency, effects: Iterable[tuple[int, ...]]) -> int:
    return sum(math.prod(table.shape[i] - 1 for i in effect) for effect in effects)


def saturated_dimension(table: Contingency) -> int:
    """The number of free probabilities that the patterns of missing values let one see."""
    return _dimension(table, _effects(table, map(np.flatnonzero, table.patterns)))  # pyright: ignore[reportArgumentType]


def saturated_log_likelihood(table: Contingency) -> float:
    """The most that any distribution reaches: the yardstick of G².

    The problem is concave, and the steepest slope bounds the distance from its maximum.
    """
    from scipy.optimize import Bounds, minimize

    shares = table.counts / table.counts.sum()
    if len(table.patterns) == 1:
        return float(table.counts @ np.log(shares))
    groups, cells = table.members

    def slopes(weights: Cells) -> Cells:
        return np.bincount(cells, (shares / table.chances(weights))[groups], table.size)

    weights = np.full(table.size, 1 / table.size)
    for _ in range(50):  # classical EM sets the scale of each cell
        weights *= slopes(weights)
    unit = np.sqrt(weights + 1e-3 * shares.min())

    def loss(scaled: Cells) -> tuple[float, Cells]:
        weights = unit * scaled
        return weights.sum() - shares @ np.log(table.chances(weights)), unit * (1 - slopes(weights))

    options = {"ftol": 0, "gtol": 1e-11, "maxiter": 5000}
    best = minimize(loss, weights / unit, jac=True, bounds=Bounds(1e-14, np.inf), options=options)
    return table.log_likelihood(unit * best.x / (unit @ best.x))


class Coding:
    """The model's coefficients: each compares levels with the first ones, as in R."""

    def __init__(self, table: Contingency, terms: Sequence[Term]):
        effects, variables = _effects(table, map(table.axes, terms)), list(table.levels.items())
        if (count := _dimension(table, effects)) > MAX_COEFFICIENTS:
            raise InputError(
                f"the model has {count:,} coefficients; the limit is {MAX_COEFFICIENTS:,}"
            )
        self.table, self.names, self.cells = table, [], []
        rows, columns = [np.zeros(0, int)], [np.zeros(0, int)]
        for effect in effects:
            shape, places = (
                [table.shape[i] - 1 for i in effect],
                table.coordinates[list(effect)] - 1,
            )
            rows.append(np.flatnonzero((places >= 0).all(axis=0)))
            columns.append(
                len(self.names) + np.ravel(np.ravel_multi_index(places[:, rows[-1]], shape))
            )
            # The first cell that has a coefficient has no later one.
            self.cells += rows[-1][np.unique(columns[-1], return_index=True)[1]].tolist()
            labels = ([f"{variables[i][0]}[{x}]" for x in variables[i][1][1:]] for i in effect)
            self.names += map(":".join, itertools.product(*labels))
        places = np.concatenate(rows), np.concatenate(columns)
        self.design = sparse.csr_array((np.ones(len(places[0])), places), (table.size, count))

    def coefficients(self, probabilities: Cells) -> Float[np.ndarray, " coefficients"]:
        logs = np.log(probabilities)
        return np.linalg.solve(self.design[self.cells].toarray(), logs[self.cells] - logs[0])

    def means(self, groups: np.ndarray, cells: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
        """The weighted sum of the design's rows in each group."""
        shape = groups.max() + 1, self.table.size
        return sparse.csr_array(sparse.csr_array((weights, (groups, cells)), shape) @ self.design)

    def scatter(self, groups: np.ndarray, cells: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The sum of squares of the design's rows about the means of their groups."""
        totals = np.bincount(groups, counts)
        sums = self.means(groups, cells, counts / np.sqrt(np.where(totals > 0, totals, 1))[groups])
        weighted = self.design * np.bincount(cells, counts, self.table.size)[:, None]
        return (self.design.T @ weighted - sums.T @ sums).toarray()

    @cached_property
    def rank(self) -> int:
        """How many combinations of coefficients affect what is seen, at a typical point."""
        table, count = self.table, len(self.names)
        if table.patterns.all(axis=1).any() or count == 0:
            return count
        logs = self.design @ np.random.default_rng(0).normal(size=count)
        weights, cells = np.exp(2 * logs / logs.std()), np.arange(table.size)
        weights /= weights.sum()
        seen = np.zeros((count, count))
        total = self.scatter(0 * cells, cells, weights)
        for pattern in table.patterns:
            seen += total - self.scatter(
                table.margin(np.flatnonzero(pattern).tolist()), cells, weights
            )
        scale = np.sqrt(total.diagonal())
        return int((np.linalg.eigvalsh(seen / scale / scale[:, None]) > 1e-11).sum())


class Information:
    """The observed information at a stationary point, in the directions in which it has any."""

    def __init__(self, coding: Coding, probabilities: Cells):
        table, self.coding = coding.table, coding
        total, cells = table.counts.sum(), np.arange(table.size)
        vanished = probabilities * total < _VANISHED * table.counts.min()
        self.probabilities = np.where(vanished, 0, probabilities)
        complete = coding.scatter(0 * cells, cells, total * self.probabilities)
        missing = coding.scatter(
            *table.members, table.completed(probabilities) * ~vanished[table.members[1]]
        )

        # Which directions leave the support alone is a matter of the design, and not of sizes.
        values, vectors = np.linalg.eigh(coding.scatter(0 * cells, cells, 1.0 * ~vanished))
        moving = values > 1e-10 * values.max(initial=1)
        self._infinite, basis = vectors[:, ~moving], vectors[:, moving]
        values, vectors = np.linalg.eigh(basis.T @ complete @ basis)
        basis = basis @ vectors / np.sqrt(np.maximum(values, 1e-14 * values.max(initial=0)))
        self._kept, vectors = np.linalg.eigh(np.eye(len(values)) - basis.T @ missing @ basis)
        self._basis = basis @ vectors

    @property
    def is_saddle(self) -> bool:
        return bool(np.any(self._kept < -100 * _FLAT))

    @property
    def on_boundary(self) -> bool:
        return self._infinite.size > 0

    def errors(
        self, gradients: Float[np.ndarray, "quantities coefficients"]
    ) -> tuple[Float[np.ndarray, " quantities"], Bool[np.ndarray, " quantities"]]:
        """Standard errors, NaN for what is not identified; and what depends on vanished cells."""
        sizes = np.linalg.norm(gradients, axis=1)
        boundary = np.linalg.norm(gradients @ self._infinite, axis=1) > 1e-6 * sizes + 1e-12
        squares, flat = (gradients @ self._basis) ** 2, self._kept < _FLAT
        unknown = boundary | (squares[:, flat].sum(axis=1) > 1e-6 * squares.sum(axis=1) + 1e-20)
        variances = (squares[:, ~flat] / self._kept[~flat]).sum(axis=1)
        return np.where(unknown, np.nan, np.sqrt(variances)), boundary
