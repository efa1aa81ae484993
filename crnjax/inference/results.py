"""What the schemes return. Under `vmap`, every array gains a first axis."""

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..model.arrays import is_traced


class Status(eqx.Enumeration):
    """Where a scheme's network ended. `Status[limit.status]` gives the sentence."""

    minimum = "minimum: a local minimum of the divergence, with every parameter positive"
    boundary = "boundary optimum: a local minimum of the divergence, with a parameter at zero"
    saddle = "saddle: the network rests here, but the divergence is lower nearby"
    stuck = (
        "stuck: the moves cannot take this start to the projection. Leave moves out, or pass "
        'moves="markov"'
    )
    not_converged = (
        "not converged: the network was still changing at the end. A parameter may grow without "
        "bound, as it does when no finite parameters fit best; the trajectory shows which"
    )
    impossible = (
        "impossible: no non-negative counts give the observations, or an input is NaN, infinite "
        "or of the wrong sign"
    )


def status_name(status: Status) -> str:
    """The name of one status, such as `"minimum"`."""
    names = ("minimum", "boundary", "saddle", "stuck", "not_converged", "impossible")
    return next(name for name in names if status == getattr(Status, name))


class Trajectory(eqx.Module):
    """A scheme's network over time.

    Attributes:
        x: the counts of the outcomes.
        theta: the parameters.
        fitted: the counts that the model expects, y(theta); in an E-projection, the prior.
        divergence: D(x || fitted), which never rises.
        e_rate, m_rate: the parts of dD/dt that are due to the E and the M network. Each is at
            most zero, and is minus infinity at an instant when an empty species starts to fill.
        ok: whether the simulation succeeded. If not, all else is NaN.
    """

    ts: Float[Array, " times"]
    x: Float[Array, "times outcomes"]
    theta: Float[Array, "times parameters"]
    fitted: Float[Array, "times outcomes"]
    divergence: Float[Array, " times"]
    e_rate: Float[Array, " times"]
    m_rate: Float[Array, " times"]
    ok: Bool[Array, ""]

    @property
    def divergence_rate(self) -> Float[Array, " times"]:
        """dD/dt, exactly: no differences are taken."""
        return self.e_rate + self.m_rate


class Limit(eqx.Module):
    """The limit of a scheme's network.

    Attributes:
        x, theta, fitted, divergence: as in a `Trajectory`; NaN unless `ok`.
        status: one of `Status`.
        ok: whether it is a minimum, a boundary optimum or a saddle.
        stable: whether it is a minimum or a boundary optimum.
        identified: whether the optimum pins down every parameter. If not, `theta` is one of
            many that fit equally well, and depends on the start.
        e_residual: how far the network's own x ended from the E-projection of `fitted`, as a
            share of the total count (Theorem 12.4).
        m_residual: the largest entry of `design @ (x - fitted)`, as a share of the total count
            (Theorem 12.3).
        time: how long the network ran.
    """

    x: Float[Array, " outcomes"]
    theta: Float[Array, " parameters"]
    fitted: Float[Array, " outcomes"]
    divergence: Float[Array, ""]
    status: Status
    ok: Bool[Array, ""]
    stable: Bool[Array, ""]
    identified: Bool[Array, ""]
    e_residual: Float[Array, ""]
    m_residual: Float[Array, ""]
    time: Float[Array, ""]

    def __str__(self) -> str:
        if is_traced(self) or self.ok.ndim:
            return repr(self)
        fields = ("theta", "x", "fitted", "divergence")
        values = (f"  {name:10} {getattr(self, name)}" for name in fields)
        return "\n".join([Status[self.status], *values])


class Fit(Limit):
    """The best of many starts, with the fields of a `Limit`.

    Attributes:
        theta0: the start that gave it.
        starts: the limits of all starts, as one `Limit` with a first axis. It has no derivatives.
        optimum: for each start, the rank of the optimum that it reached (0 is the best), or -1
            if it reached none. Optima are distinct if their fitted counts differ.
        unbounded: whether a start that did not converge had got below the best optimum. The
            best fit then has infinite parameters.
    """

    theta0: Float[Array, " parameters"]
    starts: Limit
    optimum: Int[Array, " starts"]
    unbounded: Bool[Array, ""]

    @property
    def optima(self) -> tuple[Limit, ...]:
        """The distinct optima, best first. Their number depends on values, so not under `jit`."""
        ranks, first = np.unique(np.asarray(self.optimum), return_index=True)
        return tuple(jax.tree.map(lambda x, i=i: x[i], self.starts) for i in first[ranks >= 0])
