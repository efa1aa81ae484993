"""Stiff networks of every size, beside RoadRunner and stock diffrax.

python -m experiments.benchmarks.stiff DATA [--only NAME ...] [--plot FILE]

DATA is the folder that holds crn-text.tar.xz. RoadRunner takes minutes to load BCR.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

import crnjax as crn
from crnjax.plot.figures import panels

from .networks import Case, cases, varied_starts
from .peers import RoadRunner, sbml
from .timing import duration, measure, print_table, set_up

ENSEMBLES = {"Robertson": 4096, "multistate": 1024, "toy-jim": 256, "multisite2": 128}
ENSEMBLES |= {"Oregonator": 1024, "CaOscillate_Func": 256, "cascade": 256, "random": 64}
SINGLE = ("Robertson", "multistate", "toy-jim", "multisite2", "egfr_net", "BCR")
SINGLE += ("Oregonator", "CaOscillate_Func", "cascade", "random", "Brusselator")
GRADIENTS = ("Robertson", "toy-jim", "egfr_net", "cascade", "Brusselator")
PLOTTED = ("Robertson", "toy-jim", "multisite2", "egfr_net", "cascade", "Brusselator")
PEER_TOLERANCES = 10.0 ** -np.arange(3, 11)
# Below this the reference itself is in doubt, so a peer need be no better.
ERROR_FLOOR = 1e-8
CHECKED_MEMBERS = 4


class Point(NamedTuple):
    rtol: float
    seconds: float  # for each run
    error: float


def error(ys: object, reference: np.ndarray) -> float:
    """The worst error of any species, relative to its own largest value in that run.

    Species below a millionth of the largest count as that large.
    """
    sizes = np.abs(reference).max(axis=1, keepdims=True)
    sizes = np.maximum(sizes, 1e-6 * sizes.max(axis=2, keepdims=True))
    worst = np.max(np.abs(np.asarray(ys)[: len(reference)] - reference) / sizes)
    return float(np.nan_to_num(worst, nan=np.inf))


@cache
def loaded(case: Case) -> tuple[crn.Model, RoadRunner, float]:
    """The model, the peer, and the time that the peer took from SBML to a first result."""
    model = crn.load(case.path)
    text, start = sbml(model), time.perf_counter()
    peer = RoadRunner(text)
    peer.run(np.asarray(model.y0)[None], np.array([case.end]), 1e-6, 1e-9)
    return model, peer, time.perf_counter() - start


class Job:
    """Runs of one network, saved at some times: by crnjax, and by the peer at many settings."""

    def __init__(self, case: Case, members: int | None, times: int):
        self.model, self.peer, _ = loaded(case)
        self.members, self.ts = members, np.linspace(0, case.end, times + 1)[1:]
        self.starts = varied_starts(self.model, members or 1)
        self.checked = self.starts[:CHECKED_MEMBERS]
        self.least = self.model.y0[self.model.y0 > 0].min().item()
        self.reference = self.peer.run(self.checked, self.ts, 1e-12, 1e-17 * self.least)

        def run(y0: jax.Array, method: crn.ODE | None) -> jax.Array:
            return crn.simulate(self.model.replace(y0=y0), self.ts, method).ys

        self._one, self._run = jax.jit(run), run

    def ours(self, rtol: float | None = None) -> Point:
        method = None if rtol is None else crn.ODE(rtol)
        if self.members:
            starts = jnp.asarray(self.starts)
            timing = measure(lambda: crn.ensemble(self._run, starts, args=(method,)))
        else:
            start, method = jnp.asarray(self.starts[0]), jax.device_put(method)
            timing = measure(lambda: self._one(start, method), 1, at_least=0.3)
        ys = np.reshape(timing.result, (-1, *self.reference.shape[1:]))
        return Point(rtol or 1e-6, timing.warm / len(self.starts), error(ys, self.reference))

    def theirs(self) -> Iterator[Point]:
        for rtol in PEER_TOLERANCES:
            for atol in (1e-3 * rtol * self.least, 1e-6 * rtol * self.least):
                run = lambda r=rtol, a=atol: self.peer.run(self.checked, self.ts, r, a)  # noqa: E731
                timing = measure(run, int(len(self.model.species) < 100), at_least=0.05)
                seconds = timing.warm / len(self.checked)
                yield Point(rtol, seconds, error(timing.result, self.reference))


def compare(ours: Point, theirs: list[Point]) -> list[str]:
    """Our time and error; the peer's at the same rtol; and the speed-up at equal error."""
    same = [x for x in theirs if np.isclose(x.rtol, ours.rtol, atol=0) and x.error < np.inf]
    same = min(same, key=lambda x: x.seconds, default=Point(ours.rtol, np.nan, np.nan))
    equal = [x.seconds for x in theirs if x.error <= max(ours.error, ERROR_FLOOR)]
    best = min(equal) if equal else max(x.seconds for x in theirs)
    at_same = [duration(same.seconds), f"{same.error:.0e}", f"{same.seconds / ours.seconds:.2g}"]
    at_same = at_same if same.error < np.inf else ["fails", "", ""]
    at_equal = f"{'> ' * (not equal)}{best / ours.seconds:.2g}"
    return [duration(ours.seconds), f"{ours.error:.0e}", *at_same, at_equal]


def run_rows(case: Case, members: int | None, curves: dict) -> Iterator[list[str]]:
    for times in (1, 100):
        job = Job(case, members, times)
        theirs = list(job.theirs())
        yield [case.name, f"{len(job.model.species):,}", str(times), *compare(job.ours(), theirs)]
        if times > 1 and case.name in PLOTTED:
            lines = curves.setdefault(case.name, {"RoadRunner": theirs})
            label = "crnjax, in an ensemble" if members else "crnjax, one run"
            lines[label] = [job.ours(rtol) for rtol in PEER_TOLERANCES[:-2]]


