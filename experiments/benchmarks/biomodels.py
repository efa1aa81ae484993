"""Parameter sweeps of the BioModels collection, beside RoadRunner.

python -m experiments.benchmarks.biomodels DATA [PATTERN]
"""

import argparse
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import roadrunner

import crnjax as crn

from ..conformance.cases import Case, cases, expected, scales
from .timing import TOLERANCES, duration, measure, print_table, set_up

SETS, SPREAD = 256, 0.1
# A sweep that takes longer than this is timed once, and RoadRunner's is cut short.
PATIENCE = 1.0


def varied(model: crn.Model) -> list[str]:
    """The parameters that RoadRunner can set without compiling the model again."""
    network = model.network
    skipped = {*network.derived, *network.assigned, *network.compartments.values()}
    return [x for x in model.parameters if x not in skipped and not network.followers([x])]


class Peer:
    """Loaded once. Its time for a sweep is that of as many sets as `PATIENCE` allows."""

    def __init__(self, case: Case, names: list[str], columns: list[str], ts: np.ndarray):
        text = roadrunner.RoadRunner.getParamPromotedSBML(case.file.read_text("utf-8"))
        self.runner, self.ts = roadrunner.RoadRunner(text), ts
        self.runner.timeCourseSelections = [f"[{name}]" for name in columns]
        # CVODE factors a dense matrix, and would take hours to give up on a large model.
        species = max(1, self.runner.model.getNumFloatingSpecies())
        self.runner.integrator.maximum_num_steps = min(200_000, 10**9 // species**2)
        known = self.runner.model.getGlobalParameterIds()
        self.names = [name for name in names if name in known]  # not an empty compartment
        self.places = np.array(list(map(known.index, self.names)), np.int32)

    def run(self, values: np.ndarray) -> np.ndarray | float:
        self.runner.resetAll()
        self.runner.model.setGlobalParameterValues(self.places, values)
        try:
            return np.asarray(self.runner.simulate(0.0, self.ts[-1], len(self.ts)))
        except RuntimeError:  # CVODE gave up
            return np.nan

    def settings(self, values: np.ndarray, reference: np.ndarray, allowed: float) -> Iterator:
        """Sets, in turn, the loosest tolerances of each depth whose error is `allowed`."""
        integrator = self.runner.integrator
        size = np.median(scales(reference)) * self.runner.model.getCompartmentVolumes().min()
        for depth in (1e-2, 1e-6, 1e-12):
            for rtol in TOLERANCES[2:]:
                integrator.relative_tolerance = rtol
                integrator.absolute_tolerance = depth * rtol * min(size, 1)
                if _error(self.run(values), reference) <= allowed:
                    yield
                    break

    def time(self, sets: np.ndarray, patience: float) -> float:
        start, count = time.perf_counter(), 0
        while count < len(sets) and time.perf_counter() - start < patience:
            self.run(sets[count])
            count += 1
        return (time.perf_counter() - start) / count


def _error(values: np.ndarray | float, reference: np.ndarray) -> float:
    return float(np.nan_to_num((np.abs(values - reference) / scales(reference)).max(), nan=np.inf))


def compare(case: Case) -> tuple[float, list[str]]:
    table, model = expected(case), crn.load(case.file)
    ts, reference = table.index.to_numpy(float), table.to_numpy()
    peer = Peer(case, varied(model), list(table), ts)
    names = peer.names
    factors = np.exp(np.random.default_rng(0).uniform(-SPREAD, SPREAD, (SETS, len(names))))
    factors[0] = 1
    sets = factors * np.array([model[name] for name in names])
    places = np.array([model.parameters.index(name) for name in names], int)

    def run(values: jax.Array) -> jax.Array:
        member = crn.Model(model.network, model.values.at[places].set(values), model.y0)
        solution = crn.simulate(member, ts, throw=False)
        return jax.numpy.stack([solution.concentration(name) for name in table], axis=1)

    start = time.perf_counter()
    sweep = jax.jit(lambda sets: crn.ensemble(run, sets)).lower(sets).compile()
    compiling, ours = time.perf_counter() - start, measure(lambda: sweep(sets), 0)
    ours = ours if ours.warm > PATIENCE else measure(lambda: sweep(sets), 1)
    results = np.asarray(ours.result)
    error, failed = _error(results[0], reference), np.isnan(results).any((1, 2)).sum()

    settings = peer.settings(sets[0], reference, max(error, case.accuracy))
    theirs = min((peer.time(sets, PATIENCE / 3) for _ in settings), default=np.nan)
    ratio = theirs * SETS / ours.warm
    jax.clear_caches()
    times = map(duration, (compiling, ours.warm / SETS, theirs))
    return ratio, [
        case.name,
        str(len(model.species)),
        f"{error:.0e}",
        str(failed),
        *times,
        f"{ratio:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds biomodels.tar.xz")
    parser.add_argument("pattern", nargs="?", default="", help="for the models' names")
    options, ratios = parser.parse_args(), {}
    set_up()
    roadrunner.Logger.setLevel(roadrunner.Logger.LOG_FATAL)

    def rows(scratch: Path) -> Iterator[list[str]]:
        for case in cases(options.data, "biomodels", scratch):
            if re.search(options.pattern, case.name):
                ratios[case.name], row = compare(case)
                yield row

    with tempfile.TemporaryDirectory() as scratch:
        headings = "Model", "Species", "Error", "Failed", "Compiling", "Each", "RoadRunner", "Ratio"
        print_table(headings, rows(Path(scratch)))
    known = {name: ratio for name, ratio in ratios.items() if np.isfinite(ratio)}
    worst = ", ".join(f"{name} {known[name]:.2f}" for name in sorted(known, key=known.get)[:5])
    print(f"Median of {len(known)}: {np.median(list(known.values())):.2f}. The worst: {worst}")


if __name__ == "__main__":
    main()
