"""`expectation`: the mean of a function of random paths, with an unbiased gradient."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from ..errors import InputError
from ..model import Model
from ..model.arrays import checked_count, checked_key, is_traced
from .ensemble import ensemble
from .ensemble.progress import reporting
from .failure import refusing_derivatives
from .inputs import AbstractInput
from .simulate import checked_run, raise_for, solve
from .solution import Solution
from .stochastic import CLE, AbstractStochastic
from .stochastic.smoothness import function_jumps, law_jumps

BATCHES = 64
_not_along_paths = refusing_derivatives(
    "fn compares or rounds, or a rate law does, so derivatives along a Langevin path would be "
    "biased; use crnjax.SSA(), or a continuous function such as a sigmoid or a maximum"
)


class Expectation(eqx.Module):
    """A Monte Carlo estimate. Each field has the structure of the function's result.

    Attributes:
        mean: over the samples.
        stderr: the standard error of that mean.
        batches: the means of up to 64 parts of the samples, along a first axis. `gradient` takes
            its error bar from these.
    """

    mean: PyTree
    stderr: PyTree
    batches: PyTree

    def __str__(self) -> str:
        if is_traced(self):
            return repr(self)
        mean, stderr = jax.tree.map(lambda x: np.asarray(x).tolist(), (self.mean, self.stderr))
        if isinstance(mean, float):
            return f"{mean:.7g} ± {stderr:.2g}"
        return f"mean: {eqx.tree_pformat(mean)}\nstderr: {eqx.tree_pformat(stderr)}"


def expectation(
    fn: Callable[[Solution], PyTree],
    model: Model,
    ts: Any,
    method: AbstractStochastic,
    *,
    key: PRNGKeyArray,
    samples: int = 1000,
    t0: Any = 0.0,
    inputs: Sequence[AbstractInput] = (),
    progress: bool = True,
    throw: bool = True,
) -> Expectation:
    """The mean of `fn(solution)` over paths, with its standard error.

    Under `SSA`, the first derivative of `mean` is unbiased for any `fn`, indicators included: each
    path is weighed by the slope of its own probability, against the mean of the others. Under
    `CLE` it follows the paths, which needs a continuous `fn`.

    Args:
        samples: the number of paths.
        progress: whether a terminal or a notebook shows a bar.
        throw: whether a path that fails raises. If not, the estimate is NaN.

    Example:
        >>> def mean(k):
        ...     model = crn.parse("<=> X [k, 1]; k = 5").replace({"k": k})
        ...     options = {"key": jax.random.key(0), "samples": 40_000}
        ...     return crn.expectation(lambda s: s["X"][0], model, [2.0], crn.SSA(), **options).mean
        >>> print(f"{jax.grad(mean)(5.0):.1f}")
        0.9
    """
    if not callable(fn):
        raise InputError(f"expectation takes a function of a solution first, got {fn!r:.60}")
    if not isinstance(method, AbstractStochastic):
        raise InputError(f"method must be crnjax.SSA(), CLE() or Hybrid(...), got {method!r:.60}")
    arguments = checked_run(model, t0, ts, method, inputs)
    keys = jax.random.split(checked_key(key), checked_samples(samples))
    # Paths are compiled apart from `fn`, which is often a new function at every call.
    size = max(1, min(samples, 2**24 // (len(arguments[2]) * len(arguments[0].species))))
    with reporting(samples, progress):
        parts = [_evaluated(fn, keys[i : i + size], arguments) for i in range(0, samples, size)]
    values, weights, failures = jax.tree.map(lambda *x: jnp.concatenate(x), *parts)
    estimate = estimated(values, weights, failures == 0)
    return raise_for(estimate, failures.max()) if throw else estimate


def checked_samples(samples: Any) -> int:
    if checked_count("samples", samples, 10**9) < 2:
        raise InputError("samples must be at least 2, for a standard error")
    return int(samples)


def _path(key: PRNGKeyArray, model: Model, *arguments: Any) -> tuple:
    solution, failure, weight = solve(model, *arguments, key=key, scored=True)
    # What all paths share is not stored for each.
    return dataclasses.replace(solution, model=None, ts=None, volume=None), weight, failure


def _evaluated(fn: Callable, keys: PRNGKeyArray, arguments: tuple) -> tuple:
    model, _, ts, method, _ = arguments
    paths, weights, failures = ensemble(_path, keys, args=arguments)
    shared = {"model": model, "ts": jnp.asarray(ts), "volume": jnp.asarray(method.volume)}

    def value(path: Solution) -> PyTree:
        result = fn(dataclasses.replace(path, **shared))
        return jax.tree.map(lambda x: jnp.asarray(x, float), result)

    if isinstance(method, CLE) and (
        law_jumps(model.network) or function_jumps(jax.make_jaxpr(jax.vmap(value))(paths).jaxpr)
    ):
        paths = dataclasses.replace(paths, ys=_not_along_paths(paths.ys))
    return jax.vmap(value)(paths), weights, failures


@jax.jit
def estimated(values: PyTree, log_weights: Array, ok: Array) -> Expectation:
    """From each sample's value, and a zero whose derivative is that of its log probability."""
    count = len(ok)
    batch = np.arange(count) % min(count, BATCHES)

    def by_sample(x: Array, like: Array) -> Array:
        return x.reshape(-1, *[1] * (like.ndim - 1))

    def weighed(x: Array) -> Array:
        x = x * by_sample(jnp.where(ok, 1, jnp.nan), x)
        # Against the mean of the other samples, which leaves no bias.
        deviation = jax.lax.stop_gradient(x - x.mean(0)[None]) * (count / (count - 1))
        return x + deviation * by_sample(log_weights, x)

    def in_batches(x: Array) -> Array:
        return jax.ops.segment_sum(x, batch, batch.max() + 1) / by_sample(np.bincount(batch), x)  # pyright: ignore[reportArgumentType]

    values = jax.tree.map(weighed, values)
    stderr = jax.tree.map(lambda x: x.std(0, ddof=1) / count**0.5, jax.lax.stop_gradient(values))
    return Expectation(
        jax.tree.map(lambda x: x.mean(0), values), stderr, jax.tree.map(in_batches, values)
    )


def gradient(estimate: Callable[..., Expectation]) -> Callable[..., Expectation]:
    """Like `jax.grad` of an expectation's mean, in the first argument, but with its error bar."""

    def with_error(*args: Any, **kwargs: Any) -> Expectation:
        def means(x: PyTree) -> tuple:
            result = estimate(x, *args[1:], **kwargs)
            if not isinstance(result, Expectation) or jnp.shape(result.mean) != ():
                raise InputError(
                    "gradient takes a function that returns the expectation of a number"
                )
            return result.mean, result.batches

        mean, batches = jax.jacrev(means)(jax.tree.map(_inexact, args[0]))
        stderr = jax.tree.map(lambda x: x.std(0, ddof=1) / len(x) ** 0.5, batches)
        return Expectation(mean, stderr, batches)

    return with_error


def _inexact(x: Any) -> Any:
    return x if jnp.issubdtype(jnp.result_type(x), jnp.inexact) else x * 1.0
