"""Backward differentiation formulas of orders 1 to 5, with variable coefficients.

The past is kept as modified divided differences, so any sequence of step sizes will do. Each
step makes two Newton iterations with a factorisation that many steps share. As their number is
fixed, a step is a plain function, whose derivatives converge as its value does.
"""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..kernels.rows import computed_once, max_rows, sum_rows
from .controller import error_for_growth
from .linear import Factored, Factors
from .step import Step
from .system import AbstractSystem, PerLane, Reduced, States

MAX_ORDER = 5
_ORDERS = np.arange(1, MAX_ORDER + 1)[:, None]
# The step size aims at this part of the tolerance.
_AIM = 0.15
# How far the step's coefficient, and the diagonal of its matrix, may drift from those factored.
_COEFFICIENT_DRIFT, _DIAGONAL_DRIFT = 1.25, 2.0


class Chord(NamedTuple):
    """The point at which `I - coefficient * J` is factored."""

    t: PerLane
    y: States
    coefficient: PerLane
    diagonal: Reduced  # of J, in absolute value


class History(NamedTuple):
    differences: Float[Array, "5 rank lanes"]
    ages: Float[Array, "5 lanes"]  # of the earlier points
    order: PerLane
    steps_at_order: PerLane
    sluggish: PerLane  # 1 if the last Newton iterations converged slowly
    chord: Chord


class Cache(NamedTuple):
    """What follows from a chord, and is too large to keep for every step."""

    t: PerLane
    coefficient: PerLane
    rate: PerLane  # about the fastest
    factors: Factors


def start(
    system: AbstractSystem, t: PerLane, h: PerLane, y: States, at_once: bool
) -> tuple[History, Cache]:
    """A past along the tangent, which serves a first step of order 1.

    Args:
        at_once: if not, a step of another method comes first, and no past is needed.
    """
    h, zero = jnp.where(h == 0, 1, h), jnp.zeros_like(h)
    differences = jnp.zeros((MAX_ORDER, system.rank(len(y)), len(h)), y.dtype)
    chord = Chord(t, y, zero, differences[0])
    if at_once:
        differences = differences.at[0].set(h[None] * system.reduced_field(t, y))
    ages = h[None] * _ORDERS.astype(h.dtype)
    history = History(differences, ages, zero + at_once, zero, zero, chord)
    return history, jax.tree.map(jnp.zeros_like, eqx.filter_eval_shape(_factored, system, chord))


class _Prediction(NamedTuple):
    ages: Float[Array, "5 lanes"]  # at the end of the step
    differences: Float[Array, "5 rank lanes"]  # as they would be there
    change: Reduced
    slope: Reduced
    coefficient: PerLane


def _predict(history: History, h: PerLane) -> _Prediction:
    # A lane that waits for others must still have finite values.
    h = jnp.where(h == 0, history.ages[0], h)
    ages = computed_once(jnp.concatenate([h[None], h[None] + history.ages[:-1]]))
    stretch, sums = _running(ages / history.ages, jnp.multiply), _running(1 / ages, jnp.add)
    differences = stretch[:, None] * history.differences
    used = (history.order[None] >= _ORDERS).astype(h.dtype)
    change, slope = (sum_rows(w[:, None] * differences) for w in (used, used * sums))
    return _Prediction(ages, differences, change, slope, 1 / sum_rows(used / ages))


def _running(rows: Array, combine: Callable) -> Array:
    totals = [rows[0]]
    for each in rows[1:]:
        totals.append(combine(totals[-1], each))
    return computed_once(jnp.stack(totals))


def _updated(prediction: _Prediction, change: Reduced) -> Float[Array, "6 rank lanes"]:
    """The differences at the end of the step, and the next higher one."""
    return _running(jnp.concatenate([change[None], -prediction.differences]), jnp.add)


