import jax
import numpy as np
import pytest

import crnjax as crn
from crnjax.perceptron import stochastic_accuracy, tune_threshold

KEY, CELL = jax.random.key(0), crn.GenePerceptron([0.7, 0.7], 1.0, "balanced")


def accuracy(threshold, volume, samples=4096):
    return stochastic_accuracy(
        CELL.replace(threshold=threshold), 1.0, volume, key=KEY, samples=samples
    )


@pytest.mark.slow
def test_a_large_cell_is_more_accurate_and_the_gradient_matches_differences():
    large, small = accuracy(1.0, 100.0), accuracy(1.0, 3.0)
    always_no = 1 - (2 - 1 / 0.7) ** 2 / 2
    assert large.mean - 5 * large.stderr > always_no > small.mean + 5 * small.stderr
    slope = crn.gradient(accuracy)(0.7, 3.0, 4096)
    low, high = accuracy(0.5, 3.0), accuracy(0.9, 3.0)
    error = np.hypot(slope.stderr, np.hypot(low.stderr, high.stderr) / 0.4)
    assert abs(slope.mean - (high.mean - low.mean) / 0.4) < 3 * error < slope.mean


def test_tuning_mends_a_poor_threshold():
    tuned = tune_threshold(CELL.replace(threshold=0.5), 1.0, 3.0, key=KEY, steps=16, samples=128)
    before, after = accuracy(0.5, 3.0), accuracy(tuned.circuit.threshold, 3.0)
    assert after.mean - before.mean > 10 * np.hypot(before.stderr, after.stderr)
