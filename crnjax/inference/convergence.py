"""How fast a network converges (section 5.1 of the paper)."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..model import Model
from ..model.kinetics import kinetics
from ..simulation import ODE, simulate, steady_state
from .divergence import divergence
from .results import Limit
from .scheme import AbstractScheme


def local_rate(model: Any) -> Float[Array, ""]:
    """The rate at which the slowest disturbance dies out, at the limit of a model or a scheme.

    It is minus the largest real part of an eigenvalue of the Jacobian within the conservation
    class. It is zero where convergence is slower than any exponential, and negative at a saddle.

    Example:
        >>> print(crn.inference.local_rate(crn.parse("A <=> B [2, 1]; A = 3")).round(9))
        3.0
    """
    if not isinstance(model, AbstractScheme):
        return -steady_state(model).eigenvalues.real.max(initial=-jnp.inf)
    return _rate_at(model.model, model.solve())


@jax.jit
def _rate_at(model: Model, limit: Limit) -> Float[Array, ""]:
    state = jnp.concatenate([limit.x, limit.theta])[-len(model.species) :]
    jacobian = kinetics(model.network).restricted_jacobian(model.values, state)
    return -jnp.linalg.eigvals(jacobian).real.max(initial=-jnp.inf)


def entropy_production_ratio(model: Any, ts: Any) -> Float[Array, " times"]:
    """`-D' / (D - D*)` along the trajectory: the momentary rate at which D nears its limit D*.

    For a scheme, D is the divergence that it descends. For a model, it is the divergence of the
    state from the steady state, which is sure to fall only if the network is complex balanced.
    The least ratio bounds the convergence of that run, and the ratio tends to twice the
    `local_rate` at an interior limit. It is NaN once D - D* is lost in rounding.
    """
    method = ODE(rtol=1e-10)
    if isinstance(model, AbstractScheme):
        path, limit = model.trajectory(ts, method), model.solve()
        gap, rate, total = path.divergence - limit.divergence, path.divergence_rate, limit.x.sum()
    else:
        rest, solution = steady_state(model).y, simulate(model, ts, method)
        ys, total = solution.ys, rest.sum()
        slopes = jax.vmap(solution.model)(solution.ts, ys)
        gap = jax.vmap(divergence, (0, None))(ys, rest)
        rate = jnp.where(slopes == 0, 0, slopes * jnp.log(jnp.abs(ys / rest[None]))).sum(1)
    resolved = (gap > 1e4 * jnp.finfo(gap.dtype).eps * total) & (gap < jnp.inf)
    return jnp.where(resolved, -rate / gap, jnp.nan)