def gradient_rows(case: Case) -> Iterator[list[str]]:
    """The gradient in all parameters, of a weighted sum of the final state."""
    model = crn.load(case.path)
    weights = np.cos(np.arange(len(model.species)))

    def loss(model: crn.Model, method: crn.ODE | None = None) -> jax.Array:
        return crn.simulate(model, [case.end], method).ys[0] @ weights

    def scaled(factors: jax.Array) -> crn.Model:
        return crn.Model(model.network, model.values * factors, model.y0)

    direction, tight = np.sin(1.0 + np.arange(len(model.parameters))), crn.ODE(1e-12)
    ends = [loss(scaled(1 + step * direction), tight) for step in (1e-4, -1e-4)]
    expected = (ends[0] - ends[1]) / 2e-4
    for members in dict.fromkeys([None, ENSEMBLES.get(case.name)]):
        shape = (members or 1, len(model.parameters))
        factors = np.exp(np.random.default_rng(0).uniform(-0.3, 0.3, shape))
        factors[0] = 1
        factors = jnp.asarray(factors if members else factors[0])

        def timed(function: Callable, members=members, factors=factors):
            compiled = jax.jit(jax.vmap(function) if members else function)
            return measure(lambda: compiled(factors), at_least=0.3)

        value, gradient = (
            timed(lambda x: loss(scaled(x))),
            timed(jax.grad(lambda x: loss(scaled(x)))),
        )
        first = np.reshape(gradient.result, shape)[0]
        wrong = abs(first @ direction - expected) / np.abs(first * direction).sum()
        stock = ""
        if case.name == "Robertson":
            peer = timed(jax.grad(lambda x: stock_robertson(x * model.values, case.end) @ weights))
            stock = f"{peer.warm / gradient.warm:.0f}"
        yield [
            case.name, f"{members or 1:,}", duration(gradient.warm / shape[0]),
            f"{gradient.warm / value.warm:.1f}", f"{wrong:.0e}", stock, duration(gradient.first),
        ]  # fmt: skip


def stock_robertson(k: jax.Array, end: float) -> jax.Array:
    def field(t: jax.Array, y: jax.Array, args: None) -> jax.Array:
        slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return jnp.stack([back - slow, slow - fast - back, fast])

    return diffrax.diffeqsolve(
        diffrax.ODETerm(field), diffrax.Kvaerno5(), 0.0, end, None, jnp.array([1.0, 0, 0]),
        stepsize_controller=diffrax.PIDController(1e-6, 1e-10), max_steps=1024,
    ).ys[0]  # fmt: skip


def slow_member_rows(case: Case) -> Iterator[list[str]]:
    """One member of a batch oscillates for a hundred times longer than the others."""
    model = crn.load(case.path)
    run = jax.jit(jax.vmap(lambda end: crn.simulate(model, end[None]).ys))
    ends = jnp.full(1024, case.end)
    for name, batch in (("None", ends), ("One, 100 times longer", ends.at[500].mul(100))):
        yield [name, duration(measure(lambda batch=batch: run(batch)).warm)]


def draw(curves: dict[str, dict[str, list[Point]]], path: Path) -> None:
    figure, axes = panels(3, -(-len(curves) // 3))
    colours = {"RoadRunner": "#E69F00", "crnjax, one run": "#0072B2"}
    for each, (name, lines) in zip(axes, curves.items(), strict=False):
        for label, points in lines.items():
            # Settings that another beats on both counts are left out.
            best = sorted(
                (x.error, x.seconds) for x in points
                if not any(y.error < x.error and y.seconds < x.seconds for y in points)
            )  # fmt: skip
            each.loglog(
                *zip(*best, strict=True), "o-", color=colours.get(label, "#009E73"), label=label
            )
        each.set(title=name, xlabel="error at 100 times", ylabel="seconds for one run")
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False
    )
    crn.plot.save(figure, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", help="the names of networks")
    parser.add_argument("--plot", type=Path, default=Path("work-precision.png"))
    options = parser.parse_args()
    set_up()
    known, curves = cases(options.data), {}

    def chosen(names: object) -> list[Case]:
        return [known[name] for name in names if name in (options.only or names)]  # pyright: ignore

    columns = [
        "Species",
        "Times",
        "crnjax",
        "Error",
        "RoadRunner",
        "Error",
        "Speed-up",
        "At equal error",
    ]
    rows = (
        row for case in chosen(ENSEMBLES) for row in run_rows(case, ENSEMBLES[case.name], curves)
    )
    print_table(["Ensemble", *columns], rows)
    print_table(
        ["One run", *columns], (row for x in chosen(SINGLE) for row in run_rows(x, None, curves))
    )
    print_table(
        ["Gradient", "Members", "Time", "Simulations", "Error", "Over stock diffrax", "First call"],
        (row for case in chosen(GRADIENTS) for row in gradient_rows(case)),
    )
    rows = (row for case in chosen(["Oregonator"]) for row in slow_member_rows(case))
    print_table(["Slow members among 1,024", "Time"], rows)
    rows = ([case.name, duration(loaded(case)[2])] for case in chosen(SINGLE))
    print_table(["From SBML to a first result", "RoadRunner"], rows)
    if curves:
        draw(curves, options.plot)


if __name__ == "__main__":
    main()
