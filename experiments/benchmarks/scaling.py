"""How time and memory grow with the work, and what the first call costs.

python -m experiments.benchmarks.scaling
"""

import itertools
import resource
import subprocess
import sys
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

import crnjax as crn
from crnjax.inference import load_example

from .em_networks import final_state, random_starts
from .timing import duration, measure, print_table, set_up


def latent_classes(items: int) -> crn.EM:
    """Two classes on binary items, with 2 ** (items + 1) outcomes."""
    answers = np.array(list(itertools.product((1, 0), repeat=items))).T
    truth = sum(np.where(answers, p, 1 - p).prod(0) for p in (0.8, 0.3)) / 2
    return crn.EM(
        design=np.kron(np.eye(2, dtype=int), np.r_[np.ones((1, 2**items), int), answers]),
        sensitivity=np.tile(np.eye(2**items, dtype=int), 2),
        observed=np.random.default_rng(0).multinomial(5000, truth),
        theta0=np.r_[1, np.full(items, 2), np.ones(items + 1)],
    )


def jobs() -> Iterator[tuple[str, object]]:
    die, abo = load_example("example9").em.model, load_example("abo").em
    for count in (10**5, 10**6):
        starts = jnp.asarray(random_starts(count, frequencies=False))
        yield (
            f"`ensemble`, {count:,} runs of Example 9",
            lambda s=starts: crn.ensemble(final_state, s, args=(die,)),
        )
    if jax.default_backend() == "cpu":
        print(f"| Peak memory of the process so far | | {peak_megabytes():.0f} MB |")
    del starts

    yield "`simulate`, one run of Example 9", lambda: crn.simulate(die, [10.0])
    decay = crn.parse("A ->; A = 1")
    for count in (10**4, 10**5):
        yield (
            f"`simulate`, decay at {count:,} times",
            lambda n=count: crn.simulate(decay, np.linspace(0, 5, n)),
        )
    gradient = jax.jit(jax.vmap(jax.grad(lambda y0: final_state(y0, die)[0])))
    yield "Gradients of 1,024 runs of Example 9", lambda: gradient(random_starts(1024, False))
    yield "`steady_state`, Example 9", lambda: crn.steady_state(die)
    yield "`solve`, ABO", abo.solve
    resamples = np.random.default_rng(0).multinomial(521, abo.observed / 521, 1000)
    bootstrap = jax.jit(jax.vmap(lambda counts: abo.replace(observed=counts).solve().theta))
    yield "`solve`, 1,000 bootstrap samples of ABO", lambda: bootstrap(resamples)
    for items in (4, 7):
        yield f"`solve`, latent classes, {2 ** (items + 1)} outcomes", latent_classes(items).solve
    small = latent_classes(4)
    yield "`fit`, 32 starts, latent classes, 32 outcomes", lambda: small.fit(key=jax.random.key(0))
    if jax.default_backend() == "cpu":
        command = [sys.executable, "-m", "crnjax", "em", "--example", "abo"]
        yield (
            "`crnjax em --example abo`",
            lambda: subprocess.run(command, check=True, capture_output=True).stdout,
        )


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def main() -> None:
    set_up()
    timings = ((name, measure(run, 2)) for name, run in jobs())
    rows = ([name, duration(timing.first), duration(timing.warm)] for name, timing in timings)
    print_table(["Job", "First call", "Warm"], rows)


if __name__ == "__main__":
    main()
