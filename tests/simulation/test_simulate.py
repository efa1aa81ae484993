import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import crnjax as crn

ROBERTSON = """
A -> B [k1]; 2B -> B + C [k2]; B + C -> A + C [k3]
k1 = 0.04; k2 = 3e7; k3 = 1e4; A = 1
"""
DECAY = "A -> B [k]; k = 1; A = 1"


def robertson(t, y):
    slow, fast, back = 0.04 * y[0], 3e7 * y[1] ** 2, 1e4 * y[1] * y[2]
    return [back - slow, slow - fast - back, fast]


def test_there_is_no_hidden_factorial():
    solution = crn.simulate(crn.parse("2A -> B [0.5]; A = 1"), [1.0])
    assert_allclose(solution.ys, [[0.5, 0.25]], rtol=1e-6)


def test_names_that_clash_with_code():
    model = crn.parse("S -> Sa; Sa -> E; E -> I; I -> lambda; lambda -> gamma; S = 1")
    expected = np.exp(-1) / np.array([1, 1, 2, 6, 24])
    assert_allclose(crn.simulate(model, [1.0]).ys[0, :5], expected, rtol=2e-6)


def test_a_small_stiff_system_does_not_crawl():
    solution = crn.simulate(crn.parse("A <=> B [1e6, 1e6]; B -> C; A = 1"), [2.0])
    assert_allclose(solution["C"], 0.63212, atol=1e-5)
    assert solution.stats["num_steps"] < 200


def test_robertson_at_many_times_and_in_any_units():
    ts = np.r_[0, np.geomspace(1e-5, 1e9, 200)]
    expected = solve_ivp(robertson, (0, 1e9), [1, 0, 0], "Radau", ts, rtol=1e-10, atol=1e-20).y.T
    for unit in (1.0, 1e-9, 6e23):
        model = crn.parse(ROBERTSON).replace({"A": unit, "k2": 3e7 / unit, "k3": 1e4 / unit})
        solution = crn.simulate(model, ts)
        assert_allclose(solution.ys / unit, expected, rtol=2e-5, atol=1e-12)
        assert_allclose(solution.ys.sum(1), unit, rtol=1e-14)
        assert solution.stats["num_steps"] < 400


def test_an_error_that_runs_away_below_zero_is_never_returned():
    """Which runs go negative depends on rounding, so there are several."""
    model = crn.parse("2A -> B [k]; k = 1; A = 1")
    models = [model.replace({"k": k}) for k in np.geomspace(1e20, 1e26, 7)]
    solutions = [crn.simulate(each, [1.0], throw=False) for each in models]
    assert all(
        abs(each["A"][0]) < 1e-11 if each.ok else np.isnan(each["A"][0]) for each in solutions
    )
    negative = next(s.model for s in solutions if s.result == diffrax.RESULTS.nonlinear_divergence)
    with pytest.raises(crn.ComputationError, match="drove it negative"):
        crn.simulate(negative, [1.0])
    resolved = crn.simulate(negative, [1.0], crn.ODE(atol=1e-40))
    assert_allclose(resolved["A"], 0.5 / negative["k"], rtol=1e-5)


def test_output_between_long_stiff_steps_is_accurate():
    model = crn.parse("-> X [rate = k * (2 + sin(time) - X)]; k = 1e9; X = 2")
    ts = 1e6 + np.linspace(0.1, 300, 1000)
    solution = crn.simulate(model, ts, crn.ODE(max_step=1e3), t0=1e6)
    assert_allclose(solution["X"], 2 + np.sin(ts), rtol=5e-6)


def test_a_model_that_starts_at_zero_takes_its_scale_from_its_inflow():
    model = crn.parse("-> A [a]; 2A -> [b]; a = 1; b = 0.5")
    ts = np.array([0, 0.3, 0.3, 2, 1e4])
    for unit in (1.0, 1e-15):
        solution = crn.simulate(model.replace({"a": unit, "b": 0.5 / unit}), ts)
        assert_allclose(solution["A"], unit * np.tanh(ts), rtol=3e-6)


def test_a_trace_beside_a_large_pool_is_resolved():
    model = crn.parse("F + X -> F + 2X [1e-6]; F @constant 1e6; X = 1e-20")
    assert_allclose(crn.simulate(model, [10.0]).ys[0], [1e6, 1e-20 * np.exp(10)], rtol=1e-5)


