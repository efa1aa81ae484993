import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import crnjax as crn
from crnjax import Status
from crnjax.inference import load_example

DIE = [[2, 1, 0], [0, 1, 2]]
ABO = load_example("abo").em


def test_the_die_has_the_reactions_of_the_paper(tmp_path):
    em = crn.EM(design=DIE, sensitivity=[[1, 1, 1], [1, 1, 0]], observed=[49, 24])
    assert {line.split("  ")[0] for line in str(em).splitlines()} == {
        "X1 -> X1 + 2 θ1", "2 θ1 -> 0", "X2 -> X2 + θ1 + θ2", "θ1 + θ2 -> 0",
        "X3 -> X3 + 2 θ2", "2 θ2 -> 0", "X1 + θ2 -> X2 + θ2", "X2 + θ1 -> X1 + θ1",
    }  # fmt: skip
    y = jnp.array([1.0, 2, 3, 4, 5])
    assert_allclose(em.e_model(0, y), [3, -3, 0, 0, 0])
    assert_allclose(em.m_model(0, y), [0, 0, 0, -48, -62])
    assert_allclose(em(0, y, None), [3, -3, 0, -48, -62])
    crn.save(em, tmp_path / "die.crn")
    assert crn.load(tmp_path / "die.crn").network == em.model.network


def test_any_labels_become_distinct_species():
    em = crn.EM(DIE, [[1, 1, 1]], [3], parameters=["k", "A+"], outcomes=["A-", "1 2", "k"])
    assert em.model.species == ("A__", "_1_2", "k_", "k", "A_")
    assert crn.parse(str(em.model)).network == em.model.network


def test_the_two_parts_of_the_rate_in_example_9():
    path = load_example("9").em.trajectory([0.2])
    (x1, x2, x3), (a, b) = path.x[0], path.theta[0]
    assert_allclose(path.e_rate, (b * x1 - a * x2) * np.log(a * x2 / (b * x1)))
    da, db = 2 * (x1 - a * a) + x2 - a * b, 2 * (x3 - b * b) + x2 - a * b
    assert_allclose(path.m_rate, -(da**2) / a - db**2 / b)


def test_the_basins_of_example_11():
    em = load_example("11").em
    boundary, interior = (em.replace(theta0=[start, 1]).solve() for start in (0.47413, 0.47415))
    assert boundary.status == Status.boundary and boundary.stable
    assert_allclose([*boundary.x, *boundary.theta], [0, 0, 1, 0, 1], atol=1e-12)
    assert interior.status == Status.minimum
    assert_allclose(interior.theta, 3**-0.5)


def test_a_degenerate_minimum():
    limit = load_example("10").em.replace(x0=[1 / 2, 1 / 3, 1 / 6]).solve()
    assert limit.stable
    assert_allclose(limit.x, 1 / 3, atol=2e-5)


def test_parameters_that_stop_mattering_in_example_12():
    limit = load_example("12").em.solve()
    assert limit.status == Status.boundary and not limit.identified
    assert_allclose(limit.theta, [0.5185329045, 0, 0.3885329045, 0.8261629526, 0.7981373553], 1e-7)


def test_a_limit_that_does_not_exist():
    em = crn.EM([[0, 1, 1], [0, 0, 1]], [[1, 1, 0], [0, 0, 1]], [0.5, 1])
    limit = em.solve(throw=False)
    assert limit.status == Status.not_converged and not limit.ok and not limit.stable
    assert np.isnan(limit.theta).all()
    with pytest.raises(crn.ComputationError, match="grow without bound"):
        em.solve()


def gene_counting(observed, base):
    """Classical EM for ABO, written out so that JAX can differentiate its iteration."""
    design, group = jnp.array(ABO.problem.design), jnp.array([0, 0, 1, 1, 2, 3])

    def iterate(theta, _):
        y = base * jnp.prod(theta[:, None] ** design, axis=0)
        x = y * (observed / jax.ops.segment_sum(y, group, 4))[group]
        return theta * jnp.sqrt(design @ x / (design @ y)), None

    return jax.lax.scan(iterate, jnp.ones(3), length=400)[0]


def test_a_bootstrap_and_its_derivatives_with_zero_and_impossible_counts():
    def theta(observed, base):
        return ABO.replace(observed=observed, base=base).solve(throw=False).theta

    def with_derivatives(function):
        derivatives = jax.jacrev(lambda *a: (function(*a),) * 2, (0, 1), has_aux=True)
        return jax.jit(jax.vmap(derivatives, (0, None)))

    samples = jnp.array([[186, 38, 13, 284], [9, 3, 0, 20], [186, 0, 0, 284], [5, -1, 1, 5.0]])
    (by_counts, by_base), values = with_derivatives(theta)(samples, ABO.base)
    # The reference needs a trace of B to differentiate, and so gives the one-sided derivative.
    expected = with_derivatives(gene_counting)(jnp.maximum(samples[:3], 1e-12), ABO.base)
    for got, wanted in zip((by_counts, by_base, values), jax.tree.leaves(expected), strict=True):
        assert_allclose(got[:3], wanted, rtol=1e-7, atol=1e-9)
        assert np.isnan(got[3]).all()
    assert values[2, 1] == 0


