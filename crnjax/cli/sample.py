"""`crnjax simulate` with a stochastic method."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..drafts import replacing
from ..errors import InputError
from .shell import abridged, print_json, print_table

if TYPE_CHECKING:
    import numpy as np

    from ..model import Model
    from ..simulation import Solution

MAX_VALUES = 10**8


def sample_paths(
    model: "Model", ts: "np.ndarray", method: Any, samples: int, seed: int
) -> "Solution":
    """A batch of solutions, without a copy of the model for each."""
    import jax
    import numpy as np

    import crnjax as crn

    from ..simulation.simulate import checked_run, raise_for, solve

    kept = model.network.names if model.network.assigned else model.species + model.observables
    if samples * len(ts) * len(kept) > MAX_VALUES:
        raise InputError(
            f"--samples times --points times the species must be at most {MAX_VALUES:,}"
        )
    arguments = checked_run(model, 0.0, ts, method, ())

    def path(key: Any, *arguments: Any) -> tuple:
        solution, failure, _ = solve(*arguments, key=key, scored=False)
        return solution.ys, solution.stats, solution.values, failure

    paths = crn.ensemble(path, samples, key=jax.random.key(seed), args=arguments)
    ys, stats, values, failures = jax.tree.map(np.asarray, paths)
    raise_for(None, failures.max())
    times, ok = np.tile(ts, (samples, 1)), np.ones(samples, bool)
    return crn.Solution(model, times, ys, ok, None, stats, values)  # pyright: ignore[reportArgumentType]


def report_paths(
    name: str, paths: "Solution", shown: Sequence[str], csv: Path | None, as_json: bool
) -> None:
    import numpy as np
    import pandas

    model, ts, samples = paths.model, np.asarray(paths.ts[0]), len(paths.ts)
    names, values = (
        model.species + model.observables,
        np.concatenate([paths.ys, paths.observed], axis=-1),
    )
    mean, deviation = values.mean(0), values.std(0, ddof=min(1, samples - 1))
    if csv is not None:
        columns = [*(f"{x} mean" for x in names), *(f"{x} sd" for x in names)]
        table = pandas.DataFrame(
            np.c_[mean, deviation], pandas.Index(ts, name="time"), pandas.Index(columns)
        )
        with replacing(csv) as draft:
            table.to_csv(draft)
    steps, size = paths.stats["num_steps"].mean(), len(model.species)
    if as_json:
        observables = {
            x: {"mean": mean[:, i], "std": deviation[:, i]}
            for i, x in enumerate(names)
            if i >= size
        }
        report = {
            "species": model.species,
            "ts": ts,
            "mean": mean[:, :size],
            "std": deviation[:, :size],
        }
        print_json(
            report
            | {
                "observables": observables,
                "samples": samples,
                "ok": True,
                "stats": {"num_steps": steps},
            }
        )
        return
    effort = f"{samples:,} paths of {steps:,.0f} steps on average"
    print(f"{name}: {size} species, {effort}; at t = {ts[-1]:g}\n")
    low, high = np.quantile(values[:, -1], [0.05, 0.95], axis=0)
    places, remark = abridged([names.index(x) for x in shown])
    rows = (
        (names[i], mean[-1, i], deviation[-1, i] / samples**0.5, deviation[-1, i], low[i], high[i])
        for i in places
    )
    print_table([f"name{remark}", "mean", "its error", "sd", "5%", "95%"], rows)
