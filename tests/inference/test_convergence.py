import numpy as np
import pytest
from numpy.testing import assert_allclose

import crnjax as crn
from crnjax.inference import entropy_production_ratio, load_example, local_rate

NINE, TEN, ELEVEN = (load_example(f"example{number}").em for number in (9, 10, 11))


@pytest.mark.parametrize(
    ("scheme", "rate"),
    [
        (crn.MProjection([[2, 1, 0], [0, 1, 2]], [11, 11, 27]), 15.10),
        (NINE, 5.541),
        (TEN, 0.2247),
        (TEN.replace(x0=[0.375, 0.5, 0.125]), 0.1355),
        (ELEVEN.replace(theta0=[0.5, 1]), 0.0852),
    ],
    ids=["8", "9", "10 bistable", "10 monostable", "11"],
)
def test_the_slowest_rates_of_the_examples(scheme, rate):
    assert_allclose(local_rate(scheme), rate, rtol=6e-4)


def test_the_ratio_tends_to_twice_the_rate():
    ratios = entropy_production_ratio(NINE, [0.1, 1.5, 100.0])
    assert ratios[0] > 0 and np.isnan(ratios[2])
    assert_allclose(ratios[1], 2 * 5.541, rtol=1e-3)


def test_the_ratio_of_an_isomerisation():
    ts = np.array([0.1, 1.0])
    a = 1 + 2 * np.exp(-3 * ts)
    divergence = a * np.log(a) + (3 - a) * np.log((3 - a) / 2)
    expected = 3 * (a - 1) * np.log(2 * a / (3 - a)) / divergence
    model = crn.parse("A <=> B [2, 1]; A = 3")
    assert_allclose(entropy_production_ratio(model, ts), expected, rtol=1e-7)


def test_the_pitchfork_of_example_10():
    def with_share(scheme, c):
        return scheme.replace(x0=[(1 - c) / 2, c, (1 - c) / 2])

    curve = crn.branch(TEN, with_share, 0.5, 0.1)
    assert_allclose(curve.bifurcations, [1 / 3], atol=1e-6)
    assert_allclose(curve["θ1"], 3**-0.5, rtol=1e-5)
    assert curve.stable[curve.values > 0.334].all() and not curve.stable[curve.values < 0.333].any()
    assert_allclose(curve.values[[0, -1]], [0.5, 0.1])


def test_a_branch_goes_round_folds():
    curve = crn.branch(
        crn.parse("-> X [k]; X -> [11]; 2X -> 3X [6]; 3X -> 2X [1]; k = 1"), "k", 4, 8
    )
    x = curve["X"]
    assert_allclose(curve.values, 6 + (x - 1) * (x - 2) * (x - 3), rtol=1e-9)
    assert_allclose(curve.growth, 1 - 3 * (x - 2) ** 2, atol=1e-8)
    assert_allclose(curve.bifurcations, 6 + np.array([2, -2]) / 27**0.5)
    assert len(crn.plot.branches(curve, "X").axes[0].lines) == 3


def test_a_branch_gives_formulas_and_names_its_parameter():
    model = crn.parse("-> X [k]; loss: X -> [2]; share := X / k + k; k = 1")
    curve = crn.branch(model, "k", 1, 3)
    assert_allclose([curve["share"], curve["loss"]], [0.5 + curve.values, curve.values])
    assert "k from 1 to 3\n  bifurcations: none" in str(curve)
    assert crn.plot.branches(curve, "share").axes[0].get_xlabel() == "k"


def test_a_branch_may_start_with_nothing():
    curve = crn.branch(crn.parse("-> X [k]; X -> [2]; k = 1"), "k", 0, 1)
    assert curve.values[-1] == pytest.approx(1)
    np.testing.assert_allclose(curve["X"], curve.values / 2, atol=1e-12)
