"""Training loops of one's own."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import crnjax as crn
from crnjax.fitting import select

MODEL = crn.parse("A <=> B [k1, k2]; B -> [k3]; k1 = 2; k2 = 0.5; k3 = 3 * k2; A = 4")


@pytest.mark.parametrize(
    ("options", "least", "most"),
    [
        ({}, 0, np.inf),
        ({"log": False}, -800, 800),
        ({"bounds": {"k1": (1, 5)}}, 1, 5),
        ({"bounds": {"k1": (None, 5)}}, 0, 5),
        ({"bounds": {"k1": (1, None)}}, 1, np.inf),
        ({"bounds": {"k1": (-np.inf, 5)}}, -np.inf, 5),
    ],
)
def test_parameters_start_at_the_model_and_stay_within_bounds(options, least, most):
    parameters, build = select(MODEL, "k1", **options)
    assert_allclose(build(parameters)["k1"], 2)
    ends = [build.values({"k1": jnp.asarray(x)})["k1"] for x in (-800.0, 800.0)]
    assert sorted(ends) == [least, most]


def test_only_the_chosen_numbers_move():
    parameters, build = select(MODEL, ["k*", "A"])
    assert list(parameters) == ["k1", "k2", "A"]
    parameters, build = select(MODEL, ["k2"])
    optimizer = optax.adamw(0.1, weight_decay=0.5)
    gradient = jax.grad(lambda x: build(x)["k3"])(parameters)
    assert_allclose(gradient["k2"], 1.5)
    change, _ = optimizer.update(gradient, optimizer.init(parameters), parameters)
    moved = build(optax.apply_updates(parameters, change))
    assert (moved["k1"], moved["A"]) == (2, 4) and moved["k3"] == 3 * moved["k2"] != 1.5


def test_a_new_selection_does_not_compile(compilations):
    apply = jax.jit(lambda parameters, build: build(parameters))
    apply(*select(MODEL, ["k1", "A"]))
    with compilations() as count:
        apply(*select(MODEL.replace({"k1": 7}), ["k1", "A"], bounds={"A": (1, 9)}))
    assert count == []


@pytest.mark.parametrize(
    ("names", "message"), [("B", "B is 0, but must start"), ("k11", "did you mean"), ([], "one")]
)
def test_bad_selections(names, message):
    with pytest.raises(crn.InputError, match=message):
        select(MODEL, names)


@pytest.mark.slow
def test_a_neural_network_before_an_em_layer():
    """The network learns counts that it never sees, from the estimates that they lead to."""
    die = crn.EM([[2, 1, 0], [0, 1, 2]], [[1, 1, 0], [0, 0, 1]], [1.0, 1.0])

    def closed_form(counts):
        second = jnp.sqrt(counts[1])
        return jnp.stack([(jnp.sqrt(counts[1] + 4 * counts[0]) - second) / 2, second])

    def equilibrium(counts):
        return die.replace(observed=counts).solve().theta

    def hidden_counts(x):
        return jnp.exp(jnp.stack([1 + x[0] * x[1], jnp.sin(2 * x[0])]))

    def error(network, x, layer):
        return jnp.mean((layer(jnp.exp(network(x))) - closed_form(hidden_counts(x))) ** 2)

    def loss(network, xs, layer=closed_form):
        return jax.vmap(lambda x: error(network, x, layer))(xs).mean()

    @eqx.filter_jit
    def gradient_through_em(network, xs):
        return eqx.filter_grad(loss)(network, xs, equilibrium)

    xs, unseen = jax.random.uniform(jax.random.key(0), (2, 32, 2), minval=-1)
    network = eqx.nn.MLP(2, 2, 16, 2, jnp.tanh, key=jax.random.key(1))
    pair = gradient_through_em(network, xs), eqx.filter_grad(loss)(network, xs)
    jax.tree.map(lambda ours, expected: assert_allclose(ours, expected, atol=1e-8), *pair)

    optimizer = optax.adam(optax.cosine_decay_schedule(0.03, 400))
    state, update = optimizer.init(eqx.filter(network, eqx.is_array)), jax.jit(optimizer.update)
    before = loss(network, unseen)
    for _ in range(400):
        change, state = update(gradient_through_em(network, xs), state)
        network = eqx.apply_updates(network, change)
    assert loss(network, unseen) < before / 100
    learnt = jnp.exp(jax.vmap(network)(unseen))
    assert np.median(np.abs(learnt / jax.vmap(hidden_counts)(unseen) - 1)) < 0.03
