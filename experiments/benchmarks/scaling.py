"""How time and memory grow with the cores and with the work.

python -m experiments.benchmarks.scaling [cores | size] [--shrink FACTOR]
"""

import argparse
import itertools
import json
import os
import resource
import subprocess
import sys
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

import crnjax as crn
from crnjax.inference import load_example

from .em_networks import final_state, random_starts
from .networks import OREGONATOR
from .timing import duration, measure, print_table, set_up

Jobs = Iterator[tuple[str, Callable[[], object]]]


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


def parallel_jobs(shrink: int) -> Jobs:
    die, key = load_example("example9").em.model, jax.random.key(0)
    starts, count = jnp.asarray(random_starts(10**5 // shrink, False)), 10**5 // shrink
    yield f"{count:,} runs of Example 9", lambda: crn.ensemble(final_state, starts, args=(die,))
    few = starts[:16]
    yield "16 runs of Example 9", lambda: crn.ensemble(final_state, few, args=(die,))

    def total(model: crn.Model) -> jax.Array:
        return crn.ensemble(final_state, starts[: count // 10], args=(model,))[:, 0].sum()

    gradient = jax.jit(jax.grad(total))
    yield f"`jit(grad)` of {count // 10:,} runs of Example 9", lambda: gradient(die)

    oregonator, scales = crn.parse(OREGONATOR), np.linspace(1, 1.5, 256)

    def oscillate(scale: jax.Array) -> jax.Array:
        return crn.simulate(oregonator.replace(y0=scale * oregonator.y0), [360.0]).ys

    yield "256 Oregonators", lambda: crn.ensemble(oscillate, scales)
    yield (
        f"`expectation`, {count // 10:,} SSA paths",
        lambda: crn.expectation(
            lambda x: x.ys, die, [20.0], crn.SSA(), key=key, samples=count // 10
        ),
    )
    classes, cell = latent_classes(4), crn.GenePerceptron([0.7, 0.7], 1.3)
    yield "`fit`, 32 starts, latent classes, 32 outcomes", lambda: classes.fit(key=key).theta
    yield (
        f"`sample_accuracy`, {count // 2:,} cells",
        lambda: crn.perceptron.sample_accuracy(cell, 1.0, 0.1, key=key, samples=count // 2),
    )


def cores(shrink: int) -> None:
    """Each number of cores gets a new process, as XLA counts them only once."""
    allowed, timings = sorted(os.sched_getaffinity(0)), []
    counts = sorted({1, min(2, len(allowed)), len(allowed)})
    for count in counts:
        os.sched_setaffinity(0, allowed[:count])
        command = [sys.executable, "-m", __spec__.name, "child", "--shrink", str(shrink)]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        timings.append(json.loads(printed.splitlines()[-1]))
    os.sched_setaffinity(0, allowed)
    print_table(
        ["Job", "1 core", *(x for n in counts[1:] for x in (f"{n} cores", "Speed-up"))],
        (
            [name, duration(one)]
            + [x for t in timings[1:] for x in (duration(t[name]), f"{one / t[name]:.2f}")]
            for name, one in timings[0].items()
        ),
    )


def child(shrink: int) -> None:
    print(json.dumps({name: measure(run, 2, 0.3).warm for name, run in parallel_jobs(shrink)}))


def size(shrink: int) -> None:
    decay, method = crn.parse("X -> [k]; k = 1; X = 1"), crn.ODE(rtol=1e-4)

    def final(key: jax.Array) -> jax.Array:
        model = decay.replace({"k": jax.random.uniform(key)})
        return crn.simulate(model, [1.0], method)["X"][0]

    def run(count: int) -> tuple:
        reductions = crn.reduce.Moments(), crn.reduce.Histogram(100, (0, 1))
        return crn.ensemble(final, count, key=jax.random.key(0), reduce=reductions)

    def rows() -> Iterator[list[str]]:
        before = np.nan
        for count in (10**6 // shrink, 10**7 // shrink, 10**8 // shrink):
            timing = measure(lambda count=count: run(count), 1 if np.isnan(before) else 0)
            moments, ratio, before = timing.result[0], timing.warm / before, timing.warm
            yield [
                f"{count:,}", duration(timing.warm), "" if np.isnan(ratio) else f"{ratio:.1f}",
                f"{peak_megabytes():.0f} MB",
                f"{abs(moments.mean - (1 - np.exp(-1))) / moments.stderr:.1f}",
            ]  # fmt: skip

    headings = ["Decays, reduced", "Time", "Over the row above", "Peak memory"]
    print_table([*headings, "Error of the mean, in standard errors"], rows())


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def main() -> None:
    parts = {"size": size, "cores": cores, "child": child}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="by default, size and cores")
    parser.add_argument("--shrink", type=int, default=1, help="divides the sizes of the batches")
    options = parser.parse_args()
    os.environ["CRNJAX_ALL_CORES"] = "1"
    set_up()
    can_pin = hasattr(os, "sched_setaffinity")
    for name in [options.part] if options.part else ["size", "cores"][: 1 + can_pin]:
        parts[name](options.shrink)


if __name__ == "__main__":
    main()
