"""The divergence as a function of the parameters alone, with x at its E-projection.

Its stationary points are the steady states of the EM network (Theorem 12), and its local
minima are the stable ones. Unlike the network's Jacobian, it is no worse conditioned for large
counts than for small.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..solvers.roots import PseudoInverse, dot, pseudo_inverse
from .observation import Observed, Outcomes
from .problem import Problem

Theta = Float[Array, " parameters"]
Mask = Bool[Array, " parameters"]

# A direction whose curvature is smaller than this, relative to the parameters' own, is flat.
FLAT = 1e-11


class Profile(NamedTuple):
    problem: Problem
    base: Outcomes
    observed: Observed
    theta0: Theta

    def split(self, state: Array) -> tuple[Outcomes, Theta]:
        """A network's state as x and theta. An M network has no species for the outcomes."""
        cells = len(state) - len(self.theta0)
        return state[:cells] if cells else self.observed, state[cells:]

    def counts(self, theta: Theta) -> tuple[Outcomes, Outcomes]:
        """x and y."""
        y = self.problem.fitted(self.base, theta)
        return self.problem.observation.project(y, self.observed), y

    def load(self, counts: Outcomes, power: int = 1) -> Theta:
        """`A @ counts`: how much of them falls to each parameter."""
        return dot(jnp.asarray(self.problem.design**power, counts.dtype), counts)

    def equations(self, theta: Theta, free: Mask) -> Array:
        """Zero at a limit: the M network's field, then what it must conserve."""
        x, y = self.counts(theta)
        conserved = dot(jnp.asarray(self.problem.conserved, theta.dtype), theta - self.theta0)
        return jnp.concatenate([jnp.where(free, self.load(y - x), 0), conserved])


class Local(NamedTuple):
    """The profile to second order, in relative changes of the free parameters."""

    step: Theta  # Newton's
    inverse: PseudoInverse
    hessian: Float[Array, "parameters parameters"]


def expand(profile: Profile, theta: Theta, free: Mask, unit: Theta) -> Local:
    """Newton's step from `theta`, in multiples of `unit`."""

    def equations(shift: Theta) -> tuple[Array, Array]:
        residual = profile.equations(theta + jnp.where(free, unit * shift, 0), free)
        return residual, residual

    jacobian, residual = jax.jacfwd(equations, has_aux=True)(jnp.zeros_like(theta))
    inverse = pseudo_inverse(jacobian, FLAT)
    return Local(jnp.where(free, -inverse.apply(residual), 0), inverse, jacobian[: len(theta)])


def curvatures(hessian: Array, weight: Theta) -> tuple[Theta, Float[Array, "parameters modes"]]:
    """The eigenvalues and eigenvectors of a Hessian in log theta, each side divided by a weight."""
    root = jnp.sqrt(jnp.where(weight > 0, weight, 1))
    scaled = jnp.nan_to_num(hessian / root[:, None] / root[None], posinf=0, neginf=0)
    values, vectors = jnp.linalg.eigh(scaled)
    return values, vectors
