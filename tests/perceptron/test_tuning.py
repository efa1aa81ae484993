import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, stats

import crnjax as crn
from crnjax.perceptron import accuracy, optimal_threshold, score, tune
from crnjax.perceptron.lead import lead

KEY, PAPER, COUNT = jax.random.key(0), np.array([0.7, 0.7]), 10_000
UNIFORM = np.random.default_rng(0).random((COUNT, 2))
LABELS = UNIFORM @ PAPER > 1


def expected_score(weights, threshold, inputs, labels, variance):
    margins = np.where(labels, 1, -1) * (inputs @ weights - threshold)
    return stats.norm.cdf(margins, scale=np.sqrt(variance * weights @ weights) + 1e-300).mean()


@pytest.mark.slow
def test_threshold_over_noise_levels_and_restarts():
    variances, starts = np.array([0.0, 0.1, 0.2]), np.array([-1.0, 5.0])

    def tuned(variance, start):
        cell = crn.GenePerceptron(PAPER, start)
        return tune(cell, UNIFORM, LABELS, variance, key=KEY, train="threshold").circuit

    cells = jax.jit(jax.vmap(jax.vmap(tuned, (0, None)), (None, 0)))(variances, starts)
    assert (cells.weights == PAPER[None, None]).all()
    best = accuracy(PAPER, 1.0, optimal_threshold(PAPER, 1.0, variances), variances)
    assert (accuracy(PAPER, 1.0, cells.threshold, variances) > best[None] - 0.002).all()


@pytest.mark.parametrize(
    ("draw", "weights", "truth", "variance"),
    [
        (lambda random: UNIFORM, PAPER, 1, 0.1),
        (lambda random: UNIFORM, [-1, -0.5], -0.6, 0),
        (lambda random: UNIFORM, PAPER, 1.28, 0.002),
        (lambda random: 1000 + UNIFORM, PAPER, 1401, 0.02),
        (lambda random: 1e-6 * UNIFORM, [1, -0.5], 0, 1e-14),
        (lambda random: UNIFORM * [1, 0] + [0, 1], PAPER, 1, 0),
        (lambda random: random.beta(0.5, 3, (COUNT, 2)), PAPER, 0.4, 0.03),
        (lambda random: random.lognormal(0, 3, (COUNT, 2)), [1, 2], 2, 0.1),
    ],
    ids=["paper", "clean", "rare", "offset", "tiny", "constant", "beta", "heavy tails"],
)
def test_comes_close_to_the_best_from_a_poor_start(draw, weights, truth, variance):
    inputs, weights = draw(np.random.default_rng(1)), np.array(weights, float)
    problem = inputs, inputs @ weights > truth, variance

    def error(change):
        shift = change[1:] @ np.median(inputs, axis=0) + change[0] * variance**0.5
        return 1 - expected_score(weights + change[1:], truth + shift, *problem)

    best = 1 - optimize.minimize(error, np.zeros(3)).fun
    result = tune(crn.GenePerceptron([-0.3, 0.4], 3.0), *problem, key=KEY)
    cell = jax.tree.map(np.asarray, result.circuit)
    assert result.accuracy == pytest.approx(expected_score(cell.weights, cell.threshold, *problem))
    assert result.accuracy > best - 0.002
    assert np.linalg.norm(cell.weights) == pytest.approx(0.5)
    assert result.losses.shape == (400,)


@pytest.mark.slow
def test_weights_alone_with_another_optimiser_and_held_inputs():
    cell, seen = crn.GenePerceptron([0.0, 0.0], 2.0, "balanced", stimulus="held"), []
    options = {"optimizer": optax.adamw(0.1), "progress": lambda *step: seen.append(step)}
    result = tune(cell, UNIFORM, LABELS, 0.1, key=KEY, train="weights", **options)
    jax.effects_barrier()
    assert (result.circuit.threshold, result.circuit.stimulus) == (2.0, "held")
    assert result.accuracy > score(crn.GenePerceptron(PAPER, 1.313), UNIFORM, LABELS, 0.1) - 0.002
    assert sorted(seen) == list(enumerate(result.losses.tolist(), start=1))


def test_the_lead_has_the_decisions_sign_and_the_right_gradient():
    @jax.jit
    def leads(numbers):
        return lead(crn.GenePerceptron(numbers[:2], numbers[2], "balanced"), UNIFORM[:200])

    gradient = jax.jit(jax.grad(lambda numbers: jnp.sin(leads(numbers)).sum()))
    for point in np.array([[0.7, 0.7, 1.0], [-1, 0.3, -0.2]]):
        np.testing.assert_array_equal(leads(point) > 0, UNIFORM[:200] @ point[:2] > point[2])
        differences = [
            (np.sin(leads(point + h)) - np.sin(leads(point - h))).sum() / 2e-6
            for h in 1e-6 * np.eye(3)
        ]
        assert gradient(point) == pytest.approx(np.array(differences), rel=1e-6)


def test_inputs_that_overflow_are_reported():
    cell = crn.GenePerceptron(PAPER, 1.0)
    with pytest.raises(crn.ComputationError, match="tuning failed"):
        tune(cell, 1e200 * UNIFORM, LABELS, 0.1, key=KEY)
    result = tune(cell, 1e200 * UNIFORM, LABELS, 0.1, key=KEY, throw=False)
    assert not result.ok
    assert np.isnan(result.circuit.threshold)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": [0, 2]}, r"labels\[1\] is 2"),
        ({"labels": [0, 1, 1]}, "a list of 2 numbers"),
        ({"inputs": [[1], [2]]}, "a matrix with 2 columns"),
        ({"variance": -1}, "non-negative"),
        ({"key": 0}, "random key"),
        ({"train": "weight"}, "did you mean 'weights'"),
        ({"optimizer": optax.adam}, "optax.adam"),
        ({"steps": 0}, "whole number"),
    ],
)
def test_bad_input(changes, message):
    arguments = {"inputs": [[0, 0], [1, 1]], "labels": [0, 1], "key": KEY} | changes
    with pytest.raises(crn.InputError, match=message):
        tune(crn.GenePerceptron(PAPER, 1.0), **arguments)
