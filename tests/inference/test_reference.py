"""The cases of em_cases.json, whose values were computed with SciPy."""

import json
from pathlib import Path

import numpy as np
import pytest

import crnjax as crn
from crnjax.structure import feasible_support, lattice_index

CASES = json.loads(Path(__file__).with_name("em_cases.json").read_text())["cases"]
TIGHT = crn.ODE(rtol=1e-11)


def cases(wanted):
    return pytest.mark.parametrize("case", [*filter(wanted, CASES)], ids=lambda case: case["name"])


def is_scheme(case):
    return case["kind"] in ("E", "M", "EM") and not case.get("failure_demo")


def scheme_of(case):
    if case["kind"] == "E":
        return crn.EProjection(case["y"], case["S"], x0=case["x0"], moves=case["basis"])
    options = {"base": case["c"], "theta0": case["theta0"]}
    if case["kind"] == "M":
        return crn.MProjection(case["A"], case["x0"], **options)
    return crn.EM(case["A"], case["S"], x0=case["x0"], moves=case["basis"], **options)


def check(case, x, theta, fitted, divergence):
    readings = {
        "x": lambda: x,
        "theta": lambda: theta,
        "y": lambda: fitted,
        "D": lambda: divergence,
        "freq": lambda: theta / theta.sum(),
        "class_share": lambda: fitted.reshape(2, 16).sum(1) / fitted.sum(),
        "p_yes": lambda: (theta / (1 + theta)).reshape(2, 5)[:, 1:],
    }
    for name, expected in case["expected"].items():
        allowed = case["tolerance"] * np.maximum(1, np.abs(expected))
        np.testing.assert_array_less(np.abs(readings[name]() - np.array(expected)), allowed, name)


@cases(lambda case: is_scheme(case) and case["is_limit"])
def test_limits(case):
    limit = scheme_of(case).solve()
    check(case, limit.x, limit.theta, limit.fitted, limit.divergence)
    assert limit.status == (crn.Status.saddle if "saddle" in case["name"] else crn.Status.minimum)


@cases(lambda case: is_scheme(case) and not case["is_limit"])
def test_states_on_the_way(case):
    path = scheme_of(case).trajectory([case["t"]], TIGHT)
    check(case, path.x[0], path.theta[0], path.fitted[0], path.divergence[0])


@cases(lambda case: case["kind"] == "E" and case.get("failure_demo"))
def test_a_lattice_basis_can_be_stuck_but_that_is_never_the_answer(case):
    literal = scheme_of(case)
    check(case, crn.simulate(literal.model, [case["t"]]).ys[0], None, None, None)
    with pytest.raises(crn.ComputationError, match="stuck"):
        literal.solve()
    right = next(c for c in CASES if c["name"] == case["name"].replace("lattice", "markov"))
    limit = crn.EProjection(case["y"], case["S"], x0=case["x0"]).solve()
    check(right, limit.x, None, None, None)


@cases(lambda case: "k_plus" in case)
def test_unequal_rates_move_the_limit(case):
    model = scheme_of(case).model
    scaled = {
        name: model[name] * k
        for j, k in enumerate(case["k_plus"], start=1)
        for name in (f"x{j}", f"c{j}")
    }
    check(case, None, crn.simulate(model.replace(scaled), [case["t"]], TIGHT).ys[0], None, None)


@cases(lambda case: case["kind"] == "network")
def test_the_reactions_of_a_basis(case):
    # No observation constrains these moves, so a fourth outcome carries the only one.
    moves = np.pad(case["basis"], ((0, 0), (0, 1)))
    model = crn.EProjection(np.ones(4), [[0, 0, 0, 1]], [1], moves=moves).model
    forward = model.network.reactions[::2]
    for side, key in (("reactants", "left"), ("products", "right")):
        counts = [[dict(getattr(r, side)).get(s, 0) for s in model.species[:3]] for r in forward]
        assert counts == case["expected"][key]
    assert lattice_index(np.array(case["basis"])) == case["expected"]["index"]


@cases(lambda case: case["kind"] == "feasibility")
def test_feasibility(case):
    support = feasible_support(np.array(case["S"]), np.array(case["s"], float))
    prior = np.ones(len(case["S"][0]))
    if not case["expected"]["feasible"]:
        assert support is None
        with pytest.raises(crn.InputError, match="impossible"):
            crn.EProjection(prior, case["S"], case["s"])
        return
    start = crn.EProjection(prior, case["S"], case["s"]).x0
    assert support.tolist() == (start > 0).tolist() == case["expected"]["support"]
    np.testing.assert_allclose(np.array(case["S"]) @ start, case["s"], rtol=1e-12)