def test_no_step_limit_ends_a_long_oscillation():
    model = crn.parse("X -> 2X; X + Y -> 2Y; Y ->; X = 2; Y = 1")
    solution = crn.simulate(model, [1e4], crn.ODE(rtol=1e-9))
    x, y = solution.ys[0]
    assert solution.stats["num_steps"] > 100_000
    assert_allclose(x + y - np.log(x * y), 3 - np.log(2), rtol=1e-5)
    with pytest.raises(crn.ComputationError, match="max_steps"):
        crn.simulate(model, [1e4], crn.ODE(max_steps=10))


def test_a_fractional_power_survives_reaching_zero():
    model = crn.parse("X -> Y [rate = sqrt(X)]; X = 1")
    assert_allclose(crn.simulate(model, [1.0, 5.0])["X"], [0.25, 0], atol=1e-6)


@pytest.mark.parametrize("order", [1, 4])
def test_a_saturated_law_does_not_step_through_zero(order):
    model = crn.parse("S -> P [rate = V * S^n / (K^n + S^n) + leak]; V=1; K=1e-4; n=1; leak=0; S=1")
    ends = jnp.linspace(1.5, 20, 40)

    def run(model):
        return jax.vmap(lambda end: crn.simulate(model, end[None]).ys[0])(ends)

    assert_allclose(run(model.replace({"n": order})), np.tile([0, 1], (40, 1)), atol=1e-5)
    with pytest.raises(RuntimeError, match="too abruptly"):  # K is below the tolerance
        jax.block_until_ready(run(model.replace({"K": 1e-20, "n": order})))
    # A law that does consume at zero still takes the species below it.
    assert_allclose(run(model.replace({"V": 0, "leak": 1, "n": 2}))[:, 0], 1 - ends, rtol=1e-9)


@pytest.mark.parametrize("atol", [[1e-1, 1e-6, 1e-9], [1e-2, 1e-2, 1e-9]])
def test_a_species_below_zero_takes_those_that_it_feeds_along(atol):
    # As propensities are often written in SBML: below one molecule, the reaction runs backwards.
    model = crn.parse("""
        -> A [rate = S * (S - 1)]; A -> B [1]; B -> C [1]; C -> [rate = C + C^3]; S = 0.5
    """)
    solution = crn.simulate(model, [100.0], crn.ODE(atol=np.array(atol)))
    assert_allclose(solution["C"] + solution["C"] ** 3, -0.25, atol=1e-2)


def test_a_negative_trace_upstream_does_not_excuse_a_step_through_zero():
    model = crn.parse("A -> S [1e-3]; S -> P [rate = S / (1e-4 + S)]")
    model = model.replace(y0=jnp.array([-1e-14, 1, 0]))
    products = jax.vmap(lambda end: crn.simulate(model, end[None])["P"])(np.linspace(1.5, 20, 40))
    assert_allclose(products, 1, atol=1e-5)


def test_a_large_stiff_network_matches_the_matrix_exponential():
    random, size = np.random.default_rng(0), 40
    lines, generator = [f"X{i} @initial {i % 3}" for i in range(size)], np.zeros((size, size))
    for _ in range(120):
        (i, j), k = random.choice(size, 2, replace=False), 10 ** random.uniform(-2, 5)
        lines.append(f"X{i} -> X{j} [{k}]")
        generator[[i, j], i] += [-k, k]
    model, ts = crn.parse("\n".join(lines)), [1e-3, 1.0, 30.0]
    expected = [expm(generator * t) @ np.asarray(model.y0) for t in ts]
    assert_allclose(crn.simulate(model, ts).ys, expected, rtol=1e-5, atol=1e-10)


def test_a_model_in_which_nothing_moves():
    assert_allclose(crn.simulate(crn.parse("A @initial 2"), [0.0, 1.0]).ys, [[2], [2]])


@pytest.mark.parametrize(
    "method",
    [
        crn.ODE(solver=diffrax.Dopri8()),
        crn.ODE(solver=diffrax.Kvaerno3()),
        crn.ODE(rtol=1e-9, solver=diffrax.Euler()),
        crn.ODE(solver=diffrax.Heun(), dt=1e-3),
    ],
    ids=lambda method: type(method.solver).__name__,
)
def test_stock_solvers(method):
    ts = np.array([0, 0.1, 0.1, 0.77, 2])
    assert_allclose(crn.simulate(crn.parse(DECAY), ts, method)["A"], np.exp(-ts), rtol=1e-4)


