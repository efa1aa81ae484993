import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

from crnjax.fitting.least_squares import Squares, Status, minimise


@given(st.integers(0, 10**6), st.integers(1, 6))
def test_bounded_linear_problems(seed, size):
    random = np.random.default_rng(seed)
    matrix = random.normal(size=(12, size)) @ random.normal(size=(size, size))
    target, box = 3 * random.normal(size=12), (-random.random(size), random.random(size))

    def factors(points):
        return np.stack([np.c_[matrix, matrix @ point - target] for point in points])

    starts = np.stack([*box, np.zeros(size)])
    ends = minimise(Squares(factors, 12 - size, 1e-12), starts, box, 100)
    assert (ends.status == Status.CONVERGED).all()
    assert_allclose(ends.costs, 2 * lsq_linear(matrix, target, box, "bvls").cost, rtol=1e-7)


def test_a_curved_valley_beside_a_region_that_fails():
    def factors(points):
        rows = [[[-20 * x, 10, 10 * (y - x**2)], [-1, 0, 1 - x]] for x, y in points]
        return np.where(points[:, 1, None, None] < -0.5, np.nan, rows)

    box = np.full(2, -9.0), np.full(2, 9.0)
    ends = minimise(Squares(factors, 1, 1e-10), np.array([[-1.2, 1], [0, -1]]), box, 100)
    assert ends.status.tolist() == [Status.CONVERGED, Status.FAILED]
    assert_allclose(ends.points[0], 1, rtol=1e-8)
