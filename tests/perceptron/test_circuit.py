import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.integrate import solve_ivp
from scipy.special import expit

import crnjax as crn
from crnjax.perceptron.circuit import STEEPNESS, TURNOVER

TIMES = np.array([1.0, 3, 5, 8, 30])
KINDS = [("paper", "pulse"), ("balanced", "pulse"), ("balanced", "held")]


def test_reference_trajectories(cases):
    constants = cases["circuit_constants"]
    assert (constants["beta"], constants["gamma"]) == (STEEPNESS, TURNOVER)
    for case in cases["circuit"]:
        cell = crn.GenePerceptron(case["w"], case["T"], case["wiring"])
        assert abs(cell.model["bias"]) == abs(case["T"]) / constants["kappa"]
        assert cell.output(case["x"], case["times"]) == pytest.approx(case["output"], abs=1e-6)
        assert (cell.output(case["x"], case["times"])[-1] > 0.5) == case["label"]


@pytest.mark.parametrize(("wiring", "stimulus"), KINDS)
def test_output_is_that_of_the_whole_circuit(wiring, stimulus):
    cell = crn.GenePerceptron([0.9, -0.4, 2.0], -0.3, wiring, stimulus=stimulus)
    circuit = cell.given([0.2, 1.4, 0.05])
    field = jax.jit(circuit)
    whole = solve_ivp(field, (0, 30), circuit.model.y0, "DOP853", TIMES, rtol=1e-10, atol=1e-12)
    expected = circuit.model.read("output", whole.y.T)
    assert cell.output([0.2, 1.4, 0.05], TIMES) == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize(("wiring", "stimulus", "size"), [(*KINDS[0], 100), (*KINDS[2], 3)])
def test_agrees_with_the_ideal_perceptron(wiring, stimulus, size):
    random, count = np.random.default_rng(0), 2000
    scales = 10 ** random.uniform(-2, 3, count)
    weights = random.normal(size=(count, size)) * scales[:, None]
    inputs = random.uniform(-0.5, 1.5, (count, size))
    margins = random.choice([-1, 1], count) * 10 ** random.uniform(-8, 0.5, count) * scales

    @jax.jit
    @jax.vmap
    def classify(weights, threshold, x):
        return crn.GenePerceptron(weights, threshold, wiring, stimulus=stimulus).classify(x)

    answers = classify(weights, (weights * inputs).sum(1) - margins, inputs)
    assert answers.dtype == bool
    np.testing.assert_array_equal(answers, margins > 0)


def test_a_cell_that_has_not_settled_is_reported():
    cell = crn.GenePerceptron([0.7, 0.7], 0.7)
    inputs = [[0.5, 0.5], [0.3, 0.7], [0.5, 0.5 + 1e-12], [0.5, 0.5 - 1e-12]]
    np.testing.assert_array_equal(cell.classify(inputs, throw=False), [np.nan, np.nan, 1, 0])
    with pytest.raises(crn.ComputationError, match="has not settled"):
        cell.classify(inputs)
    assert jax.jit(cell.classify)(jnp.array(inputs[2:] * 2)).tolist() == [True, False] * 2
    assert np.isnan(cell.classify(inputs, throw=False, time=2.0)).all()


def test_gradients_match_finite_differences():
    def output(numbers):
        cell = crn.GenePerceptron(numbers[:2], numbers[2])
        return cell.output(numbers[3:], TIMES, crn.ODE(rtol=1e-11))[2]

    point = jnp.array([1.0, 0.9, 1.3, 0.66, 0.65])
    differences = [
        (output(point + step) - output(point - step)) / 2e-5 for step in 1e-5 * np.eye(5)
    ]
    assert jax.jit(jax.grad(output))(point) == pytest.approx(np.array(differences), rel=1e-4)


@given(
    arrays(float, (3, 3), elements=st.floats(-5, 5)),
    arrays(float, 3, elements=st.floats(-2, 2)),
    arrays(float, 3, elements=st.floats(0, 1)),
)
def test_any_circuit_follows_its_equations_and_stays_in_bounds(interactions, thresholds, start):
    circuit = crn.GeneCircuit(interactions, thresholds, start, steepness=9.0, turnover=4.0)
    mrna, proteins = start[::-1], start
    expected = np.r_[
        4 * (expit(9 * (proteins @ interactions - thresholds)) - mrna), mrna - proteins
    ]
    assert circuit(0.0, np.r_[mrna, proteins]) == pytest.approx(expected, abs=1e-12)
    levels = crn.simulate(circuit, TIMES / 3, crn.ODE(atol=1e-9)).ys
    assert -1e-5 <= levels.min() <= levels.max() <= 1 + 1e-5


@given(st.floats(-2, 2), arrays(float, 10, elements=st.floats(0, 1)), st.sampled_from(KINDS))
def test_the_unit_interval_is_invariant(threshold, state, kind):
    cell = crn.GenePerceptron([3.0, -2.0], threshold, kind[0], stimulus=kind[1])
    assert 0 <= cell.model.y0.min() <= cell.model.y0.max() <= 1
    mixed = np.where(abs(state - 0.5) > 0.2, state.round(), state)
    slopes = np.asarray(cell(0.0, mixed))
    assert (slopes[mixed == 0] >= 0).all()
    assert (slopes[mixed == 1] <= 0).all()


def test_a_cell_is_a_diffrax_vector_field():
    cell = crn.GenePerceptron([1.0, 1.0], 1.0)
    start = cell.given([0.6, 0.5]).model.y0
    solution = diffrax.diffeqsolve(diffrax.ODETerm(cell), diffrax.Heun(), 0.0, 1.0, 1e-3, start)
    assert cell.model.read("output", solution.ys[0]) == pytest.approx(0.55904042099, abs=1e-5)


@pytest.mark.parametrize(
    "build",
    [
        lambda: crn.GenePerceptron([0.7, -0.2], -1.3),
        lambda: crn.GenePerceptron([0.7, 0.0], 5.0, "balanced", stimulus="held"),
        lambda: crn.GeneCircuit([[0, -1], [2, 0]], [-0.5, 1], [0.1, 0], links=[[0, 1], [1, 0]]),
    ],
)
def test_saves_and_loads(build, tmp_path):
    crn.save(build(), tmp_path / "circuit.crn")
    loaded, model = crn.load(tmp_path / "circuit.crn"), build().model
    assert loaded.network == model.network
    np.testing.assert_array_equal(np.r_[loaded.values, loaded.y0], np.r_[model.values, model.y0])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: crn.GenePerceptron([1, 1], 1, stimulus="held"), "need wiring='balanced'"),
        (lambda: crn.GenePerceptron([1, 1], 1, "balance"), "did you mean 'balanced'"),
        (lambda: crn.GenePerceptron([], 1), "1 to 200 weights"),
        (lambda: crn.GenePerceptron([1, np.nan], 1), r"weights\[1\] is nan"),
        (lambda: crn.GenePerceptron([1, 1], 1).classify([1, 2, 3]), "a list of 2 numbers"),
        (lambda: crn.GeneCircuit([[1, 2, 3]]), "square matrix"),
        (lambda: crn.GeneCircuit(np.eye(40)), "links="),
        (lambda: crn.GeneCircuit(np.eye(2), genes=["a", "a"]), "used twice"),
        (lambda: crn.GeneCircuit(np.eye(2), held=["g7"]), "unknown gene"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(crn.InputError, match=message):
        build()
