"""Settings shared by the tests and the examples in docstrings."""

import contextlib

import hypothesis
import jax
import jax.numpy as jnp
import pytest

import crnjax

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_disable_most_optimizations", True)  # the tests' time is compile time
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _names_in_examples(doctest_namespace):
    doctest_namespace.update(crn=crnjax, jax=jax, jnp=jnp)


@pytest.fixture
def compilations():
    """`with compilations() as count:` gives a list with an entry for each compilation."""

    @contextlib.contextmanager
    def counting():
        seen = []

        def listen(event, duration, **_):
            if event.endswith("backend_compile_duration"):
                seen.append(event)

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield seen
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return counting
