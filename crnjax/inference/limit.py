"""The limit of a scheme's network: run it to rest, check Theorem 12, and attach derivatives."""

from typing import NamedTuple

import diffrax
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..model import Model
from ..simulation.failure import poison
from ..simulation.ode import ODE, tolerances
from ..simulation.settle import Verdict, settle, settling_method
from ..solvers.roots import dot, implicit_shift
from .divergence import divergence
from .observation import Outcomes
from .profile import Mask, Profile, Theta, curvatures, expand
from .results import Limit, Status

MAX_STEPS = 3000  # in each stage

Flag = Bool[Array, ""]


class Rest(NamedTuple):
    """Where the network stopped, without derivatives."""

    theta: Theta  # polished, with a tiny positive value in place of zero
    vanished: Mask
    # Parameters that no longer affect any outcome, as each of theirs has a vanished one too.
    frozen: Mask
    status: Status
    e_residual: Float[Array, ""]
    time: Float[Array, ""]
    divergence: Float[Array, ""]  # of the network's last state, whatever the status


class _Scales(NamedTuple):
    """What counts as small for one problem."""

    total: Float[Array, ""]
    smallest: Float[Array, ""]  # observed count
    theta: Theta
    near: float  # the relative distance from which Newton's method takes over
    rounding: float

    @property
    def negligible(self) -> Float[Array, ""]:
        return self.near**2 * 10 * self.smallest

    @property
    def least_theta(self) -> Theta:
        return self.near**4 * self.theta


def _scales(profile: Profile, x0: Outcomes) -> _Scales:
    eps = float(jnp.finfo(x0.dtype).eps)
    total = jnp.where(x0.sum() > 0, x0.sum(), 1)
    sizes = jnp.abs(profile.observed)
    smallest = jnp.clip(
        jnp.where(sizes > 0, sizes, total).min(initial=jnp.inf), eps**0.6 * total, total
    )
    theta = profile.problem.typical_theta(profile.base, total) * smallest / total
    theta = jnp.where(profile.theta0 > 0, jnp.minimum(theta, profile.theta0), theta)
    return _Scales(total, smallest, theta, 1.6 * eps ** (1 / 3), 1e4 * eps)


class _Assessment(NamedTuple):
    theta: Theta
    vanished: Mask
    frozen: Mask
    projected: Flag  # whether x is at the E-projection
    unstable: Flag
    verdict: Verdict


def _assess(profile: Profile, scales: _Scales, state: Array, earlier: Array) -> _Assessment:
    (x, reached), (_, before) = profile.split(state), profile.split(earlier)
    theta = jnp.maximum(reached, scales.least_theta)
    projection, y = profile.counts(theta)
    supply, demand = profile.load(projection), profile.load(y)
    noise = profile.problem.observation.noise(projection)

    # A parameter is idle once its outcomes have been negligible for a whole stage. If it kept
    # falling it is on its way to zero, which can take for ever (as 1/t in Example 11).
    earlier_demand = profile.load(profile.problem.fitted(profile.base, jnp.abs(before)))
    idle = jnp.maximum(jnp.maximum(demand, earlier_demand), supply - noise) <= scales.negligible
    vanished = idle & ((reached <= 0.9 * before) | (reached <= scales.least_theta / scales.near))
    still = jnp.abs(reached - before) <= jnp.where(idle, scales.near, 0.05) * theta
    reviving = vanished & (supply - noise > (1 + scales.near) * demand)

    local = expand(profile, theta, ~idle, theta)
    weight = profile.load(y, power=2)
    curvature, modes = curvatures(local.hessian, weight)
    falling = curvature < -(scales.near**1.5)
    root = jnp.sqrt(jnp.where(idle, 0, weight))
    downhill = jnp.where(falling, dot(root * local.step, modes), 0)
    departure = jnp.abs(downhill).max(initial=0) / jnp.where(root.any(), root.max(initial=0), 1)

    slack = scales.negligible + scales.rounding * scales.total
    projected = jnp.all(jnp.abs(x - projection) <= scales.near * projection + slack)
    balanced = idle | (jnp.abs(supply - demand) <= scales.near * demand + noise)
    # Along a flat direction Newton's step says nothing, so theta must also have stopped moving.
    close = jnp.all(jnp.abs(local.step) <= scales.near) & jnp.all(balanced)
    near = projected & close & jnp.all(still | vanished | (falling.any() & ~idle))

    growth = jnp.maximum(
        jnp.where(falling.any(), -curvatures(local.hessian, theta)[0].min(initial=0), 0),
        jnp.where(reviving, (supply - demand) / theta, 0).max(initial=0),
    )
    departure += jnp.any(reviving & (reached > 0) & (reached >= before))
    return _Assessment(
        theta=jnp.where(vanished, scales.least_theta, theta),
        vanished=vanished & profile.problem.design.any(axis=1),
        frozen=idle & ~vanished,
        projected=projected,
        unstable=falling.any() | reviving.any(),
        verdict=Verdict(near, jnp.maximum(growth, 0), departure),
    )


