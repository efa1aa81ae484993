"""Settings shared by the tests and the examples in docstrings."""

import hypothesis
import jax
import jax.numpy as jnp
import pytest

import crnjax

jax.config.update("jax_enable_x64", True)
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _names_in_examples(doctest_namespace):
    doctest_namespace.update(crn=crnjax, jax=jax, jnp=jnp)
