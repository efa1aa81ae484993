"""Networks that take the sparse algebra, the tables and BDF, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import crnjax as crn
from crnjax.model.kinetics import kinetics
from crnjax.simulation.system import ReactionSystem
from crnjax.solvers import BDF, Dopri5, replay
from crnjax.solvers.switching import WAITING_COST, implicit_costs, prefers_bdf

TS = np.array([0.0, 1e-3, 0.03, 1.0, 1.0, 5.0])


def random_network(size):
    """The model, and `solve(log rates, y0)` by SciPy. Half of the species start at zero."""
    random = np.random.default_rng(size)
    picks = np.array([random.choice(size, 4, replace=False) for _ in range(3 * size)])
    left, right = np.zeros((2, 3 * size, size), int)
    for index, (a, b, c, d) in enumerate(picks):
        left[index, [a, b] if index % 3 else index // 3] = 1
        right[index, [c, d] if index % 3 else c] = 1
    names = [f"X{i}" for i in range(size)]
    sides = [[dict(zip(names, row, strict=True)) for row in side] for side in (left, right)]
    reactions = [crn.Reaction(a, b, f"k{i}") for i, (a, b) in enumerate(zip(*sides, strict=True))]
    rates, y0 = 10 ** random.uniform(-1, 4, 3 * size), random.random(size) * (np.arange(size) % 2)
    pairs = np.where(np.arange(3 * size)[:, None] % 3, picks[:, :2], size)
    pairs[::3, 0] = np.arange(size)

    def solve(logs, y0):
        def field(t, y):
            return (np.exp(logs) * np.append(y, 1)[pairs].prod(1)) @ changes

        changes = (right - left).astype(float)
        run = solve_ivp(field, (0, TS[-1]), y0, "LSODA", dense_output=True, rtol=1e-11, atol=1e-14)
        return run.sol(TS).T

    return crn.Model(crn.Network(reactions, names), rates, y0), solve


@pytest.mark.parametrize(("size", "large"), [(14, False), (160, True)])
@pytest.mark.slow
def test_values_and_gradients(size, large):
    model, solve = random_network(size)
    system = ReactionSystem(model.network, model.values, 0.0)
    assert prefers_bdf(system, size) == large == (not kinetics(model.network).written_out)
    logs, weights = np.log(model.values), np.cos(np.arange(len(TS) * size)).reshape(-1, size)

    def loss(logs, y0):
        solution = crn.simulate(crn.Model(model.network, jnp.exp(logs), y0), TS)
        return (solution.ys * weights).sum(), solution

    starts = jnp.stack([model.y0, 2 * model.y0[::-1]])
    run = jax.jit(jax.vmap(jax.grad(loss, (0, 1), has_aux=True), (None, 0)))
    (of_logs, of_starts), solutions = run(logs, starts)
    assert solutions.stats["num_steps"].max() < 1500
    assert_allclose(solutions.ys.sum(2), starts.sum(1)[:, None] + 0 * TS, rtol=1e-12)
    for member, y0 in enumerate(np.asarray(starts)):
        assert_allclose(solutions.ys[member], solve(logs, y0), rtol=3e-5, atol=1e-9)
    along, across = np.sin(np.arange(len(logs))), np.sin(np.arange(size)) * y0
    ends = [(solve(logs + d * along, y0 + d * across) * weights).sum() for d in (1e-4, -1e-4)]
    slope = of_logs[-1] @ along + of_starts[-1] @ across
    assert_allclose(slope, (ends[0] - ends[1]) / 2e-4, rtol=3e-5)


def test_members_that_wait_for_each_other_get_what_they_would_alone():
    """One never turns stiff, and one fails before it would."""
    model, _ = random_network(14)
    assert implicit_costs(ReactionSystem(model.network, model.values, 0.0), 14)[0] > WAITING_COST

    def run(speed):
        changed = crn.Model(model.network, model.values * speed, model.y0)
        return crn.simulate(changed, [5.0], throw=False)

    speeds, alone = jnp.array([1, 1e-6, -1, 30]), jax.jit(run)
    together = jax.jit(jax.vmap(run))(speeds)
    assert together.ok.tolist() == [True, True, False, True]
    for member in (0, 1, 3):
        assert_allclose(together.ys[member], alone(speeds[member]).ys, rtol=1e-9, atol=1e-15)
        assert together.stats["num_steps"][member] == alone(speeds[member]).stats["num_steps"]


def test_the_dense_algebra_that_accelerators_take(monkeypatch):
    model, solve = random_network(130)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    starts = np.stack([model.y0, model.y0[::-1]])
    ys = jax.vmap(lambda y0: crn.simulate(model.replace(y0=y0), TS).ys)(starts)
    assert_allclose(ys[1], solve(np.log(model.values), starts[1]), rtol=3e-5, atol=1e-9)


def test_bdf_sees_a_fast_reaction_stop():
    """The old matrix would then hide every correction of X, while Newton seems to converge."""
    model = crn.parse("-> X [rate = 1]; X -> [rate = if(time < 1, 1e14, 0) * X]; -> Y; Y = 1")
    solution = crn.simulate(model, [1.02, 2.0], crn.ODE(atol=1e-8, solver=BDF()))
    assert_allclose(solution["X"], [0.02, 1], rtol=1e-5)


@pytest.mark.slow
def test_bdf_derivatives_at_a_steady_state_in_both_modes():
    model = crn.parse("<=> X [a, b]; a = 3; b = 1; X = 3")

    def states(b):
        return crn.simulate(model.replace({"b": b}), TS, crn.ODE(1e-8, solver=BDF()))["X"]

    expected = -3 * (1 - np.exp(-TS))
    assert_allclose(jax.jacfwd(states)(1.0), expected, rtol=1e-5, atol=1e-7)
    assert_allclose(jax.jacrev(states)(1.0), expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("solver", [Dopri5(), BDF()], ids=["Dopri5", "BDF"])
def test_gradients_of_runs_far_longer_than_the_record(solver, monkeypatch):
    """Members need from no segment to dozens. The solution is A = exp(-k t), B = 1 - A."""
    monkeypatch.setattr(replay, "RECORDED_STEPS", 8)
    model, method = (
        crn.parse("A -> B [k]; k = 1; A = 1"),
        crn.ODE(1e-9, solver=solver, max_step=0.1),
    )

    def loss(k, end, solve):
        return (solve(k, end * TS) * jnp.arange(1.0, 7)).sum()

    def simulated(k, ts):
        return crn.simulate(model.replace({"k": k}), ts, method)["B"]

    got, expected = (
        jax.vmap(jax.grad(loss, (0, 1)), (None, 0, None))(0.3, jnp.array([0, 0.1, 1.3, 4]), solve)
        for solve in (simulated, lambda k, ts: 1 - jnp.exp(-k * ts))
    )
    assert_allclose(got, expected, rtol=1e-6)