def _polish(profile: Profile, scales: _Scales, theta: Theta, free: Mask) -> Theta:
    """Newton's method, for as long as its steps shrink. At a degenerate optimum that is long."""

    def shrinking(state: tuple[Theta, Array, Array]) -> Flag:
        _, size, last_size = state
        return (size < 0.9 * last_size) & (size > scales.near**2)

    def improve(state: tuple[Theta, Array, Array]) -> tuple[Theta, Array, Array]:
        theta, last_size, _ = state
        step = expand(profile, theta, free, theta).step
        size = jnp.abs(step).max(initial=0)
        return jnp.where(size < last_size, theta * (1 + step), theta), size, last_size

    size = jnp.asarray(10 * scales.near, theta.dtype)
    return jax.lax.while_loop(shrinking, improve, (theta, size, 2 * size))[0]


def run_to_rest(profile: Profile, model: Model, valid: Flag, method: ODE) -> Rest:
    """Follow `model`, the network of `profile`, until the conditions of Theorem 12 hold."""
    problem = profile.problem
    numbers, model = jax.lax.stop_gradient((profile[1:], model))
    profile = Profile(problem, *numbers)
    scales = _scales(profile, profile.split(model.y0)[0])
    cells = len(model.species) - len(profile.theta0)
    _, atol = tolerances(method, jnp.concatenate([jnp.full(cells, scales.smallest), scales.theta]))

    def judge(state: Array, earlier: Array) -> Verdict:
        verdict = _assess(profile, scales, state, earlier).verdict
        return Verdict(
            verdict.near | ~valid, verdict.growth, jnp.where(valid, verdict.departure, 0)
        )

    settled = settle(model, settling_method(method, atol, MAX_STEPS), judge)
    end = _assess(profile, scales, settled.y, settled.earlier)
    theta = _polish(profile, scales, end.theta, ~(end.vanished | end.frozen))
    x, reached = profile.split(settled.y)

    finished = settled.result == diffrax.RESULTS.successful
    motionless = jnp.all(jnp.abs(settled.y - settled.earlier) <= scales.near * settled.y + atol)
    failure = Status.where(
        finished & motionless & ~end.projected, Status.stuck, Status.not_converged
    )
    status = Status.where(end.vanished.any(), Status.boundary, Status.minimum)
    status = Status.where(end.unstable, Status.saddle, status)
    status = Status.where(settled.arrived, status, failure)
    return Rest(
        theta=theta,
        vanished=end.vanished,
        frozen=end.frozen,
        status=Status.where(valid, status, Status.impossible),
        e_residual=jnp.abs(x - profile.counts(theta)[0]).max() / scales.total,
        time=settled.time,
        divergence=divergence(x, problem.fitted(profile.base, reached)),
    )


def limit_at(profile: Profile, rest: Rest) -> Limit:
    """The limit, differentiable in the numbers of `profile` by the implicit function theorem.

    Vanished parameters take part from just above zero. That keeps them there, and yet gives the
    one-sided derivative in a zero count that would bring them back.
    """
    problem, free = profile.problem, ~rest.frozen
    fixed = Profile(problem, *jax.lax.stop_gradient(profile[1:]))
    typical = problem.typical_theta(fixed.base, fixed.counts(rest.theta)[0].sum() + 1e-30)
    unit = jnp.where(rest.vanished, jnp.maximum(typical, rest.theta), rest.theta)
    inverse = expand(fixed, rest.theta, free, unit).inverse

    def moved(shift: Theta) -> Theta:
        return rest.theta + jnp.where(free, unit * shift, 0)

    theta = moved(implicit_shift(lambda shift: profile.equations(moved(shift), free), inverse))
    x, y = profile.counts(theta)
    empty = (problem.design > 0).T @ rest.vanished
    theta, y, x = (
        value - jax.lax.stop_gradient(jnp.where(zero, value, 0))
        for value, zero in ((theta, rest.vanished), (y, empty), (x, empty))
    )

    stable = (rest.status == Status.minimum) | (rest.status == Status.boundary)
    ok = stable | (rest.status == Status.saddle)
    identified = ok & (inverse.rank == len(theta)) & (len(problem.conserved) == 0)
    imbalance = jnp.abs(profile.load(x - y)).max(initial=0) / jnp.where(x.sum() > 0, x.sum(), 1)
    x, theta, y, distance = poison((x, theta, y, divergence(x, y)), ok, profile[1:])
    return Limit(
        x, theta, y, distance, rest.status, ok, stable, identified,
        rest.e_residual, jax.lax.stop_gradient(imbalance), rest.time,
    )  # fmt: skip
