"""Ensembles of the paper's five-species EM networks, beside RoadRunner and stock diffrax.

python -m experiments.benchmarks.em_networks [--starts N]
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import crnjax as crn
from crnjax.inference import load_example

from .peers import HAS_ROADRUNNER, roadrunner, stock_diffrax
from .timing import duration, error, loosest_tolerance, measure, print_table, set_up

END, RTOL, CHECKED = 10.0, 1e-6, 128


def field(example: int, y, stack=jnp.stack):
    """The networks, written by hand."""
    x1, x2, x3, a, b = y
    move, flow = {
        9: lambda: ((1, -1, 0), a * x2 - b * x1),
        10: lambda: ((1, 0, -1), a * a * x3 - b * b * x1),
        11: lambda: ((1, 1, -2), a**3 * x3 * x3 - b**3 * x1 * x2),
    }[example]()
    mixed = x2 - a * b
    return stack([*(n * flow for n in move), 2 * (x1 - a * a) + mixed, 2 * (x3 - b * b) + mixed])


def random_starts(count: int, frequencies: bool) -> np.ndarray:
    random = np.random.default_rng(0)
    x, theta = random.uniform(1, 25, (count, 3)), random.uniform(0.2, 5, (count, 2))
    return np.c_[x / x.sum(1, keepdims=True), theta / 4] if frequencies else np.c_[x, theta]


def final_state(y0: jax.Array, model: crn.Model) -> jax.Array:
    return crn.simulate(model.replace(y0=y0), [END]).ys[-1]


class Job(NamedTuple):
    starts: np.ndarray
    reference: np.ndarray
    allowed: float

    def time_per_run(self, peer: Callable, count: int) -> np.ndarray:
        """A peer's time at our tolerance, and at the loosest that meets the allowed error."""
        checked, timed = self.starts[:CHECKED], self.starts[:count]
        rtol = loosest_tolerance(
            lambda rtol: error(peer(checked, rtol), self.reference), self.allowed
        )
        if rtol is None:
            return np.full(2, np.inf)
        times = [measure(lambda each=each: peer(timed, each), 2).warm for each in (RTOL, rtol)]
        return np.array(times) / len(timed)


def compare(example: int, frequencies: bool, count: int) -> list[str]:
    model, starts = load_example(str(example)).em.model, random_starts(count, frequencies)
    reference = np.array(
        [
            solve_ivp(
                lambda t, y: field(example, y, list), (0, END), y0, "LSODA", rtol=1e-12, atol=1e-14
            ).y[:, -1]
            for y0 in starts[:CHECKED]
        ]
    )
    on_device, vmapped = jnp.asarray(starts), jax.jit(jax.vmap(final_state, (0, None)))
    ours = measure(lambda: crn.ensemble(final_state, on_device, args=(model,)))
    plain = measure(lambda: vmapped(on_device, model))
    job = Job(starts, reference, max(error(ours.result, reference), RTOL))

    # On a CPU, the peers' time for each run does not depend on the size of the batch.
    sample = min(count, 1024) if jax.default_backend() == "cpu" else count
    solvers = diffrax.Tsit5(), diffrax.Kvaerno5()
    stocks = [stock_diffrax(lambda y: field(example, y), solver, END) for solver in solvers]
    stock = np.min([job.time_per_run(each, sample) for each in stocks], axis=0)
    runners = [roadrunner(model, END, stiff) for stiff in (True, False) if HAS_ROADRUNNER]
    cvode = np.min([[np.inf] * 2, *(job.time_per_run(each, 1024) for each in runners)], axis=0)
    return [
        f"Example {example}, {'frequencies' if frequencies else 'counts'}",
        *map(duration, (ours.warm / count, plain.warm / count, stock[0], cvode[0])),
        *(f"{best * count / ours.warm:.1f}" for best in np.minimum(stock, cvode)),
        f"{error(ours.result, reference):.0e}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=16384)
    count = parser.parse_args().starts
    set_up()
    print_table(
        [
            "Network",
            "`ensemble`",
            "`jax.vmap`",
            "Stock diffrax",
            "RoadRunner",
            "Speed-up",
            "At equal error",
            "Our error",
        ],
        (compare(example, each, count) for each in (False, True) for example in (9, 10, 11)),
    )


if __name__ == "__main__":
    main()
