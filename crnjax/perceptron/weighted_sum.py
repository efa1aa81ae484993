"""The distribution of w·x, for inputs that are independent and uniform on [0, 1].

The paper's sum over subsets (its Eq. 22) cancels for many or tiny weights, and a Fourier series
converges slowly for few. So the largest weights are taken out one at a time, by

    E g(t − X − aU) = [G(t + a/2) − G(t − a/2)] / a,    G(t) = ∫ E g(t − X),  U uniform on ±1/2,

and the rest go in a series, which each such integral makes converge one power faster. Outside
the support of what remains the answer is a polynomial, so no difference is ever taken across a
weight that is small beside its arguments.
"""

import itertools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Inexact
from numpy.polynomial import Polynomial
from scipy.special import bernoulli

_TAKEN_OUT, _SERIES_TERMS = 3, 128
# Beyond this many standard deviations a normal distribution has no mass in double precision.
_REACH = 9.0
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(24)


class WeightedSum(eqx.Module):
    """The sum w·x, measured from its mean and in units of the largest weight."""

    sizes: Float[Array, " inputs"]  # of the weights, largest first
    mean: Float[Array, ""]
    unit: Float[Array, ""]

    def __init__(self, weights: Float[Array, " inputs"]):
        # No result depends on the unit, which is only there against overflow.
        largest = jax.lax.stop_gradient(jnp.abs(weights).max())
        self.unit = jnp.where(largest == 0, 1, largest)
        self.sizes = -jnp.sort(-jnp.abs(weights)) / self.unit
        self.mean = weights.sum() / 2

    def position(self, value: Array) -> Array:
        """Where a value of w·x lies on this scale."""
        return (value - self.mean) / self.unit

    @property
    def half_width(self) -> Array:
        return self.sizes.sum() / 2

    @property
    def gain(self) -> Array:
        """‖w‖²: the variance of the noise on the sum, for unit variance on each input."""
        return self.sizes @ self.sizes

    @property
    def needs_series(self) -> bool:
        return len(self.sizes) > _TAKEN_OUT

    def integral(self, order: int, t: Array) -> Array:
        """The distribution function F (order 0), its integral (1), or a derivative (−1, −2)."""
        return _integral(self.sizes, order, t, _TAKEN_OUT)

    def quadrature(self, centre: Array, deviation: Array, *splits: Array) -> tuple[Array, Array]:
        """Points z, and weights for an integral over them of a function of `centre + deviation z`.

        The function may have kinks where the sum's density has them, and at `splits`.
        """
        largest, rest = self.sizes[:_TAKEN_OUT], self.sizes[_TAKEN_OUT:]
        sides = jnp.append(largest, rest.sum()) if self.needs_series else largest
        corners = np.array(list(itertools.product((-0.5, 0.5), repeat=len(sides)))) @ sides
        kinks = (jnp.concatenate([corners, *map(jnp.ravel, splits)]) - centre) / deviation
        fixed = np.array([-_REACH, -np.pi, np.pi, _REACH])  # unlikely to fall on a jump
        edges = jnp.sort(jnp.concatenate([jnp.where(abs(kinks) < _REACH, kinks, _REACH), fixed]))
        halves = jnp.diff(edges)[:, None] / 2
        points = edges[:-1, None] + halves * (1 + _NODES[None])
        return points.ravel(), (halves * _NODE_WEIGHTS[None]).ravel()

    def noise(self, variance: Array) -> tuple[Bool[Array, ""], Array]:
        """Whether the sum's noise is too faint for quadrature; if not, its standard deviation."""
        faint = variance * self.gain <= 1e-20
        return faint, jnp.sqrt(jnp.where(faint, 1, variance * self.gain))

    def faintly_noisy(self, order: int, t: Array, variance: Array) -> Array:
        """`noisy` to first order in the variance, which keeps its derivative right at zero."""
        return self.integral(order, t) + variance * self.gain * self.two_sided(order - 2, t) / 2

    def two_sided(self, order: int, t: Array) -> Array:
        """`integral`, but halfway up any jump, as the faintest noise would see it."""
        return self.integral(order, t + np.array([-1e-13, 1e-13])).mean()

    def noisy(self, order: int, t: Array, variance: Array) -> Array:
        """`integral` for the sum of inputs that each have Gaussian noise of this variance."""
        faint, deviation = self.noise(variance)
        z, weights = self.quadrature(t, deviation)
        smoothed = (weights * jax.scipy.stats.norm.pdf(z)) @ self.integral(order, t + deviation * z)
        return jnp.where(faint, self.faintly_noisy(order, t, variance), smoothed)


