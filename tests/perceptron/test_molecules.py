import jax
import numpy as np

import crnjax as crn
from crnjax.perceptron import stochastic_accuracy, tune_threshold

KEY, CELL = jax.random.key(0), crn.GenePerceptron([0.7, 0.7], 1.0, "balanced")


def accuracy(threshold, volume, samples=4096):
    return stochastic_accuracy(
        CELL.replace(threshold=threshold), 1.0, volume, key=KEY, samples=samples
    )


def test_a_large_cell_is_more_accurate_and_the_gradient_matches_differences():
    assert accuracy(1.0, 100.0).mean > 0.9 > 0.8 > accuracy(1.0, 3.0).mean
    slope = crn.gradient(accuracy)(0.7, 3.0, 4096)
    low, high = accuracy(0.5, 3.0), accuracy(0.9, 3.0)
    error = np.hypot(slope.stderr, np.hypot(low.stderr, high.stderr) / 0.4)
    assert abs(slope.mean - (high.mean - low.mean) / 0.4) < 3 * error < slope.mean


def test_tuning_mends_a_poor_threshold():
    tuned = tune_threshold(CELL.replace(threshold=0.5), 1.0, 3.0, key=KEY, steps=16, samples=128)
    assert accuracy(tuned.circuit.threshold, 3.0).mean > accuracy(0.5, 3.0).mean + 0.15
