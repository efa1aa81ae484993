"""Bounds on a rate expression over an interval of time, by interval arithmetic."""

import math
from collections.abc import Callable
from functools import cache, reduce

import jax.numpy as jnp
from jaxtyping import Array

from ..network import Expression, Number, Operation, Time
from ..network.expression import Opaque, nodes
from .rate_laws import Scope, apply, evaluator

Interval = tuple[Array, Array]

_RISING = (
    "+ acosh asin asinh atan atanh ceil exp floor ln log log10 log2 logistic max min sinh tanh"
)


def bounder(scope: Scope, end: Array) -> Callable[[Expression], Interval]:
    """Gives bounds from `scope.time` to `end`, with all else fixed. NaN means none is known."""
    evaluate = evaluator(scope)

    @cache
    def bounds(x: Expression) -> Interval:
        if not isinstance(x, Operation) or Time() not in nodes(x):
            return evaluate(x), end if x == Time() else evaluate(x)
        if isinstance(x.operator, Opaque) or x.operator == "factorial":
            return jnp.full_like(end, -jnp.inf), jnp.full_like(end, jnp.inf)
        return _combined(x.operator, x, list(map(bounds, x.operands)))

    return bounds


def _combined(name: str, expression: Operation, parts: list[Interval]) -> Interval:
    (low, high), (lows, highs) = parts[0], zip(*parts, strict=True)
    match name, expression.operands[-1]:
        case _ if name in _RISING.split():
            return apply(name, *lows), apply(name, *highs)
        case "-" | "acos", _:
            return apply(name, high), apply(name, low)
        case "*", _:
            return reduce(lambda a, b: _corners("*", a, b), parts)
        case "/", _:
            return _unless(_has_zero(parts[1]), _corners("/", *parts))
        case "abs" | "cosh", _:
            least, most = _magnitude(low, high)
            return apply(name, least), apply(name, most)
        case "sqrt", _:
            return jnp.sqrt(jnp.maximum(low, 0)), jnp.sqrt(high)
        case "^", _:
            exponent = expression.operands[1]
            return _power(
                parts[0], parts[1], exponent.value if isinstance(exponent, Number) else None
            )
        case "sin" | "cos", _:
            peak = math.pi / 2 if name == "sin" else 0
            ends = _hull(apply(name, low), apply(name, high))
            troughs, peaks = (_passes(low, high, x, 2 * math.pi) for x in (peak + math.pi, peak))
            return jnp.where(troughs, -1, ends[0]), jnp.where(peaks, 1, ends[1])
        case "tan", _:
            return _unless(_passes(low, high, math.pi / 2, math.pi), (jnp.tan(low), jnp.tan(high)))
        case "if", _:
            surely, possibly = _truth(parts[0])
            either = jnp.minimum(lows[1], lows[2]), jnp.maximum(highs[1], highs[2])
            low, high = (
                jnp.where(surely, a, jnp.where(possibly, both, b))
                for a, b, both in zip(parts[1], parts[2], either, strict=True)
            )
            return low, high
    surely, possibly = _condition(name, parts)
    return surely.astype(low.dtype), possibly.astype(low.dtype)


def _hull(*values: Array) -> Interval:
    return reduce(jnp.minimum, values), reduce(jnp.maximum, values)


def _corners(name: str, a: Interval, b: Interval) -> Interval:
    return _hull(*(apply(name, x, y) for x in a for y in b))


def _has_zero(interval: Interval) -> Array:
    return ~((interval[0] > 0) | (interval[1] < 0))


def _unless(unbounded: Array, interval: Interval) -> Interval:
    return jnp.where(unbounded, -jnp.inf, interval[0]), jnp.where(unbounded, jnp.inf, interval[1])


def _magnitude(low: Array, high: Array) -> Interval:
    return jnp.maximum(jnp.maximum(low, -high), 0), jnp.maximum(-low, high)


def _passes(low: Array, high: Array, phase: float, period: float) -> Array:
    return jnp.floor((high - phase) / period) >= jnp.ceil((low - phase) / period)


def _power(base: Interval, exponent: Interval, fixed: float | None) -> Interval:
    """Away from a base of zero, a power is monotonic in each argument."""
    crosses = (base[0] < 0) & (base[1] >= 0)
    corners = [
        x**y if fixed is None or fixed % 1 else x ** int(fixed) for x in base for y in exponent
    ]
    corners += [jnp.where(crosses, 0.0**y, corners[0]) for y in exponent]
    unknown = (crosses & (exponent[0] < 0)) | ((base[0] < 0) & (exponent[0] != exponent[1]))
    return _unless(unknown, _hull(*corners))


def _truth(interval: Interval) -> Interval:
    """Whether it is sure to be nonzero, and whether it may be."""
    return ~_has_zero(interval), (interval[0] != 0) | (interval[1] != 0)


def _condition(name: str, parts: list[Interval]) -> Interval:
    if name in ("&&", "||"):
        surely, possibly = zip(*map(_truth, parts), strict=True)
        combine = jnp.logical_and if name == "&&" else jnp.logical_or
        return reduce(combine, surely), reduce(combine, possibly)
    (a, b), (c, d) = parts if name[0] != ">" else parts[::-1]
    if name in ("==", "!="):
        surely, possibly = _truth((a - d, b - c))
        return (surely, possibly) if name == "!=" else (~possibly, ~surely)
    return (b <= c, ~(a > d)) if "=" in name else (b < c, ~(a >= d))
