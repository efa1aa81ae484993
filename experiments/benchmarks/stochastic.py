"""Exact stochastic simulation, beside rebop's inner loop.

python -m experiments.benchmarks.stochastic DATA [NAME ...]
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import rebop

import crnjax as crn
from crnjax.inference import load_example
from crnjax.model.kinetics import kinetics

from .networks import cases
from .timing import duration, measure, print_table, set_up

KEY, PEER_EVENTS = jax.random.key(0), 5e6
GENE = "G -> G + M [5]; M -> M + P [10]; M -> [1]; P -> [0.5]; 2P <=> D [0.01, 1]; G = 1"


def models(data: Path) -> Iterator[tuple[str, crn.Model, float, float, int]]:
    """Each with its volume, the length of a path, and the number of paths. None ever dies out."""
    known = cases(data)
    yield "EM die", load_example("example9").em.model, 1, 20, 4096
    yield "gene", crn.parse(GENE), 1, 20, 4096
    yield "multistate", crn.load(known["multistate"].path), 1, 2, 1024
    toy = crn.load(known["toy-jim"].path)
    yield "toy-jim", toy.replace(y0=np.round(1000 * toy.y0) / 1000), 1000, 20, 1024
    yield "multisite2", crn.load(known["multisite2"].path), 1, 0.2, 256


def rebop_time(model: crn.Model, volume: float, end: float) -> float:
    """For one run, with the faster of its dense and sparse forms."""
    peer, names = rebop.Gillespie(), {name: f"s{i}" for i, name in enumerate(model.species)}
    for reaction, constant in zip(model.network.reactions, model.rate_constants, strict=True):
        sides = reaction.reactants, reaction.products
        left, right = ([names[x] for x, n in side for _ in range(n)] for side in sides)
        peer.add_reaction(constant * volume ** (1 - len(left)), left, right)
    used = {name for reaction in model.network.reactions for name in reaction.species}
    start = {names[name]: round(float(model[name]) * volume) for name in used}
    runs = (lambda x=x: peer.run(start, end, 1, rng=0, sparse=x) for x in (False, True))
    return min(measure(run, 1).warm for run in runs)


def row(name: str, model: crn.Model, volume: float, end: float, samples: int) -> list[str]:
    method = crn.SSA(volume)

    def run(key: jax.Array, end: float) -> tuple:
        solution = crn.simulate(model, jnp.atleast_1d(end), method, key=key)
        return solution.stats["num_steps"], solution.ys[0]

    many = measure(lambda: crn.ensemble(run, samples, key=KEY, args=(end,)))
    events = float(many.result[0].sum())
    # The peer does not count events, so its long run is given the count of ours.
    speed = kinetics(model.network).fluxes(model.values, 0.0, many.result[1].mean(0)).sum() * volume
    long, alone = float(PEER_EVENTS / speed / (1 + len(model.species) / 10)), jax.jit(run)
    single = measure(lambda: alone(KEY, long), 1)
    peer = rebop_time(model, volume, long) / int(single.result[0])

    def mean(values: jax.Array) -> jax.Array:
        changed = crn.Model(model.network, values, model.y0)
        return crn.expectation(
            lambda s: s.ys[0, -1], changed, [end], method, key=KEY, samples=samples
        ).mean

    value, slope = (
        measure(lambda f=f: f(model.values), 2) for f in map(jax.jit, (mean, jax.grad(mean)))
    )
    each, one = many.warm / events, single.warm / int(single.result[0])
    return [
        name, str(len(model.network.reactions)), f"{events / samples:,.0f}", f"{peer * 1e9:.0f} ns",
        f"{each * 1e9:.1f} ns", f"{peer / each:.1f}", f"{one * 1e9:.0f} ns", f"{peer / one:.1f}",
        f"{slope.warm / value.warm:.1f}", duration(many.first),
    ]  # fmt: skip


def main() -> None:
    set_up()
    headings = ["Network", "Reactions", "Events in a path", "rebop", "Ensemble", "Speed-up"]
    headings += ["One long path", "Speed-up", "Gradient, in simulations", "First call"]
    chosen = (x for x in models(Path(sys.argv[1])) if x[0] in (sys.argv[2:] or [x[0]]))
    print_table(headings, (row(*x) for x in chosen))


if __name__ == "__main__":
    main()