def test_single_precision():
    solution = crn.simulate(crn.parse(ROBERTSON, dtype=jnp.float32), [40.0])
    assert solution.ys.dtype == jnp.float32
    assert_allclose(solution.ys[0], [0.7158271, 9.185535e-6, 0.2841637], rtol=2e-4)


def test_reading_a_batch_of_solutions():
    model = crn.parse(DECAY)
    solutions = jax.vmap(lambda k: crn.simulate(model.replace({"k": k}), [0.0, 1.0]))(
        jnp.array([1.0, 2.0, 3.0])
    )
    assert_allclose(solutions["k"], [[1, 1], [2, 2], [3, 3]])
    assert_allclose(solutions.amount("A")[:, 1], np.exp([-1, -2, -3]), rtol=1e-5)
    table = solutions.to_dataframe()
    assert table.loc[(1, 1.0), "B"] == solutions.concentration("B")[1, 1]
    with pytest.raises(KeyError, match="did you mean 'A'"):
        solutions["a"]


@pytest.mark.parametrize(
    ("ts", "message"),
    [
        ([2.0, 1.0], r"increasing order, but ts\[1\] is 1"),
        ([-1.0, 1.0], "at or after t0"),
        ([0.0, np.nan], r"finite, but ts\[1\] is nan"),
        ([], "at least one time"),
        (1.0, "a list of numbers, got a single number"),
    ],
)
def test_bad_times(ts, message):
    with pytest.raises(crn.InputError, match=message):
        crn.simulate(crn.parse(DECAY), ts)


def test_bad_methods():
    with pytest.raises(crn.InputError, match=r"ODE\(solver="):
        crn.simulate(crn.parse(DECAY), [1.0], diffrax.Tsit5())
    with pytest.raises(crn.InputError, match="conserved totals"):
        crn.simulate(crn.parse(DECAY), [1.0], crn.ODE(adjoint=diffrax.ImplicitAdjoint()))
    with pytest.raises(crn.InputError, match="rtol must be positive"):
        crn.ODE(rtol=0)
    with pytest.raises(crn.InputError, match="one for each species"):
        crn.simulate(crn.parse(DECAY), [1.0], crn.ODE(atol=[1e-9] * 3))


def test_failures_raise_with_their_cause_and_spare_the_rest_of_a_batch():
    model = crn.parse("2X -> 3X [k]; k = 2; X = 1")
    with pytest.raises(crn.ComputationError, match="blows up"):
        crn.simulate(model, [1.0])

    def run(k, t, throw):
        return crn.simulate(model.replace({"k": k}), t[None], throw=throw)

    ks, ts = jnp.array([0.1, 2.0, jnp.nan, 0.1]), jnp.array([1.0, 1.0, 1.0, -1.0])
    solutions = jax.vmap(lambda k, t: run(k, t, False))(ks, ts)
    assert solutions.ok.tolist() == [True, False, False, False]
    assert_allclose(solutions["X"][:, 0], [1 / 0.9, np.nan, np.nan, np.nan], rtol=1e-6)
    with pytest.raises(RuntimeError, match="blows up"):
        jax.block_until_ready(jax.vmap(lambda k, t: run(k, t, True))(ks.at[2].set(0), abs(ts)))


def test_new_numbers_and_equal_models_do_not_compile_again(compilations):
    crn.simulate(crn.parse(DECAY).replace({"k": 3.0}), [1.0], crn.ODE(rtol=1e-5))
    with compilations() as count:
        model = crn.parse("A -> B [k]; k = 2; A = 5").replace({"B": 1})
        solution = crn.simulate(model, np.array([3]), crn.ODE(rtol=1e-8), t0=1)
    assert count == []
    assert_allclose(solution["A"], 5 * np.exp(-4), rtol=1e-7)


def test_steps_that_chatter_on_the_spot_fail_soon():
    model = crn.parse("x @rate if(x > 0, -1, 1); x = 1")
    solution = crn.simulate(model, [2.0], crn.ODE(max_steps=10**7), throw=False)
    assert not solution.ok and solution.stats["num_steps"] < 10**6