@jax.jit(static_argnums=(1, 3))
def _integral(sizes: Array, order: int, t: Array, taken_out: int) -> Array:
    """E (t − X)₊^order / order!, where X is a sum of centred uniforms of these widths."""
    width = sizes.sum()
    beyond = jnp.zeros_like(t)
    if order >= 0:
        power = Polynomial.basis(order) / math.factorial(order)
        beyond = jnp.where(t >= 0, _mean_of(power, t, sizes), 0)
    if len(sizes) == 0:
        return beyond
    spread = width > 1e-30
    inside = spread & (jnp.abs(t) < width / 2)
    t, sizes = jnp.where(inside, t, 0), jnp.where(spread, sizes, 1)
    if taken_out == 0:
        return jnp.where(inside, _series(sizes, order, t), beyond)
    ends = jnp.stack([t + sizes[0] / 2, t - sizes[0] / 2])
    upper, lower = _integral(sizes[1:], order + 1, ends, taken_out - 1)
    return jnp.where(inside, (upper - lower) / sizes[0], beyond)


def _series(sizes: Array, order: int, t: Array) -> Array:
    """`_integral` in the support, where y₊ⁿ is a Bernoulli polynomial less its periodic form."""
    width, degree = sizes.sum(), order + 1
    shares, u = sizes / width, t / width
    numbers = bernoulli(degree)
    trend = Polynomial([math.comb(degree, k) * numbers[degree - k] for k in range(degree + 1)])
    k = np.arange(_SERIES_TERMS, 0, -1.0)
    spectrum = jnp.sinc(k[:, None] * shares[None]).prod(1) * 2 / (2 * np.pi * k) ** degree
    waves = harmonics(spectrum, 2 * np.pi * u) * (-1j) ** degree
    return width**order * (_mean_of(trend, u + 1, shares) / math.factorial(degree) + waves.real)


@jax.custom_jvp
def harmonics(amplitudes: Inexact[Array, " terms"], angle: Array) -> Array:
    """Σ a_k exp(ik·angle), with k falling to 1, by Horner's rule."""
    turn = jax.lax.complex(jnp.cos(angle), jnp.sin(angle))
    return turn * jnp.polyval(amplitudes.astype(turn.dtype), turn, unroll=4)


@harmonics.defjvp
def _harmonics_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]):
    # Reverse mode through Horner's rule would store every partial sum at every point.
    (amplitudes, angle), (d_amplitudes, d_angle) = primals, tangents
    slope = 1j * harmonics(amplitudes * np.arange(len(amplitudes), 0, -1.0), angle)
    change = harmonics.fun(d_amplitudes, angle) + slope * d_angle.astype(slope.dtype)
    return harmonics(amplitudes, angle), change


def _mean_of(polynomial: Polynomial, t: Array, sizes: Array) -> Array:
    """E p(t − X), for a polynomial of degree 5 at most."""
    variance = (sizes**2).sum() / 12
    moments = (1, variance, 3 * variance**2 - (sizes**4).sum() / 120)
    total = jnp.zeros_like(t)
    for power, moment in zip(range(0, polynomial.degree() + 1, 2), moments, strict=False):
        value = 0.0
        for coefficient in polynomial.deriv(power).coef[::-1].tolist():
            value = value * t + coefficient
        total = total + moment * value / math.factorial(power)
    return total
