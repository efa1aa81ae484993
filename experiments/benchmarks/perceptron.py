"""Runs of the genetic perceptron and steps of its tuning, beside stock diffrax and RoadRunner.

python -m experiments.benchmarks.perceptron [--cells N]
"""

import argparse
from collections.abc import Iterator
from functools import partial
from unittest import mock

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import crnjax as crn
from crnjax.perceptron import tune, tuning
from crnjax.perceptron.lead import READING_STEP, READING_TIME, rescaled, with_forward_derivative

from .peers import HAS_ROADRUNNER, roadrunner, stock_diffrax
from .timing import duration, measure, print_table, set_up

WEIGHTS, THRESHOLD, VARIANCE = np.array([0.7, 0.7]), 1.0, 0.1
END, RTOL, CHECKED, STEPS = 20.0, 1e-6, 128, 100
# By the end every cell has settled, which hides errors. At this time they are deciding.
MIDWAY = 4.0
OUTPUT = 8  # its place in the state


def drives(proteins, weights=WEIGHTS):
    """On the output and on its rival, in the paper's wiring, written by hand."""
    total, lead = proteins[1:-2] @ weights, proteins[-2] - proteins[-1]
    return total + lead, 4 * proteins[0] - total - lead


def field(y, weights=WEIGHTS, numpy=jnp):
    mrna, proteins = numpy.split(y, 2)
    drive = numpy.concatenate([-numpy.ones(len(mrna) - 2), numpy.stack(drives(proteins, weights))])
    return numpy.concatenate([6 * (1 / (1 + numpy.exp(-40 * drive)) - mrna), mrna - proteins])


def start(x, threshold=THRESHOLD):
    return jnp.tile(jnp.concatenate([jnp.atleast_1d(threshold / 2), x, jnp.zeros(2)]), 2)


def exact_output(y0: np.ndarray) -> np.ndarray:
    options = {"method": "DOP853", "t_eval": [MIDWAY, END], "rtol": 1e-12, "atol": 1e-14}
    return solve_ivp(lambda t, y: field(y, numpy=np), (0, END), y0, **options).y[OUTPUT]


def runs(count: int) -> Iterator[list[str]]:
    cell, method = crn.GenePerceptron(WEIGHTS, THRESHOLD), crn.ODE(rtol=RTOL)
    inputs = np.random.default_rng(0).random((count, 2))
    starts = np.array(jax.vmap(start)(inputs))
    reference = np.array([exact_output(y0) for y0 in starts[:CHECKED]])

    @jax.jit
    def all_species(inputs: np.ndarray, end: float) -> jax.Array:
        return jax.vmap(lambda x: crn.simulate(cell.given(x), [end], method)["output"][0])(inputs)

    def peer(make):
        runners = {end: make(end) for end in (MIDWAY, END)}
        return lambda end: runners[end](starts, RTOL)[:, OUTPUT]

    jobs = {
        "`cell.output`": lambda end: cell.output(inputs, [end], method)[:, 0],
        "`simulate` under `vmap`, all ten species": lambda end: all_species(inputs, end),
        "Stock diffrax, Tsit5": peer(lambda end: stock_diffrax(field, diffrax.Tsit5(), end)),
        "Stock diffrax, Dopri8": peer(lambda end: stock_diffrax(field, diffrax.Dopri8(), end)),
    }
    for name, stiff in [("BDF", True), ("Adams", False)] * HAS_ROADRUNNER:
        jobs[f"RoadRunner, {name}"] = peer(lambda end, s=stiff: roadrunner(cell.model, end, s))

    timings = {name: measure(lambda job=job: job(END)) for name, job in jobs.items()}
    fastest_peer = min(timing.warm for timing in list(timings.values())[2:])
    for name, timing in timings.items():
        outputs = np.c_[jobs[name](MIDWAY), timing.result][:CHECKED]
        yield [
            name,
            duration(timing.first),
            duration(timing.warm),
            f"{fastest_peer / timing.warm:.1f}",
            *(f"{worst:.0e}" for worst in np.abs(outputs - reference).max(0)),
        ]


def stock_lead(adjoint: diffrax.AbstractAdjoint, summed: bool = True):
    """`lead` on stock diffrax, with the same method and the same steps."""

    def solve(x: jax.Array, weights: jax.Array, threshold: jax.Array) -> jax.Array:
        y = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, weights: field(y, weights)), diffrax.Dopri5(),
            0.0, READING_TIME, READING_STEP, start(x, threshold), weights, adjoint=adjoint,
            throw=False,
        ).ys[-1]  # fmt: skip
        output, rival = drives(jnp.split(y, 2)[1], weights)
        return (output - rival) / 2

    def one(total: jax.Array, side: jax.Array) -> jax.Array:
        return solve(total[None], jnp.ones(1), side)

    if not summed:
        return lambda cell, x: jax.vmap(solve, (0, None, None))(x, cell.weights, cell.threshold)
    forward = isinstance(adjoint, diffrax.ForwardMode)
    return partial(rescaled, with_forward_derivative(one) if forward else one)


def tuning_steps() -> Iterator[list[str]]:
    inputs = np.random.default_rng(0).random((10_000, 2))
    cell, labels = crn.GenePerceptron([0.1, -0.5], 2.0), inputs @ WEIGHTS > THRESHOLD
    reverse = diffrax.RecursiveCheckpointAdjoint()
    leads = {
        "`tune`": tuning.lead,
        "Stock diffrax, with its default adjoint": stock_lead(reverse, summed=False),
        "The same, with the inputs summed first as in `tune`": stock_lead(reverse),
        "The same, in forward mode as in `tune`": stock_lead(diffrax.ForwardMode()),
    }
    timings = {}
    for name, lead in leads.items():
        jax.clear_caches()
        with mock.patch.object(tuning, "lead", lead):  # all else in the step is the same
            timings[name] = measure(
                lambda: tune(cell, inputs, labels, VARIANCE, key=jax.random.key(0), steps=STEPS)
            )
    for name, (first, warm, result) in timings.items():
        ratio = f"{warm / timings['`tune`'].warm:.1f}"
        yield [name, duration(first), duration(warm / STEPS), ratio, f"{result.accuracy:.4f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=10_000)
    count = parser.parse_args().cells
    set_up()
    errors = [f"Error at t = {time:g}" for time in (MIDWAY, END)]
    print_table([f"{count:,} runs", "First call", "Warm", "Speed-up", *errors], runs(count))
    print_table(
        ["Tuning", "First call", "One step", "Time relative to `tune`", "Accuracy"], tuning_steps()
    )


if __name__ == "__main__":
    main()
