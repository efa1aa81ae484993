"""Blood groups, Examples 7 to 12 of the EM paper, and a network that tracks a changing world.

python -m experiments.em.examples
"""

from pathlib import Path

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.optimize import bisect

import crnjax as crn
from crnjax.inference import BoltzmannMachine, load_example
from crnjax.plot.figures import COLOURS, named_lines, panels

from .. import FIGURES

jax.config.update("jax_enable_x64", True)

DIE = [[2, 1, 0], [0, 1, 2]]
NINE, TEN, ELEVEN, TWELVE = (load_example(f"example{number}").em for number in (9, 10, 11, 12))
MARGINAL = [0.24, 0.04, 0.17, 0.55]


def over_time(axes: Axes, ts: np.ndarray, values: np.ndarray, names: object, title: str) -> None:
    named_lines(axes, ts, np.asarray(values), list(names))
    axes.set(xlabel="time", ylabel="concentration", xscale="log", title=title)


def blood_groups() -> Figure:
    em, title, _ = load_example("abo")
    return crn.plot.trajectory(em.approach(em.solve()), em, title=title)


def the_die() -> Figure:
    figure, axes = panels(3)
    ts = np.geomspace(1e-3, 10, 200)
    seven = crn.EProjection(np.ones(3) / 3, [[1, 1, 1], [1, 1, 0]], x0=[2, 20, 27])
    eight = crn.MProjection(DIE, [11, 11, 27])
    for each, scheme, number in zip(axes, (seven, eight, NINE), (7, 8, 9), strict=True):
        model = scheme.model
        ys = crn.simulate(model, ts).ys
        over_time(each, ts, ys, model.species, f"Example {number}")
        print(
            f"Example {number} ends at",
            dict(zip(model.species, ys[-1].round(4).tolist(), strict=True)),
        )
    return figure


def pitchfork() -> Figure:
    def start(lean: float):
        return lambda scheme, c: scheme.replace(x0=[lean * (1 - c), c, (1 - lean) * (1 - c)])

    symmetric = crn.branch(TEN, start(0.5), 0.6, 0.05)
    mirrored = crn.branch(TEN, start(0.8), 0.05, 0.6)
    print(f"Example 10 forks at c = {symmetric.bifurcations[0]:.6f}")
    figure = crn.plot.branches([symmetric, mirrored], "X1", parameter="c, the share of side 2")
    figure.suptitle("Example 10")
    return figure


def basin_boundary() -> float:
    def side(theta: float) -> float:
        return ELEVEN.replace(theta0=[theta, 1]).trajectory([1e4], crn.ODE(1e-9)).theta[0, 0] - 0.2

    return bisect(side, 0.1, 0.5, xtol=1e-7)


def basins() -> Figure:
    boundary, ts = basin_boundary(), np.geomspace(1e-2, 1e4, 300)
    print(f"Example 11: the basins meet at θ1(0) = {boundary:.5f}")
    figure, (axes,) = panels(title="Example 11")
    for theta in (0.1, 0.3, 0.45, 0.47, 0.48, 0.5, 0.7):
        path = ELEVEN.replace(theta0=[theta, 1]).trajectory(ts)
        axes.plot(ts, path.theta[:, 0], color=COLOURS[theta > boundary])
    axes.legend(axes.lines[::6], ["to the boundary", "to the fair die"], frameon=False)
    axes.set(xlabel="time", ylabel="θ1", xscale="log")
    return figure


def boltzmann() -> Figure:
    printed = np.asarray(TWELVE.solve().fitted) @ TWELVE.problem.sensitivity.T
    trained = BoltzmannMachine([(1, 2), (2, 3)], hidden=[2]).fit(marginal=MARGINAL)
    bars = {
        "data": MARGINAL,
        "as printed": printed / printed.sum(),
        "normalised": trained.marginal.ravel(),
    }
    figure, (axes,) = panels(title="Example 12")
    for place, (name, heights) in enumerate(bars.items()):
        print(f"Example 12, {name}: {np.round(heights, 3)}")
        axes.bar(np.arange(4) + 0.27 * (place - 1), heights, 0.27, label=name)
    axes.set_xticks(range(4), ["00", "01", "10", "11"])
    axes.set(xlabel="visible nodes", ylabel="probability")
    axes.legend(frameon=False)
    return figure


def tracking() -> Figure:
    """The die's bias drifts and then jumps, and 500 rolls are reported twice in each time unit."""
    times, ts = np.arange(0.5, 20, 0.5), np.linspace(0, 20, 801)

    def bias(t: np.ndarray) -> np.ndarray:
        return np.where(t < 12, 0.6 + 0.3 * np.sin(t / 2), 1.5)

    odds = bias(times) + bias(times) ** 2
    share = np.random.default_rng(0).binomial(500, odds / (1 + odds)) / 500
    theta = NINE.track(times, 49 * np.column_stack([np.ones_like(share), share]), ts).theta
    figure, (axes,) = panels(title="Online EM")
    lines = np.column_stack([theta[:, 0] / theta[:, 1], bias(ts)])
    named_lines(axes, ts, lines, ["the network", "the world"])
    axes.set(xlabel="time", ylabel="θ1 / θ2")
    return figure


def main(folder: Path = FIGURES) -> None:
    crn.plot.save(blood_groups(), folder / "abo.png")
    for draw in (the_die, pitchfork, basins, boltzmann, tracking):
        crn.plot.save(draw(), folder / f"em-{draw.__name__.removeprefix('the_')}.png")


if __name__ == "__main__":
    main()
