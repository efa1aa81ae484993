"""From a file to the first result, each in a new process, after the imports.

python -m experiments.benchmarks.first_calls DATA
"""

import multiprocessing
import sys
import time
from collections.abc import Callable
from pathlib import Path

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import crnjax as crn

from .networks import Case, cases
from .scaling import peak_megabytes
from .stiff import error, stock_robertson
from .timing import duration, print_table, set_up

NAMES = ("Robertson", "multistate", "toy-jim", "multisite2", "egfr_net", "BCR", "fceri_gamma2")


def ours(case: Case) -> list[str]:
    crn.load, crn.simulate  # noqa: B018  (they are imported on first use)
    start = time.perf_counter()
    model = crn.load(case.path)
    loaded = time.perf_counter()
    ys = np.asarray(crn.simulate(model, [case.end]).ys)
    first = time.perf_counter()
    crn.simulate(model, [case.end])
    times = loaded - start, first - start, time.perf_counter() - first
    row = [
        case.name,
        f"{len(model.species):,}",
        *map(duration, times),
        f"{peak_megabytes():,.0f} MB",
    ]
    if case.name == "fceri_gamma2":  # too large for RoadRunner, which checks the others
        field = jax.jit(model)
        options = {"method": "DOP853", "t_eval": [case.end], "rtol": 1e-10, "atol": 1e-12}
        reference = solve_ivp(field, (0, case.end), model.y0, **options)
        row[0] += f" (error {error(ys[None], reference.y.T[None]):.0e})"
    return row


def stock(stiff: bool) -> list[str]:
    def decay(k: jax.Array, end: float) -> jax.Array:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, args: -k * y), diffrax.Tsit5(), 0.0, end, None,
            jnp.ones(3), stepsize_controller=diffrax.PIDController(1e-6, 1e-10),
        ).ys  # fmt: skip

    start = time.perf_counter()
    k = np.array([0.04, 3e7, 1e4]) if stiff else np.full(3, 1e-4)
    jax.block_until_ready(jax.jit(stock_robertson if stiff else decay, static_argnums=1)(k, 1e4))
    name = "Stock diffrax: " + ("Robertson, Kvaerno5" if stiff else "decay, Tsit5")
    return [name, "3", "", duration(time.perf_counter() - start), "", ""]


def _in_double_precision(function: Callable, argument: object) -> list[str]:
    jax.config.update("jax_enable_x64", True)
    return function(argument)


def main() -> None:
    set_up()
    known = cases(Path(sys.argv[1]))
    jobs = [(stock, False), (stock, True), *((ours, known[name]) for name in NAMES)]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = (pool.apply(_in_double_precision, job) for job in jobs)
        print_table(
            ["Network", "Species", "`load`", "To first result", "Again", "Peak memory"], rows
        )


if __name__ == "__main__":
    main()
