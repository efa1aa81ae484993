"""The accelerator's path beside stock diffrax on the same device, and beside the device's limits.

python -m experiments.benchmarks.gpu [--members N] [--float32]

Without a GPU it forces that path on the CPU, for a few members: a check, whose times mean nothing.
"""

import argparse
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple
from unittest import mock

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import crnjax as crn
from crnjax.inference import load_example
from crnjax.kernels.hardware import FORCE_ACCELERATOR
from crnjax.perceptron import tune, tuning
from crnjax.perceptron.cell import switch_of
from crnjax.perceptron.switch import run_switch

from . import em_networks, perceptron
from .networks import ROBERTSON
from .peers import stock_diffrax
from .timing import duration, error, measure, print_table, set_up

CHECKED, TUNING_STEPS = 16, 5


class Limits(NamedTuple):
    """What the device reaches at best, in a second."""

    bytes: float
    operations: float


class Case(NamedTuple):
    name: str
    target: int
    model: crn.Model  # as it is integrated
    stages: int  # of a step
    member: Callable  # from a start to the checked species at the end, and the number of steps
    starts: np.ndarray
    field: Callable  # written by hand, for a module like NumPy
    end: float
    peers: tuple[diffrax.AbstractSolver, ...]
    checked: slice = slice(None)


def device_limits(size: int, dtype: type) -> Limits:
    """From a kernel that only copies, and one that only multiplies and adds."""
    x, depth = jnp.linspace(0, 1, size, dtype=dtype), 512

    @jax.jit
    def polynomial(x: jax.Array) -> jax.Array:
        return jnp.polyval(np.linspace(0, 1, depth + 1, dtype=dtype), x, unroll=depth + 1)

    copying, computing = (
        measure(partial(f, x), 5).warm for f in (jax.jit(jnp.negative), polynomial)
    )
    return Limits(2 * x.nbytes / copying, 2 * depth * size / computing)


def robertson(y, numpy=jnp):
    slow, fast, back = 0.04 * y[0], 3e7 * y[1] ** 2, 1e4 * y[1] * y[2]
    return numpy.stack([back - slow, slow - fast - back, fast])


def cases(members: int, dtype: type, method: crn.ODE) -> Iterator[Case]:
    def from_start(model: crn.Model, end: float) -> Callable:
        def member(y0: jax.Array) -> tuple:
            solution = crn.simulate(model.replace(y0=y0), [end], method, throw=False)
            return solution.ys[0], solution.stats["num_steps"]

        return member

    random, explicit = np.random.default_rng(0), (diffrax.Tsit5(), diffrax.Dopri8())
    die = crn.parse(str(load_example("example9").em.model), dtype=dtype)
    yield Case(
        "EM die", 5, die, 6, from_start(die, em_networks.END),
        em_networks.random_starts(members, False),
        lambda y, numpy=jnp: em_networks.field(9, y, numpy.stack), em_networks.END, explicit,
    )  # fmt: skip

    cell = crn.GenePerceptron(perceptron.WEIGHTS, perceptron.THRESHOLD, dtype=dtype)

    def output(y0: jax.Array) -> tuple:
        """It is `cell.output`, with the steps."""
        solution = run_switch(switch_of(cell, y0[1:3]), [perceptron.END], method, throw=False)
        return solution["output"], solution.stats["num_steps"]

    starts = np.asarray(jax.vmap(perceptron.start)(random.random((members, 2))))
    yield Case(
        "Perceptron", 5, switch_of(cell, jnp.ones(2, dtype)).model, 6, output, starts,
        partial(perceptron.field, weights=perceptron.WEIGHTS.astype(dtype)), perceptron.END,
        explicit, slice(perceptron.OUTPUT, perceptron.OUTPUT + 1),
    )  # fmt: skip

    if dtype is np.float32:
        return  # the peer's Newton iteration stalls, so a comparison would say nothing
    starts = np.exp(random.uniform(-0.5, 0.5, (members, 1))) * [1, 0, 0]
    model = crn.parse(ROBERTSON, dtype=dtype)
    member = from_start(model, 1e4)
    yield Case("Robertson", 20, model, 8, member, starts, robertson, 1e4, (diffrax.Kvaerno5(),))


def shares_of_limits(model: crn.Model, stages: int, rate: float, limits: Limits) -> list[str]:
    """The least work that `rate` steps or events a second need, over what the device can do.

    Each reads and writes the state once, and at each stage evaluates the rates and sums the
    stages before it.
    """
    field = jax.jit(lambda model, y: model(0.0, y)).lower(model, model.y0).compile()
    operations = stages * (field.cost_analysis()["flops"] + (stages + 1) * len(model.y0))
    needs = 2 * model.y0.nbytes, operations
    return [f"{need * rate / limit:.2%}" for need, limit in zip(needs, limits, strict=True)]