def remember(history: History, h: PerLane, change: Reduced) -> History:
    """Add a step of another method, so that this one can take over at a high order."""
    prediction = _predict(history, h)
    return history._replace(
        differences=_updated(prediction, change)[:-1],
        ages=prediction.ages,
        order=jnp.minimum(history.order + 1, MAX_ORDER - 1),
    )


def choose_chord(
    system: AbstractSystem, t: PerLane, h: PerLane, y0: States, history: History
) -> Chord:
    """Move the chord to the coming step, if the old one would serve it badly.

    Slow convergence is not enough to tell: a matrix that is far too stiff for some component
    makes its corrections too small to be seen. So the diagonal is watched as well.
    """
    return jax.lax.cond(
        jnp.any(h != 0), lambda: _chosen_chord(system, t, h, y0, history), lambda: history.chord
    )


def _chosen_chord(
    system: AbstractSystem, t: PerLane, h: PerLane, y0: States, history: History
) -> Chord:
    prediction, old = _predict(history, h), history.chord
    t, y, coefficient = t + h, y0 + system.prolong(prediction.change), prediction.coefficient
    diagonal = jnp.abs(system.jacobian_diagonal(t, y))
    now, then = (1 + jnp.abs(coefficient)[None] * x for x in (diagonal, old.diagonal))
    fits = max_rows(jnp.maximum(now / then, then / now)) < _DIAGONAL_DRIFT
    ratio = coefficient / old.coefficient
    fits &= (jnp.maximum(ratio, 1 / ratio) < _COEFFICIENT_DRIFT) & (history.sluggish == 0)
    # Steps mostly grow, so the matrix is made for a longer one.
    new = Chord(t, y, jnp.where(ratio > 1, 1.15, 1) * coefficient, diagonal)
    return _where(fits | (h == 0), old, new)


def refresh(system: AbstractSystem, chord: Chord, cache: Cache, h: PerLane) -> Cache:
    """The cache of `chord`, in every lane that takes a step."""
    stale = (h != 0) & ((cache.t != chord.t) | (cache.coefficient != chord.coefficient))
    return jax.lax.cond(stale.any(), lambda _: _factored(system, chord), lambda old: old, cache)


def _factored(system: AbstractSystem, chord: Chord) -> Cache:
    algebra, jacobian = system.algebra(len(chord.y)), system.jacobian(chord.t, chord.y)
    factors = algebra.factor(jnp.broadcast_to(chord.coefficient, jacobian.shape) * jacobian, 1.0)
    rate = jnp.sqrt(jnp.abs(algebra.square_trace(jacobian)))
    return Cache(chord.t, chord.coefficient, rate, factors)


def _where(condition: Array, a: Chord, b: Chord) -> Chord:
    return jax.tree.map(lambda a, b: jnp.where(jnp.broadcast_to(condition, a.shape), a, b), a, b)


