import json
from pathlib import Path

import jax
import numpy as np
import pytest

import crnjax as crn

KEY = jax.random.key(0)
CASES = json.loads(Path(__file__).with_name("em_cases.json").read_text())["cases"]
POSTERIORS = [case for case in CASES if case["kind"] == "posterior"]


@pytest.mark.parametrize("case", POSTERIORS, ids=lambda case: case["name"])
def test_samples_match_the_enumerated_posterior(case):
    pytest.importorskip("Py4ti2int64")
    samples = crn.EProjection(case["y"], case["S"], case["s"]).sample(key=KEY, samples=4000)
    states, chances = (np.array(case["expected"][name]) for name in ("states", "probability"))
    shares = (np.asarray(samples)[:, None] == states).all(2).mean(0)
    assert np.isclose(shares.sum(), 1)
    assert np.all(np.abs(shares - chances) < 4 * np.sqrt(chances * (1 - chances) / 4000))


def test_grouped_counts_are_multinomial():
    samples = crn.EProjection([1, 3, 2], [[1, 1, 0], [0, 0, 1]], [40, 7]).sample(
        key=KEY, samples=4000
    )
    assert abs(samples[:, 0].mean() - 10) < 4 * (7.5 / 4000) ** 0.5 and np.all(samples[:, 2] == 7)
    assert abs(samples[:, 0].var() - 7.5) < 4 * 7.5 * (2 / 4000) ** 0.5


def test_moves_that_do_not_connect_all_states_are_refused():
    case = POSTERIORS[1]
    scheme = crn.EProjection(
        case["y"], case["S"], x0=[1, 1, 1, 1], moves=[[1, -2, 1, 0], [0, 1, -2, 1]]
    )
    with pytest.raises(crn.InputError, match="Markov basis"):
        scheme.sample(key=KEY)
    with pytest.raises(crn.InputError, match="no whole counts"):
        crn.EProjection([1, 1], [[1, 1]], [2.5]).sample(key=KEY)


def test_many_cells_reach_the_likelihood_where_the_ode_does_not():
    run = crn.EM([[1, 1]], [[1, 2]], [2]).hybrid(np.linspace(10, 210, 201), cells=50, key=KEY)
    means = np.asarray(run.theta[1:, 0]).reshape(20, 10).mean(1)
    assert abs(means.mean() - 0.618034) < 4 * means.std(ddof=1) / 20**0.5 < 0.01
    assert np.all(run.x @ np.array([1, 2]) == 2)
