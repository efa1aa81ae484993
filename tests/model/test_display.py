"""Models show as reactions, in a terminal and in a notebook."""

import jax
import jax.numpy as jnp
import pytest
from IPython.lib.pretty import pretty

import crnjax as crn

SYSTEMS = {
    "model": lambda x: crn.parse("A -> B [k]; k = 1").replace({"k": x}),
    "scheme": lambda x: crn.MProjection([[2, 1, 0], [0, 1, 2]], [11, 11, 27], theta0=[x, x]),
    "circuit": lambda x: crn.GeneCircuit([[1.0]], steepness=x),
    "perceptron": lambda x: crn.GenePerceptron([0.7, 0.7], x),
}
each_system = pytest.mark.parametrize("make", SYSTEMS.values(), ids=SYSTEMS)


@each_system
def test_a_notebook_shows_the_reactions(make):
    system = make(2.0)
    assert "->" in str(system) or "<=>" in str(system)
    assert pretty(system) == str(system).rstrip()


@each_system
def test_batches_and_tracers_show_their_fields(make):
    def traced(x):
        system = make(x)
        assert str(system) == repr(system)
        return system

    batch = jax.vmap(traced)(jnp.array([1.0, 2.0]))
    assert pretty(batch) == repr(batch)


def test_a_notebook_abridges_a_large_model():
    model = crn.parse("\n".join(f"X{i} -> X{i + 1} [k]" for i in range(500)) + "\nk = 1")
    *shown, last = pretty(model).splitlines()
    lines = str(model).splitlines()
    assert shown == lines[:100]
    assert f"{len(lines) - 100} more lines" in last


def test_figures_show_in_a_notebook_without_pyplot():
    assert crn.plot.network(crn.parse("A -> B"))._repr_png_().startswith(b"\x89PNG")