def compare(case: Case, dtype: type, rtol: float, limits: Limits) -> list[str]:
    def exact(y0: np.ndarray) -> np.ndarray:
        options = {"method": "LSODA", "rtol": 1e-11, "atol": 1e-14}
        return solve_ivp(lambda t, y: case.field(y, numpy=np), (0, case.end), y0, **options).y[
            :, -1
        ]

    reference, starts = np.array(list(map(exact, case.starts[:CHECKED]))), case.starts.astype(dtype)

    def worst(values: jax.Array) -> str:
        states = reference.copy()
        states[:, case.checked] = values[:CHECKED]
        return f"{error(states, reference):.0e}"

    starts = jnp.asarray(starts)
    ours = measure(lambda: crn.ensemble(case.member, starts, progress=False))
    with jax.enable_x64(dtype is np.float64):
        peers = (stock_diffrax(case.field, solver, case.end) for solver in case.peers)
        stock = min((measure(partial(x, starts, rtol), 1) for x in peers), key=lambda x: x.warm)
    values, steps = ours.result
    shares = shares_of_limits(case.model, case.stages, float(steps.sum()) / ours.warm, limits)
    return [
        case.name, duration(ours.warm), worst(values), duration(stock.warm),
        worst(np.asarray(stock.result)[:, case.checked]), f"{stock.warm / ours.warm:.1f}",
        str(case.target), *shares,
    ]  # fmt: skip


def tuning_step(members: int) -> list[str]:
    inputs = np.random.default_rng(0).random((10_000, 2))
    cell = crn.GenePerceptron([0.1, -0.5], 2.0)
    labels, key = inputs @ perceptron.WEIGHTS > perceptron.THRESHOLD, jax.random.key(0)
    run = partial(tune, cell, inputs, labels, 0.1, key=key, steps=TUNING_STEPS, batch_size=members)
    ours = measure(run, 2).warm / TUNING_STEPS
    jax.clear_caches()
    # Its default would reserve dozens of checkpoints for each member, which takes two steps.
    adjoint = diffrax.RecursiveCheckpointAdjoint(checkpoints=4)
    with mock.patch.object(tuning, "lead", perceptron.stock_lead(adjoint, summed=False)):
        stock = measure(run, 2).warm / TUNING_STEPS
    return [
        "A tuning step",
        duration(ours),
        "",
        duration(stock),
        "",
        f"{stock / ours:.1f}",
        "5",
        "",
        "",
    ]


def events(members: int, limits: Limits) -> list[str]:
    die, key = load_example("example9").em.model, jax.random.key(0)

    def member(key: jax.Array) -> jax.Array:
        return crn.simulate(die, [20.0], crn.SSA(), key=key, throw=False).stats["num_steps"]

    timing = measure(lambda: crn.ensemble(member, members, key=key, progress=False), 2)
    rate = float(timing.result.sum()) / timing.warm
    shares = shares_of_limits(die, 1, rate, limits)
    return ["EM die", duration(timing.warm), f"{rate:.3g}", *shares]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, help="a million on a GPU, and 256 on a CPU")
    parser.add_argument("--float32", action="store_true", help="two of the ODEs, at rtol 1e-4")
    options = parser.parse_args()
    os.environ.update({FORCE_ACCELERATOR: "1", "CRNJAX_ALL_CORES": "1"})
    set_up()
    real = jax.default_backend() != "cpu"
    members = options.members or (10**6 if real else 256)
    dtype, rtol = (np.float32, 1e-4) if options.float32 else (np.float64, 1e-6)
    limits = device_limits(2**27 if real else 2**18, dtype)
    print(f"Limits: {limits.bytes / 1e9:.1f} GB/s, {limits.operations / 1e9:.1f} GFLOP/s\n")

    def rows() -> Iterator[list[str]]:
        for case in cases(members, dtype, crn.ODE(rtol=rtol)):
            yield compare(case, dtype, rtol, limits)
        if not options.float32:
            yield tuning_step(members)

    shares = ["Of the memory's limit", "Of the arithmetic's limit"]
    with jax.default_device(jax.devices()[0]):  # the peer has one device too
        headings = ["crnjax", "Error", "Stock diffrax", "Error", "Speed-up", "Target", *shares]
        print_table([f"{members:,} members", *headings], rows())
        if not options.float32:
            print_table(["SSA", "Time", "Events a second", *shares], [events(members, limits)])


if __name__ == "__main__":
    main()
