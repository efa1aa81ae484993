import jax
import numpy as np
import pytest

import crnjax as crn
from crnjax.perceptron import accuracy, delta_rule, mean_field, sample_accuracy

PAPER = np.array([0.7, 0.7]), 1.0, 1.1


def test_reference_fixed_points(cases):
    for case in cases["learned_weights"]:
        found = mean_field(case["w"], case["T1"], case["T2"], case["var"], update=case["update"])
        assert found.weights == pytest.approx(np.array(case["learned"]), abs=1e-9)
        assert found.error == pytest.approx(case["error"], abs=1e-9)
    for case in cases["learning_optimal_variance"]:
        found = mean_field(case["w"], case["T1"], case["T2"], case["var"], update=case["update"])
        assert found.error < 1e-9


def test_weights_that_grow_for_ever_are_reported():
    with pytest.raises(crn.ComputationError, match="no isolated fixed point"):
        mean_field([1.0, 1.0], 1.0, 1.1, 5.0)
    found = mean_field([1.0, 1.0], 1.0, 1.1, 5.0, throw=False)
    assert not found.ok
    assert np.isnan(found.weights).all()


def test_fixed_point_gradient():
    def learned(x):
        return mean_field(x[:2], *x[2:]).weights[0]

    point = np.array([0.5, 0.9, 1.0, 1.1, 0.1])
    differences = [(learned(point + h) - learned(point - h)) / 2e-5 for h in 1e-5 * np.eye(5)]
    assert jax.jit(jax.grad(learned))(point) == pytest.approx(np.array(differences), rel=1e-5)


@pytest.mark.parametrize("update", ["clean", "noisy"])
def test_the_delta_rule_settles_at_its_mean_field(update):
    variances, keys = [0.0, 0.05, 0.3], jax.random.split(jax.random.key(0), 8)
    runs = delta_rule(*PAPER, variances, key=keys, samples=10_000, epochs=20, update=update)
    assert runs.weights.shape == (3, 8, 2)
    expected = [
        mean_field(*PAPER, variance, update=update).weights.mean() for variance in variances
    ]
    assert runs.weights.mean((1, 2)) == pytest.approx(np.array(expected), abs=0.02)


def test_monte_carlo_agrees_with_the_exact_accuracy():
    cell, variances, samples = crn.GenePerceptron([0.7, 0.7], 1.3), [0.0, 0.1], 16_385
    circuit, ideal = (
        sample_accuracy(cell, 1.0, variances, key=jax.random.PRNGKey(0), samples=samples, through=x)
        for x in ("circuit", "ideal")
    )
    exact = accuracy(cell.weights, 1.0, 1.3, variances)
    np.testing.assert_array_equal(circuit.mean, ideal.mean)
    assert circuit.stderr == pytest.approx(np.sqrt(exact * (1 - exact) / samples), rel=0.05)
    assert (abs(circuit.mean - exact) < 3 * circuit.stderr).all()

    undecided = cell.replace(weights=[0.0, 0.0], threshold=0.0)
    with pytest.raises(crn.ComputationError, match="not settled"):
        sample_accuracy(undecided, 1.0, variances, key=jax.random.key(0), samples=samples)
