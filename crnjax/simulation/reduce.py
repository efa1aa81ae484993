"""Statistics that `ensemble` gathers chunk by chunk, without keeping the members' results.

Each number of a member's result has its own statistic. A NaN, which is what a failed member gives,
is left out of it and counted.
"""

import abc
import dataclasses
import warnings
from numbers import Integral
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PyTree

from ..errors import InputError, UnknownNameError
from ..model.arrays import checked, checked_count, is_traced, require

__all__ = ["Binned", "Histogram", "Mean", "Moments", "Summary", "Variance"]

MAX_BINS = 10**6

# Arrays of NumPy or of JAX that sum up some members.
State = tuple[Any, ...]


class AbstractReduced(eqx.Module):
    def __str__(self) -> str:
        return eqx.tree_pformat(self, short_arrays=is_traced(self))


class Summary(AbstractReduced):
    """The result of `Moments`. Each field has the structure of a member's result.

    Attributes:
        variance: about the mean and divided by `count`, as by `numpy.var`.
        stderr: of the mean.
        count, failed: how many members gave a number, and how many NaN.
    """

    mean: PyTree
    variance: PyTree
    stderr: PyTree
    count: PyTree
    failed: PyTree


class Binned(AbstractReduced):
    """The result of `Histogram`. All fields but `edges` have the structure of a member's result.

    Attributes:
        counts: with the bins along a last axis.
        below, above, failed: how many members fell outside the edges, and how many gave NaN.
    """

    counts: PyTree
    edges: Array
    below: PyTree
    above: PyTree
    failed: PyTree


class AbstractReduction(abc.ABC):
    arrays: ClassVar[int]  # in a state

    @abc.abstractmethod
    def of_chunk(self, values: Array, real: Bool[Array, " members"]) -> State:
        """From one array of results, with members first. Those that are not `real` are padding."""

    @abc.abstractmethod
    def merged(self, states: State) -> State:
        """One state from several, which are stacked along a first axis."""

    @abc.abstractmethod
    def result(self, states: list[State], structure: Any) -> PyTree:
        """From the state of each array of a member's result, which has this tree structure."""


class AbstractMoments(AbstractReduction):
    """Sums of squares are kept about each part's own mean (Chan, Golub and LeVeque, 1979)."""

    arrays: ClassVar = 4

    def of_chunk(self, values: Array, real: Bool[Array, " members"]) -> State:
        real, values = _aligned(real, values), values.astype(float)
        failed = jnp.isnan(values)
        good = real & ~failed
        return self.merged(
            (good, jnp.where(good, values, 0), jnp.zeros_like(values), real & failed)
        )

    def merged(self, states: State) -> State:
        counts, means, squares, failed = states
        count = counts.sum(0)
        divisor = count.clip(min=1).astype(means.dtype)
        weights = counts.astype(means.dtype)
        mean = (weights * means).sum(0) / divisor
        squares = (squares + weights * (means - mean[None]) ** 2).sum(0)
        return count, mean, squares, failed.sum(0)

    def _summary(self, states: list[State], structure: Any) -> Summary:
        def fields(count: Any, mean: Any, squares: Any, failed: Any) -> tuple:
            xp, size = mean.__array_namespace__(), count.astype(mean.dtype)
            variance = squares / size
            stderr = xp.sqrt(variance / (size - 1))
            return xp.where(count > 0, mean, np.nan), variance, stderr, count, failed

        return Summary(*_by_field([fields(*state) for state in states], structure))


@dataclasses.dataclass(frozen=True)
class Moments(AbstractMoments):
    """The mean, the variance and the standard error, and the number of failures: a `Summary`.

    Example:
        >>> summary = crn.ensemble(jnp.sqrt, [1.0, 9.0, -1.0], reduce=crn.reduce.Moments())
        >>> print(summary.mean, summary.variance, summary.failed)
        2.0 1.0 1
    """

    def result(self, states: list[State], structure: Any) -> Summary:
        return self._summary(states, structure)


@dataclasses.dataclass(frozen=True)
class Mean(AbstractMoments):
    """The mean alone, also called `"mean"`. It warns if members failed."""

    def result(self, states: list[State], structure: Any) -> PyTree:
        return _with_warning(self._summary(states, structure)).mean


@dataclasses.dataclass(frozen=True)
class Variance(AbstractMoments):
    """The variance alone, as by `numpy.var`, also called `"variance"`. It warns as `Mean` does."""

    def result(self, states: list[State], structure: Any) -> PyTree:
        return _with_warning(self._summary(states, structure)).variance


