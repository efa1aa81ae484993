"""The estimate that the network of a table reaches."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..errors import InputError, UnknownNameError
from ..model import Model
from .table_network import End, TableNetwork
from .table_statistics import Coding, Information, saturated_dimension, saturated_log_likelihood

if TYPE_CHECKING:
    import pandas


class Optimum(NamedTuple):
    log_likelihood: float
    starts: int  # that reached it


class TableFit:
    """The best of the limits that a table's network reached.

    Attributes:
        levels: of each variable, the latent ones last.
        terms: the highest terms of the model.
        probabilities: of the cells, with an axis for each variable.
        log_likelihood: the sum over records of the log probability of the values seen.
        optima: the distinct ones, best first. Renaming latent levels does not make a new one.
        unsettled: the number of starts that reached no limit.
        time: for which the best start ran.
    """

    def __init__(self, network: TableNetwork, coding: Coding, ends: Sequence[End]):
        self.table, self._network, self._coding = network.table, network, coding
        table, settled = self.table, [end for end in ends if end.converged]
        settled.sort(key=lambda end: -table.log_likelihood(end.probabilities))
        distinct: list[list[End]] = []
        for end in settled:
            chances = table.chances(end.probabilities)
            same = (
                x
                for x in distinct
                if np.allclose(table.chances(x[0].probabilities), chances, 1e-4, 0)
            )
            if (found := next(same, None)) is None:
                distinct.append(found := [])
            found.append(end)
        self._end = settled[0]
        self.levels, self.terms, self.time = table.levels, network.terms, self._end.time
        self.probabilities = self._end.probabilities.reshape(table.shape)
        self.optima = [Optimum(table.log_likelihood(x[0].probabilities), len(x)) for x in distinct]
        self.log_likelihood, self.unsettled = (
            self.optima[0].log_likelihood,
            len(ends) - len(settled),
        )

    @property
    def model(self) -> Model:
        """The network, at the start that won."""
        return self._network.model(self._end.start)

    @property
    def latent(self) -> list[str]:
        seen = np.ravel(self.table.patterns.any(axis=0))
        return [name for name, is_seen in zip(self.levels, seen, strict=True) if not is_seen]

    @property
    def records(self) -> float:
        """How many had any value."""
        return float(self.table.counts.sum())

    @property
    def free_parameters(self) -> int:
        """The number that such data can tell apart, whether or not some are on the boundary."""
        return self._coding.rank

    @cached_property
    def g2(self) -> float:
        """Twice the log likelihood that a saturated model would gain."""
        return max(0.0, 2 * (saturated_log_likelihood(self.table) - self.log_likelihood))

    @property
    def df(self) -> int:
        return saturated_dimension(self.table) - self.free_parameters

    @property
    def aic(self) -> float:
        return 2 * self.free_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return math.log(self.records) * self.free_parameters - 2 * self.log_likelihood

    @cached_property
    def _information(self) -> Information:
        return Information(self._coding, self._end.probabilities)

    @property
    def possible(self) -> np.ndarray:
        """For each cell, whether its probability stays above zero in the limit."""
        return self._information.probabilities.reshape(self.table.shape) > 0

    @property
    def status(self) -> str:
        """`"minimum"`, `"boundary"` or `"saddle"`, as for a scheme."""
        information = self._information
        return (
            "saddle"
            if information.is_saddle
            else "boundary"
            if information.on_boundary
            else "minimum"
        )

    @property
    def identified(self) -> bool:
        return "not identified" not in set(self.parameters["note"])

    @cached_property
    def parameters(self) -> "pandas.DataFrame":
        """The log-linear coefficients, which compare each level with the first.

        Where there is a `note`, `stderr` is NaN, and the `estimate` is one of many, or on its
        way to infinity.
        """
        import pandas

        names = self._coding.names
        errors, boundary = self._information.errors(np.eye(len(names)))
        notes = np.where(boundary, "boundary", np.where(np.isnan(errors), "not identified", ""))
        estimates = self._coding.coefficients(self._end.probabilities)
        columns = {"estimate": estimates, "stderr": errors, "note": notes}
        return pandas.DataFrame(columns, pandas.Index(names, name="parameter"))

    def margin(self, *variables: str, given: str | Sequence[str] = ()) -> "pandas.DataFrame":
        """The `probability` of each combination of levels, with its `stderr`.

        The error is NaN for a probability that is not identified, and 0 on the boundary.
        Both are NaN given levels that have probability zero.

        Args:
            given: variables to condition on, such as a latent class.
        """
        import pandas

        if isinstance(given, Mapping) or not all(isinstance(x, str) for x in variables):
            raise InputError('margin takes names, as in margin("A", "B", given=["C"])')
        given = [given] if isinstance(given, str) else list(given)
        names, table, information = [*given, *variables], self.table, self._information
        for name in names:
            if name not in self.levels:
                raise UnknownNameError(name, self.levels, "variable")
        if not variables or len(set(names)) < len(names):
            raise InputError("margin takes one or more variables, each named once")
        cells, weights = np.arange(table.size), information.probabilities
        joint, condition = table.margin(table.axes(names)), table.margin(table.axes(given))
        owner = condition[np.unique(joint, return_index=True)[1]]
        exact = self._end.probabilities
        probability = np.bincount(joint, exact) / np.bincount(condition, exact)[owner]

        totals = np.bincount(condition, weights)
        shares = weights / np.where(totals > 0, totals, 1)[condition]
        sums, means = (self._coding.means(x, cells, shares) for x in (joint, condition))
        errors, chances = np.empty(len(owner)), np.bincount(joint, shares)
        for part in np.array_split(np.arange(len(owner)), len(owner) // 4096 + 1):
            gradients = sums[part].toarray() - chances[part, None] * means[owner[part]].toarray()
            errors[part] = information.errors(gradients)[0]
        index = pandas.MultiIndex.from_product([self.levels[x] for x in names], names=names)
        columns = {
            "probability": np.where(totals[owner] > 0, probability, np.nan),
            "stderr": np.where(totals[owner] > 0, errors, np.nan),
        }
        return pandas.DataFrame(columns, index if len(names) > 1 else index.get_level_values(0))

    def __repr__(self) -> str:
        formula = " + ".join("*".join(term) for term in self.terms)
        return (
            f"{formula}: log likelihood {self.log_likelihood:.6f}, G² {self.g2:.4f} on {self.df} "
            f"degrees of freedom, AIC {self.aic:.3f}, BIC {self.bic:.3f}"
        )
