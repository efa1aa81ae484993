"""The paper's theorems, on seeded random problems, at totals from 1 to 1e8."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import kl_div

import crnjax as crn

TOTALS = 10.0 ** np.arange(9)


def random_problem(seed, grouped):
    """A normalised design, a way to observe its outcomes, base weights, and counts."""
    random = np.random.default_rng(seed)
    design = np.r_[random.integers(0, 3, (2, 7)), np.ones((1, 7), int)]
    if grouped:
        sensitivity = np.eye(4, dtype=int)[random.permutation(7) % 4].T
    else:
        sensitivity = np.r_[np.ones((1, 7), int), random.integers(0, 3, (3, 7))]
    base = random.uniform(0.5, 2, 7)
    expected = base * np.exp(random.normal(0, 0.3, 3) @ design) * random.uniform(0.8, 1.2, (9, 7))
    return design, sensitivity, base, TOTALS[:, None] * expected / expected.sum(1, keepdims=True)


def classical_em(design, sensitivity, base, observed):
    logs = np.r_[0, 0, np.log(observed.sum() / base.sum())]
    for _ in range(20_000):
        y = base * np.exp(logs @ design)
        x = y * (observed / (sensitivity @ y) @ sensitivity)
        step = np.linalg.solve(design * y @ design.T, design @ (x - y))
        logs += step
        if np.abs(step).max() < 1e-13:
            return np.exp(logs), x
    raise AssertionError("the reference did not converge")


@pytest.mark.parametrize("seed", [1, 2])
def test_grouped_counts_agree_with_classical_em(seed):
    design, sensitivity, base, counts = random_problem(seed, grouped=True)
    observations = counts @ sensitivity.T
    limits = jax.vmap(lambda s: crn.EM(design, sensitivity, s, base=base).solve())(observations)
    for theta, x, observed in zip(limits.theta, limits.x, observations, strict=True):
        expected_theta, expected_x = classical_em(design, sensitivity, base, observed)
        assert_allclose(theta, expected_theta, rtol=1e-7)
        assert_allclose(x, expected_x, rtol=1e-7)


@pytest.mark.parametrize("grouped", [True, False])
def test_the_divergence_falls_at_its_stated_rate_and_observations_are_kept(grouped):
    design, sensitivity, base, counts = random_problem(3, grouped)
    em, ts = crn.EM(design, sensitivity, x0=counts[0], base=base), np.geomspace(1e-10, 1e3, 1500)
    paths = jax.vmap(lambda x: em.replace(x0=x).trajectory(ts, crn.ODE(rtol=1e-9)))(counts)
    assert np.all(np.diff(paths.divergence) <= 1e-11 * TOTALS[:, None])
    assert np.all(paths.e_rate <= 0) and np.all(paths.m_rate <= 0)
    kept = np.broadcast_to((counts @ sensitivity.T)[:, None], (9, len(ts), 4))
    assert_allclose(paths.x @ sensitivity.T, kept, rtol=1e-12)
    assert_allclose(paths.divergence, kl_div(paths.x, paths.fitted).sum(-1), rtol=1e-9, atol=1e-7)
    fall = np.trapezoid(paths.divergence_rate[0] * ts, np.log(ts))
    assert_allclose(fall, paths.divergence[0, -1] - paths.divergence[0, 0], rtol=1e-4)


def test_birch_and_pythagoras():
    """The E-projection of the model onto the data's margins is the M-projection of the data."""
    design, _, base, counts = random_problem(4, grouped=False)
    in_model = base * np.prod(np.array([0.5, 2, 3])[:, None] ** design, axis=0)
    e = jax.vmap(lambda x: crn.EProjection(in_model, design, x0=x).solve())(counts)
    m = jax.vmap(lambda x: crn.MProjection(design, x, base=base).solve())(counts)
    assert_allclose(e.x, m.fitted, rtol=1e-10)
    assert_allclose(m.fitted @ design.T, counts @ design.T, rtol=1e-12)
    assert_allclose(m.divergence + e.divergence, kl_div(counts, in_model).sum(1), rtol=1e-11)