@dataclasses.dataclass(frozen=True, init=False)
class Histogram(AbstractReduction):
    """Counts in bins, as by `numpy.histogram`: each holds its left edge, and the last both.

    Args:
        bins: the edges, or a number of equal bins.
        range: the lowest and the highest edge, if `bins` is a number.

    Example:
        >>> binned = crn.ensemble(jnp.square, [1, 2, 3], reduce=crn.reduce.Histogram([0, 2, 5]))
        >>> print(binned.counts, binned.above)
        [1 1] 1
    """

    arrays: ClassVar = 1
    edges: tuple[float, ...]

    def __init__(self, bins: Any, range: Any = None):
        if is_traced((bins, range)):
            raise InputError("the bins of a histogram cannot be traced; make them with NumPy")
        if isinstance(bins, Integral) != (range is not None):
            raise InputError(
                "a histogram takes its edges, or a number of bins and range=(low, high); "
                "it cannot find the range, as results are not kept"
            )
        if range is not None:
            low, high = checked("range", range, (2,))
            bins = np.linspace(low, high, checked_count("bins", bins, MAX_BINS) + 1)
        edges = checked("edges", bins, (None,))
        if not 2 <= len(edges) <= MAX_BINS + 1:
            raise InputError(f"a histogram has 2 to {MAX_BINS + 1:,} edges, got {len(edges):,}")
        require("edges", edges, np.diff(edges, prepend=-np.inf) > 0, "strictly increasing")
        object.__setattr__(self, "edges", tuple(edges.tolist()))

    def of_chunk(self, values: Array, real: Bool[Array, " members"]) -> State:
        """The slots are: below, the bins, above, and failed."""
        edges, values = jnp.asarray(self.edges), jax.lax.stop_gradient(values).astype(float)
        columns, slots = values.reshape(len(values), -1), len(edges) + 2
        slot = jnp.searchsorted(edges, columns, "right", method="scan_unrolled")
        slot = jnp.where(columns == edges[-1], len(edges) - 1, slot)
        slot = jnp.where(jnp.isnan(columns), slots - 1, slot)
        counts = jnp.zeros((columns.shape[1], slots), int)
        counts = counts.at[jnp.arange(len(counts))[None], slot].add(real[:, None].astype(int))
        return (counts.reshape(*values.shape[1:], slots),)

    def merged(self, states: State) -> State:
        return (states[0].sum(0),)

    def result(self, states: list[State], structure: Any) -> Binned:
        parts = [(x[..., 1:-2], x[..., 0], x[..., -2], x[..., -1]) for (x,) in states]
        counts, *outside = _by_field(parts, structure)
        return Binned(counts, jnp.asarray(self.edges), *outside)


_NAMED = {"mean": Mean(), "variance": Variance(), "moments": Moments()}


def checked_reduction(reduction: Any) -> AbstractReduction:
    if isinstance(reduction, AbstractReduction):
        return reduction
    if isinstance(reduction, str) and reduction != "histogram":
        if reduction not in _NAMED:
            raise UnknownNameError(reduction, _NAMED, "reduction")
        return _NAMED[reduction]
    raise InputError(
        'reduce must be "mean", "variance", crnjax.reduce.Moments(), '
        f"crnjax.reduce.Histogram(edges), or a tuple or dictionary of those; got {reduction!r:.60}"
    )


def _aligned(real: Array, values: Array) -> Array:
    return jnp.broadcast_to(real.reshape(-1, *[1] * (values.ndim - 1)), values.shape)


def _by_field(rows: list[tuple], structure: Any) -> list[PyTree]:
    return [jax.tree.unflatten(structure, column) for column in zip(*rows, strict=True)]


def _with_warning(summary: Summary) -> Summary:
    counts = [x.max(initial=0) for x in jax.tree.leaves(summary.failed)]
    if is_traced(counts):
        failed = jnp.stack(counts).max()
        jax.lax.cond(failed > 0, lambda: jax.debug.callback(_warn, failed), lambda: None)
    else:
        _warn(max(counts))
    return summary


def _warn(failed: Any) -> None:
    if failed > 0:
        warnings.warn(
            f"{int(failed):,} of the members gave NaN, and were left out of the reduction; "
            "reduce=crnjax.reduce.Moments() counts them without a warning",
            RuntimeWarning,
            stacklevel=1,
        )