def test_a_rank_deficient_design_has_the_right_first_and_second_derivatives():
    def solved(p):
        limit = crn.MProjection([[1, 1], [1, 1]], p[:2], theta0=p[2:]).solve()
        return jnp.r_[limit.theta, limit.fitted, limit.divergence]

    def exact(p):
        mean, gap = (p[0] + p[1]) / 2, (p[2] - p[3]) / 2
        middle = jnp.sqrt(gap**2 + mean)
        return jnp.r_[
            middle + gap, middle - gap, mean, mean, jnp.sum(p[:2] * jnp.log(p[:2] / mean))
        ]

    def orders(f):
        first = jax.jacrev(lambda p: (f(p),) * 2, has_aux=True)
        return jax.jit(jax.jacfwd(lambda p: (first(p)[0], first(p)), has_aux=True))

    point = jnp.array([2.0, 6, 5, 2])
    got, expected = (jax.tree.leaves(orders(f)(point)) for f in (solved, exact))
    for a, b in zip(got, expected, strict=True):
        assert_allclose(a, b, atol=1e-11)


def test_traced_margins_with_a_zero_among_them():
    """With a prior of rank one, the projection is the table of independence."""
    margins = np.r_[np.kron(np.eye(2), np.ones(3)), np.tile(np.eye(3), 2)]

    def projected(rows, columns, tilt):
        prior = jnp.outer(tilt, jnp.array([1.0, 5, 2])).ravel()
        return crn.EProjection(prior, margins, jnp.r_[rows, columns]).solve().x

    def exact(rows, columns, tilt):
        return jnp.outer(rows, columns).ravel() / rows.sum()

    def along(f, columns):
        primals = (jnp.array([4.0, 6]), columns, jnp.array([1.0, 3]))
        return jax.jvp(
            f, primals, (jnp.array([1.0, 0]), jnp.array([0.0, 0, 1]), jnp.array([1.0, 0]))
        )

    columns = jnp.array([[2.0, 3, 5], [3, 0, 7]])
    got, expected = (
        jax.jit(jax.vmap(lambda c, f=f: along(f, c)))(columns) for f in (projected, exact)
    )
    assert_allclose(got, expected, atol=1e-10)


def test_fit_finds_both_mirror_images_and_is_differentiable():
    em = load_example("10").em

    def fitted(observed):
        fit = em.replace(observed=observed).fit(key=jax.random.key(0), starts=12)
        return fit.x.max(), fit

    slope, fit = jax.grad(fitted, has_aux=True)(jnp.array([0.8, 1.0]))
    high, low = 0.4 + 0.12**0.5, 0.4 - 0.12**0.5
    assert_allclose(sorted(optimum.x[0] for optimum in fit.optima), [low, high])
    exact = jax.grad(lambda s: s[0] / 2 + jnp.sqrt(s[0] ** 2 / 4 - (s[1] - s[0]) ** 2))
    assert_allclose(slope, exact(jnp.array([0.8, 1.0])))


def test_fit_escapes_the_symmetric_saddle_of_a_latent_class_model():
    answers = np.array(list(itertools.product((1, 0), repeat=4))).T
    em = crn.EM(
        design=np.kron(np.eye(2), np.r_[np.ones((1, 16)), answers]),
        sensitivity=np.tile(np.eye(16), 2),
        observed=[42, 23, 6, 25, 6, 24, 7, 38, 1, 4, 1, 6, 2, 9, 2, 20],
    )
    symmetric, fit = em.solve(), em.fit(key=jax.random.key(1), starts=4)
    assert symmetric.status == Status.saddle and symmetric.ok and not symmetric.stable
    assert_allclose([2 * symmetric.divergence, 2 * fit.divergence], [81.08, 2.72], atol=5e-3)


def test_single_precision():
    em = crn.EM(DIE, [[1, 1, 1], [1, 1, 0]], [49, 24], dtype=jnp.float32)
    assert em.solve().theta.dtype == jnp.float32
    assert_allclose(em.solve().theta, [3, 5], rtol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"design": [[2, 1, 0], [0, -1, 2]]}, r"non-negative, but design\[1\]\[1\] is -1"),
        ({"design": [[2, 0.5, 0]]}, r"whole numbers, but design\[0\]\[1\] is 0.5"),
        ({"design": [[2, 1, 0], [0, 1]]}, "rows differ in length"),
        ({"design": [2, 1, 0]}, "design must be a matrix"),
        ({"design": np.ones((1, 5000))}, "1 to 4096 columns"),
        ({"sensitivity": [[1, 1]]}, "design has 3 columns and sensitivity has 2"),
        ({"observed": [49]}, "observed must be a list of 2 numbers"),
        ({"observed": [49, np.nan]}, r"observed\[1\] is nan"),
        ({"observed": [49, 50]}, "impossible: it needs X3 = -1"),
        ({"sensitivity": [[1, 1, 1], [2, 2, 2]]}, r"impossible: observed\[0\] is 49.* make it 12"),
        ({"sensitivity": [[1, 1, 1], [1, 2, 3]]}, "impossible: no non-negative counts"),
        ({"x0": [1, 2, 3]}, "either observed or x0"),
        ({"base": [1, 0, 1]}, r"positive, but base\[1\] is 0"),
        ({"theta0": [1, -1]}, r"theta0\[1\] is -1"),
        ({"moves": [[1, 0, -1]]}, r"moves\[0\] changes observation 1"),
        ({"parameters": ["a", "a"]}, "'a' twice"),
        ({"outcomes": "abc"}, "outcomes must be a list of names"),
    ],
)
def test_bad_problems(changes, message):
    arguments = {"design": DIE, "sensitivity": [[1, 1, 1], [1, 1, 0]], "observed": [49, 24]}
    with pytest.raises(crn.InputError, match=message):
        crn.EM(**arguments | changes)
