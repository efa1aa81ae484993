"""The result of a fit."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float
from scipy import special

from ..errors import ComputationError, InputError, UnknownNameError
from ..model import Model
from ..model.arrays import checked, checked_count
from .least_squares import Status
from .measurements import KNOWN
from .noise import Optimum
from .objective import Objective
from .profile import profile_intervals
from .search import Search
from .summary import summary
from .uncertainty import Uncertainty, uncertainty

if TYPE_CHECKING:
    import pandas

# Another optimum fits about as well if its sum of squares is within this many variances: χ²(1)
# at 95%. It is distinct if it is this many standard errors away.
_AS_GOOD, _DISTINCT = 3.84, 4.0


class Named(dict[str, Any]):
    """A dict that suggests a name if it lacks one, and that NumPy reads as its values."""

    def __missing__(self, name: str) -> Any:
        raise UnknownNameError(name, self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(list(self.values()), dtype)


jax.tree_util.register_pytree_node(
    Named,
    lambda x: (list(x.values()), tuple(x)),
    lambda names, x: Named(zip(names, x, strict=True)),
)


class Starts(NamedTuple):
    """How many starts there were, and how they ended."""

    total: int
    best: int  # reached the best fit
    worse: int  # converged on a worse one
    unfinished: int  # were given up on the way
    failed: int  # could not be simulated


class Curves(NamedTuple):
    """The fitted quantities of one experiment, at many times."""

    ts: np.ndarray
    values: Mapping[str, np.ndarray]


class Fit:
    """What `crnjax.fit` returns. Print it for a summary.

    Attributes:
        model: the model with the free values in place.
        ok: whether the best start converged. If not, `failure` says why, the values are the
            best that were reached, or NaN if there are none, and the errors are NaN.
        values, stderr: of each unknown, by name. A local one is named as `A[experiment]`.
        covariance: in the order of `values`.
        unidentifiable: the unknowns that the data do not determine.
        at_bound: the unknowns that ended on a bound.
        alternatives: the values at distinct optima that fit about as well.
        noise: the standard deviation of each quantity; its root mean square, if it varies.
        chi_square: the sum of the squared residuals, each divided by its noise.
        log_likelihood: of the measurements, for Gaussian or log-normal noise.
        starts: how the starts ended.
    """

    def __init__(self, objective: Objective, search: Search, optimum: Optimum, failure: str | None):
        problem, coordinates, data = (
            objective.problem,
            objective.coordinates,
            objective.problem.data,
        )
        self._objective, self._optimum = objective, optimum
        self.ok, self.failure = failure is None, failure
        values, residuals = optimum.linearisation.values, optimum.linearisation.residuals
        self.values = self._named(values)
        self.model = _with_nan(problem.model)
        if np.isfinite(values).all():
            self.model = problem.model.replace(
                {x: v for x, v in self.values.items() if x in problem.model}
            )

        nan = np.full(len(values), np.nan)
        unknown = Uncertainty(np.outer(nan, nan), nan, nan, nan > 0)
        self._uncertainty = uncertainty(objective, optimum) if self.ok else unknown
        self.covariance = self._uncertainty.covariance
        self.stderr = self._named(self._uncertainty.stderr)
        self.unidentifiable = self._those(self._uncertainty.unidentifiable)
        self.at_bound = self._those((values == coordinates.lower) | (values == coordinates.upper))
        self.alternatives = tuple(self._alternatives(search))

        meaningful = self.ok & np.append(optimum.noise.freedom > 0, True)[data.group]
        self._deviations = np.where(meaningful, optimum.noise.deviations, np.nan)
        variances = np.bincount(data.quantity, self._deviations**2) / np.bincount(data.quantity)
        self.noise = Named(zip(data.quantities, np.sqrt(variances).tolist(), strict=True))
        self.chi_square = float(np.sum((residuals / self._deviations) ** 2))
        widths = np.sqrt(2 * np.pi) * self._deviations * np.where(data.relative, data.value, 1)
        self.log_likelihood = float(-self.chi_square / 2 - np.log(widths).sum())

        others = search.ends.status[~search.agreeing]
        ended = (Status.CONVERGED, Status.UNFINISHED, Status.FAILED)
        counts = (int((others == status).sum()) for status in ended)
        self.starts = Starts(len(search.excess), int(search.agreeing.sum()), *counts)

    def __getitem__(self, name: str) -> float:
        return self.values[name]

    @property
    def experiments(self) -> tuple[str, ...]:
        return tuple(each.name for each in self._objective.problem.series)

    @property
    def count(self) -> int:
        """The number of measurements."""
        return len(self._objective.problem.data)

    @property
    def relative(self) -> tuple[str, ...]:
        """The quantities whose noise is relative."""
        data = self._objective.problem.data
        return tuple(data.quantities[i] for i in np.unique(data.quantity[data.relative]))

    @cached_property
    def models(self) -> Named:
        """The fitted model of each experiment, with its conditions and local values."""
        values, problem = self._optimum.linearisation.values, self._objective.problem
        known = np.isfinite(values).all()
        models = problem.fitted_models(values) if known else map(_with_nan, problem.models)
        return Named(zip(self.experiments, models, strict=True))

    @property
    def correlation(self) -> Float[np.ndarray, "unknowns unknowns"]:
        stderr = self._uncertainty.stderr
        return self.covariance / np.outer(*[np.where(np.isinf(stderr), np.nan, stderr)] * 2)

    @property
    def misfit(self) -> bool:
        """Whether the residuals follow a trend, or are far larger than their stated noise."""
        data, residuals = self._objective.problem.data, self._optimum.linearisation.residuals
        known = data.group == KNOWN
        squares = np.sum((residuals / self._deviations)[known] ** 2)
        too_large = known.any() and special.chdtrc(known.sum(), squares) < 1e-3
        return self.ok and bool(too_large or data.follow_a_trend(residuals))

    def intervals(self, level: float = 0.95, *, profile: bool = False) -> Named:
        """A confidence interval `(lower, upper)` for each unknown, within its bounds.

        Args:
            profile: whether to follow the profile likelihood, at the cost of a few more fits.
                That is the better choice where an error is more than a fifth of its value.
        """
        if not 0 < checked("level", level, ()) < 1:
            raise InputError(f"level must be between 0 and 1, such as 0.95, got {level}")
        coordinates = self._objective.coordinates
        if profile and np.isfinite(self.chi_square):
            ends = profile_intervals(self._objective, self._optimum, self._uncertainty, level)
        else:
            half = self._uncertainty.quantiles(level) * self._uncertainty.stderr
            ends = self._optimum.linearisation.values + np.outer([-1, 1], half)
            ends = np.clip(ends, coordinates.lower, coordinates.upper).T
        return Named(zip(self.values, map(tuple, ends.tolist()), strict=True))

    def residuals(self) -> "pandas.DataFrame":
        """A row for each measurement. Its residual is measured less fitted, over its noise."""
        import pandas

        data, here = self._objective.problem.data, self._optimum.linearisation
        columns = {
            "experiment": np.array(self.experiments)[data.experiment],
            "quantity": np.array(data.quantities)[data.quantity],
            "time": data.time,
            "measured": data.value,
            "fitted": here.predictions,
            "noise": self._deviations,
            "residual": -here.residuals / self._deviations,
        }
        return pandas.DataFrame(columns)

    def curves(self, points: int = 1000) -> Named:
        """The `Curves` of each experiment, from its start to its last time."""
        problem, values = self._objective.problem, self._optimum.linearisation.values
        if not np.isfinite(values).all():
            raise ComputationError(f"the fit has no curves: {self.failure}")
        points = checked_count("points", points, 10**5)
        # Half the times are evenly spaced, and half follow early measurements on a log scale.
        earliest = problem.elapsed.min() / problem.elapsed.max() / 2
        early = np.geomspace(earliest, 1, points // 2, endpoint=False)
        shares = np.sort(np.append(np.linspace(0, 1, points - len(early)), early))
        ts = np.array([x.t0 + shares * (x.ts[-1] - x.t0) for x in problem.series])
        everywhere = np.ones((*ts.shape, len(problem.data.quantities)), bool)
        changes = ts.astype(problem.model.y0.dtype), everywhere
        predictor = eqx.tree_at(lambda x: (x.ts, x.measured), problem.predictor, changes)
        table = np.asarray(_predict(predictor, problem.by_experiment(values)))
        named = (Named(zip(problem.data.quantities, x.T, strict=True)) for x in table)
        return Named(zip(self.experiments, map(Curves, ts, named), strict=True))

    def __repr__(self) -> str:
        return summary(self, self.intervals(), 0.95)

    def _named(self, column: np.ndarray) -> Named:
        return Named(zip(self._objective.problem.names, column, strict=True))

    def _those(self, chosen: Sequence[bool] | np.ndarray) -> tuple[str, ...]:
        return tuple(name for name, flag in zip(self.values, chosen, strict=True) if flag)

    def _alternatives(self, search: Search) -> Iterator[Named]:
        values = self._objective.coordinates.values(search.ends.points)
        apart = _DISTINCT * self._uncertainty.stderr + 1e-2 * np.abs(values[search.best])
        # The best has moved since, if the noise was estimated.
        seen = [values[search.best], self._optimum.linearisation.values]
        for index in np.argsort(search.excess):
            good = search.ends.status[index] == Status.CONVERGED and search.excess[index] < _AS_GOOD
            if good and all((np.abs(values[index] - other) > apart).any() for other in seen):
                seen.append(values[index])
                yield self._named(values[index])


@eqx.filter_jit
def _predict(predictor: Any, values: np.ndarray) -> Any:
    return predictor(values)[0]


def _with_nan(model: Model) -> Model:
    return jax.tree.map(lambda x: x * np.nan if eqx.is_inexact_array(x) else x, model)
