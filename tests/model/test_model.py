import subprocess
import sys

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import crnjax as crn
from crnjax.model.kinetics import kinetics


def test_replace_by_name_and_all_at_once():
    model = crn.parse("A -> B [k]; k = 1; A = 1")
    changed = model.replace({"k": 2, "B": 5}, y0=[3, 4])
    assert (changed["k"], changed["A"], changed["B"], model["k"]) == (2, 3, 5, 1)
    traced = jax.jit(lambda k, a: model.replace({"k": k}, y0=[a, 0]))(7, 8.0)
    assert (traced["k"], traced["A"]) == (7, 8)
    assert len(jax.tree.leaves(model)) == 2
    assert [jax.jit(each)(0, model.y0)[1] for each in (model, changed)] == [1, 2]


@pytest.mark.parametrize(
    ("changes", "y0", "message"),
    [
        ({"K": 1}, None, "unknown name 'K'; did you mean 'k'"),
        ({"k": np.nan}, None, "k must be finite"),
        ({"k": [1, 2]}, None, "k must be a single number"),
        ({"k": "2"}, None, "k must be a single number"),
        (None, [1, 2, 3], "y0 must be a list of 2 numbers, got a list of 3"),
    ],
)
def test_bad_replacements(changes, y0, message):
    with pytest.raises(crn.InputError, match=message):
        crn.parse("A -> B [k]; k = 1").replace(changes, y0=y0)


def test_it_is_a_vector_field_for_stock_diffrax():
    model = crn.parse("2A -> B [0.5]; A = 1")
    solution = diffrax.diffeqsolve(diffrax.ODETerm(model), diffrax.Heun(), 0, 1, 1e-3, model.y0)
    assert_allclose(solution.ys[0], [0.5, 0.25], rtol=1e-6)


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from([3, 250]))
def test_the_field_and_its_jacobian_match_the_definition(seed, reactions):
    """Three reactions are written out and 250 come from tables. Some species are zero."""
    random = np.random.default_rng(seed)
    left, right = random.integers(0, 4, (2, reactions, 5)) * (
        random.random((2, reactions, 5)) < 0.5
    )
    ks, y = random.random(reactions), random.random(5) * [1, 1, 1, 0, 0]
    names = list("ABCDE")
    network = crn.Network(
        [
            crn.Reaction(
                dict(zip(names, a, strict=True)), dict(zip(names, b, strict=True)), f"k{i}"
            )
            for i, (a, b) in enumerate(zip(left, right, strict=True))
        ],
        names,
    )
    model = crn.Model(network, ks, y)

    def field(y):
        return (ks * np.prod(y**left, axis=1)) @ (right - left)

    @jax.jit
    def ours(y):
        compiled = kinetics(network)
        reduced = compiled.prolong(compiled.reduced_field(model.values, 0, y))
        units = jnp.eye(len(compiled.subspace.independent))
        within = compiled.prolong(compiled.jacobian(model.values, 0, y, dense=True).T)
        jacobian = jax.jacrev(lambda y: model(0, y))(y)
        return model(0, y), reduced, jacobian, within - jacobian @ compiled.prolong(units)

    got, through_subspace, jacobian, analytic_error = ours(y)
    assert_allclose(analytic_error, 0, atol=1e-11)
    assert_allclose([got, through_subspace], [field(y)] * 2, atol=1e-12)
    differences = [(field(y + d) - field(y - d)) / 2e-6 for d in 1e-6 * np.eye(5)]
    assert_allclose(jacobian, np.transpose(differences), atol=1e-7)


def test_rate_laws_among_tabled_reactions():
    chain = [f"X{i} -> X{i + 1} [{i + 1}]" for i in range(400)]
    chain[40:40] = ["X0 -> Y [rate = X3 * time]", "2 X1 -> Y [2 * k]; k = 4"]
    model = crn.parse("\n".join(chain))
    field = jax.jit(lambda y: model(5.0, y))(jnp.full(402, 2.0))
    assert not kinetics(model.network).written_out
    assert_allclose(
        [model.read(name, field) for name in ("X0", "X1", "X9", "Y")], [-12, -66, -2, 42]
    )


def test_a_hill_function_at_zero():
    model = crn.parse("-> x [rate = x^n / (1 + x^n)]; n = 2")
    slopes = jax.jit(jax.grad(lambda x, n: model.replace({"n": n})(0, x[None])[0], (0, 1)))
    assert slopes(jnp.array(0.0), 2.0) == (0, 0)
    assert slopes(jnp.array(0.0), 1.0) == (1, 0)
    assert_allclose(slopes(jnp.array(0.5), 2.0)[1], -0.110904, atol=1e-6)
    assert np.isfinite([slopes(jnp.array(x), 0.5) for x in (0.0, -1e-20)]).all()


def test_the_branch_not_taken_leaves_derivatives_alone():
    model = crn.parse("-> x [rate = if(x > 0, x * ln(x), 2 * x)]")
    assert jax.grad(lambda y: model(0, y)[0])(jnp.zeros(1)) == 2


def test_observables_of_a_batch_of_solutions():
    model = crn.parse("A -> B [k]; k = 1; A = 1; late := k * time + A + B; made := 1 - A")
    ks, ts = np.array([[1.0], [2.0]]), np.array([0.0, 0.5, 1.0])
    solutions = jax.vmap(lambda k: crn.simulate(model.replace({"k": k[0]}), ts))(ks)
    assert_allclose(solutions["late"], ks * ts + 1)
    assert_allclose(solutions.to_dataframe()["made"], 1 - np.exp(-ks * ts).ravel(), rtol=1e-5)


def test_only_rounding_is_forgiven_under_a_root():
    assert crn.parse("-> x [rate = (x / 2)^2.5]")(0, jnp.array([-1e-20])) == 0
    assert np.isnan(crn.parse("-> x [rate = sqrt(x - 2)]")(0, jnp.ones(1)))
    assert crn.parse("-> x [rate = x^n]; n = 3")(0, jnp.array([-2.0])) == -8


def test_importing_changes_no_setting_and_single_precision_must_be_chosen():
    script = """
import jax, crnjax as crn
crn.EM, crn.simulate
assert not jax.config.jax_enable_x64
assert crn.simulate(crn.parse("A ->; A = 1", dtype="float32"), [1]).ys.dtype == "float32"
crn.parse("A ->")
"""
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert 'jax.config.update("jax_enable_x64", True)' in errors.split("InputError")[-1]
    assert "line 6" in errors
