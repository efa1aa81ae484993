"""Accuracy, density and optima. Weights are padded with zeros, so that tests share compilations."""

import itertools
import math
from collections import Counter
from fractions import Fraction

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, special

import crnjax as crn
from crnjax.perceptron import (
    accuracy,
    baseline_accuracy,
    density,
    optimal_threshold,
    optimal_variance,
)

PAPER = np.array([0.7, 0.7])
AWKWARD = [
    [1],
    [1, 1e-12],
    [1, 1e-3, 1e-6, 1e-9],
    [1, -1, 1, 1],
    [1, 1, 1, 1, 1e-3],
    [3e5, 3e5, 20, 20, 20],
    [1, 1, 1, 1, *[2**-7] * 8],
    [1] * 12,
]


def padded(weights):
    return np.pad(np.asarray(weights, float), (0, 100 - len(weights)))


def rational(weights, order=0):
    """The paper's sum over subsets in exact arithmetic, and its kinks. Order −1 is the density."""
    sizes = [abs(Fraction(weight)) for weight in weights]
    signs = Counter({sum(Fraction(min(weight, 0)) for weight in weights): 1})
    for size in sizes:
        signs.subtract({corner + size: sign for corner, sign in signs.items()})
    power = len(sizes) + order

    def function(t):
        total = sum(sign * (Fraction(t) - c) ** power for c, sign in signs.items() if c < t)
        return float(total / (math.factorial(power) * math.prod(sizes)))

    return function, sorted(map(float, signs))


def gaussian_mean(function, centre, deviation, kinks):
    points = {round((k - centre) / deviation, 9) for k in kinks if abs(k - centre) < 9 * deviation}
    return integrate.quad(
        lambda z: math.exp(-z * z / 2) / math.sqrt(2 * math.pi) * function(centre + deviation * z),
        -9, 9, points=sorted(points) or None, epsabs=1e-11, limit=200,
    )[0]  # fmt: skip


def test_reference_accuracy(cases):
    for case in cases["accuracy"]:
        weights = case["w"] if len(case["w"]) == 2 else padded(case["w"])
        found = accuracy(weights, case["T1"], case["T2"], case["var"])
        assert found == pytest.approx(case["accuracy"], abs=1e-10)


def test_reference_optima(cases):
    for case in cases["optimal_T2"]:
        best = optimal_threshold(case["w"], case["T1"], case["var"])
        assert best == pytest.approx(case["T2"], abs=1e-9)
        found = accuracy(case["w"], case["T1"], best, case["var"])
        assert found == pytest.approx(case["accuracy"], abs=1e-10)
    for case in cases["optimal_variance"]:
        setting = case["w"], case["T1"], case["T2"]
        best = optimal_variance(*setting)
        assert best == pytest.approx(case["var"], abs=1e-9)
        assert accuracy(*setting, best) == pytest.approx(case["accuracy"], abs=1e-10)
        assert accuracy(*setting, 0) == pytest.approx(case["accuracy_no_noise"], abs=1e-10)
    for case in cases["crossover_variance"]:
        spoiled, true = (
            accuracy(case["w"], case["T1"], case[t], case["var"]) for t in ("T2", "T1")
        )
        assert spoiled == pytest.approx(float(true), abs=1e-9)


