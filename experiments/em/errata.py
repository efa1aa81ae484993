"""The evidence for each correction to the EM paper.

python -m experiments.em.errata [NAME ...]
"""

import itertools
import sys

import jax
import numpy as np
from scipy.optimize import minimize_scalar

import crnjax as crn
from crnjax.inference import local_rate

from .examples import DIE, ELEVEN, NINE, TEN, TWELVE, basin_boundary

CUBIC, MOVES = np.array([[1, 1, 1, 1], [0, 1, 2, 3]]), np.array([[1, -2, 1, 0], [0, 1, -2, 1]])


def siphon() -> None:
    stuck = crn.EProjection(np.ones(4), CUBIC, x0=[1, 0, 0, 1], moves=MOVES)
    print("saturated:", crn.structure.is_saturated(stuck))
    print("critical siphons:", crn.structure.critical_siphons(stuck))
    print("at time 1000:", stuck.trajectory([1000.0]).x[0])
    print("the projection:", crn.EProjection(np.ones(4), CUBIC, x0=[1, 0, 0, 1]).solve().x)


def sampling() -> None:
    states = [x for x in itertools.product(range(5), repeat=4) if (CUBIC @ x).tolist() == [4, 6]]
    weights = np.array([1 / np.prod([[1, 1, 2, 6, 24][n] for n in x]) for x in states])
    for state, weight in zip(states, weights / weights.sum(), strict=True):
        exits = sum(min(state + move) >= 0 for move in np.vstack([MOVES, -MOVES]))
        print(f"{state}: posterior {weight:.4f}, {exits} moves lead away")


def rates() -> None:
    model = crn.MProjection(DIE, [11, 11, 27]).model
    print("equal rates:", crn.steady_state(model).y)
    print("the second five times faster:", crn.steady_state(model.replace({"x2": 55, "c2": 5})).y)


def descent() -> None:
    path = NINE.trajectory([0.02])
    (x1, x2, _), (a, b) = path.x[0], path.theta[0]
    speed = NINE(0.0, np.append(path.x[0], path.theta[0]))[3:]
    parts = (b * x1 - a * x2) * np.log(a * x2 / (b * x1)), -(speed**2 / path.theta[0]).sum()
    slope = jax.jacfwd(lambda t: NINE.trajectory(t[None]).divergence[0])(np.array(0.02))
    print(f"E part {parts[0]:.4f} + M part {parts[1]:.4f} = {sum(parts):.4f}; dD/dt = {slope:.4f}")


def basins() -> None:
    print("interior limit:", ELEVEN.replace(theta0=[0.5, 1]).solve().theta, "; 1/√3 =", 3**-0.5)
    print(f"the basins meet at {basin_boundary():.5f}")
    ts = np.array([1e4, 1e5, 1e6])
    print("t x1 on the way to the boundary:", ts * ELEVEN.trajectory(ts).x[:, 0])


def boltzmann() -> None:
    print("x at time 10:", TWELVE.trajectory([10.0]).x[0].round(6))
    fitted = TWELVE.problem.sensitivity @ TWELVE.solve().fitted
    print("the limit's marginal:", (fitted / fitted.sum()).round(3), "; the data:", TWELVE.observed)


def limit() -> None:
    scheme = crn.EM([[0, 1, 1], [0, 0, 1]], [[1, 1, 0], [0, 0, 1]], [0.5, 1])
    ts = np.array([1e4, 1e6, 1e8])
    print("θ2 / √t:", scheme.trajectory(ts).theta[:, 1] / np.sqrt(ts))


def speed() -> None:
    for c in (0.2, 0.3, 0.33, 0.5):
        scheme = TEN.replace(x0=[0.75 * (1 - c), c, 0.25 * (1 - c)])
        print(f"Example 10, c = {c}: local rate {local_rate(scheme):.4f}")
    ts = np.array([1e4, 1e5, 1e6])
    x = TEN.replace(x0=[1 / 2, 1 / 3, 1 / 6]).trajectory(ts, crn.ODE(1e-10)).x
    print("c = 1/3: √t (x1 - x3) =", np.sqrt(ts) * (x[:, 0] - x[:, 2]))


def likelihood() -> None:
    print("the network:", crn.EM([[1, 1]], [[1, 2]], [2]).solve().theta)
    # Two Poisson counts of mean θ give x1 + 2 x2 = 2 as (2, 0) or as (0, 1).
    best = minimize_scalar(lambda x: -np.exp(-2 * x) * (x**2 / 2 + x), bounds=(0, 2))
    print(f"the maximum of the likelihood: {best.x:.4f}")


def main() -> None:
    errata = (siphon, sampling, rates, descent, basins, boltzmann, limit, speed, likelihood)
    for show in errata:
        if show.__name__ in (sys.argv[1:] or [show.__name__]):
            print(f"\n{show.__name__}")
            show()


if __name__ == "__main__":
    main()
