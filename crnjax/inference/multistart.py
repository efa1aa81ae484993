"""Many starts of one network, in one batch."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from ..simulation.ensemble import ensemble
from ..simulation.ode import ODE
from .limit import Rest, limit_at
from .results import Fit, Limit
from .scheme import AbstractScheme


def fit_from_random_starts(
    scheme: AbstractScheme, key: PRNGKeyArray, starts: int, method: ODE
) -> Fit:
    """The ensemble is outside `jit`, so that it can show progress and be interrupted."""
    scheme, fixed, theta0, total = _random_starts(scheme, key, starts)
    rests, limits = ensemble(_run, theta0, args=(fixed, method))
    return _best(scheme, theta0, total, rests, limits)


@eqx.filter_jit
def _random_starts(
    scheme: AbstractScheme, key: PRNGKeyArray, starts: int
) -> tuple[AbstractScheme, AbstractScheme, Array, Array]:
    scheme = scheme.replace(observed=scheme.observed)  # so that x0 follows each theta0
    fixed = jax.lax.stop_gradient(scheme)
    total = jnp.where(fixed.x0.sum() > 0, fixed.x0.sum(), 1)
    spread = jax.random.normal(key, (starts, len(scheme.theta0)), total.dtype)
    theta0 = scheme.problem.typical_theta(fixed.base, total)[None] * jnp.exp(spread)
    return scheme, fixed, theta0, total


@eqx.filter_jit
def _best(scheme: AbstractScheme, theta0: Array, total: Array, rests: Rest, limits: Limit) -> Fit:
    # An optimum beats a saddle, and a saddle a failure, whatever their divergence.
    order = jnp.lexsort((jnp.nan_to_num(limits.divergence), ~limits.ok, ~limits.stable))
    best = order[0]
    # Only the winner is differentiated, so that a failed start cannot spoil the gradient.
    rest = jax.tree.map(lambda x: x[best], rests)
    limit = limit_at(scheme.replace(theta0=theta0[best])._profile(), rest)
    margin = jnp.finfo(total.dtype).eps ** 0.5 * total
    below = ~limits.ok & (rests.divergence < limits.divergence[best] - margin)
    return Fit(
        **vars(limit),
        theta0=theta0[best],
        starts=limits,
        optimum=_rank_optima(limits, order, total),
        unbounded=below.any(),
    )


def _run(theta0: Array, scheme: AbstractScheme, method: ODE) -> tuple[Rest, Limit]:
    scheme = scheme.replace(theta0=theta0)
    rest = scheme._run_to_rest(method)
    return rest, limit_at(scheme._profile(), rest)


def _rank_optima(limits: Limit, order: Array, total: Array) -> Int[Array, " starts"]:
    """Number the distinct stable limits, from the best."""
    tolerance = jnp.finfo(total.dtype).eps ** 0.25
    counts = limits.fitted

    def claim(state: tuple[Array, Array], start: Array) -> tuple[tuple[Array, Array], None]:
        ranks, found = state
        is_new = limits.stable[start] & (ranks[start] < 0)
        allowed = tolerance * (counts[start] + tolerance * total)
        same = limits.stable & jnp.all(
            jnp.abs(counts - counts[start][None]) <= allowed[None], axis=1
        )
        return (jnp.where(is_new & same & (ranks < 0), found, ranks), found + is_new), None

    return jax.lax.scan(claim, (jnp.full(len(order), -1), jnp.asarray(0)), order)[0][0]
