"""The settings of an ODE solve."""

from collections.abc import Mapping
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..errors import InputError
from ..model.arrays import checked, checked_count


class ODE(eqx.Module):
    """Deterministic kinetics, solved by diffrax.

    The default takes explicit steps, and implicit ones while the model is stiff: by a
    Rosenbrock method, or by BDF for a large network. It supports forward and reverse
    derivatives, and controls their error too.

    Args:
        rtol: the relative error allowed in one step, for each species.
        atol: the absolute error allowed: one number, or one for each species. By default,
            a millionth of the species' own scale (so that units do not matter), times `rtol`
            or 1e-6, whichever is less.
        solver: any diffrax solver, in place of the default.
        adjoint: any diffrax adjoint, in place of the default.
        dt: a fixed step size, which turns error control off.
        max_step: the longest step. By default there is no limit, or a hundredth of the time
            span if a rate depends on time, or a trigger on a species.
        max_steps: the number of steps after which the solve fails.
    """

    rtol: Any
    atol: Any
    solver: diffrax.AbstractSolver | None
    adjoint: diffrax.AbstractAdjoint | None
    dt: Any
    max_step: Any
    max_steps: int | None = eqx.field(static=True)

    def __init__(
        self,
        rtol: Any = 1e-6,
        atol: Any = None,
        *,
        solver: diffrax.AbstractSolver | None = None,
        adjoint: diffrax.AbstractAdjoint | None = None,
        dt: Any = None,
        max_step: Any = None,
        max_steps: int | None = None,
    ):
        def positive(name: str, value: Any, shape: tuple[None, ...] = ()) -> Any:
            return None if value is None else checked(name, value, shape, sign="positive")

        if not (solver is None or isinstance(solver, diffrax.AbstractSolver)):
            raise InputError(f"solver must be a solver such as diffrax.Dopri8(), got {solver!r}")
        if not (adjoint is None or isinstance(adjoint, diffrax.AbstractAdjoint)):
            raise InputError(f"adjoint must be one such as diffrax.ForwardMode(), got {adjoint!r}")
        if max_steps is not None:
            max_steps = checked_count("max_steps", max_steps, 2**31 - 1)
        if dt is None and solver and not isinstance(solver, diffrax.AbstractAdaptiveSolver):
            solver = diffrax.HalfSolver(solver)  # gives it the error estimate that it lacks
        self.rtol = checked("rtol", rtol, (), sign="positive")
        if isinstance(atol, Mapping):
            raise InputError("atol must be one number, or a list in the order of model.species")
        self.atol = positive("atol", atol, (None,) * min(np.ndim(atol), 1))
        self.dt, self.max_step = positive("dt", dt), positive("max_step", max_step)
        self.solver, self.adjoint, self.max_steps = solver, adjoint, max_steps

    @property
    def adjoint_solves(self) -> bool:
        """Whether derivatives come from equations of their own, and not from the steps taken."""
        return isinstance(self.adjoint, diffrax.BacksolveAdjoint | diffrax.ImplicitAdjoint)


def require_atol_shape(method: ODE, y: Array) -> None:
    if np.shape(method.atol) not in ((), y.shape):
        raise InputError(f"atol must be one number or {len(y)}, one for each species")


def tolerances(method: ODE, scale: Array) -> tuple[Array, Array]:
    """`rtol`, and `atol` for each species, given the species' typical sizes."""
    require_atol_shape(method, scale)
    dtype = scale.dtype
    rtol = jnp.maximum(method.rtol.astype(dtype), 100 * jnp.finfo(dtype).eps)
    depth = 1e-6 if dtype == jnp.float64 else 1e-3
    atol = (
        depth * jnp.minimum(rtol, depth) * scale
        if method.atol is None
        else method.atol.astype(dtype)
    )
    atol = jnp.maximum(jnp.broadcast_to(atol, scale.shape), jnp.finfo(dtype).tiny)
    return jax.lax.stop_gradient((rtol, atol))