@pytest.mark.parametrize("weights", AWKWARD, ids=str)
def test_awkward_weights_against_exact_arithmetic(weights):
    (cdf, kinks), (pdf, _), length = (
        rational(weights),
        rational(weights, -1),
        np.linalg.norm(weights),
    )
    truth = sum(weights) / 2 + 0.2 * length
    assert density(padded(weights), truth) == pytest.approx(pdf(truth), rel=1e-8)
    noisy = gaussian_mean(pdf, truth, 0.1 * length, kinks)
    assert density(padded(weights), truth, 0.01) == pytest.approx(noisy, rel=1e-8)
    level = cdf(truth)
    for used in (truth, kinks[len(kinks) // 2]):
        found = accuracy(padded(weights), truth, used, 0)
        assert found == pytest.approx(1 - abs(cdf(used) - level), abs=1e-9)
        for variance in (1e-14, 0.05):
            deviation = variance**0.5 * length
            error = gaussian_mean(lambda t: abs(cdf(t) - level), used, deviation, [*kinks, truth])
            found = accuracy(padded(weights), truth, used, variance)
            assert found == pytest.approx(1 - error, abs=1e-9)


def test_accuracy_gradient():
    gradient = jax.jit(jax.grad(lambda x: accuracy(x[:-3], *x[-3:])))

    def value(x):
        return accuracy(padded(x[:-3]), *x[-3:])

    for weights in ([0.7, 0.7, 0, 1e-12, 0], [0.2, -0.4, 0.6, 0.8, 1]):
        point = np.array([*weights, 1.0, 1.3, 0.05])
        differences = [(value(point + h) - value(point - h)) / 2e-6 for h in 1e-6 * np.eye(8)]
        assert gradient(point) == pytest.approx(np.array(differences), abs=1e-7)
    # Without noise the slope in the variance is −‖w‖² F″(T₂) / 2.
    assert gradient(np.array([0.7, 0.7, 0, 0, 0, 1, 1.3, 0]))[-1] == pytest.approx(1)
    assert gradient(np.array([0.7, 0.7, 0, 0, 0, 1, 1, 0])).tolist() == [0] * 7 + [-np.inf]
    assert np.isnan(gradient(np.array([0.7, 0.7, 0, 0, 0, 1, 1.3, -0.1]))).any()


@pytest.mark.parametrize(("optimum", "last"), [(optimal_threshold, 0.1), (optimal_variance, 1.3)])
def test_gradients_of_optima(optimum, last):
    def value(x):
        return optimum(x[:2], x[2], x[3])

    point = np.array([0.6, 0.8, 1.0, last])
    differences = [(value(point + h) - value(point - h)) / 2e-5 for h in 1e-5 * np.eye(4)]
    found = jax.jit(jax.vmap(jax.grad(value)))(np.array([point, [0.6, 0.8, 3.0, last]]))
    assert found[0] == pytest.approx(np.array(differences), rel=1e-6)
    assert (found[1] == 0).all()  # the right answer is always off


def test_gradient_of_the_best_threshold_where_kinks_meet():
    def value(x):
        return optimal_threshold(x[:2], x[2], x[3])

    gradient = jax.jit(jax.grad(value))
    for point in np.array(
        [[1, 1, 1, 0.1], [0.5, 1, 0.5, 0.1], [0.5, 1, 1, 0.3], [0.7, 0.7, 1, 0.1]]
    ):
        differences = [(value(point + h) - value(point - h)) / 2e-6 for h in 1e-6 * np.eye(4)]
        assert gradient(point) == pytest.approx(np.array(differences), abs=1e-4)


@settings(max_examples=25)
@given(
    st.floats(-2, 2), st.floats(0.1, 2), st.floats(0.02, 0.98), st.floats(-1, 2), st.floats(0, 1)
)
def test_optima_are_global(first, second, truth_share, used_share, variance):
    weights = np.array([first, second])
    truth, used = min(first, 0) + np.abs(weights).sum() * np.array([truth_share, used_share])
    best = accuracy(weights, truth, optimal_threshold(weights, truth, variance), variance)
    others = accuracy(weights, truth, np.linspace(-6, 8, 400), np.full(400, variance))
    assert best >= others.max() - 1e-10
    best = accuracy(weights, truth, used, optimal_variance(weights, truth, used))
    others = accuracy(weights, truth, np.full(400, used), np.geomspace(1e-8, 1e6, 400))
    assert best >= others.max() - 1e-10


@pytest.mark.parametrize(("size", "truth"), [(5, 3), (8, 7), (30, 26)])
def test_best_threshold_for_rare_answers(size, truth):
    (pdf, _), (nodes, weights) = rational([1] * size, -1), special.roots_legendre(16)
    x = (np.arange(size)[:, None] + (nodes + 1) / 2).ravel()
    masses = np.tile(weights, size) * np.vectorize(pdf)(x)

    def log_odds(threshold):
        logs = np.log(masses) - (x - threshold) ** 2 / (2 * size)
        return special.logsumexp(logs[x > truth]) - special.logsumexp(logs[x < truth])

    expected = optimize.brentq(log_odds, 0, 1e3)
    assert optimal_threshold(padded([1] * size), truth, 1.0) == pytest.approx(expected, rel=1e-7)


def test_limits():
    assert optimal_threshold(PAPER, 1.0, 0.0) == 1
    assert optimal_threshold(PAPER, 1.4, 0.1) == np.inf
    assert optimal_threshold(PAPER, 0.0, 0.1) == -np.inf
    assert optimal_variance(PAPER, 1.0, 1.0) == optimal_variance(PAPER, 1.0, 0.9) == 0
    assert optimal_variance(PAPER, 0.2, 2.0) == np.inf
    assert accuracy(PAPER, 0.2, 2.0, np.inf) == pytest.approx(0.5)
    assert accuracy(PAPER, 1.0, np.inf, 0.1) == pytest.approx(41 / 49)
    assert baseline_accuracy(PAPER, 1.0) == pytest.approx(baseline_accuracy(PAPER, 0.4))
    assert baseline_accuracy(PAPER, 1.0) == pytest.approx(41 / 49)
    for truth, used in itertools.product((-1.0, 0.0, 1.0), repeat=2):
        assert accuracy([0, 0], truth, used, 0.1) == ((truth < 0) == (used < 0))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((PAPER, 1, 1, -0.1), "variance must be non-negative"),
        ((PAPER, 1, np.nan, 0.1), "threshold must be finite"),
        ((PAPER, 1, "high", 0.1), "threshold must be a single number"),
        ((PAPER, 1, [1, 2], [0, 1, 2]), "do not broadcast"),
        ((0.7, 1, 1, 0.1), "weights must be a list"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(crn.InputError, match=message):
        accuracy(*arguments)