def bdf_step(
    system: AbstractSystem,
    t: PerLane,
    h: PerLane,
    y0: States,
    dense: bool,
    history: History,
    cache: Cache,
    allowed: States,
) -> Step:
    """A step with the factorisation in `cache`.

    Args:
        allowed: the error that each component may have.
    """
    matrix, prediction = Factored(system.algebra(len(y0)), cache.factors), _predict(history, h)
    coefficient = prediction.coefficient[None]
    # Halfway between what the fast and the slow modes need, for a mismatched coefficient.
    damping = jax.lax.stop_gradient(2 / (1 + coefficient / cache.coefficient[None]))

    def iterate(carry: tuple[Reduced, States], _: None) -> tuple[tuple[Reduced, States], States]:
        change, y = carry
        residual = coefficient * (system.reduced_field(t + h, y) - prediction.slope)
        correction = damping * matrix.solve(residual + prediction.change - change)
        moved = system.prolong(correction)
        return (change + correction, y + moved), moved

    guess = prediction.change, y0 + system.prolong(prediction.change)
    (change, y1), (first, second) = jax.lax.scan(iterate, guess, length=2)
    differences = _updated(prediction, change)
    after = history._replace(differences=differences[:-1], ages=prediction.ages)

    # A step far shorter than the last ones is safe only if the field is smooth, hence the floor.
    error_constants = jnp.maximum(h[None] / (h[None] + history.ages), 0.1)

    def weights(order: PerLane) -> Array:
        return jnp.where(order[None] == _ORDERS, error_constants, 0)

    error = sum_rows(weights(history.order))[None] * (first + second)
    others = [sum_rows(weights(history.order + k)[:, None] * differences[1:]) for k in (-1, 1)]
    others = jax.vmap(system.prolong)(jnp.stack(others))
    judged = jax.lax.stop_gradient((others[0], error, others[1], first, second))
    after, verdict = _adapt(after, *(max_rows(jnp.abs(x) / allowed) for x in judged))
    return Step(
        y1=y1,
        error=error + second,
        polynomial=_polynomial(system, history.order, after) if dense else None,
        stretched=(jnp.abs(h) * cache.rate)[None],
        unstretched=jnp.ones((1, len(h)), y0.dtype),
        history=after,
        verdict=verdict,
    )


def _adapt(history: History, *sizes: PerLane) -> tuple[History, PerLane]:
    """The next order, and the error that makes a controller choose the next step size.

    Args:
        sizes: as parts of the tolerance: the errors at the order below, the same and the one
            above, and the two Newton corrections.
    """
    *errors, first, second = sizes
    order, settled = history.order, history.steps_at_order >= history.order
    lower, same, higher = (
        (_AIM / (error + 1e-4)) ** (1 / (order + k)) for k, error in enumerate(errors)
    )
    up = settled & (order < MAX_ORDER) & ((higher > 1.05 * same) | (errors[2] < 1e-3))
    down = (
        (history.steps_at_order > 0)
        & (order > 1)
        & ~up
        & (lower > 1.05 * same)
        & (errors[1] > 1e-2)
    )
    growth = jnp.where(up, higher, jnp.where(down, lower, same))
    # Steps that grow fast make the formulas of high order unstable.
    growth = jnp.clip(growth, 0.9001, 1 + 4 / order**1.3)

    contraction = jnp.minimum(second / (first + 1e-10), 0.9)
    remainder = second * contraction / (1 - contraction)
    accepted = (errors[1] <= 1) & (remainder <= 0.5)
    # A step that is cut by this much gets a new chord.
    shrinkage = jnp.where(errors[1] <= 1, 0.6, jnp.where(same < 0.6, same, 0.6))
    history = history._replace(
        order=order + up - down,
        steps_at_order=jnp.where(up | down, 0, history.steps_at_order + 1),
        sluggish=((remainder > 0.03) & (contraction > 0.2)).astype(order.dtype),
    )
    return history, error_for_growth(jnp.where(accepted, growth, shrinkage), MAX_ORDER)


def _polynomial(system: AbstractSystem, order: PerLane, history: History) -> Array:
    """The formula's own polynomial through the new point and the last ones, in powers."""
    ages, zero = history.ages, jnp.zeros_like(history.ages[:1])
    weights, terms = jnp.concatenate([zero + 1, *[zero] * (MAX_ORDER - 1)]), []
    for j in range(MAX_ORDER):
        terms.append(jnp.where(order[None] > j, weights, 0)[:, None] * history.differences[j][None])
        if j + 1 < MAX_ORDER:
            # Newton's basis gains the factor (s - 1) h + ages[j], which is s h for j = 0.
            raised = jnp.concatenate([zero, weights[:-1]]) * ages[:1]
            weights = (
                raised - weights * ages[:1]
                if j == 0
                else raised + weights * (ages[j] - ages[0])[None]
            )
            weights = computed_once(weights / ages[j + 1][None])
    return jax.vmap(system.prolong)(sum(terms[1:], terms[0]))
