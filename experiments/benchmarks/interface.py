"""Every public function and command, first call and warm, on a usual input and on ten times that.

python -m experiments.benchmarks.interface [PATTERN]
"""

import argparse
import itertools
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas

import crnjax as crn

from .networks import cascade
from .timing import duration, measure, print_table, set_up

# A job is its name, what it counts, the usual count, and a function from a count to the call.
Call = Callable[[], object]
Job = tuple[str, str, int, Callable[[int], Call]]
TIMES, WEIGHTS = np.linspace(0, 100, 101), [0.7, 0.7]
LONGEST = 120  # seconds for one row


def key() -> jax.Array:
    return jax.random.key(0)


def kinases(species: int) -> crn.Model:
    return crn.parse(cascade(species // 5))


def saved(species: int, suffix: str) -> str:
    crn.save(kinases(species), f"model.{suffix}")
    return f"model.{suffix}"


def alleles(outcomes: int) -> dict[str, list]:
    """Genotypes of as many alleles as give about that many. The first allele is recessive."""
    count = int(np.sqrt(2 * outcomes))
    pairs = list(itertools.combinations_with_replacement(range(count), 2))
    seen = [(b, b) if a == 0 else (a, b) for a, b in pairs]
    groups = sorted(set(seen))
    return {
        "design": [[pair.count(allele) for pair in pairs] for allele in range(count)],
        "base": [1 + (a != b) for a, b in pairs],
        "sensitivity": [[int(each == group) for each in seen] for group in groups],
        "observed": np.random.default_rng(0).integers(10, 200, len(groups)).tolist(),
    }


def scheme(outcomes: int) -> crn.EM:
    return crn.EM(**alleles(outcomes))


def survey(records: int) -> pandas.DataFrame:
    """Five answers from two classes, of which a twentieth are missing."""
    random = np.random.default_rng(0)
    chance = np.where(random.random((records, 1)) < 0.4, 0.8, 0.25)
    answers = pandas.DataFrame(random.random((records, 5)) < chance, columns=list("ABCDE"))
    return answers.astype(str).mask(random.random((records, 5)) < 0.05)


def series(times: int) -> tuple[crn.Model, pandas.DataFrame]:
    model = crn.parse("A -> B [k1]; B -> C [k2]; k1 = 1; k2 = 1; A = 2")
    ts, errors = np.linspace(0, 20, times), np.random.default_rng(0).normal(0, 0.03, (2, times))
    a, b = 2 * np.exp(-ts / 2), 10 / 3 * (np.exp(-ts / 5) - np.exp(-ts / 2))
    return model, pandas.DataFrame({"time": ts, "A": a + errors[0], "B": b + errors[1]})


def fitted(times: int) -> crn.fitting.Fit:
    return crn.fit(*series(times), free=["k1", "k2"])


def examples(count: int) -> tuple[np.ndarray, np.ndarray]:
    inputs = np.random.default_rng(0).random((count, 2))
    return inputs, inputs @ WEIGHTS > 1


def on(build: Callable, function: Callable) -> Callable[[int], Call]:
    """The input is built before the clock starts."""
    return lambda count: partial(function, build(count))


def sampled(function: Callable, count: int) -> Call:
    return partial(function, samples=count)


def files() -> Iterator[Job]:
    yield "`parse`", "species", 200, on(lambda n: cascade(n // 5), crn.parse)
    for suffix in ("crn", "xml", "ant"):
        write = partial(crn.save, path=f"copy.{suffix}")
        yield f"`save` .{suffix}", "species", 200, on(kinases, write)
        yield f"`load` .{suffix}", "species", 200, on(partial(saved, suffix=suffix), crn.load)
    yield "`replace`", "species", 200, on(kinases, lambda model: model.replace({"k1": 2, "A0": 1}))


def final(scale: jax.Array, model: crn.Model) -> jax.Array:
    return crn.simulate(model.replace(y0=scale * model.y0), [100.0]).ys.sum()


def simulation() -> Iterator[Job]:
    dose, slope = crn.inputs.Doses("A0", np.arange(10, 100, 10), 0.01), jax.jit(jax.grad(final))
    for name, call in {
        "`simulate`": lambda model: crn.simulate(model, TIMES),
        "`simulate` with doses": lambda model: crn.simulate(model, TIMES, inputs=[dose]),
        "`jit(grad)` of `simulate`": lambda model: slope(1.0, model),
        "`steady_state`": crn.steady_state,
        "`branch`": lambda model: crn.branch(model, "k3", 0.1, 1.0).ys,
    }.items():
        yield name, "species", 20, on(kinases, call)
    reset = on(
        lambda n: crn.parse(f"X -> [{n / 144}]; X = 1; @when X < 0.5: X = 1"),
        lambda model: crn.simulate(model, TIMES),
    )
    yield "`simulate` with events", "events", 100, reset
    sweep = on(
        lambda n: (np.linspace(1, 2, n), kinases(10)),
        lambda given: crn.ensemble(final, given[0], args=given[1:]),
    )
    yield "`ensemble`", "runs", 1000, sweep


def noise() -> Iterator[Job]:
    def ring(species: int) -> crn.Model:
        steps = (f"X{i} -> X{(i + 1) % species}; <=> X{i} [1, 0.2]" for i in range(species))
        return crn.parse("\n".join(steps))

    for method in (crn.SSA(10), crn.CLE(10), crn.Hybrid(["X0"], 10)):
        path = on(ring, lambda model, method=method: crn.simulate(model, TIMES, method, key=key()))
        yield f"`simulate` by `{type(method).__name__}`", "species", 10, path

    def last(solution: crn.Solution) -> jax.Array:
        return solution["X0"][-1]

    def mean(model: crn.Model, paths: int) -> object:
        return crn.expectation(last, model, [10.0], crn.SSA(10), key=key(), samples=paths)

    yield "`expectation`", "paths", 1000, lambda n: partial(mean, ring(4), n)
    yield "`gradient`", "paths", 1000, lambda n: partial(crn.gradient(mean), ring(4), n)
    yield "`linear_noise`", "species", 4, on(ring, lambda model: crn.linear_noise(model, TIMES))


def inference() -> Iterator[Job]:
    yield "`EM`", "outcomes", 10, on(alleles, lambda problem: crn.EM(**problem))
    for name, call in {
        "`solve`": lambda em: em.solve(),
        "`trajectory`": lambda em: em.trajectory(TIMES / 100),
        "`track`": lambda em: em.track([0.5], [em.observed[::-1]], TIMES / 100),
        "A scheme's `fit`": lambda em: em.fit(key=key()).theta,
        "`hybrid`": lambda em: em.hybrid(TIMES / 1e4, cells=4, key=key()),
        "`local_rate`": crn.inference.local_rate,
        "`entropy_production_ratio`": lambda em: crn.inference.entropy_production_ratio(em, [0.1]),
    }.items():
        yield name, "outcomes", 10, on(scheme, call)

    def posterior(outcomes: int) -> crn.EProjection:
        problem = alleles(outcomes)
        return crn.EProjection(problem["base"], problem["sensitivity"], problem["observed"])

    yield "`sample`", "outcomes", 10, on(posterior, lambda e: e.sample(key=key()))
    classes = on(survey, lambda data: str(crn.inference.fit_table(data, latent={"Z": 2})))
    yield "`fit_table`", "records", 10_000, classes

    def train(states: int) -> object:
        visible = int(np.log2(states)) - 1
        machine = crn.inference.BoltzmannMachine([(f"v{i}", "h") for i in range(visible)], ["h"])
        return machine.fit(np.tile(survey(2000) == "True", 2)[:, :visible].astype(float)).marginal

    yield "`BoltzmannMachine.fit`", "states", 16, lambda n: partial(train, n)
    estimate = on(series, lambda given: str(crn.fit(*given, free=["k1", "k2"])))
    yield "`fit`", "times", 50, estimate
    profile = on(fitted, lambda result: result.intervals(profile=True))
    yield "Its `intervals`, by profile", "times", 50, profile


def perceptron() -> Iterator[Job]:
    exact, cell = crn.perceptron, lambda: crn.GenePerceptron(WEIGHTS, 1.3)
    for name, call in {
        "`accuracy`": lambda w: exact.accuracy(w, 1.0, 1.3, 0.1),
        "`baseline_accuracy`": lambda w: exact.baseline_accuracy(w, 1.0),
        "`density`": lambda w: exact.density(w, TIMES / 70, 0.1),
        "`optimal_threshold`": lambda w: exact.optimal_threshold(w, 1.0, 0.1),
        "`optimal_variance`": lambda w: exact.optimal_variance(w, 1.0, 1.3),
        "`delta_rule`": lambda w: exact.delta_rule(w, 1.0, 1.1, 0.01, key=key()),
        "`mean_field`": lambda w: exact.mean_field(w, 0.7, 0.75, 0.01),
    }.items():
        yield name, "inputs", 2, on(lambda n: np.linspace(1, 1.8, n) / n, call)
    for name, call in {
        "`classify`": lambda x, y: cell().classify(x),
        "`output`": lambda x, y: jax.vmap(cell().output, (0, None))(x, TIMES / 5),
        "`score`": lambda x, y: exact.score(cell(), x, y, 0.1),
        "`tune`": lambda x, y: exact.tune(cell(), x, y, 0.1, key=key()),
    }.items():
        yield name, "examples", 10_000, lambda n, call=call: partial(call, *examples(n))
    for function, arguments, usual in (
        (exact.sample_accuracy, (1.0, 0.1), 10_000),
        (exact.stochastic_accuracy, (1.0, 20), 2000),
        (exact.tune_threshold, (1.0, 20), 100),
    ):
        call = partial(function, cell(), *arguments, key=key())
        yield f"`{function.__name__}`", "samples", usual, partial(sampled, call)


def structure() -> Iterator[Job]:
    theory = crn.structure
    for name in ("conservation_laws", "minimal_siphons", "critical_siphons", "is_saturated"):
        yield f"`{name}`", "species", 9, on(kinases, getattr(theory, name))
    deficiency = on(kinases, lambda model: theory.ComplexGraph(model).deficiency)
    yield "`ComplexGraph.deficiency`", "species", 200, deficiency
    for name in ("kernel_basis", "markov_basis"):
        basis = on(lambda n: alleles(n)["sensitivity"], getattr(theory, name))
        yield f"`{name}`", "outcomes", 10, basis


def plots() -> Iterator[Job]:
    def drawn(plot: Callable, build: Callable) -> Callable[[int], Call]:
        return on(build, lambda given: crn.plot.save(plot(*given), "figure.png"))

    def paths(count: int) -> tuple:
        path = partial(crn.simulate, crn.parse("<=> X [5, 1]"), TIMES, crn.SSA())
        return (crn.ensemble(lambda key: path(key=key), count, key=key()),)

    for plot, counted, usual, build in (
        (crn.plot.solution, "species", 20, lambda n: [crn.simulate(kinases(n), TIMES)]),
        (crn.plot.network, "species", 20, lambda n: [kinases(n)]),
        (crn.plot.bands, "paths", 1000, paths),
        (crn.plot.trajectory, "outcomes", 10, lambda n: [scheme(n).trajectory(TIMES), scheme(n)]),
        (crn.plot.fit, "times", 50, lambda n: [fitted(n)]),
    ):
        yield f"`plot.{plot.__name__}`", counted, usual, drawn(plot, build)


def commands() -> Iterator[Job]:
    def written(table: pandas.DataFrame) -> str:
        table.to_csv("data.csv", index=False)
        return "data.csv"

    def problem(outcomes: int) -> str:
        lines = (f"{name} = {value}" for name, value in alleles(outcomes).items())
        Path("problem.toml").write_text("\n".join(lines), encoding="utf-8")
        return "em problem.toml"

    def fit(times: int) -> str:
        model, data = series(times)
        crn.save(model, "model.crn")
        return f"fit model.crn {written(data)} --free k1,k2"

    def tune(count: int) -> str:
        inputs, labels = examples(count)
        return (
            f"perceptron {written(pandas.DataFrame(inputs).add_prefix('x').assign(label=labels))}"
        )

    def run(line: str) -> None:
        cache = {"XDG_CACHE_HOME": str(Path.cwd() / "cache")}  # which starts empty
        command = [sys.executable, "-m", "crnjax", *line.split()]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | cache)

    def weights(count: int) -> str:
        return "perceptron --variance 0.1 --weights " + ",".join([str(1.4 / count)] * count)

    def exact(species: int) -> str:
        return f"simulate {saved(species, 'crn')} --method ssa --volume 10 --time 1"

    for name, counted, usual, line in (
        ("simulate", "species", 20, lambda n: f"simulate {saved(n, 'crn')}"),
        ("simulate --method ssa", "species", 20, exact),
        ("analyse", "species", 20, lambda n: f"analyse {saved(n, 'crn')}"),
        ("convert", "species", 200, lambda n: f"convert {saved(n, 'xml')} copy.crn"),
        ("em", "outcomes", 10, problem),
        ("em data.csv", "records", 10_000, lambda n: f"em {written(survey(n))} --latent Z=2"),
        ("fit", "times", 50, fit),
        ("perceptron", "inputs", 2, weights),
        ("perceptron data.csv", "examples", 10_000, tune),
    ):
        yield f"`crnjax {name}`", counted, usual, on(line, run)


def jobs() -> dict[str, Job]:
    groups = files, simulation, noise, inference, perceptron, structure, plots, commands
    return {job[0]: job for group in groups for job in group()}


def timed(name: str, factor: int) -> list[str]:
    """Runs in a new process, which has imported the library and compiled nothing."""
    jax.config.update("jax_enable_x64", True)
    *_, usual, prepare = jobs()[name]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        timing = measure(prepare(usual * factor), 1, 0.2)
    return [duration(timing.first), duration(timing.warm)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="for the names of the jobs")
    pattern, context = parser.parse_args().pattern, multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__", "crnjax.inference", "crnjax.perceptron"])
    set_up()

    def cells(name: str, factor: int) -> list[str]:
        with context.Pool(1) as pool:
            try:
                return pool.apply_async(timed, (name, factor)).get(LONGEST)
            except multiprocessing.TimeoutError:
                return [f"over {LONGEST} s", ""]
            except (crn.InputError, crn.ComputationError, subprocess.CalledProcessError) as error:
                print(error, file=sys.stderr)
                return ["refused", ""]

    rows = (
        [name, f"{usual:,} {counted}", *cells(name, 1), *cells(name, 10)]
        for name, counted, usual, _ in jobs().values()
        if re.search(pattern, name)
    )
    print_table(["Job", "Usual size", "First", "Warm", "Tenfold: first", "Warm"], rows)


if __name__ == "__main__":
    main()
